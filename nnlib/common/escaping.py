"""Keeping names from a model file on one line, as plain text."""


def printable(text: str) -> str:
    """Escape line ends, control characters and whatever else would not show."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
