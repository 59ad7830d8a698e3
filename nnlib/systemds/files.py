"""What lies in a model's dml folder, and what its scripts call their arguments."""

import math
from collections.abc import Mapping
from pathlib import Path

from nnlib.arrays import Array
from nnlib.systemds import blocks

PREDICT = "predict.dml"
GRADIENTS = "gradients.dml"
WEIGHTS = "weights"


def argument(letters: str, position: int) -> str:
    """X, X2, X3 and so on."""
    return f"{letters}{position + 1}" if position else letters


def as_matrix(tensor: Array) -> Array:
    """Give each entry of the first axis a row."""
    return tensor.reshape(-1, math.prod(tensor.shape[1:]))


def write_weights(folder: Path, params: Mapping[str, Array], names: Mapping[str, str]) -> None:
    folder.mkdir(parents=True)
    for name, file in names.items():
        blocks.write(folder / file, as_matrix(params[name]))
