"""Verifying a SavedModel, or the traces of custom code, against TensorFlow."""
