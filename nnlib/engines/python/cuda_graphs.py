"""Running a program's layers on a GPU as CUDA graphs, once inputs of the same shapes have come a few times.

Python takes longer to launch most kernels than the GPU takes to run them.
"""

import functools
import itertools
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nnlib.common.arrays import Array, is_on_gpu, namespace
from nnlib.engines.gpu.capture import PLAIN_CALLS, CapturedWork, CaptureError, are_identical, free_retired_pools
from nnlib.engines.python.layer_calls import NodeCall, Values, may_record, run_calls
from nnlib.graph import Tensor

_MOST_SHAPES = 8
_MOST_OF_FREE_MEMORY = 1 / 32
"""What the graphs for one shape may hold."""


class _CapturedCalls(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]
    dropped: list[Tensor]
    work: CapturedWork[list[Array]]

    def play(self, values: Values) -> bool:
        """Return False, and change nothing, if a layer before has given other arrays this time."""
        arrays = [values[x] for x in self.inputs]
        if not self.work.takes(arrays):
            return False
        results = self.work.replay(arrays)
        values.update(
            (y, None if array is None else array.copy("K")) for y, array in zip(self.outputs, results, strict=True)
        )
        for x in self.dropped:
            del values[x]
        return True


@dataclass
class _ShapeHistory:
    calls: int = 0
    segments: list[tuple[Sequence[NodeCall], _CapturedCalls | None]] | None = None


class CudaGraphs:
    """For one set of weights, and one call at a time."""

    def __init__(self, calls: Sequence[NodeCall], weights: Collection[Tensor | None]) -> None:
        self._calls = calls
        self._weights = weights
        self._find_history = functools.lru_cache(_MOST_SHAPES)(lambda _shapes: _ShapeHistory())

    def run(self, values: Values, shapes: Hashable) -> None:
        history = self._find_history(shapes)
        if history.segments:
            for calls, captured in history.segments:
                if not (captured and captured.play(values)):
                    run_calls(calls, values)
        elif history.calls < PLAIN_CALLS:
            run_calls(self._calls, values)
            history.calls += 1
        else:
            history.segments = list(self._capture_and_run(values))

    def _capture_and_run(self, values: Values) -> Iterator[tuple[Sequence[NodeCall], _CapturedCalls | None]]:
        held_bytes = 0
        for is_recordable, segment in itertools.groupby(self._calls, may_record):
            calls = list(segment)
            captured = self._capture(calls, values, held_bytes) if is_recordable else None
            free_retired_pools()  # if it was refused, the plain calls need that memory
            replayed = captured.work.replay([values[x] for x in captured.inputs]) if captured else []
            run_calls(calls, values)
            if captured and are_identical(replayed, (values[y] for y in captured.outputs)):
                held_bytes += captured.work.bytes
                yield calls, captured
            else:
                yield calls, None

    def _capture(self, calls: Sequence[NodeCall], values: Values, held_bytes: int) -> _CapturedCalls | None:
        """`held_bytes` is what the graphs of the earlier segments hold."""
        made = [y for call in calls for y in call.results]
        known = {*made, *self._weights}
        inputs = [x for x in dict.fromkeys(x for call in calls for x in call.operands) if x and x not in known]
        if not inputs or not all(is_on_gpu(values[x]) for x in inputs):
            return None
        dead = {x for call in calls for x in call.last_uses}
        outputs = [y for y in made if y not in dead]

        def work(arrays: list[Array]) -> list[Array]:
            own = values | dict(zip(inputs, arrays, strict=True))
            run_calls(calls, own)
            return [own[y] for y in outputs]

        try:
            captured = CapturedWork(work, [values[x] for x in inputs])
        except CaptureError:
            return None
        free_bytes, _ = namespace(values[inputs[0]]).cuda.Device().mem_info
        if held_bytes + captured.bytes > free_bytes * _MOST_OF_FREE_MEMORY:
            return None
        return _CapturedCalls(inputs, outputs, [x for x in inputs if x in dead], captured)
