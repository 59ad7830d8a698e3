"""A net's structure: its inputs, and how its layers are connected."""
