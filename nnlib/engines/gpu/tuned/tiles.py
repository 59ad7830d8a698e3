"""Launching the tiled products of `convolution.cu`: which tile suits one, and into how many slices its depth is cut."""

import functools
import math
from typing import Any, NamedTuple

from nnlib.common.arrays import Array
from nnlib.engines.gpu.launch import PACKED, launch_blocks
from nnlib.engines.gpu.tuned.shapes import count_multiprocessors


class TileShape(NamedTuple):
    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int
    resident_blocks: int
    """How many blocks a multiprocessor's registers must hold."""
    speed: float
    """Of one multiprocessor, in multiplications a nanosecond."""
    idle_waves: float
    """What starting and ending cost, when too few blocks are at work to hide the waits for memory."""

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows * self.columns // self.thread_columns


# The speeds and costs are fitted to an H100. `benchmarks.gpu.tiles` shows how well they choose on another GPU.
TILES = (
    TileShape(128, 64, 16, 8, 8, 3, 176, 0.24),
    TileShape(128, 128, 16, 8, 8, 2, 171, 0.01),
    TileShape(64, 64, 16, 8, 4, 4, 169, 0.36),
    TileShape(128, 32, 16, 8, 4, 3, 156, 0.29),
    TileShape(64, 32, 16, 4, 4, 4, 138, 0.44),
    TileShape(32, 64, 32, 4, 4, 4, 135, 0.26),
    TileShape(128, 16, 16, 4, 4, 4, 115, 0.35),
)
UNPACKED_TILES = (
    TileShape(128, 64, 8, 8, 8, 3, 142, 0.35),
    TileShape(32, 32, 16, 4, 4, 6, 127, 3.5),
    TileShape(32, 16, 16, 4, 4, 8, 108, 6.7),
    TileShape(128, 16, 8, 4, 4, 2, 107, 1.4),
)
"""For operands that are read a value at a time."""
PRECISE_TILES = UNPACKED_TILES[-1:]
"""The others leave too few registers for doubles."""
_EPILOGUE_DEPTH = 20
_JOIN_NANOSECONDS, _NANOSECONDS_PER_SLICE, _NANOSECONDS_PER_PARTIAL_SUM = 1700, 30, 0.0009
_LEAST_SLICE_DEPTH = 32
_MOST_PARTIAL_SUMS = 2**24


class ProductShape(NamedTuple):
    """Of one group."""

    rows: int
    columns: int
    depth: int
    channels: int
    groups: int


class Tiling(NamedTuple):
    tile: TileShape
    slices: int
    blocks: int
    sizes: tuple[int, ...]
    """The fields of the CUDA struct ProductSizes."""


@functools.cache
def write_definitions(tile: TileShape) -> str:
    names = "TILE_ROWS", "TILE_COLUMNS", "TILE_DEPTH", "THREAD_ROWS", "THREAD_COLUMNS", "RESIDENT_BLOCKS"
    return "".join(f"#define {name} {size}\n" for name, size in zip(names, tile, strict=False))


def cut_product(shape: ProductShape, tile: TileShape, slices: int) -> Tiling:
    """Cut it into tiles, and at most so many slices."""
    row_tiles, column_tiles = -(-shape.rows // tile.rows), -(-shape.columns // tile.columns)
    slice_depth = -(-shape.depth // (slices * tile.depth)) * tile.depth
    slices = -(-shape.depth // slice_depth)
    blocks = slices * shape.groups * row_tiles * column_tiles
    return Tiling(tile, slices, blocks, (*shape, row_tiles, column_tiles, slice_depth))


def most_slices(shape: ProductShape) -> int:
    results = shape.rows * shape.columns * shape.groups
    return max(min(shape.depth // _LEAST_SLICE_DEPTH, _MOST_PARTIAL_SUMS // results), 1)


def _estimate_time(shape: ProductShape, tiling: Tiling, multiprocessors: int) -> float:
    """In nanoseconds."""
    tile = tiling.tile
    slice_depth = tiling.sizes[-1]
    waves = -(-tiling.blocks // multiprocessors) + tile.idle_waves
    multiplying = waves * tile.rows * tile.columns * (slice_depth + _EPILOGUE_DEPTH) / tile.speed
    if tiling.slices == 1:
        return multiplying
    per_slice = _NANOSECONDS_PER_SLICE + shape.rows * shape.columns * shape.groups * _NANOSECONDS_PER_PARTIAL_SUM
    return multiplying + _JOIN_NANOSECONDS + tiling.slices * per_slice


@functools.lru_cache(4096)
def _choose_tiling(shape: ProductShape, candidates: tuple[TileShape, ...], multiprocessors: int) -> Tiling:
    tilings = []
    for tile in candidates:
        tiles = cut_product(shape, tile, 1).blocks
        counts = {1, 2, 3, *(max(waves * multiprocessors // tiles, 1) for waves in (1, 2, 3, 4, 8))}
        tilings += [cut_product(shape, tile, min(count, most_slices(shape))) for count in sorted(counts)]
    return min(tilings, key=lambda tiling: _estimate_time(shape, tiling, multiprocessors))


def choose_tiling(shape: ProductShape, like: Array) -> Tiling:
    is_packed = shape.channels % PACKED.lanes == shape.columns % PACKED.lanes == 0
    candidates = PRECISE_TILES if like.itemsize == 8 else TILES if is_packed else UNPACKED_TILES
    return _choose_tiling(shape, candidates, count_multiprocessors(like))


def launch_tiles(name: str, shape: ProductShape, tiling: Tiling, *arguments: Any) -> None:
    width = math.gcd(shape.channels, shape.columns)
    definitions = write_definitions(tiling.tile)
    launch_blocks(name, tiling.blocks, tiling.tile.threads, width, *arguments, tiling.sizes, definitions=definitions)
