"""Showing a model to people: a table of its layers, and a page with its picture."""
