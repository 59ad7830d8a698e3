"""Reads models whose classes live in the user's code: their Keras traces those, and the SavedModel reader goes on."""
