"""The Python target, model.py."""
