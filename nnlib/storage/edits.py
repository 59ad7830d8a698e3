"""Telling which of a folder's scripts, and which functions of model.py, a user has edited."""

import ast
import hashlib
from collections.abc import Mapping

from nnlib.storage.folder import SCRIPT
from nnlib.storage.manifest import Generated

TRUST = "TRUST_EDITS"
"""The name of a constant in model.py that turns off the checks of edits, as for a gradient that is no derivative."""


def digest_text(content: bytes) -> str:
    """Return a digest that stays the same where only the line endings change, as in a checkout on Windows."""
    return hashlib.sha256(b"\n".join(content.splitlines())).hexdigest()[:16]


def is_edited(generated: Generated, path: str, content: bytes) -> bool:
    return digest_text(content) != generated.files.get(path)


def may_hold_edits(generated: Generated, path: str, content: bytes) -> bool:
    """Whether a script may have a user's text: a synced model.py does, even if it is unchanged since."""
    return (path == SCRIPT and generated.is_synced) or is_edited(generated, path, content)


def list_edited_files(generated: Generated, contents: Mapping[str, bytes]) -> list[str]:
    return [path for path in generated.files if path in contents and is_edited(generated, path, contents[path])]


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
