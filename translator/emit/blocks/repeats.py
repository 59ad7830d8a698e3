"""Finding runs of steps that repeat, and choosing those that are worth a function.

A run hands on only its last step's results. So all other readers of a step lie inside it, and their distances from that
step describe the wiring wherever the run stands. Runs grow backwards from every step at once, for as long as two agree.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from nnlib.common import DType
from nnlib.graph import Family, Node, Param, Tensor, ops
from translator.emit.blocks.outline import Block, BlockCall, NodeKey, Step

_LONGEST_RUN = 256
# About how many lines a call takes, and two functions beside their bodies, in forward and backward together.
_CALL_LINES = 2
_FUNCTION_LINES = 12


@dataclass(frozen=True)
class Span:
    """The statements `start` to `stop` of a block."""

    block: Block
    start: int
    stop: int


@dataclass(frozen=True)
class _Place:
    """A statement of some block."""

    block: Block
    index: int
    step: Step
    kind: int
    """Equal for steps that can be one statement."""
    wired_kind: int
    """Equal if their readers also lie at the same distances."""
    reach: int
    """The distance to its last reader."""


@dataclass(frozen=True)
class _Repeat:
    length: int
    ends: list[int]
    """The place of each run's last step."""
    lines: int
    weight: float
    has_branches: bool
    """Such a run is a unit of the architecture, and chooses before the chains in it, although those may be more."""

    def gain(self, runs: int) -> float:
        """Return the lines that a function for so many runs saves, by its weight."""
        return self.weight * (runs * (self.lines - _CALL_LINES) - self.lines - _FUNCTION_LINES)


def find_repeats(blocks: Sequence[Block], key: NodeKey) -> list[list[Span]]:
    """Return groups of equal runs in the bodies of `blocks`, none of which overlap. The best gain chooses first."""
    kinds: dict[Hashable, int] = {}
    places = [place for block in blocks for place in _list_places(block, key, kinds)]
    repeats = list(_grow_repeats(places))
    queue = [(not repeat.has_branches, -repeat.gain(len(repeat.ends)), number) for number, repeat in enumerate(repeats)]
    heapq.heapify(queue)
    taken = bytearray(len(places))
    groups = []
    while queue:
        is_chain, promised, number = heapq.heappop(queue)
        repeat = repeats[number]
        free = [end for end in repeat.ends if not any(taken[end + 1 - repeat.length : end + 1])]
        gain = repeat.gain(len(free))
        if gain <= 0:
            continue
        if gain < -promised:
            heapq.heappush(queue, (is_chain, -gain, number))
            continue
        for end in free:
            taken[end + 1 - repeat.length : end + 1] = b"\1" * repeat.length
        lasts = [places[end] for end in free]
        groups.append([Span(last.block, last.index + 1 - repeat.length, last.index + 1) for last in lasts])
    return groups


def _list_places(block: Block, key: NodeKey, kinds: dict[Hashable, int]) -> Iterator[_Place]:
    call = block.calls[0]
    readers = defaultdict(list)
    for index, step in enumerate(call.steps):
        for slot, tensor in enumerate(step.present):
            readers[tensor].append((index, slot))
    for tensor in call.results:
        readers[tensor].append((len(call.steps), 0))
    for index, step in enumerate(call.steps):
        kind = kinds.setdefault(step.block if isinstance(step, BlockCall) else key(step), len(kinds))
        wiring = tuple(tuple((reader - index, slot) for reader, slot in readers[y]) for y in step.results)
        reach = max((distance for reads in wiring for distance, _ in reads), default=0)
        yield _Place(block, index, step, kind, kinds.setdefault((kind, wiring), len(kinds)), reach)


