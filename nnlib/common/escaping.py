"""Keeping names from a model file on one line, as plain text."""

import re

_FORMULA = re.compile(r"(?![-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)\s*[-+=@]")


def printable(text: str) -> str:
    """Escape line ends, control characters and whatever else would not show."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def disarm_formula(text: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would compute, even in quotes. A signed number stays."""
    return f"'{text}" if _FORMULA.match(text) else text
