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
    speed: float = 1.0
    """Relative to the first tile's."""

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows * self.columns // self.thread_columns


TILES = (
    TileShape(128, 128, 16, 8, 8, 2),
    TileShape(128, 64, 16, 8, 8, 3, 0.9),
    TileShape(64, 64, 16, 4, 4, 3, 0.7),
    TileShape(128, 32, 16, 8, 4, 3, 0.7),
    TileShape(128, 16, 16, 4, 4, 4, 0.5),
)
UNPACKED_TILES = TileShape(64, 64, 8, 4, 4, 2), TileShape(128, 16, 8, 4, 4, 2, 0.6)
"""For operands that are read a value at a time, which takes more registers."""
_LEAST_SLICE_DEPTH = 64
_MOST_PARTIAL_SUMS = 2**24

# These, like the tiles' speeds, are estimates from an H100's rates. `benchmarks.gpu.tiles` measures the real ones.
_LAUNCH_COST, _PARTIAL_SUM_COST = 300_000, 0.5
_EPILOGUE_DEPTH = 32
_LEAST_OCCUPANCY = 0.75
"""With fewer of its resident blocks, a multiprocessor waits for memory and ends no sooner."""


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
    """In multiplications of one multiprocessor."""
    tile = tiling.tile
    slice_depth = tiling.sizes[-1]
    waves = max(-(-tiling.blocks // multiprocessors), _LEAST_OCCUPANCY * tile.resident_blocks)
    multiplying = waves * tile.rows * tile.columns * (slice_depth + _EPILOGUE_DEPTH) / tile.speed
    if tiling.slices == 1:
        return multiplying
    partial_sums = tiling.slices * shape.rows * shape.columns * shape.groups
    return multiplying + _LAUNCH_COST + partial_sums * _PARTIAL_SUM_COST


@functools.lru_cache(4096)
def _choose_tiling(shape: ProductShape, is_packed: bool, multiprocessors: int) -> Tiling:
    tilings = []
    for tile in TILES if is_packed else UNPACKED_TILES:
        tiles = cut_product(shape, tile, 1).blocks
        counts = {1, 2, 3, 4, *(max(waves * multiprocessors // tiles, 1) for waves in (1, 2, 3, 4, 6, 8))}
        tilings += [cut_product(shape, tile, min(count, most_slices(shape))) for count in sorted(counts)]
    return min(tilings, key=lambda tiling: _estimate_time(shape, tiling, multiprocessors))


def choose_tiling(shape: ProductShape, like: Array) -> Tiling:
    is_packed = like.itemsize == 4 and shape.channels % PACKED.lanes == shape.columns % PACKED.lanes == 0
    return _choose_tiling(shape, is_packed, count_multiprocessors(like))


def launch_tiles(name: str, shape: ProductShape, tiling: Tiling, *arguments: Any) -> None:
    width = math.gcd(shape.channels, shape.columns)
    definitions = write_definitions(tiling.tile)
    launch_blocks(name, tiling.blocks, tiling.tile.threads, width, *arguments, tiling.sizes, definitions=definitions)
