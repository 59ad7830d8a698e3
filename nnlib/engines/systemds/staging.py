"""Cuts training data into pieces that one JVM can hold, so that neither it nor Python ever has more."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnlib.common.arrays import Array
from nnlib.training.data import Samples
from nnlib.training.run import Run

PIECE_VALUES = 2**26


@dataclass(frozen=True)
class Piece:
    """Steps that train.dml can cut apart again by their batch size alone."""

    samples: Samples
    batch_size: int
    steps: int


def stage_whole(run: Run) -> list[Samples]:
    """Return the arrays for training and for validation if train.dml can run whole epochs on them, or else none."""
    feeds = list(filter(None, [run.data, run.validation]))
    parts = [feed.arrays for feed in feeds if feed.arrays is not None]
    has_plain_epochs = not (run.pacing.runs_on or run.checkpoint_every or run.state.into_epoch)
    fits = len(parts) == len(feeds) and sum(map(Samples.count_values, parts)) <= PIECE_VALUES
    return parts if has_plain_epochs and fits else []


def cut_pieces(
    steps: Iterable[Sequence[Samples]], iter_size: int, done: int = 0, every: int | None = None
) -> Iterator[Piece]:
    """Gather steps, each a list of batches. A piece also ends at each multiple of `every`, counting on from `done`."""
    pending: list[Sequence[Samples]] = []
    values = 0
    for number, step in enumerate(steps, done + 1):
        sizes = list(map(len, step))
        if len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0]:
            raise ValueError(f"DML cannot average batches of {sizes} samples in one step. Train with an iter_size of 1")
        size = len(pending[0][0]) if pending else sizes[0]
        if sizes[0] > size or (len(sizes) > 1 and sizes[0] != size):
            yield _join_steps(pending)
            size = sizes[0]
            values = 0
        pending.append(step)
        values += sum(map(Samples.count_values, step))
        if sum(sizes) < size * iter_size or values >= PIECE_VALUES or (every and number % every == 0):
            yield _join_steps(pending)
            values = 0
    if pending:
        yield _join_steps(pending)


def _join_steps(steps: list[Sequence[Samples]]) -> Piece:
    """Empty the list, so that the batches can be freed."""
    batches = [batch.to_device(np) for step in steps for batch in step]
    count = len(steps)
    steps.clear()
    first = batches[0]

    def join(arrays: Iterable[Array]) -> Array:
        parts = list(arrays)
        if other := next((part.shape for part in parts if part.shape[1:] != parts[0].shape[1:]), None):
            raise ValueError(f"DML needs samples of one shape, but the batches have {parts[0].shape} and {other}")
        return np.concatenate(parts)

    inputs = list(map(join, zip(*(batch.inputs for batch in batches), strict=True)))
    targets = {name: join(batch.targets[name] for batch in batches) for name in first.targets}
    weights = next((batch.weights for batch in batches if batch.weights), {})  # only to be refused
    return Piece(Samples(inputs, targets, first.input_types, weights), len(first), count)