def _grow_repeats(places: Sequence[_Place]) -> Iterator[_Repeat]:
    by_kind = defaultdict(list)
    for end, place in enumerate(places):
        if end + 1 == len(places) or _can_start_at(places, end + 1):
            by_kind[place.kind].append(end)
    growing = [(ends, _count_lines(places[ends[0]].step)) for ends in by_kind.values()]
    for length in range(2, _LONGEST_RUN + 1):
        growing = [
            (longer, lines + _count_lines(places[longer[0] + 1 - length].step))
            for ends, lines in growing
            for longer in _extend(places, ends, length)
        ]
        for ends, lines in growing:
            whole = [end for end in ends if _is_whole(places, end + 1 - length, end)]
            if len(whole) > 1:
                first_run = places[whole[0] + 1 - length : whole[0] + 1]
                steps = [place.step for place in first_run]
                if len({place.kind for place in first_run}) > 1 and not _is_stack_of_blocks(steps):
                    yield _Repeat(length, whole, lines, _weigh(steps), _has_branches(steps))


def _extend(places: Sequence[_Place], ends: list[int], length: int) -> Iterator[list[int]]:
    """Yield the groups of runs that still agree with one more step. A run that overlaps the next one drops out."""
    groups = defaultdict(list)
    for end in ends:
        if places[end].index + 1 < length:
            continue
        first = places[end + 1 - length]
        if first.reach < length:
            groups[first.wired_kind].append(end)
    for group in groups.values():
        apart = [end for end, following in itertools.pairwise(group) if following - end >= length]
        if apart:
            yield [*apart, group[-1]]


def _can_start_at(places: Sequence[_Place], position: int) -> bool:
    """Whether a cut before this step parts neither a layer, nor a normalisation from the layer that it serves."""
    if not places[position].index:
        return True
    before, step = places[position - 1].step, places[position].step
    if not (isinstance(before, Node) and isinstance(step, Node)):
        return True
    is_linear = isinstance(before.op, ops.Product | ops.BatchNorm) and places[position - 1].reach == 1
    return before.layer != step.layer and not (is_linear and step.op.family is Family.NORMALIZATION)


def _is_whole(places: Sequence[_Place], start: int, end: int) -> bool:
    """Whether a run also has the branches that it joins, and leaves none of them standing right before it."""
    before = places[start - 1]
    is_branch = places[start].index and 1 < before.reach <= end + 1 - start
    is_left_out = is_branch and set(before.step.results).isdisjoint(places[start].step.present)
    return not is_left_out and _can_start_at(places, start)


def _weigh(steps: Sequence[Step]) -> float:
    """Return less than 1 for a run that starts where a reader would not: on an activation, or inside a branch."""
    first = steps[0]
    usually_follows = isinstance(first, Node) and (
        first.op.family is Family.ACTIVATION or isinstance(first.op, ops.Noise)
    )
    made = {y for step in steps for y in step.results}
    inputs = {x for step in steps for x in _sources_of(step) if x not in made and x.dtype is not DType.BOOLEAN}
    if len(inputs) > 1 and len(steps) < 3:  # such as a sum and its activation, which read better in place
        return 0
    return (0.8 if usually_follows else 1) * (0.5 if len(inputs) > 1 else 1)


def _has_branches(steps: Sequence[Step]) -> bool:
    reads = [x for step in steps for x in set(_sources_of(step))]
    return len(reads) > len(set(reads))


def _sources_of(step: Step) -> list[Tensor]:
    return [x for x in step.present if not isinstance(x, Param)]


def count_sources(step: Step) -> int:
    """Count its operands that are not parameters. With several, it joins branches."""
    return len(_sources_of(step))


def _is_stack_of_blocks(steps: Sequence[Step]) -> bool:
    """Whether it reaches a block with branches twice. A function for some number of those explains nothing."""
    calls = [step for step in steps if isinstance(step, BlockCall)]
    with_branches = [block for call in calls for block in set(_list_blocks_with_branches(call))]
    return len(with_branches) > len(set(with_branches)) and not _has_branches(steps)


def _list_blocks_with_branches(call: BlockCall) -> Iterator[Block]:
    if _has_branches(call.steps):
        yield call.block
    for step in call.steps:
        if isinstance(step, BlockCall):
            yield from _list_blocks_with_branches(step)


def _count_lines(step: Step) -> int:
    if isinstance(step, BlockCall):
        return _CALL_LINES
    params = len(step.present) - count_sources(step)
    if not params:
        return 2
    return 4 if params < 3 else 7
