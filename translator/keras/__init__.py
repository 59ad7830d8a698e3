"""The Keras reader: files of every era to one normal form, then layers to ops by a table."""
