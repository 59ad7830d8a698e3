"""Finds the files of a model that consists of several, without letting a name or a link lead out of its folder."""

import os
import zipfile
import zlib
from pathlib import Path

from translator.common.errors import TranslationError, about, first_bytes

ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError
"""What zipfile raises for a damaged or encrypted archive."""


def file_inside(folder: Path, name: str, may_be_empty: bool = False) -> Path:
    """Return the regular file at the relative path `name`, refusing one that is missing or only an LFS pointer."""
    if not name.isprintable():
        raise TranslationError(f"it names the file {name!r:.80}, which is no path. Save the model again")
    path = folder / name
    with about(f"{name:.200}"):
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
            raise TranslationError(
                "this path or link leads out of the model's folder, and is never followed. Put the file itself there; "
                "if you trust the links, copy the folder with cp -rL"
            )
        # Unlike Path's methods, these two raise nothing for a name that is too long.
        if not os.path.lexists(path):
            raise TranslationError("the file is missing. Copy or download all the files of the model into its folder")
        if not os.path.isfile(path):  # noqa: PTH113
            raise TranslationError("it is no plain file. Copy or download the model again")
        if path.stat().st_size or not may_be_empty:
            first_bytes(path)
    return path
