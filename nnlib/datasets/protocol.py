"""What a data set must do, and in which order the samples of one are read."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, Generator
from nnlib.data.image_options import TrainedOn

# These keep the streams of random numbers apart.
SHUFFLE_STREAM, NOISE_STREAM, _AUGMENTATION_STREAM, _PASS_STREAM = range(4)


@dataclass(frozen=True)
class BatchPlan:
    """Which batches of one epoch to read. Order and draws derive from these alone, so a resumed run reads the same."""

    batch_size: int
    start: int = 0
    stop: int | None = None
    """None is the end of the data."""
    shuffle: bool = False
    seed: int = 0
    first_step: int = 0
    """The optimizer's step at the start of the epoch."""
    offset: int | None = None
    """How many batches came before the epoch, if the data runs on from one epoch to the next, without an end."""
    wraps: bool = False
    """The epoch's last batches are filled from the start of the data."""
    training: bool = False

    def shuffling_rng(self) -> Generator:
        return np.random.default_rng([self.seed, SHUFFLE_STREAM, self.first_step])

    def augmenting_rng(self, batch: int) -> Generator:
        return np.random.default_rng([self.seed, _AUGMENTATION_STREAM, self.first_step, batch])


class Dataset(ABC):
    """Gives batches as `fit` takes its arguments: (x,), (x, y) or (x, y, sample_weight)."""

    batch_size: int | None = None
    """Its own, if it has one."""
    shuffles = True
    """False if it keeps its order whatever `fit` says, as Caffe's databases do."""
    reads_ahead = True
    """Whether reading takes long enough to be worth a thread."""
    is_read_once = False
    """Whether one pass uses it up, as it does a generator."""
    applies_transform = False
    """Whether it has done to its images what the source's data layer does."""
    trained_on: TrainedOn | None = None
    """What a model that learns from it should remember."""

    @abstractmethod
    def count_batches(self, batch_size: int) -> int | None:
        """Return the length of one pass, or None if only reading can tell."""

    @abstractmethod
    def read(self, reading: BatchPlan) -> Iterator[Any]: ...

    @abstractmethod
    def describe(self) -> str:
        """Return a text by which a checkpoint knows the data again."""

    def peek(self, batch_size: int) -> Any:
        """Return the first batch, without using it up."""
        return next(self.read(BatchPlan(batch_size, stop=1)))

    def split(self, share: float) -> tuple["Dataset", "Dataset"]:
        raise ValueError("validation_split cannot divide data that comes in batches. Give validation_data")


class IndexedDataset(Dataset):
    """A data set that can read any of its samples, and so is shuffled and cut into batches here."""

    labels: Array | None = None
    """Each sample's class, if it has one."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read_rows(self, rows: Array | slice, rng: Callable[[], Generator], training: bool) -> Any:
        """Return these samples as one batch. `rng` makes the generator for their augmentation."""

    def permute(self, rng: Generator) -> Array:
        return rng.permutation(len(self))

    def count_batches(self, batch_size: int) -> int:
        return math.ceil(len(self) / batch_size)

    def read(self, reading: BatchPlan) -> Iterator[Any]:
        batches = self._rows_in_epoch(reading) if reading.offset is None else self._rows_without_end(reading)
        for number, rows in enumerate(batches, reading.start):
            yield self.read_rows(rows, functools.partial(reading.augmenting_rng, number), reading.training)

    def _rows_in_epoch(self, reading: BatchPlan) -> Iterator[Array | slice]:
        count = len(self)
        size = reading.batch_size
        stop = self.count_batches(size) if reading.stop is None else reading.stop
        is_shuffled = reading.shuffle and self.shuffles
        starts = range(reading.start * size, stop * size if reading.wraps else min(stop * size, count), size)
        if not is_shuffled and not reading.wraps:
            yield from (slice(start, min(start + size, count)) for start in starts)
            return
        order = self.permute(reading.shuffling_rng()) if is_shuffled else np.arange(count)
        for start in starts:
            rows = order[np.arange(start, start + size) % count] if reading.wraps else order[start : start + size]
            yield np.sort(rows)  # which reads a file forwards

    def _rows_without_end(self, reading: BatchPlan) -> Iterator[Array]:
        """Go through the data again and again, each time in a new order if it is shuffled."""
        assert reading.offset is not None and reading.stop is not None  # noqa: PT018

        @functools.lru_cache(maxsize=1)
        def order_of_pass(number: int) -> Array:
            return self.permute(np.random.default_rng([reading.seed, _PASS_STREAM, number]))

        size = reading.batch_size
        for batch in range(reading.offset + reading.start, reading.offset + reading.stop):
            passes, rows = np.divmod(np.arange(batch * size, (batch + 1) * size), len(self))
            if reading.shuffle and self.shuffles:
                parts = [order_of_pass(number)[rows[passes == number]] for number in range(passes[0], passes[-1] + 1)]
                rows = np.sort(np.concatenate(parts))
            yield rows

    def split(self, share: float) -> tuple[Dataset, Dataset]:
        """Hold out the last `share` of the samples, or of each class's, since files are often listed by class."""
        labels = np.zeros(len(self), int) if self.labels is None else self.labels
        is_held_out = np.zeros(len(self), bool)
        if 0 < share < 1:
            by_class = np.argsort(labels, kind="stable")
            for rows in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
                is_held_out[rows[max(math.floor(len(rows) * (1 - share)), 1) :]] = True
        if not is_held_out.any():
            raise _explain_empty_split(share, len(self))
        return _Subset(self, np.flatnonzero(~is_held_out)), _Subset(self, np.flatnonzero(is_held_out))


def as_numbers(rows: Array | slice) -> Array:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def count_before_split(share: float, count: int) -> int:
    """Return how many samples are left to train on if the last `share` is held out, as Keras counts them."""
    left = int(count * (1 - share)) if 0 < share < 1 else 0
    if not 0 < left < count:
        raise _explain_empty_split(share, count)
    return left


def _explain_empty_split(share: float, count: int) -> ValueError:
    return ValueError(f"validation_split is {share}, but must leave some of the {count} samples on each side")


class _Subset(IndexedDataset):
    def __init__(self, whole: IndexedDataset, rows: Array) -> None:
        self._whole = whole
        self._rows = rows
        self.batch_size = whole.batch_size
        self.shuffles = whole.shuffles
        self.applies_transform = whole.applies_transform
        self.trained_on = whole.trained_on

    def __len__(self) -> int:
        return len(self._rows)

    def read_rows(self, rows: Array | slice, rng: Callable[[], Generator], training: bool) -> Any:
        return self._whole.read_rows(self._rows[rows], rng, training)

    def permute(self, rng: Generator) -> Array:
        order = self._whole.permute(rng)
        return np.searchsorted(self._rows, order[np.isin(order, self._rows)])

    def describe(self) -> str:
        return f"{len(self)} of {self._whole.describe()}"
