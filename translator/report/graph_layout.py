"""Laying out a graph: its blocks are placed in ranks from top to bottom, and its edges routed.

The graph is split into straight columns. The longest is the trunk. The others are stacked against it on either side,
short ones first, so that nested branches do not cross. Edges run down a column, and change column only in the gap
between two ranks: so none can meet a block.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

Point: TypeAlias = tuple[int, int]

_MARGIN = 6
_COLUMN_GAP = 14
_RANK_GAP = 18
_PORT_INSET = 16
_CROSSING_COST = 300
"""The width that is worth adding to avoid a crossing."""


@dataclass(frozen=True)
class DrawnBlock:
    width: int
    height: int
    reads: Sequence[int]
    """Positions of earlier blocks."""


@dataclass(frozen=True)
class Rectangle:
    left: int
    top: int
    width: int
    height: int

    def port_towards(self, towards: int) -> int:
        """Return the x nearest to `towards` at which an edge may meet this rectangle."""
        return min(max(towards, self.left + _PORT_INSET), self.left + self.width - _PORT_INSET)


@dataclass(frozen=True)
class GraphLayout:
    width: int
    height: int
    places: list[Rectangle]
    edges: dict[tuple[int, int], list[Point]]
    """By source and reader. Each point is lower than the one before."""


@dataclass(eq=False)
class _Column:
    """Blocks in successive ranks, then the stretch of an edge. It may lack either."""

    first_rank: int
    last_rank: int
    blocks: list[int] = field(default_factory=list)
    branches: "list[_Column]" = field(default_factory=list)
    width: int = 0
    x: int = 0


def assign_ranks(reads: Sequence[Sequence[int]]) -> list[int]:
    """Return each block's rank: as high as can be, but inputs and their chains sink down to their first reader."""
    ranks = _depths_of(reads)
    readers = _readers_of(reads)
    sinks: list[bool] = []
    for sources in reads:
        sinks.append(all(sinks[source] and len(readers[source]) == 1 for source in sources))
    for block in reversed(range(len(reads))):
        if sinks[block] and readers[block]:
            ranks[block] = min(ranks[reader] for reader in readers[block]) - 1
    return ranks


