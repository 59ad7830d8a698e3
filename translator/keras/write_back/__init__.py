"""Writes a copy of a Keras file with a folder's weights."""
