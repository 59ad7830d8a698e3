"""The flags of the commands, and the parsers of their values."""
