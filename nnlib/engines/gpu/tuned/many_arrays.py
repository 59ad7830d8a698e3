"""Checking or copying all of a model's parameters in a few launches."""

from collections.abc import Sequence
from typing import Any

from nnlib.common.arrays import Array, namespace
from nnlib.engines.gpu.launch import BLOCK, launch_blocks

_TABLE_ROWS = 128
"""As in many_arrays.cu."""
_MOST_BLOCKS, _VALUES_PER_BLOCK = 256, 2**13


def _launch_for_rows(name: str, first: Array, rows: list[tuple[int, int, int]]) -> None:
    for start in range(0, len(rows), _TABLE_ROWS):
        table = rows[start : start + _TABLE_ROWS]
        blocks = min(max(size for _, _, size in table) // _VALUES_PER_BLOCK + 1, _MOST_BLOCKS)
        padding = [(0, 0, 0)] * (_TABLE_ROWS - len(table))
        launch_blocks(name, len(table) * blocks, BLOCK, 1, first, table + padding, blocks)


def _is_plain(array: Any) -> bool:
    return array.dtype.char == "f" and array.flags.c_contiguous


def are_finite(arrays: Sequence[Any]) -> bool:
    """One answer for all, since each that the host waits for idles the device."""
    xp = namespace(arrays[0])
    floats = [array if _is_plain(array) else xp.ascontiguousarray(array, "float32") for array in arrays]
    flag = xp.zeros(1, "float32")
    _launch_for_rows("find_nonfinite", flag, [(array.data.ptr, 0, array.size) for array in floats])
    return float(flag[0]) == 0


def copy_each(pairs: Sequence[tuple[Any, Any]]) -> None:
    """Copy the second array of each pair into the first, which has its shape."""
    rows = []
    like = None
    for target, source in pairs:
        if _is_plain(target) and _is_plain(source) and target.shape == source.shape:
            rows.append((target.data.ptr, source.data.ptr, target.size))
            like = target
        else:
            target[...] = source
    if like is not None:
        _launch_for_rows("copy_arrays", like, rows)
