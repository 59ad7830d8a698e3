"""Finds what a .keras archive stores for its lookup layers, which is no numbered weight."""

import functools
import zipfile
from pathlib import Path

import numpy as np

from nnlib.common import Array
from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.files.folders import ZIP_ERRORS, file_inside

LOOKUP_LAYERS = ("IntegerLookup", "StringLookup", "TextVectorization")
# The names of the arrays that such a layer may be given.
LISTING = "vocabulary.txt"
"""A file's bytes, with a token on each line."""
TABLE = "table"
"""A dict from the keys of a SavedModel's table to its values."""
IDF_WEIGHTS = "idf_weights"


def list_assets(archive: Path) -> dict[str, StoredArray]:
    """Return the vocabulary files of an archive or its unzipped folder, by the path of their layer's group."""
    if archive.is_dir():
        names = [path.relative_to(archive).as_posix() for path in (archive / "assets").rglob(LISTING)]
    else:
        with zipfile.ZipFile(archive) as file:
            names = file.namelist()
    paths = {name: name.replace("\\", "/") for name in names}
    return {
        path.removeprefix("assets/").removesuffix(f"/{LISTING}"): StoredArray(
            LISTING, (), "string", 1, functools.partial(_load_asset, archive, name)
        )
        for name, path in paths.items()
        if path.startswith("assets/") and path.endswith(f"/{LISTING}")
    }


def _load_asset(archive: Path, name: str) -> Array:
    return np.array(read_asset(archive, name), object)


def read_asset(model: Path, name: str) -> bytes:
    """Read a file that lies inside a model's folder or archive."""
    try:
        path = file_inside(model, name, may_be_empty=True) if model.is_dir() else zipfile.Path(model, name)
        with path.open("rb") as file:
            content = file.read(limits.TEXT_BYTES + 1)
    except (*ZIP_ERRORS, OSError) as error:
        raise TranslationError(f"{name!r:.200} is damaged ({error}). Copy or download the model again") from error
    if len(content) > limits.TEXT_BYTES:
        raise TranslationError(f"{name!r:.200} is larger than the limit, {limits.TEXT_BYTES:,} bytes")
    return content


def decode_token(token: bytes) -> str:
    try:
        return token.decode()
    except UnicodeDecodeError:
        raise TranslationError(
            f"its vocabulary holds {token!r:.80}, which is not UTF-8. Make it from decoded text, and on Windows save "
            "the model with PYTHONUTF8=1"
        ) from None
