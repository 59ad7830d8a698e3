"""Escaping a model file's strings for code, comments and Markdown."""

import re

from nnlib.common import printable
from nnlib.graph import shortened

_MARKUP = re.compile(
    r"""[\\`*\[\]<>&|~#$]
    | (?<![^\W_])_ | _(?![^\W_])  # except inside a word
    | :(?=//) | (?<=www)\.        # GitHub would make a link""",
    re.VERBOSE,
)


def comment(text: str) -> str:
    """Return `text` as a comment of one line, for Python and DML alike."""
    return f"# {printable(shortened(text))}"


def python_string(text: str) -> str:
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def markdown_code(text: str) -> str:
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
