"""A model's stored files: its folder, manifest and weights."""
