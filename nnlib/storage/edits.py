"""Telling which of a folder's scripts, and which functions of model.py, a user has edited."""

import ast
import hashlib
from collections.abc import Mapping

from nnlib.storage.manifest import Generated


def digest_text(content: bytes) -> str:
    """Return a digest that stays the same where only the line endings change, as in a checkout on Windows."""
    return hashlib.sha256(b"\n".join(content.splitlines())).hexdigest()[:16]


def is_edited(generated: Generated, path: str, content: bytes) -> bool:
    return digest_text(content) != generated.files.get(path)


def locate_functions(script: bytes) -> dict[str, range]:
    """Return the lines, counted from 0, of each function at the top level of a Python script."""
    spans = {}
    for node in ast.parse(script).body:
        if isinstance(node, ast.FunctionDef):
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            spans[node.name] = range(first_line - 1, node.end_lineno or 0)
    return spans


def list_edited_functions(written: Mapping[str, str], script: bytes) -> list[str]:
    """Return those of the functions that nn2dml has `written` which are now different or gone."""
    lines = script.splitlines()
    present = {name: b"\n".join(lines[span.start : span.stop]) for name, span in locate_functions(script).items()}
    return [name for name, digest in written.items() if digest_text(present.get(name, b"")) != digest]
