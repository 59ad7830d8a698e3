"""Reads a marshalled Python function as data, whichever Python wrote it."""
