"""Reading the files on a command line as a model's inputs and targets, whole or a piece at a time."""

import bisect
import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnlib.common import cpu_quota
from nnlib.common.arrays import Array
from nnlib.common.dtypes import INT64, DType
from nnlib.common.escaping import printable
from nnlib.common.shapes import show_shape
from nnlib.data import csv_files, image_files, numpy_files
from nnlib.data.preprocessing import ImageOptions, Preprocessing
from nnlib.storage.manifest import Input

_DECODING_THREADS = min(math.ceil(cpu_quota.available_cores()), 8)
_MAX_ERRORS_SHOWN = 10


class SampleLocation(NamedTuple):
    file: Path
    row: int | None
    """None for a file's only sample."""

    def __str__(self) -> str:
        return printable(str(self.file) if self.row is None else f"{self.file}[{self.row}]")


class InputSource:
    """The files of one input. Arrays are opened at once; images are decoded when their turn comes."""

    def __init__(self, name: str, spec: Input, paths: Sequence[Path], notes: list[str], shares_npz: bool) -> None:
        """With `shares_npz`, a .npz serves other inputs too, so its array must have this input's name."""
        self.name = name
        self.spec = spec
        self.paths = paths
        self.files: list[Path] = []
        for path in paths:
            self.files += image_files.find_images(path, notes) if path.is_dir() else [path]
        self.images = [file for file in self.files if _is_image(file)]
        self.preprocessing: Preprocessing | None = None
        self._arrays = {file: self._open_array(file, notes, shares_npz) for file in self.files if not _is_image(file)}
        counts = [len(self._arrays[file]) if file in self._arrays else 1 for file in self.files]
        self._first_rows = list(itertools.accumulate(counts[:-1], initial=0))
        self.count = sum(counts)

    def _open_array(self, file: Path, notes: list[str], shares_npz: bool) -> Array:
        with _name_file_in_errors(file):
            if file.suffix.lower() == ".csv":
                return _unflatten_rows(csv_files.read(file, notes, dtype=self.spec.dtype), self.name, self.spec)
            array = numpy_files.read(file, self.name, or_the_only_one=not shares_npz)
            if array.ndim == 0:
                raise ValueError(f"it holds a single number, but input {self.name!r} is {show_shape(self.spec.shape)}")
            return array

    def prepare_images(self, options: ImageOptions, stored_mean: Array | None) -> str:
        """Check the images and choose their preprocessing. Return a note of what will be done to them."""
        headers = _read_image_headers(self.images)
        self.preprocessing = Preprocessing.choose(self.spec, options, stored_mean)
        steps = []
        if turned := sum(header.is_turned for header in headers):
            steps.append(f"{turned:,} turned upright by EXIF")
        transparent = sum(header.has_transparency for header in headers)
        if transparent and self.preprocessing.channels != 4:
            steps.append(f"{transparent:,} with transparency dropped (the colours under it count)")
        steps.append(self.preprocessing.describe())
        advice = " To change that, see --preprocess and --resize." if options == ImageOptions() else ""
        return f"Images for {self.name!r}: {', '.join(steps)}.{advice}"

    def locate_sample(self, row: int) -> SampleLocation:
        position = bisect.bisect_right(self._first_rows, row) - 1
        file = self.files[position]
        holds_several = file in self._arrays and len(self._arrays[file]) > 1
        return SampleLocation(file, row - self._first_rows[position] if holds_several else None)

    def _read_file(self, file: Path) -> Array:
        if file in self._arrays:
            return self._arrays[file]
        assert self.preprocessing
        with _name_file_in_errors(file):
            return self.preprocessing.apply(image_files.read(file))

    def read_files(self) -> Iterator[Array]:
        """Yield each file's samples. Only a few images are decoded ahead."""
        with ThreadPoolExecutor(_DECODING_THREADS) as pool:
            submitted = (pool.submit(self._read_file, file) for file in self.files)
            ahead = collections.deque(itertools.islice(submitted, _DECODING_THREADS))
            while ahead:
                ahead.extend(itertools.islice(submitted, 1))
                yield ahead.popleft().result()

    def read_all(self) -> Array:
        arrays = list(self.read_files())
        for file, array in zip(self.files, arrays, strict=True):
            if array.shape[1:] != arrays[0].shape[1:]:
                raise ValueError(
                    f"{file} has shape {array.shape} and {self.files[0]} {arrays[0].shape}: run them one by one"
                )
        return self.concatenate(arrays)

    def concatenate(self, arrays: Sequence[Array]) -> Array:
        """Join samples from several files. A single array may be a mapped file, and stays so."""
        if len(arrays) == 1:
            return arrays[0]
        if self.spec.dtype is DType.INTEGER and len({array.dtype for array in arrays}) > 1:
            # NumPy would join int64 with floats, or with uint64, as float64, which rounds.
            arrays = [_cast_to_int64(array, self.name) for array in arrays]
        return np.concatenate(arrays)


