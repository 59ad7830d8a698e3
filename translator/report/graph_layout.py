"""Placing a graph's blocks in ranks from top to bottom, and routing its edges.

The graph is split into strands, each of them a straight column. The longest is the trunk. The others are stacked
against it on either side, short ones first, so that nested branches do not cross. Edges run down their strand's column,
and change column only in the gap between two ranks: so none can meet a block.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

Point: TypeAlias = tuple[int, int]

_MARGIN, _ACROSS, _DOWN, _CORNER = 6, 14, 18, 16
_CROSSING = 300
"""The width that is worth adding to avoid one."""


@dataclass(frozen=True)
class Block:
    width: int
    height: int
    reads: Sequence[int]
    """Positions of earlier blocks."""


@dataclass(frozen=True)
class Place:
    left: int
    top: int
    width: int
    height: int

    def port(self, towards: int) -> int:
        return min(max(towards, self.left + _CORNER), self.left + self.width - _CORNER)


@dataclass(frozen=True)
class Layout:
    width: int
    height: int
    places: list[Place]
    edges: dict[tuple[int, int], list[Point]]
    """By source and reader. Each point is lower than the one before."""


@dataclass(eq=False)
class _Strand:
    """Blocks in successive ranks, then the stretch of an edge. It may lack either."""

    first: int
    last: int
    blocks: list[int] = field(default_factory=list)
    branches: "list[_Strand]" = field(default_factory=list)
    width: int = 0
    x: int = 0


def ranks_of(reads: Sequence[Sequence[int]]) -> list[int]:
    """Each block is as high as it can be, but inputs, and chains that start from them, sink to their first reader."""
    ranks, readers = _depths(reads), _readers(reads)
    sinks: list[bool] = []
    for sources in reads:
        sinks.append(all(sinks[source] and len(readers[source]) == 1 for source in sources))
    for block in reversed(range(len(reads))):
        if sinks[block] and readers[block]:
            ranks[block] = min(ranks[reader] for reader in readers[block]) - 1
    return ranks


def lay_out(blocks: Sequence[Block]) -> Layout:
    reads = [block.reads for block in blocks]
    ranks = ranks_of(reads)
    trunk, homes, lanes = _strands(blocks, ranks)
    left, right = _stack(trunk)
    shift = _MARGIN + left
    pairs = [(source, reader) for reader, sources in enumerate(reads) for source in sources]

    heights, gaps = [0] * (trunk.last + 1), [_DOWN] * (trunk.last + 1)
    for block, rank in zip(blocks, ranks, strict=True):
        heights[rank] = max(heights[rank], block.height)
    for source, reader in pairs:  # a wide swing needs a higher gap
        lane = lanes[source] if ranks[reader] > ranks[source] + 1 else homes[source]
        for rank, end in (ranks[source], homes[source]), (ranks[reader] - 1, homes[reader]):
            gaps[rank] = max(gaps[rank], _DOWN + min(abs(lane.x - end.x) // 16, 3 * _DOWN))
    tops = list(itertools.accumulate(map(sum, zip(heights, gaps, strict=True)), initial=_MARGIN))
    bottoms = [top + height for top, height in zip(tops, heights, strict=False)]
    places = [
        Place(shift + home.x - home.width // 2, tops[rank], home.width, block.height)
        for block, home, rank in zip(blocks, homes, ranks, strict=True)
    ]

    def route(source: int, reader: int) -> list[Point]:
        start, end, first, last = places[source], places[reader], ranks[source], ranks[reader]
        lane = shift + (lanes[source] if last > first + 1 else homes[reader]).x
        x = start.port(lane)
        points = [(x, start.top + start.height), (x, bottoms[first])]
        points += [(lane, tops[first + 1]), (lane, bottoms[last - 1])] * (last > first + 1)
        return list(dict.fromkeys([*points, (end.port(points[-1][0]), end.top)]))

    return Layout(shift + right + _MARGIN, bottoms[-1] + _MARGIN, places, {pair: route(*pair) for pair in pairs})


def _depths(reads: Sequence[Sequence[int]]) -> list[int]:
    depths: list[int] = []
    for sources in reads:
        depths.append(max((depths[source] + 1 for source in sources), default=0))
    return depths


def _readers(reads: Sequence[Sequence[int]]) -> list[list[int]]:
    readers: list[list[int]] = [[] for _ in reads]
    for reader, sources in enumerate(reads):
        for source in sources:
            readers[source].append(reader)
    return readers


def _strands(blocks: Sequence[Block], ranks: list[int]) -> tuple[_Strand, list[_Strand], dict[int, _Strand]]:
    """Return the trunk, each block's strand, and for each block the strand that leads to its distant readers."""
    reads = [block.reads for block in blocks]
    depths, readers = _depths(reads), _readers(reads)
    parents = [max(sources, key=depths.__getitem__, default=None) for sources in reads]
    # A block's strand goes on through the child that leads furthest down.
    reach, heirs = ranks.copy(), {}
    for block, parent in reversed(list(enumerate(parents))):
        if parent is not None and reach[block] >= reach[parent]:
            reach[parent], heirs[parent] = reach[block], block

    homes: list[_Strand] = []
    roots: list[_Strand] = []
    lanes = {}
    for block, (parent, rank) in enumerate(zip(parents, ranks, strict=True)):
        if parent is not None and heirs[parent] == block:
            home = homes[parent]
        else:
            home = _Strand(rank, rank)
            (roots if parent is None else homes[parent].branches).append(home)
        homes.append(home)
        home.blocks.append(block)
        home.last, home.width = rank, max(home.width, blocks[block].width)
        if (last := max((ranks[reader] - 1 for reader in readers[block]), default=0)) > rank:
            lanes[block] = _Strand(rank + 1, last) if block in heirs else home
            lanes[block].last = last
            home.branches += [lanes[block]] * (block in heirs)
    trunk = max(roots, key=lambda root: (root.first + len(root.blocks), len(root.blocks)))
    trunk.branches += [root for root in roots if root is not trunk]
    return trunk, homes, lanes


def _stack(trunk: _Strand) -> tuple[int, int]:
    """Give each strand its distance from the trunk, and return how far they reach to the left and to the right."""
    bare = (trunk.width + 1) // 2
    skylines = {side: np.full(trunk.last + 1, bare) for side in (1, -1)}

    def cost(strand: _Strand, side: int) -> int:
        """Whatever passes beside the strand's two ends would be crossed. Blocks also keep the sides even."""
        ends = [rank for rank in (strand.first - 1, strand.last + 1) if 0 <= rank <= trunk.last]
        crossings = sum(skylines[side][rank] > bare for rank in ends)
        return _CROSSING * crossings + (skylines[side][strand.first : strand.last + 1].max() if strand.blocks else 0)

    def short_ones_last(strands: list[_Strand]) -> list[_Strand]:
        return sorted(strands, key=lambda strand: (strand.last - strand.first, -len(strand.blocks)))[::-1]

    waiting = [(strand, 0) for strand in short_ones_last(trunk.branches)]
    while waiting:
        strand, side = waiting.pop()
        side = side or (1 if cost(strand, 1) <= cost(strand, -1) else -1)
        beside = skylines[side][strand.first : strand.last + 1]
        halves = np.where(np.arange(len(beside)) < len(strand.blocks), (strand.width + 1) // 2, 0)
        distance = int((beside + halves).max()) + _ACROSS
        strand.x, beside[:] = side * distance, distance + halves
        waiting += [(branch, side) for branch in short_ones_last(strand.branches)]
    return int(skylines[-1].max()), int(skylines[1].max())
