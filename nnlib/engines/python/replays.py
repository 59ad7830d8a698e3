"""Running a program's layers from tapes, once inputs of the same shapes have come a few times.

The first call fills the caches, the second shows which arrays are constants, and the third is recorded.
"""

import collections
import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from nnlib.common.forking import postponing_forks
from nnlib.engines.cpu import memory, recording
from nnlib.engines.python.layer_calls import NodeCall, Values, run_calls
from nnlib.graph import Tensor, ops

if TYPE_CHECKING:
    from nnlib.engines.cpu.tapes import Tape

_MOST_SHAPES = 64
_RECORDABLE = (
    ops.Aligned, ops.AlongAxis, ops.Attention, ops.Broadcasting, ops.Chain, ops.Concat, ops.ConcatInPlace, ops.Crop,
    ops.CropLike, ops.Elementwise, ops.Flatten, ops.FoldSteps, ops.GlobalPool, ops.Lrn, ops.Pad, ops.Pool, ops.Prelu,
    ops.Product, ops.Recurrent, ops.Reshape, ops.Split, ops.StridedSlice, ops.Transpose, ops.UnfoldSteps, ops.Upsample,
)  # fmt: skip
"""No value of a float decides what their functions do, but as `nnlib.engines.cpu.recording` allows."""


class _Stretch(NamedTuple):
    calls: Sequence[NodeCall]
    tape: "Tape | None"


def _may_record(call: NodeCall) -> bool:
    function = call.functions[call.name]
    is_ours = getattr(function, "__module__", "").startswith("nnlib.layers.")  # a program may have put its own there
    return is_ours and isinstance(call.op, _RECORDABLE)


class Replays:
    """For one set of weights. Threads that race each record, which does no harm."""

    def __init__(self, calls: Sequence[NodeCall], weights: Collection[Tensor | None]) -> None:
        self._calls = calls
        self._weights = weights
        self._states: collections.OrderedDict[object, recording.ConstantFinder | list[_Stretch] | None]
        self._states = collections.OrderedDict()

    def run(self, values: Values, shapes: object) -> None:
        state = self._states.get(shapes)
        if isinstance(state, list):
            for calls, tape in state:
                done = tape.play(values) if tape else 0
                if done < len(calls):
                    run_calls(calls[done:], values)
            return
        if state is not None:
            state = list(self._record(values, state))
            memory.release()  # the tapes take blocks of other sizes
        elif shapes in self._states:
            state = self._find_constants(values)
        else:
            run_calls(self._calls, values)
        self._states[shapes] = state
        if len(self._states) > _MOST_SHAPES:
            with contextlib.suppress(KeyError):  # other threads were faster
                self._states.popitem(last=False)

    def _find_constants(self, values: Values) -> recording.ConstantFinder:
        finder = recording.ConstantFinder()
        token = recording.active.set(finder)
        try:
            run_calls(self._calls, values)
        finally:
            recording.active.reset(token)
        return finder

    def _record(self, values: Values, finder: recording.ConstantFinder) -> Iterator[_Stretch]:
        start_tape = functools.partial(_import_tapes().TapeWriter, finder.survivors, self._weights)
        writer, start = start_tape(), 0
        for position, call in enumerate(self._calls):
            tensors = call.operands, call.results, call.last_uses
            if not (_may_record(call) and writer.record(call.compute, *tensors, values)):
                if start < position:
                    yield _Stretch(self._calls[start:position], writer.finish())
                writer, start = start_tape(), position + 1
                run_calls([call], values)
                yield _Stretch([call], None)
        yield _Stretch(self._calls[start:], writer.finish())


@functools.cache
def _import_tapes() -> ModuleType:
    """Import LLVM, which the reference engine and the GPU's do without."""
    with postponing_forks():
        from nnlib.engines.cpu import tapes

    return tapes
