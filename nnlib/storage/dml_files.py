"""What lies in a model's dml folder, and what its scripts call their arguments."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from nnlib.common.arrays import Array
from nnlib.common.params import check_holds
from nnlib.storage import binary_blocks

PREDICT = "predict.dml"
GRADIENTS = "gradients.dml"
TRAIN = "train.dml"
WEIGHTS = "weights"

Item = TypeVar("Item")


def argument(letters: str, position: int) -> str:
    """X, X2, X3 and so on."""
    return f"{letters}{position + 1}" if position else letters


def numbered(letters: str, arrays: Iterable[Item]) -> dict[str, Item]:
    return {argument(letters, position): array for position, array in enumerate(arrays)}


def as_matrix(tensor: Array) -> Array:
    """Give each entry of the first axis a row."""
    return tensor.reshape(-1, math.prod(tensor.shape[1:]))


def read_weights(folder: Path, like: Mapping[str, Array], names: Mapping[str, str]) -> dict[str, Array]:
    """Return those parameters that `folder` holds, in the shapes of `like` where they fit."""
    found = {
        name: binary_blocks.read(folder / file)
        for name, file in names.items()
        if name in like and (folder / file).exists()
    }
    return {n: m.reshape(like[n].shape) if m.shape == as_matrix(like[n]).shape else m for n, m in found.items()}


def write_weights(folder: Path, params: Mapping[str, Array], names: Mapping[str, str]) -> None:
    check_holds(params, names)
    folder.mkdir(parents=True)
    for name, file in names.items():
        binary_blocks.write(folder / file, as_matrix(params[name]))