class InputFiles:
    """The files of all of a model's inputs. `notes` say what was skipped, assumed and done."""

    def __init__(
        self, paths: Sequence[Path], inputs: Mapping[str, Input], options: ImageOptions, means: Mapping[str, Array]
    ) -> None:
        """`means` holds the source's mean images, by input."""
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
            InputSource(name, spec, group, self.notes, shares_npz=len(paths) < len(inputs))
            for (name, spec), group in zip(inputs.items(), groups, strict=True)
        ]
        self.image_sources = [source for source in self.sources if source.images]
        given = [name for name, value in vars(options).items() if value]
        if given and not self.image_sources:
            raise ValueError(f"--{given[0]} applies to image files only; arrays go to the model as they are")
        for source in self.image_sources:
            self.notes.append(source.prepare_images(options, means.get(source.name)))
        self.primary = (self.image_sources or self.sources)[0]
        """The source after whose files the samples are named."""
        self._note_mismatched_names()

    def _note_mismatched_names(self) -> None:
        """Note the first pair of images with different names, since a missing file shifts all the later pairs."""
        folders = [source.files for source in self.image_sources if source.paths[0].is_dir()]
        for files in zip(*folders, strict=False):
            if len({file.stem for file in files}) > 1:
                self.notes.append(f"Images are paired by order, not by name: {' with '.join(map(str, files))}.")
                return

    def read_all(self) -> list[Array]:
        return [source.read_all() for source in self.sources]

    def read_pieces(self, piece_size: Callable[[list[Array], int], int]) -> Iterator[list[Array]]:
        """Yield runs of samples of one shape. `piece_size` bounds each, given its first samples and their row."""
        pending: list[list[Array]] = []
        piece_shapes: list[tuple[int, ...]] = []
        room = 0
        row = 0
        for arrays in self._read_aligned():
            shapes = [array.shape[1:] for array in arrays]
            while len(arrays[0]):
                if not room or shapes != piece_shapes:
                    if pending:
                        yield self._flush_piece(pending)
                    piece_shapes = shapes
                    room = piece_size(arrays, row)
                count = min(room, len(arrays[0]))
                pending.append([array[:count] for array in arrays])
                arrays = [array[count:] for array in arrays]
                room -= count
                row += count
        yield self._flush_piece(pending)

    def _flush_piece(self, pending: list[list[Array]]) -> list[Array]:
        """Join each input's parts, and empty `pending` so that they can be freed."""
        parts_by_input = zip(*pending, strict=True)
        arrays = [source.concatenate(parts) for source, parts in zip(self.sources, parts_by_input, strict=True)]
        pending.clear()
        return arrays

    def _read_aligned(self) -> Iterator[list[Array]]:
        """Yield equally many samples of each input, each from one file."""
        counts = {source.name: source.count for source in self.sources}
        if len(set(counts.values())) > 1:
            raise ValueError(f"the inputs must hold equally many samples, but hold {counts}")
        streams = [source.read_files() for source in self.sources]
        unread = [next(stream) for stream in streams]
        remaining = self.primary.count
        while remaining:
            unread = [array if len(array) else next(stream) for array, stream in zip(unread, streams, strict=True)]
            count = min(map(len, unread))
            yield [array[:count] for array in unread]
            unread = [array[count:] for array in unread]
            remaining -= count


