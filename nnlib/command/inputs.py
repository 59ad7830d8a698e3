"""Turning the files on a command line into a model's inputs."""

import contextlib
import csv
import math
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnlib.arrays import Array
from nnlib.command import images
from nnlib.manifest import Input, show_shape


@dataclass
class Batch:
    arrays: list[Array] = field(default_factory=list)
    sample_names: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_inputs(files: Sequence[Path], inputs: dict[str, Input], preprocess: str | None) -> Batch:
    if len(inputs) == 1:
        groups = [files]
    elif len(files) == len(inputs):
        groups = [[file] for file in files]
    elif len(files) == 1 and files[0].suffix.lower() == ".npz":
        groups = [files] * len(inputs)
    else:
        raise ValueError(f"give a file for each of the inputs {list(inputs)}, or one .npz that holds them all")
    if preprocess and not any(map(_is_image, files)):
        raise ValueError("--preprocess applies to image files only; arrays go to the model as they are")
    batch = Batch()
    for (name, spec), group in zip(inputs.items(), groups, strict=True):
        parts = [_read(file, name, spec, preprocess, alone=len(files) >= len(inputs)) for file in group]
        for file, part in zip(group, parts, strict=True):
            if part.ndim == 0:
                raise ValueError(f"{file} holds a single number, but input {name!r} is {show_shape(spec.shape)}")
            if part.shape[1:] != parts[0].shape[1:]:
                raise ValueError(f"{file} has shape {part.shape} and {group[0]} {parts[0].shape}: run them one by one")
            if not batch.arrays:
                batch.sample_names += [f"{file}[{i}]" for i in range(len(part))] if len(part) > 1 else [str(file)]
        batch.arrays.append(np.concatenate(parts) if len(parts) > 1 else parts[0])
        if any(map(_is_image, group)):
            batch.notes.append(f"Images for {name!r}: {images.describe(spec, preprocess)}.")
    return batch


def read_targets(file: Path) -> Array:
    if _is_image(file):
        raise ValueError(f"{file}: targets come as .npy, .npz or .csv, after one file for each input")
    with _naming(file):
        return _read_csv(file) if file.suffix.lower() == ".csv" else _read_numpy(file, "y", alone=True)


@contextlib.contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise ValueError(f"{file}: {error}") from error


def _is_image(file: Path) -> bool:
    return file.suffix.lower() not in (".npy", ".npz", ".csv")


def _read(file: Path, name: str, spec: Input, preprocess: str | None, alone: bool) -> Array:
    with _naming(file):
        if _is_image(file):
            return images.read(file, spec, preprocess)
        if file.suffix.lower() == ".csv":
            return _samples(_read_csv(file), name, spec)
        return _read_numpy(file, name, alone)


def _read_numpy(file: Path, name: str, alone: bool) -> Array:
    loaded = np.load(file, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        if name in loaded:
            return loaded[name]
        if alone and len(loaded) == 1:
            return loaded[loaded.files[0]]
        raise ValueError(f"it holds {loaded.files}, and no array named {name!r}")


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _read_csv(file: Path) -> Array:
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        reader = csv.reader(text, skipinitialspace=True)
        lines = [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    if len(lines) > 1 and all(_number(cell) is None for cell in lines[0][1]):
        del lines[0]  # a header
    if not lines:
        raise ValueError("it holds no rows")
    rows = []
    for line, cells in lines:
        rows.append([_number(cell) for cell in cells])
        if None in rows[-1]:
            column = rows[-1].index(None)
            raise ValueError(
                f"line {line}, column {column + 1}: {cells[column][:40]!r} is not a number. "
                "Write UTF-8, with commas between values and a point for decimals"
            )
        if len(cells) != len(rows[0]):
            raise ValueError(f"line {line} has {len(cells)} values, but line {lines[0][0]} has {len(rows[0])}")
    return np.array(rows, "float32")


def _samples(rows: Array, name: str, spec: Input) -> Array:
    sizes = [-1 if size is None else size for size in spec.shape[1:]]
    if sizes.count(-1) > 1:
        raise ValueError(f"input {name!r} is {show_shape(spec.shape)}, and a row does not tell its sizes: use .npy")
    width = abs(math.prod(sizes))
    if rows.shape[1] % width if -1 in sizes else rows.shape[1] != width:
        wanted = f"a multiple of {width}" if -1 in sizes else width
        raise ValueError(f"a row has {rows.shape[1]} values; input {name!r} {show_shape(spec.shape)} needs {wanted}")
    return rows.reshape(len(rows), *sizes)
