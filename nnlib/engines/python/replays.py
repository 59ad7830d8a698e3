"""Running a program's layers from tapes, once inputs of the same shapes have come a few times.

The first call fills the caches, the second shows which arrays are constants, and the third is recorded.
"""

import functools
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from nnlib.common.forking import postponing_forks
from nnlib.engines.cpu import memory, recording
from nnlib.engines.python.layer_calls import NodeCall, Values, may_record, run_calls
from nnlib.graph import Tensor

if TYPE_CHECKING:
    from nnlib.engines.cpu.tapes import Tape

_MOST_SHAPES = 64


class _Segment(NamedTuple):
    calls: Sequence[NodeCall]
    tape: "Tape | None"


@dataclass
class _Schedule:
    """What is known for inputs of one shape."""

    was_seen: bool = False
    finder: recording.ConstantFinder | None = None
    segments: list[_Segment] | None = None
    misses: int = 0
    """The calls in a row in which a tape stopped early, as it does if the recorded inputs were unusual."""
    patience: int = 8
    """After more misses than this, the tapes are recorded again."""


def _play(segments: Sequence[_Segment], values: Values) -> bool:
    """Return whether every tape ran to its end."""
    is_complete = True
    for calls, tape in segments:
        done = tape.play(values) if tape else 0
        if done < len(calls):
            run_calls(calls[done:], values)
            is_complete = is_complete and not tape
    return is_complete


class Replays:
    """For one set of weights. Threads that race each record, which does no harm."""

    def __init__(self, calls: Sequence[NodeCall], weights: Collection[Tensor | None]) -> None:
        self._calls = calls
        self._weights = weights
        self._find_schedule = functools.lru_cache(_MOST_SHAPES)(lambda _shapes: _Schedule())

    def run(self, values: Values, shapes: Hashable) -> None:
        schedule = self._find_schedule(shapes)
        if segments := schedule.segments:
            schedule.misses = 0 if _play(segments, values) else schedule.misses + 1
            if schedule.misses > schedule.patience:
                schedule.segments = None
                schedule.misses = 0
                schedule.patience = 4 * schedule.patience
        elif finder := schedule.finder:
            schedule.segments = list(self._record(values, finder))
            schedule.finder = None
            memory.release()  # the tapes take blocks of other sizes
        elif schedule.was_seen:
            schedule.finder = self._find_constants(values)
        else:
            run_calls(self._calls, values)
            schedule.was_seen = True

    def _find_constants(self, values: Values) -> recording.ConstantFinder:
        finder = recording.ConstantFinder()
        token = recording.active.set(finder)
        try:
            run_calls(self._calls, values)
        finally:
            recording.active.reset(token)
        return finder

    def _record(self, values: Values, finder: recording.ConstantFinder) -> Iterator[_Segment]:
        start_tape = functools.partial(_import_tapes().TapeWriter, finder.survivors, self._weights)
        writer, start = start_tape(), 0
        for position, call in enumerate(self._calls):
            if may_record(call) and writer.record(call.compute, call.operands, call.results, call.last_uses, values):
                continue
            if start < position:
                yield _Segment(self._calls[start:position], writer.finish())
            writer, start = start_tape(), position + 1
            run_calls([call], values)
            yield _Segment([call], None)
        yield _Segment(self._calls[start:], writer.finish())


@functools.cache
def _import_tapes() -> ModuleType:
    """Import LLVM, which the reference engine and the GPU's do without."""
    with postponing_forks():
        from nnlib.engines.cpu import tapes

    return tapes
