"""HDF5 files as Caffe's HDF5Data reads them: an array for each top, with a row for each sample."""

import contextlib
import functools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np

from nnlib.common.arrays import Array, Generator
from nnlib.data.file_errors import name_file_in_errors

_PIECE = 2**22
_CHUNK_CACHE_BYTES = 2**27
"""Of each array. Without that, shuffled rows would inflate their compressed chunks again for every batch."""


def _find_array(file: h5py.File, name: str) -> h5py.Dataset:
    node = file
    for part in filter(None, name.split("/")):
        link = node.get(part, getlink=True) if isinstance(node, h5py.Group) else None
        if link is None:
            raise ValueError(f"it has no array {name!r}, only {list(file)[:20]}")
        if not isinstance(link, h5py.HardLink):
            raise ValueError(f"{name!r} is an HDF5 link, which is never followed")
        node = node[part]
    if not isinstance(node, h5py.Dataset) or node.is_virtual or node.external:
        raise ValueError(f"{name!r} is no array that is stored in this file")
    if node.dtype.kind not in "biuf" or not node.shape:
        raise ValueError(f"{name!r} must hold numbers with a row for each sample, not {node.dtype} of {node.shape}")
    return node


def _open_arrays(path: Path, names: Sequence[str]) -> dict[str, h5py.Dataset]:
    """The file stays open for as long as one of its arrays is held."""
    file = h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES, rdcc_nslots=100_003)
    arrays = {name: _find_array(file, name) for name in names}
    if len(set(map(len, arrays.values()))) > 1:
        raise ValueError(f"its arrays must hold equally many rows, not { {n: len(x) for n, x in arrays.items()} }")
    return arrays


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    with name_file_in_errors(path):
        try:
            yield
        except (KeyError, RuntimeError, TypeError) as error:
            raise ValueError(f"it is damaged ({error})") from error


def read_sample_shapes(path: Path, names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    with _reading(path):
        return {name: array.shape[1:] for name, array in _open_arrays(path, names).items()}


class Hdf5Samples:
    """The rows of several files, one after another."""

    labels = None
    is_transformed = False

    def __init__(
        self, paths: Sequence[Path], names: Sequence[str], check: Callable[[Mapping[str, Array]], object]
    ) -> None:
        """Scan all values, and let `check` see each piece."""
        self._paths = paths
        self._names = names
        self._open = functools.lru_cache(maxsize=2)(functools.partial(_open_arrays, names=names))
        self.checksum = 0
        self._shapes = read_sample_shapes(paths[0], names)
        self._starts = np.cumsum([0, *(self._scan(path, check) for path in paths)])
        if not len(self):
            raise ValueError(f"{paths[0]} holds no samples")

    def _scan(self, path: Path, check: Callable[[Mapping[str, Array]], object]) -> int:
        with _reading(path):
            arrays = self._open(path)
            shapes = {name: array.shape[1:] for name, array in arrays.items()}
            if shapes != self._shapes:
                raise ValueError(f"its samples are {shapes}, but those of {self._paths[0]} are {self._shapes}")
            count = len(arrays[self._names[0]])
            step = max(1, _PIECE // max(1, *map(math.prod, shapes.values())))
            for start in range(0, count, step):
                piece = {name: array[start : start + step] for name, array in arrays.items()}
                for name, values in piece.items():
                    self.checksum = zlib.crc32(values.data, self.checksum)
                    if not np.isfinite(values).all():
                        row = start + np.argwhere(~np.isfinite(values))[0, 0]
                        raise ValueError(f"{name!r} holds a value that is not finite in row {row}")
                check(piece)
            return count

    def __len__(self) -> int:
        return int(self._starts[-1])

    def permute(self, rng: Generator) -> Array:
        """Shuffle the files, and the rows within each, as Caffe does."""
        ends = zip(self._starts, self._starts[1:], strict=False)
        orders = [start + rng.permutation(stop - start) for start, stop in ends]
        return np.concatenate([orders[number] for number in rng.permutation(len(orders))])

    def read_tops(self, rows: Array, rng: Generator, training: bool) -> dict[str, Array]:
        distinct, places = np.unique(rows, return_inverse=True)  # h5py wants rising rows
        files = np.searchsorted(self._starts, distinct, side="right") - 1
        parts: dict[str, list[Array]] = {name: [] for name in self._names}
        for number in np.unique(files):
            own = distinct[files == number] - self._starts[number]
            selection = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own
            with _reading(self._paths[number]):
                for name, array in self._open(self._paths[number]).items():
                    parts[name].append(array[selection])
        return {name: np.concatenate(pieces)[places] for name, pieces in parts.items()}
