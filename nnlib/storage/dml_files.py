"""What lies in a model's dml folder, and what its scripts call their arguments.

A folder of weights holds a SystemDS list, since `read` cannot take a computed path. That has a file for each entry,
<position>_<key>, and cuts a key at an underscore. So conv1/kernel may be parameters/0_conv1-kernel. Format 1 had it in
the file conv1_kernel, and a folder of gradients still has such plain names.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType, storage_of
from nnlib.common.params import check_has_params
from nnlib.common.sparse import Batch, SparseBatch
from nnlib.storage import binary_blocks

PREDICT = "predict.dml"
GRADIENTS = "gradients.dml"
TRAIN = "train.dml"
NETWORK = "network.dml"
WEIGHTS = "weights"
LIST = "parameters"
"""The list in a folder of weights."""

_ENTRY = re.compile(rf"{LIST}/\d+_([^_]+)")

Item = TypeVar("Item")


def argument(letters: str, position: int) -> str:
    """Name a script's argument by its position: X, X2, X3 and so on."""
    return f"{letters}{position + 1}" if position else letters


def numbered(letters: str, arrays: Iterable[Item]) -> dict[str, Item]:
    """Map the arguments' names X, X2, X3 and so on to the items."""
    return {argument(letters, position): array for position, array in enumerate(arrays)}


def as_matrix(tensor: Array) -> Array:
    """Give each entry of the first axis a row."""
    return tensor.reshape(-1, math.prod(tensor.shape[1:]))


def entry_file(position: int, key: str) -> str:
    """Return the file of the list's entry. Positions start at 0."""
    return f"{LIST}/{position}_{key}"


def plain_name(file: str) -> str:
    """Return what a parameter's file is called outside of a list."""
    entry = _ENTRY.fullmatch(file)
    return entry[1].replace("-", "_") if entry else file


def read_weights(folder: Path, like: Mapping[str, Array], names: Mapping[str, str]) -> dict[str, Array]:
    """Return those parameters that `folder` holds, at any position, in the shapes of `like` where they fit."""
    entries = {plain_name(f"{LIST}/{path.name}"): path for path in (folder / LIST).glob("*_*")}
    params = {}
    for name, file in names.items():
        path = entries.get(plain_name(file), folder / plain_name(file))
        if name in like and path.exists():
            matrix = binary_blocks.read(path, storage_of(like[name]))
            params[name] = matrix.reshape(like[name].shape) if matrix.shape == as_matrix(like[name]).shape else matrix
    return params


def write_weights(folder: Path, params: Mapping[str, Array], names: Mapping[str, str]) -> None:
    check_has_params(params, names)
    folder.mkdir(parents=True)
    if any(map(_ENTRY.fullmatch, names.values())):
        (folder / LIST).mkdir()
        fields = {"data_type": "list", "value_type": "unknown", "rows": len(names), "cols": 1, "format": "binary"}
        (folder / f"{LIST}.mtd").write_text(json.dumps(fields, indent=2) + "\n", newline="\n")
    for name, file in names.items():
        binary_blocks.write(folder / file, as_matrix(params[name]), storage_of(params[name]))


def write_input(path: Path, x: Batch, dtype: DType) -> None:
    """Write a caller's checked batch as the scripts take an input of that type."""
    matrix = x.rows if isinstance(x, SparseBatch) else as_matrix(x)
    binary_blocks.write(path, matrix != 0 if dtype is DType.BOOLEAN else matrix, dtype.storage)
