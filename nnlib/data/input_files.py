"""Reading the files on a command line as a model's inputs, whole or a piece at a time."""

import bisect
import collections
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from nnlib.common import cpu_quota
from nnlib.common.arrays import Array
from nnlib.common.dispatch import Mode, using
from nnlib.common.dtypes import INT64, DType
from nnlib.common.escaping import printable
from nnlib.data import array_files, by_name, image_files
from nnlib.data.file_errors import name_file_in_errors
from nnlib.data.image_options import ImageOptions
from nnlib.data.preprocessing import Preprocessing
from nnlib.data.table_columns import ColumnOptions, is_table
from nnlib.storage.manifest import Input, Keys

_DECODING_THREADS = min(math.ceil(cpu_quota.available_cores()), 8)


class SampleLocation(NamedTuple):
    file: Path
    row: int | None
    """None for a file's only sample."""

    def __str__(self) -> str:
        return printable(str(self.file) if self.row is None else f"{self.file}[{self.row}]")


class SampleFiles:
    """Where the samples of one input lie."""

    def __init__(
        self, name: str, spec: Input, paths: Sequence[Path], files: Sequence[Path], counts: Sequence[int]
    ) -> None:
        """`paths` are as the user gave them. They stand for the `files`, which hold `counts` samples."""
        self.name = name
        self.spec = spec
        self.paths = paths
        self.files = list(files)
        self.count = sum(counts)
        self.images: list[Path] = []
        self.preprocessing: Preprocessing | None = None
        self._counts = counts
        self._first_rows = list(itertools.accumulate(counts[:-1], initial=0))

    def locate_sample(self, row: int) -> SampleLocation:
        position = bisect.bisect_right(self._first_rows, row) - 1
        holds_several = self._counts[position] > 1
        return SampleLocation(self.files[position], row - self._first_rows[position] if holds_several else None)


class OpenInputs(Protocol):
    """What a prediction's printers and writers know of its inputs."""

    @property
    def sources(self) -> Sequence[SampleFiles]: ...

    @property
    def primary(self) -> SampleFiles:
        """The source after whose files the samples are named."""


class InputSource(SampleFiles):
    """The files of one input. Arrays are opened at once; images are decoded when their turn comes."""

    def __init__(
        self, name: str, spec: Input, paths: Sequence[Path], notes: list[str], arrays: Mapping[Path, Array]
    ) -> None:
        """`arrays` holds the samples of those `paths` that are neither images nor folders."""
        files: list[Path] = []
        for path in paths:
            files += image_files.find_images(path, notes) if path.is_dir() else [path]
        super().__init__(name, spec, paths, files, [len(arrays[file]) if file in arrays else 1 for file in files])
        self.images = [file for file in files if file not in arrays]
        self._arrays = arrays

    def prepare_images(self, options: ImageOptions, stored_mean: Array | None) -> str:
        """Check the images and choose their preprocessing. Return a note of what will be done to them."""
        headers: list[image_files.ImageHeader] = []
        image_files.check_each(self.images, lambda file: headers.append(image_files.read_header(file)))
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

    def _read_file(self, file: Path) -> Array:
        if file in self._arrays:
            return self._arrays[file]
        assert self.preprocessing
        with name_file_in_errors(file), using(Mode.REFERENCE):  # the engine may be one that needs no kernels
            return self.preprocessing.apply(image_files.read(file))

    def read_files(self) -> Iterator[Array]:
        """Yield each file's samples. Only a few images are decoded ahead."""
        pool = ThreadPoolExecutor(_DECODING_THREADS)
        try:
            submitted = (pool.submit(self._read_file, file) for file in self.files)
            ahead = collections.deque(itertools.islice(submitted, _DECODING_THREADS))
            while ahead:
                ahead.extend(itertools.islice(submitted, 1))
                yield ahead.popleft().result()
        finally:
            # The garbage collector may close this inside a thread that is starting, where a join would deadlock.
            pool.shutdown(wait=False, cancel_futures=True)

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
        self,
        paths: Sequence[Path],
        inputs: Mapping[str, Input],
        options: ImageOptions,
        means: Mapping[str, Array],
        columns: ColumnOptions | None = None,
        trained_with: ImageOptions | None = None,
    ) -> None:
        """`means` holds the source's mean images, by input. `trained_with` completes the options."""
        columns = columns or ColumnOptions()
        if (columns.chosen or columns.fills) and not any(map(is_table, paths)):
            raise ValueError(f"--{'column' if columns.chosen else 'fill'} applies to CSV and Parquet files only")
        self.notes: list[str] = []
        self.sources: list[InputSource] = []
        if _are_shared(paths, inputs, columns):
            self._add_sources(paths, inputs, columns)
        else:
            for path, (name, spec) in zip(paths, inputs.items(), strict=True):
                self._add_sources([path], {name: spec}, columns)
            self._note_order(paths, inputs, columns.keys)
        self.image_sources = [source for source in self.sources if source.images]
        given = [name for name, value in vars(options).items() if value]
        if given and not self.image_sources:
            raise ValueError(f"--{given[0]} applies to image files only; arrays go to the model as they are")
        options = options.completed_by(trained_with or ImageOptions())
        for source in self.image_sources:
            self.notes.append(source.prepare_images(options, means.get(source.name)))
        self.primary = (self.image_sources or self.sources)[0]
        self._note_mismatched_names()

    def _add_sources(self, paths: Sequence[Path], inputs: Mapping[str, Input], columns: ColumnOptions) -> None:
        read = {path: array_files.read(path, inputs, columns, self.notes) for path in paths}
        for name, spec in inputs.items():
            arrays = {path: by_input[name] for path, by_input in read.items() if by_input}
            self.sources.append(InputSource(name, spec, paths, self.notes, arrays))

    def _note_order(self, paths: Sequence[Path], inputs: Mapping[str, Input], keys: Keys) -> None:
        """Warn if the files, one for each input, may be in another order than the inputs."""
        owners = {spelling: name for name in inputs for spelling in keys.spellings(name)}
        named = [owners.get(path.stem) for path in paths]
        if named == list(inputs):
            return
        order = by_name.describe_order({name: spec.shape for name, spec in inputs.items()}, keys)
        if not order and set(named) == set(inputs):
            order = f"go in the order {list(inputs)}, whatever they are called"
        if order:
            self.notes.append(f"Warning: The files {order}. Give one .npz or .csv that names the inputs")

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


def _are_shared(paths: Sequence[Path], inputs: Mapping[str, Input], options: ColumnOptions) -> bool:
    """Whether every file serves all the inputs, and not one each."""
    if len(inputs) == 1:
        return True
    if len(paths) == len(inputs):
        return all(array_files.names_all_inputs(path, inputs, options) for path in paths)
    if all(map(is_table, paths)) or (len(paths) == 1 and paths[0].suffix.lower() == ".npz"):
        return True
    raise ValueError(f"give a file or folder for each of the inputs {list(inputs)}, or one .npz or .csv with them all")


def _cast_to_int64(array: Array, name: str) -> Array:
    with np.errstate(invalid="ignore"):
        integers = array.astype(INT64, copy=False)
    changed = integers != array
    if array.dtype.kind == "f":
        changed |= array >= np.float64(2**63)  # some processors cast it to 2^63 - 1, which compares as equal
    if changed.any():
        raise ValueError(f"input {name!r} holds {array[changed][0]}, but must hold whole numbers within int64")
    return integers
