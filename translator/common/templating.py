"""Rendering the Jinja templates, with filters that keep a model file's strings as text."""

import jinja2

from nnlib.common import printable
from translator.common.quoting import markdown_code, markdown_text, python_string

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
