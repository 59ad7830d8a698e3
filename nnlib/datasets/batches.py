"""Data that a program gives in batches: Keras's Sequence, and any iterable."""

import collections.abc
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, Generator
from nnlib.common.sparse import is_sparse
from nnlib.data.by_name import is_frame
from nnlib.datasets.protocol import BatchPlan, Dataset, IndexedDataset, as_numbers


def open_batches(value: Any, inputs: int, has_targets: bool) -> Dataset | None:
    """Return `value` as a data set, or None if it is arrays."""
    is_array = hasattr(value, "shape") or hasattr(value, "__array__") or is_sparse(value) or is_frame(value)
    if is_array or isinstance(value, Mapping | str | bytes | os.PathLike):
        return None
    if isinstance(value, collections.abc.Sequence):
        holds_batches = has_targets and len(value) and all(_is_batch_with_targets(item, inputs) for item in value)
        return _BatchSequence(value) if holds_batches else None
    if hasattr(value, "__getitem__") and hasattr(value, "__len__"):
        return _BatchSequence(value)
    return _BatchStream(value) if isinstance(value, Iterable) else None


def _is_batch_with_targets(item: Any, inputs: int) -> bool:
    """Tell (x, y) from a sample's numbers, and from the arrays of several inputs."""
    if not isinstance(item, tuple) or len(item) not in (2, 3) or np.isscalar(item[0]):
        return False
    return inputs == 1 or isinstance(item[0], tuple | list | Mapping) or is_frame(item[0])


def _copy_batch(batch: Any) -> Any:
    """Copy the arrays, since a program may fill the same ones again while the engine still has them."""
    if isinstance(batch, Mapping):
        return {name: _copy_batch(value) for name, value in batch.items()}
    if isinstance(batch, tuple | list):
        return [_copy_batch(part) for part in batch]
    if hasattr(batch, "copy"):
        return batch.copy()
    return np.asarray(batch).copy() if hasattr(batch, "__array__") else batch


def _as_arguments(batch: Any) -> tuple[Any, ...]:
    """PyTorch's loaders give lists where Keras's give tuples."""
    parts = tuple(batch) if isinstance(batch, tuple | list) else (batch,)
    if len(parts) not in (1, 2, 3):
        raise ValueError(f"a batch must be (x, y), (x, y, sample_weight) or (x,), but one has {len(parts)} parts")
    return tuple(map(_copy_batch, parts))


class _Numbers(IndexedDataset):
    """Gives the numbers of a sequence's batches, in the order that samples would have."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def read_rows(self, rows: Array | slice, rng: Callable[[], Generator], training: bool) -> int:
        return int(as_numbers(rows)[0])

    def describe(self) -> str:
        return f"a sequence of {self._count} batches"


class _BatchSequence(Dataset):
    """As in Keras, whole batches are shuffled, and the sequence is told when an epoch begins and ends."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches
        self._numbers = _Numbers(len(batches))
        if not len(self._numbers):
            raise ValueError("the data holds no batch")

    def count_batches(self, batch_size: int) -> int:
        return len(self._numbers)

    def read(self, reading: BatchPlan) -> Iterator[Any]:
        if hasattr(self._batches, "on_epoch_begin"):
            self._batches.on_epoch_begin()
        for number in self._numbers.read(replace(reading, batch_size=1)):
            yield _as_arguments(self._batches[number])
        if hasattr(self._batches, "on_epoch_end"):
            self._batches.on_epoch_end()

    def peek(self, batch_size: int) -> Any:
        return _as_arguments(self._batches[0])

    def describe(self) -> str:
        return self._numbers.describe()


class _BatchStream(Dataset):
    """An iterable, which keeps its own order. A resumed run reads past the batches that it has had."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self._batches = batches
        self.is_read_once = isinstance(batches, Iterator)
        self._iterator: Iterator[Any] = map(_as_arguments, batches)
        self._first = next(self._iterator, None)
        if self._first is None:
            raise ValueError("the data holds no batch. If it is a generator, it may have been used up")
        self._iterator = itertools.chain([self._first], self._iterator)
        self._position = 0
        """How many batches have been read since the last start."""

    def count_batches(self, batch_size: int) -> int | None:
        try:
            return len(self._batches)  # type: ignore[arg-type]
        except TypeError:  # tf.data raises it too, for a length that is unknown or infinite
            return None

    def read(self, reading: BatchPlan) -> Iterator[Any]:
        if reading.offset is None:
            if self._position and not self.is_read_once:
                self._iterator = map(_as_arguments, self._batches)
            self._position = 1
            yield from itertools.islice(self._iterator, reading.start, reading.stop)
            return
        assert reading.stop is not None
        while self._position < reading.offset + reading.stop:
            batch = next(self._iterator, None) or self._start_again()
            self._position += 1
            if self._position > reading.offset + reading.start:
                yield batch

    def _start_again(self) -> tuple[Any, ...]:
        self._iterator = map(_as_arguments, self._batches)
        batch = next(self._iterator, None)
        if batch is None:
            raise ValueError(f"the data ran out after {self._position} batches. Let it repeat, or ask for fewer steps")
        return batch

    def peek(self, batch_size: int) -> Any:
        return self._first

    def describe(self) -> str:
        return "an iterable of batches"
