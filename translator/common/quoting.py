"""Keeping a model file's strings as text inside code, comments and Markdown, and laying out templates."""

import re

import jinja2

from nnlib.common.escaping import printable
from nnlib.graph.core import shortened

_MARKUP = re.compile(
    r"""[\\`*\[\]<>&|~#$]
    | (?<![^\W_])_ | _(?![^\W_])  # except inside a word
    | :(?=//) | (?<=www)\.        # GitHub would make a link""",
    re.VERBOSE,
)


def comment(text: str) -> str:
    """In Python and DML alike."""
    return f"# {printable(shortened(text))}"


def python_string(text: str) -> str:
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def markdown_code(text: str) -> str:
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("translator.templates", "."),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters.update(
    docstring=lambda text: python_string(text)[1:-1],
    markdown_code=markdown_code,
    markdown_text=markdown_text,
    printable=printable,
)


def render(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(values)
