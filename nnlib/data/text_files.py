"""Reading UTF-8 text, and a file with a sample on each line."""

import contextlib
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dtypes import STRINGS

_ODDITIES: dict[str, Callable[[str], bool]] = {
    "no-break spaces": lambda text: "\xa0" in text,
    "accents that are separate characters": lambda text: not unicodedata.is_normalized("NFC", text),
}


@contextlib.contextmanager
def open_utf8(file: Path, newline: str | None = None) -> Iterator[IO[str]]:
    """Open a file as `open` does. Reading a byte that is not UTF-8 raises a ValueError that names its line."""
    try:
        with file.open(encoding="utf-8-sig", newline=newline) as text:
            if "\0" in text.read(4):  # UTF-16 without its byte-order mark decodes as UTF-8
                raise ValueError("it is not UTF-8: it is UTF-16, or is no text. Save it as UTF-8")
            text.seek(0)
            yield text
    except UnicodeDecodeError:
        lines = enumerate(file.read_bytes().splitlines(), 1)
        number = next(number for number, line in lines if line.decode(errors="ignore").encode() != line)
        raise ValueError(f"line {number} is not UTF-8: it may be Latin-1 or UTF-16. Save the file as UTF-8") from None


def read_lines(file: Path, notes: list[str]) -> Array:
    """Return a sample for each line, down to the last filled one. Empty lines above it count, so that rows align."""
    with open_utf8(file) as text:
        lines = text.read().split("\n")
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise ValueError("it holds no text")
    if empty := next((number for number, line in enumerate(lines, 1) if not line.strip()), None):
        notes.append(f"In {file}, each empty line is a sample, the first at line {empty}.")
    for oddity, i in find_oddities(lines).items():
        notes.append(f"In {file}, kept the {oddity}, the first at line {i + 1}.")
    return np.array(lines, STRINGS)


def find_oddities(texts: Sequence[str]) -> dict[str, int]:
    """Return what makes text look like an entry of a vocabulary without being it, with the first text that has it."""
    joined = "\n".join(texts)
    found = (oddity for oddity, has_it in _ODDITIES.items() if not joined.isascii() and has_it(joined))
    return {oddity: next(i for i, text in enumerate(texts) if _ODDITIES[oddity](text)) for oddity in found}
