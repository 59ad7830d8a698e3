"""Any data set as the engines take it: in checked batches, which are read ahead."""

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnlib.common import arrays
from nnlib.common.arrays import Array, on_host
from nnlib.common.forking import postponing_forks
from nnlib.data.sources import TableSource, is_spark_frame
from nnlib.datasets.consumer import Consumer
from nnlib.datasets.opening import open_dataset
from nnlib.datasets.protocol import BatchPlan, Dataset, IndexedDataset, count_before_split
from nnlib.training.data import Samples, make_samples
from nnlib.training.plan import Plan
from nnlib.training.sample_weights import add_class_weights

# Small batches are read in groups, since handing one from thread to thread can take longer than its step.
_VALUES_AHEAD, _MOST_BATCHES_AHEAD = 2**20, 32


class ArrayDataset(IndexedDataset):
    """Arrays that have been checked whole, so that its batches are `Samples` already."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self.reads_ahead = any(isinstance(getattr(x, "base", None), np.memmap) for x in samples.inputs)

    def __len__(self) -> int:
        return len(self.samples)

    def read_rows(self, rows: Array | slice, rng: Callable[[], arrays.Generator], training: bool) -> Samples:
        return self.samples.select(rows)

    def describe(self) -> str:
        return f"{len(self)} samples, checksum {self.samples.checksum():08x}"

    def split(self, share: float) -> tuple[Dataset, Dataset]:
        """Hold out the last `share` of the samples, as Keras does."""
        count = count_before_split(share, len(self))
        return ArrayDataset(self.samples.select(slice(count))), ArrayDataset(self.samples.select(slice(count, None)))


@dataclass(frozen=True)
class Feed:
    plan: Plan
    dataset: Dataset
    first: Samples
    """The first batch, by which an engine can try the script."""
    batch_size: int
    class_weight: Any = None
    limit: int | None = None
    """How many batches a pass of evaluation takes, if not all."""
    offset: int | None = None
    """Where that pass begins, if each goes on from the one before, as in Caffe."""
    seed: int = 0

    @classmethod
    def open(cls, plan: Plan, dataset: Dataset, batch_size: int | None) -> "Feed":
        """`batch_size` is the caller's own choice."""
        size = batch_size or dataset.batch_size or plan.setup.batch_size
        first = _check_batch(plan, dataset.peek(size))
        if not isinstance(dataset, IndexedDataset):
            if batch_size not in (None, len(first)):
                raise ValueError(f"batch_size is {batch_size}, but the data comes in batches of {len(first)}")
            size = len(first)
        if not dataset.applies_transform:
            _warn_of_missing_transform(plan, first)
        return cls(plan, dataset, first, size)

    @classmethod
    def of(cls, plan: Plan, samples: Samples, batch_size: int) -> "Feed":
        return cls(plan, ArrayDataset(samples), samples.select(slice(batch_size)), batch_size)

    @property
    def arrays(self) -> Samples | None:
        """All samples, if they are arrays and an epoch takes them all."""
        return self.dataset.samples if isinstance(self.dataset, ArrayDataset) and self.limit is None else None

    @property
    def has_rows(self) -> bool:
        """Whether it is cut into batches here, and does not come in them."""
        return isinstance(self.dataset, IndexedDataset)

    def count_samples(self) -> int:
        """Return those of a pass. Of data that comes in batches, count only the first."""
        return len(self.dataset if isinstance(self.dataset, IndexedDataset) else self.first)

    def count_batches(self) -> int | None:
        return self.dataset.count_batches(self.batch_size)

    def with_class_weights(self, class_weight: Any) -> "Feed":
        if isinstance(self.dataset, ArrayDataset):
            return Feed.of(self.plan, _weigh_classes(self.plan, self.dataset.samples, class_weight), self.batch_size)
        return replace(self, class_weight=class_weight, first=_weigh_classes(self.plan, self.first, class_weight))

    def read(self, reading: BatchPlan) -> Generator[Samples, None, None]:
        batches = self._check_batches(self.dataset.read(reading), reading.start)
        # A stateful net is locked for the run, and a user's generator might call it.
        if not self.dataset.reads_ahead or self.plan.manifest.states:
            return batches
        with postponing_forks():  # the pool of threads is slow to import
            from nnlib.datasets.read_ahead import read_ahead
        return read_ahead(batches, min(max(_VALUES_AHEAD // self.first.count_values(), 1), _MOST_BATCHES_AHEAD))

    def read_for_evaluation(self) -> contextlib.closing[Generator[Samples, None, None]]:
        reading = BatchPlan(self.batch_size, stop=self.limit, offset=self.offset, seed=self.seed)
        if self.offset is not None:  # Caffe's test net shuffles and mirrors too, if its layer says so
            reading = replace(reading, shuffle=True, first_step=self.offset)
        return contextlib.closing(_refuse_empty(self.read(reading)))

    def _check_batches(self, batches: Iterator[Any], start: int) -> Generator[Samples, None, None]:
        for number, batch in enumerate(batches, start):
            try:
                samples = _check_batch(self.plan, batch)
                if self.plan.manifest.has_state_per_sample and len(samples) != self.batch_size:
                    raise ValueError(f"a stateful model takes {self.batch_size} samples at once, not {len(samples)}")
            except ValueError as error:
                raise ValueError(f"in batch {number}, {error}") from None
            yield samples if self.class_weight is None else _weigh_classes(self.plan, samples, self.class_weight)


def _refuse_empty(batches: Generator[Samples, None, None]) -> Generator[Samples, None, None]:
    with contextlib.closing(batches):
        first = next(batches, None)
        if first is None:
            raise ValueError("the data to evaluate on gave no batch. Give data that can be read again")
        yield first
        yield from batches


def _check_batch(plan: Plan, batch: Any) -> Samples:
    return batch if isinstance(batch, Samples) else make_samples(plan, *batch)


def _weigh_classes(plan: Plan, samples: Samples, class_weight: Any) -> Samples:
    return replace(samples, weights=add_class_weights(plan, samples.targets, samples.weights, class_weight))


def _warn_of_missing_transform(plan: Plan, batch: Samples) -> None:
    for (name, spec), x in zip(plan.manifest.inputs.items(), batch.inputs, strict=True):
        transform = spec.transform
        has_mean = bool(transform.mean_file) or any(mean > 0 for mean in transform.mean)
        if not (has_mean or 0 < transform.scale < 1):
            continue
        values = on_host(x)
        steps = []
        if has_mean and values.min() >= 0 and values.max() > 0:
            steps.append("subtracts a mean")
        if 256 * transform.scale < values.max() <= 255 and (values % 1 == 0).all():
            steps.append(f"multiplies by {transform.scale:g}")
        if steps:
            warnings.warn(
                f"Input {name!r} runs from {values.min():g} to {values.max():g}, as if it lacked the net's "
                f"transform_param, which {' and '.join(steps)}. Arrays go to the net as they are, so do that first",
                stacklevel=5,
            )


def open_data(plan: Plan, arguments: Sequence[Any], consumer: Consumer) -> Dataset:
    """Return the data set that (x, y, sample_weight) stand for, of which the last two may be missing."""
    x, *others = arguments
    has_others = any(value is not None for value in others)
    if x is None and has_others:
        raise ValueError("targets were given, but no inputs")
    if has_others and (is_spark_frame(x) or isinstance(x, TableSource)):  # before all of it is read
        raise ValueError("a table holds its own targets and weights. Name them as in nnlib.data.table(x, target='y')")
    dataset = open_dataset(x, consumer)
    if dataset is None:
        return ArrayDataset(make_samples(plan, *arguments))
    if has_others:
        raise ValueError("a data set holds its own targets and weights, so give neither y nor sample_weight")
    return dataset


def open_validation_data(plan: Plan, value: Any, consumer: Consumer) -> Dataset:
    """Open (x, y) and the like, or else a data set."""
    try:
        dataset = None if isinstance(value, tuple) else open_dataset(value, consumer)
        if dataset is not None:
            return dataset
        if isinstance(value, tuple | list) and len(value) in (1, 2, 3) and value[0] is not None:
            return open_data(plan, value, consumer)
    except ValueError as error:
        raise ValueError(f"in the validation data, {error}") from None
    raise ValueError(
        "validation_data must be (x, y) or (x, y, sample_weight), (x,) for a network that makes its own targets, or a "
        "data set"
    )