def lay_out(blocks: Sequence[DrawnBlock]) -> GraphLayout:
    reads = [block.reads for block in blocks]
    ranks = assign_ranks(reads)
    trunk, block_columns, lanes = _split_into_columns(blocks, ranks)
    left, right = _place_columns(trunk)
    shift = _MARGIN + left
    edges = [(source, reader) for reader, sources in enumerate(reads) for source in sources]

    heights = [0] * (trunk.last_rank + 1)
    gaps = [_RANK_GAP] * (trunk.last_rank + 1)
    for block, rank in zip(blocks, ranks, strict=True):
        heights[rank] = max(heights[rank], block.height)
    for source, reader in edges:  # a wide swing needs a higher gap
        lane = lanes[source] if ranks[reader] > ranks[source] + 1 else block_columns[source]
        for rank, end in (ranks[source], block_columns[source]), (ranks[reader] - 1, block_columns[reader]):
            gaps[rank] = max(gaps[rank], _RANK_GAP + min(abs(lane.x - end.x) // 16, 3 * _RANK_GAP))
    tops = list(itertools.accumulate(map(sum, zip(heights, gaps, strict=True)), initial=_MARGIN))
    bottoms = [top + height for top, height in zip(tops, heights, strict=False)]
    places = [
        Rectangle(shift + column.x - column.width // 2, tops[rank], column.width, block.height)
        for block, column, rank in zip(blocks, block_columns, ranks, strict=True)
    ]

    def route(source: int, reader: int) -> list[Point]:
        start, end = places[source], places[reader]
        first, last = ranks[source], ranks[reader]
        lane = shift + (lanes[source] if last > first + 1 else block_columns[reader]).x
        x = start.port_towards(lane)
        points = [(x, start.top + start.height), (x, bottoms[first])]
        if last > first + 1:
            points += [(lane, tops[first + 1]), (lane, bottoms[last - 1])]
        return list(dict.fromkeys([*points, (end.port_towards(points[-1][0]), end.top)]))

    return GraphLayout(shift + right + _MARGIN, bottoms[-1] + _MARGIN, places, {pair: route(*pair) for pair in edges})


def _depths_of(reads: Sequence[Sequence[int]]) -> list[int]:
    depths: list[int] = []
    for sources in reads:
        depths.append(max((depths[source] + 1 for source in sources), default=0))
    return depths


def _readers_of(reads: Sequence[Sequence[int]]) -> list[list[int]]:
    readers: list[list[int]] = [[] for _ in reads]
    for reader, sources in enumerate(reads):
        for source in sources:
            readers[source].append(reader)
    return readers


def _split_into_columns(
    blocks: Sequence[DrawnBlock], ranks: list[int]
) -> tuple[_Column, list[_Column], dict[int, _Column]]:
    """Return the trunk, each block's column, and for each block the column that leads to its distant readers."""
    reads = [block.reads for block in blocks]
    depths = _depths_of(reads)
    readers = _readers_of(reads)
    parents = [max(sources, key=depths.__getitem__, default=None) for sources in reads]
    # A block's column goes on through the child that leads furthest down.
    lowest_rank = ranks.copy()
    main_children = {}
    for block, parent in reversed(list(enumerate(parents))):
        if parent is not None and lowest_rank[block] >= lowest_rank[parent]:
            lowest_rank[parent] = lowest_rank[block]
            main_children[parent] = block

    block_columns: list[_Column] = []
    roots: list[_Column] = []
    lanes = {}
    for block, (parent, rank) in enumerate(zip(parents, ranks, strict=True)):
        if parent is not None and main_children[parent] == block:
            column = block_columns[parent]
        else:
            column = _Column(rank, rank)
            siblings = roots if parent is None else block_columns[parent].branches
            siblings.append(column)
        block_columns.append(column)
        column.blocks.append(block)
        column.last_rank = rank
        column.width = max(column.width, blocks[block].width)
        lane_end = max((ranks[reader] - 1 for reader in readers[block]), default=0)
        if lane_end <= rank:
            continue
        if block in main_children:  # its own column is taken
            lanes[block] = _Column(rank + 1, lane_end)
            column.branches.append(lanes[block])
        else:
            lanes[block] = column
            column.last_rank = lane_end
    trunk = max(roots, key=lambda root: (root.first_rank + len(root.blocks), len(root.blocks)))
    trunk.branches += [root for root in roots if root is not trunk]
    return trunk, block_columns, lanes


def _place_columns(trunk: _Column) -> tuple[int, int]:
    """Give each column its distance from the trunk, and return how far they reach to the left and to the right."""
    trunk_half_width = (trunk.width + 1) // 2
    skylines = {side: np.full(trunk.last_rank + 1, trunk_half_width) for side in (1, -1)}

    def cost(column: _Column, side: int) -> int:
        """Rate a side by the columns that would be crossed at this one's two ends, and by how wide it is already."""
        ends = [rank for rank in (column.first_rank - 1, column.last_rank + 1) if 0 <= rank <= trunk.last_rank]
        crossings = sum(skylines[side][rank] > trunk_half_width for rank in ends)
        width = skylines[side][column.first_rank : column.last_rank + 1].max() if column.blocks else 0
        return _CROSSING_COST * crossings + width

    def sort_shortest_last(columns: list[_Column]) -> list[_Column]:
        return sorted(columns, key=lambda column: (column.last_rank - column.first_rank, -len(column.blocks)))[::-1]

    stack = [(column, 0) for column in sort_shortest_last(trunk.branches)]
    while stack:
        column, side = stack.pop()
        side = side or (1 if cost(column, 1) <= cost(column, -1) else -1)
        beside = skylines[side][column.first_rank : column.last_rank + 1]
        half_widths = np.where(np.arange(len(beside)) < len(column.blocks), (column.width + 1) // 2, 0)
        distance = int((beside + half_widths).max()) + _COLUMN_GAP
        column.x = side * distance
        beside[:] = distance + half_widths
        stack += [(branch, side) for branch in sort_shortest_last(column.branches)]
    return int(skylines[-1].max()), int(skylines[1].max())
