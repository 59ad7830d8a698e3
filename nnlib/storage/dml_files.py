"""What lies in a model's dml folder, and what its scripts call their arguments."""

import math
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
WEIGHTS = "weights"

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


def read_weights(folder: Path, like: Mapping[str, Array], names: Mapping[str, str]) -> dict[str, Array]:
    """Return those parameters that `folder` holds, in the shapes of `like` where they fit."""
    params = {}
    for name, file in names.items():
        if name in like and (folder / file).exists():
            matrix = binary_blocks.read(folder / file, storage_of(like[name]))
            params[name] = matrix.reshape(like[name].shape) if matrix.shape == as_matrix(like[name]).shape else matrix
    return params


def write_weights(folder: Path, params: Mapping[str, Array], names: Mapping[str, str]) -> None:
    check_has_params(params, names)
    folder.mkdir(parents=True)
    for name, file in names.items():
        binary_blocks.write(folder / file, as_matrix(params[name]), storage_of(params[name]))


def write_input(path: Path, x: Batch, dtype: DType) -> None:
    """Write a caller's checked batch as the scripts take an input of that type."""
    matrix = x.rows if isinstance(x, SparseBatch) else as_matrix(x)
    binary_blocks.write(path, matrix != 0 if dtype is DType.BOOLEAN else matrix, dtype.storage)