def read_targets(file: Path, count: int, notes: list[str]) -> Array:
    """Read the targets of `count` samples."""
    if _is_image(file):
        raise ValueError(f"{file}: targets come as .npy, .npz or .csv, after one file for each input")
    with _name_file_in_errors(file):
        if file.suffix.lower() != ".csv":
            return numpy_files.read(file, "y", or_the_only_one=True)
        rows = csv_files.read(file, notes, count)
        _check_no_index(rows)
        return rows


def _is_image(file: Path) -> bool:
    return file.suffix.lower() not in (".npy", ".npz", ".csv")


@contextlib.contextmanager
def _name_file_in_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror or error}") from error
    except (ValueError, MemoryError) as error:
        raise ValueError(f"{file}: {str(error) or 'it does not fit in memory'}") from error


def _read_image_headers(files: Sequence[Path]) -> list[image_files.ImageHeader]:
    """Read every header, so that unreadable images are named together, and not an hour into the run."""
    headers = []
    errors = []
    for file in files:
        try:
            with _name_file_in_errors(file):
                headers.append(image_files.read_header(file))
        except ValueError as error:
            errors.append(str(error))
    if len(errors) > _MAX_ERRORS_SHOWN:
        errors[_MAX_ERRORS_SHOWN:] = [f"and {len(errors) - _MAX_ERRORS_SHOWN:,} more"]
    if errors:
        raise ValueError("\n".join(errors))
    return headers


def _cast_to_int64(array: Array, name: str) -> Array:
    with np.errstate(invalid="ignore"):
        integers = array.astype(INT64, copy=False)
    changed = integers != array
    if array.dtype.kind == "f":
        changed |= array >= np.float64(2**63)  # some processors cast it to 2^63 - 1, which compares as equal
    if changed.any():
        raise ValueError(f"input {name!r} holds {array[changed][0]}, but must hold whole numbers within int64")
    return integers


def _unflatten_rows(rows: Array, name: str, spec: Input) -> Array:
    """Give the rows of a CSV file the input's shape, of which one size may be free."""
    sizes = [-1 if size is None else size for size in spec.shape[1:]]
    if sizes.count(-1) > 1:
        raise ValueError(f"input {name!r} is {show_shape(spec.shape)}, and a row does not tell its sizes: use .npy")
    width = abs(math.prod(sizes))
    has_free_size = -1 in sizes
    fits = rows.shape[1] % width == 0 if has_free_size else rows.shape[1] == width
    if not fits:
        wanted = f"a multiple of {width}" if has_free_size else width
        advice = ". If the first column is an index, remove it" if _has_index_column(rows) else ""
        raise ValueError(
            f"a row has {rows.shape[1]} values; input {name!r} {show_shape(spec.shape)} needs {wanted}{advice}"
        )
    if has_free_size and width == 1:
        _check_no_index(rows)
    return rows.reshape(len(rows), *sizes)


def _has_index_column(rows: Array) -> bool:
    """Whether the first of several columns counts the rows, from 0 or from 1."""
    return rows.shape[1] > 1 and any(np.array_equal(rows[:, 0], np.arange(len(rows)) + start) for start in (0, 1))


def _check_no_index(rows: Array) -> None:
    """Refuse a likely index column, in a table whose width would not give it away."""
    if len(rows) > 3 and _has_index_column(rows):
        raise ValueError("its first column counts the rows. Remove it if it is an index; otherwise give a .npy")
