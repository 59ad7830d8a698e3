"""Reading the files of --verify-output: results that the user recorded where the model still runs."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from nnlib.common import Array, DType, is_integer
from nnlib.data import csv_files, numpy_files
from translator.common.errors import TranslationError, about, first_bytes

# That many values show how a file was rounded.
_INSPECTED_VALUES = 4096


def read_outputs(files: Sequence[Path], predicted: Mapping[str, Array], notes: list[str]) -> list[Array]:
    """Return the recorded array of each output, in the shape of ours where the file only lays it out otherwise."""
    with about("--verify-output"):
        if len(files) == len(predicted):
            members = list(predicted)
        elif len(files) == 1 and files[0].suffix.lower() == ".npz":
            members = _name_members(files[0], list(predicted))
            files = [files[0]] * len(predicted)
        else:
            raise TranslationError(
                f"give a file for each of the outputs {list(predicted)}, in that order, or one .npz with them all. "
                "To compare only some, cut the network with --outputs"
            )
        return [
            _restore_shape(_read_array(file, member, ours, notes), ours.shape)
            for file, member, ours in zip(files, members, predicted.values(), strict=True)
        ]


def _name_members(file: Path, outputs: list[str]) -> list[str]:
    """Return each output's name in a .npz: its own, or the one that np.savez gives an array by its position."""
    with about(file):
        first_bytes(file)
        try:
            members = numpy_files.member_names(file)
        except ValueError as error:
            raise TranslationError(str(error)) from error
        by_position = [f"arr_{position}" for position in range(len(outputs))]
        if set(members) == set(by_position):
            return by_position
        if not set(outputs) <= set(members):
            raise TranslationError(
                f"it holds {members[:20]}, but the outputs are {outputs}. Save an array under each of those "
                "names, or all in that order as np.savez(FILE, *outputs) does"
            )
        return outputs


def _read_array(file: Path, name: str, ours: Array, notes: list[str]) -> Array:
    with about(file):
        suffix = file.suffix.lower()
        if suffix not in (".npy", ".npz", ".csv"):
            raise TranslationError("results come as .npy, .npz or .csv; an image has lost their digits. Use np.save")
        first_bytes(file)
        try:
            if suffix == ".csv":
                dtype = DType.INTEGER if is_integer(ours) else DType.FLOAT
                return csv_files.read(file, notes, len(ours) if ours.ndim else None, dtype)
            array = np.array(numpy_files.read(file, name, or_the_only_one=True))
        except (OSError, ValueError) as error:
            raise TranslationError(str(error)) from error
    if array.dtype.kind == "f":
        return array
    return array.astype("int64" if is_integer(ours) else "float64")


def _restore_shape(recorded: Array, shape: tuple[int, ...]) -> Array:
    """Undo the flattening of each sample to a row, and the loss or gain of axes of size 1."""
    sizes = [size for size in shape if size != 1]
    as_rows = [size for size in (*shape[:1], math.prod(shape[1:])) if size != 1]
    return recorded.reshape(shape) if list(recorded.squeeze().shape) in (sizes, as_rows) else recorded


def rounding_bounds(recorded: Array) -> Array:
    """Return how far each value may have moved, if it was written with a fixed number of decimals or of digits."""
    magnitudes = np.where(np.isfinite(recorded), abs(recorded), 0)
    inspected = magnitudes[magnitudes > 0][:_INSPECTED_VALUES]
    numbers = [Decimal(str(value)).normalize() for value in inspected]
    digits = max((len(number.as_tuple().digits) for number in numbers), default=1)
    last_decimal = min((int(number.as_tuple().exponent) for number in numbers), default=0)
    with np.errstate(divide="ignore"):
        last_digits = np.floor(np.log10(magnitudes, dtype="float64")) - digits + 1
    return 10.0 ** np.maximum(last_digits, last_decimal) / 2
