"""Comparing a translation with the framework that it came from."""
