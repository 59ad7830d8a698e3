"""The states that a stateful model carries from batch to batch. Row i of each batch continues stream i."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, namespace, on_host
from nnlib.common.sparse import Batch
from nnlib.storage.manifest import Manifest

States = tuple[Array, ...]
Predict = Callable[[Sequence[Batch]], list[Array]]
"""Takes the inputs and then the states, and returns the outputs and then the next states."""


class CarriedStates:
    """One Net's states. They stay on the host, and are replaced, never changed in place."""

    def __init__(self, manifest: Manifest) -> None:
        self._shapes = [state.shape for state in manifest.states.values()]
        self._has_row_per_sample = manifest.has_state_per_sample
        self._locks: dict[int, threading.RLock] = {}
        self._values: States = tuple(
            np.array(state.saved, "float32").reshape([size or -1 for size in state.shape])
            for state in manifest.states.values()
            if state.saved
        )
        self.streams = manifest.streams
        """The rows of a batch. If the source does not say, the first batch does."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_locks": {}}

    @property
    def lock(self) -> contextlib.AbstractContextManager[object]:
        """To hold from `read` to `write`. A forked child gets its own, since the parent's may be held."""
        return self._locks.setdefault(os.getpid(), threading.RLock()) if self._shapes else contextlib.nullcontext()

    def reset(self, streams: int | None = None) -> None:
        if streams and not self._has_row_per_sample:
            raise ValueError(
                "only a stateful model whose samples are its streams can be given another number of them. Where time "
                "is the first axis, translate again with --input-shape"
            )
        with self.lock:
            self._values = ()
            self.streams = streams or self.streams

    def write(self, values: Sequence[Array]) -> None:
        self._values = tuple(map(on_host, values))
        if self._has_row_per_sample:
            self.streams = len(values[0])

    def predict(self, predict: Predict, inputs: Sequence[Batch]) -> list[Array]:
        """Run an engine's `predict` from the states, keep their next values, and return the other outputs."""
        if not self._shapes:
            return predict(inputs)
        with self.lock:
            size = self.check_whole_batches("the input", len(inputs[0]))
            states = self.read(size)
            try:
                results = predict([*inputs, *states])
            except ValueError as error:
                if self._has_row_per_sample:
                    raise
                raise ValueError(f"{error}. This stateful model carries {len(states[0])} streams") from error
            self.write(results[-len(self._shapes) :])
        return results[: -len(self._shapes)]

    def read(self, rows: int) -> States:
        """Return the states for batches of `rows`, or raise ValueError if those that are carried have other rows."""
        values = self._values or tuple(np.zeros([n or rows for n in shape], "float32") for shape in self._shapes)
        if self._has_row_per_sample and len(values[0]) != rows:
            raise ValueError(f"the batch size is {rows}, but {_describe(len(values[0]))}. {_advise_reset(rows)}")
        return values

    def check_whole_batches(self, what: str, rows: int, batch_size: int | None = None) -> int:
        """Raise ValueError unless `rows` are whole batches, and return the size of one."""
        if not self._has_row_per_sample:
            return rows
        size = batch_size or self.streams or rows
        if rows % size:
            raise ValueError(
                f"{what} holds {rows} sample{'s' if rows > 1 else ''}, but {_describe(size)}, so it takes a "
                f"multiple of {size}. {_advise_reset(rows)}"
            )
        return size


def _describe(streams: int) -> str:
    return f"this stateful model carries a state for each row of a batch of {streams}"


def _advise_reset(rows: int) -> str:
    return f"To start anew with batches of {rows}, call reset_states(batch_size={rows}), or pass --streams {rows}"


def run_in_order(predict: Predict, inputs: Sequence[Batch], states: Sequence[Batch]) -> list[Array]:
    """Run a batch at a time, each from the states of the one before. Return the outputs, then the states."""
    size = len(states[0])
    pieces = []
    for start in range(0, len(inputs[0]), size):
        results = predict([*(x[start : start + size] for x in inputs), *states])
        pieces.append(results[: -len(states)])
        states = results[-len(states) :]
    outputs = [namespace(ys[0]).concatenate(ys) for ys in zip(*pieces, strict=True)]
    return outputs + results[-len(states) :]
