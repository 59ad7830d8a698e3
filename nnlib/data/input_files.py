"""Turning the files on a command line into a model's inputs, a piece at a time."""

import bisect
import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnlib.common import cpu_quota
from nnlib.common.arrays import Array
from nnlib.common.escaping import printable
from nnlib.common.shapes import show_shape
from nnlib.data import csv_files, image_files, numpy_files
from nnlib.data.preprocessing import Choices, Preprocessing
from nnlib.storage.manifest import Input

_DECODERS = min(math.ceil(cpu_quota.available()), 8)


class Sample(NamedTuple):
    file: Path
    row: int | None
    """None for a file's only sample."""

    def __str__(self) -> str:
        return printable(str(self.file) if self.row is None else f"{self.file}[{self.row}]")


@dataclass
class Batch:
    arrays: list[Array]
    notes: list[str]


def _is_image(file: Path) -> bool:
    return file.suffix.lower() not in (".npy", ".npz", ".csv")


@contextlib.contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror or error}") from error
    except (ValueError, MemoryError) as error:
        raise ValueError(f"{file}: {str(error) or 'it does not fit in memory'}") from error


class Source:
    """One input's files. Arrays are opened at once. Images are checked at once, and decoded when their turn comes."""

    def __init__(self, name: str, spec: Input, paths: Sequence[Path], notes: list[str], alone: bool) -> None:
        """With `alone`, a .npz serves this input only, so its array need not have the input's name."""
        self.name, self.spec, self.paths = name, spec, paths
        self.files = [
            file for path in paths for file in (image_files.found_in(path, notes) if path.is_dir() else [path])
        ]
        self._arrays = {file: self._array(file, notes, alone) for file in self.files if not _is_image(file)}
        self.images = [file for file in self.files if _is_image(file)]
        counts = (len(self._arrays[file]) if file in self._arrays else 1 for file in self.files)
        *self._starts, self.count = itertools.accumulate(counts, initial=0)
        self.preprocessing: Preprocessing | None = None

    def _array(self, file: Path, notes: list[str], alone: bool) -> Array:
        with _naming(file):
            if file.suffix.lower() == ".csv":
                dtype = "float64" if self.spec.dtype == "integer" else "float32"  # so that lost digits can be noticed
                return _unflattened(csv_files.read(file, notes, dtype=dtype), self.name, self.spec)
            array = numpy_files.read(file, self.name, alone)
            if array.ndim == 0:
                raise ValueError(f"it holds a single number, but input {self.name!r} is {show_shape(self.spec.shape)}")
            return array

    def prepare_images(self, choices: Choices, stored_mean: Array | None) -> str:
        """Find out now, not an hour into the run, which are unreadable. Return what will be done to them."""
        faults, headers = [], []
        for file in self.images:
            try:
                with _naming(file):
                    headers.append(image_files.check(file))
            except ValueError as error:
                faults.append(str(error))
        if faults:
            raise ValueError("\n".join(faults[:10]) + f"\nand {len(faults) - 10:,} more" * (len(faults) > 10))
        self.preprocessing = Preprocessing.of(self.spec, choices, stored_mean)
        turned = sum(header.is_turned for header in headers)
        flattened = sum(header.has_transparency for header in headers) * (self.preprocessing.channels != 4)
        changes = f"{turned:,} turned upright by EXIF, " * bool(turned)
        changes += f"{flattened:,} with transparency dropped (the colours under it count), " * bool(flattened)
        advice = " To change that, see --preprocess and --resize." * (choices == Choices())
        return f"Images for {self.name!r}: {changes}{self.preprocessing.describe()}.{advice}"

    def sample(self, row: int) -> Sample:
        position = bisect.bisect_right(self._starts, row) - 1
        file = self.files[position]
        return Sample(file, row - self._starts[position] if len(self._arrays.get(file, ())) > 1 else None)

    def _read(self, file: Path) -> Array:
        if file in self._arrays:
            return self._arrays[file]
        assert self.preprocessing
        with _naming(file):
            return self.preprocessing.sample(image_files.read(file))

    def arrays(self) -> Iterator[Array]:
        """Yield each file's samples. Only a few images are decoded ahead."""
        with ThreadPoolExecutor(_DECODERS) as pool:
            submitted = (pool.submit(self._read, file) for file in self.files)
            ahead = collections.deque(itertools.islice(submitted, _DECODERS))
            while ahead:
                ahead.extend(itertools.islice(submitted, 1))
                yield ahead.popleft().result()

    def whole(self) -> Array:
        arrays = list(self.arrays())
        for file, array in zip(self.files, arrays, strict=True):
            if array.shape[1:] != arrays[0].shape[1:]:
                raise ValueError(
                    f"{file} has shape {array.shape} and {self.files[0]} {arrays[0].shape}: run them one by one"
                )
        return _joined(arrays)


