"""Breaking generated code into lines."""

from collections.abc import Iterable


def fill_lines(pieces: Iterable[str], width: int, indent: str, first_indent: str = "") -> list[str]:
    """Join pieces with spaces into lines of at most `width`. Unlike textwrap, this never breaks inside a piece."""
    lines: list[str] = []
    for piece in pieces:
        if lines and len(lines[-1]) + 1 + len(piece) <= width:
            lines[-1] += f" {piece}"
        else:
            lines.append((indent if lines else first_indent) + piece)
    return lines
