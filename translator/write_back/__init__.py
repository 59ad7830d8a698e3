"""Writes a folder's weights back into the format of its source: `nn2dml export --like`."""