class Inputs:
    """All that a command line gives a model. `notes` say what was skipped, assumed and done."""

    def __init__(
        self, paths: Sequence[Path], inputs: Mapping[str, Input], choices: Choices, means: Mapping[str, Array]
    ) -> None:
        if len(inputs) == 1:
            groups = [paths]
        elif len(paths) == len(inputs):
            groups = [[path] for path in paths]
        elif len(paths) == 1 and paths[0].suffix.lower() == ".npz":
            groups = [paths] * len(inputs)
        else:
            raise ValueError(f"give a file or folder for each of the inputs {list(inputs)}, or one .npz with them all")
        self.notes: list[str] = []
        self.sources = [
            Source(name, spec, group, self.notes, alone=len(paths) >= len(inputs))
            for (name, spec), group in zip(inputs.items(), groups, strict=True)
        ]
        self.with_images = [source for source in self.sources if source.images]
        if not self.with_images and (given := [name for name, value in vars(choices).items() if value]):
            raise ValueError(f"--{given[0]} applies to image files only; arrays go to the model as they are")
        self.notes += [source.prepare_images(choices, means.get(source.name)) for source in self.with_images]
        self.named_by = next(iter(self.with_images), self.sources[0])
        """The source after whose files the samples are named."""
        self._note_unlike_names()

    def _note_unlike_names(self) -> None:
        """One file missing here and another there would shift all the pairs in between."""
        folders = [source.files for source in self.with_images if source.paths[0].is_dir()]
        for files in zip(*folders, strict=False):
            if len({file.stem for file in files}) > 1:
                self.notes.append(f"Images are paired by order, not by name: {' with '.join(map(str, files))}.")
                return

    def whole(self) -> list[Array]:
        return [source.whole() for source in self.sources]

    def pieces(self, size_for: Callable[[list[Array], int], int]) -> Iterator[list[Array]]:
        """Yield runs of samples of one shape. `size_for` bounds each, given its first samples and their row."""
        held: list[list[Array]] = []
        shapes, room, row = list[tuple[int, ...]](), 0, 0
        for arrays in self._in_step():
            while len(arrays[0]):
                if not room or shapes != [array.shape[1:] for array in arrays]:
                    if held:
                        yield _emptied(held)
                    shapes, room = [array.shape[1:] for array in arrays], size_for(arrays, row)
                count = min(room, len(arrays[0]))
                held.append([array[:count] for array in arrays])
                arrays, room, row = [array[count:] for array in arrays], room - count, row + count
        yield _emptied(held)

    def _in_step(self) -> Iterator[list[Array]]:
        """Yield equally many samples of each input, each from one file."""
        counts = {source.name: source.count for source in self.sources}
        if len(set(counts.values())) > 1:
            raise ValueError(f"the inputs must hold equally many samples, but hold {counts}")
        streams = [source.arrays() for source in self.sources]
        heads, left = [next(stream) for stream in streams], self.named_by.count
        while left:
            heads = [head if len(head) else next(stream) for head, stream in zip(heads, streams, strict=True)]
            count = min(map(len, heads))
            yield [head[:count] for head in heads]
            heads, left = [head[count:] for head in heads], left - count


def _emptied(held: list[list[Array]]) -> list[Array]:
    """Join each input's parts, and let go of them."""
    arrays = [_joined(parts) for parts in zip(*held, strict=True)]
    held.clear()
    return arrays


def _joined(arrays: Sequence[Array]) -> Array:
    """A single one may be a mapped file, and stays so."""
    return np.concatenate(arrays) if arrays[1:] else arrays[0]


def read_inputs(
    files: Sequence[Path],
    inputs: Mapping[str, Input],
    choices: Choices | None,
    means: Mapping[str, Array] | None = None,
) -> Batch:
    """Read all samples at once. `means` holds the source's mean images, by input."""
    with image_files.quietly():
        given = Inputs(files, inputs, choices or Choices(), means or {})
        return Batch(given.whole(), given.notes)


def read_targets(file: Path, count: int, notes: list[str]) -> Array:
    """`count` is the number of samples."""
    if _is_image(file):
        raise ValueError(f"{file}: targets come as .npy, .npz or .csv, after one file for each input")
    with _naming(file):
        if file.suffix.lower() == ".csv":
            return csv_files.check_no_index(csv_files.read(file, notes, count))
        return numpy_files.read(file, "y", or_the_only_one=True)


def _unflattened(rows: Array, name: str, spec: Input) -> Array:
    sizes = [-1 if size is None else size for size in spec.shape[1:]]
    if sizes.count(-1) > 1:
        raise ValueError(f"input {name!r} is {show_shape(spec.shape)}, and a row does not tell its sizes: use .npy")
    width, is_free = abs(math.prod(sizes)), -1 in sizes
    if rows.shape[1] % width if is_free else rows.shape[1] != width:
        wanted = f"a multiple of {width}" if is_free else width
        advice = ". If the first column is an index, remove it" * csv_files.counts_rows(rows)
        raise ValueError(
            f"a row has {rows.shape[1]} values; input {name!r} {show_shape(spec.shape)} needs {wanted}{advice}"
        )
    return (csv_files.check_no_index(rows) if is_free and width == 1 else rows).reshape(len(rows), *sizes)
