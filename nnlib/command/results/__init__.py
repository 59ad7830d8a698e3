"""Printing and saving what the command predict gives."""
