"""Padding with a constant or a mirror image."""

from typing import Any

import numpy as np

from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    apply_op,
    argument_error,
    as_list,
    as_tensor,
    holds_integers,
    rank_of,
    read_integers,
    read_sizes,
)
from translator.keras.bare.arithmetic import add
from translator.keras.bare.axes import expand_axes, squeeze_axes
from translator.keras.bare.casting import to_floats
from translator.keras.bare.filling import fill, fill_like
from translator.keras.bare.folding import are_constant, is_small
from translator.keras.bare.free_sizes import FreeSize, Size, assign_size, sizes_of, to_lists, to_object_array
from translator.keras.bare.joining import concat
from translator.keras.bare.table import bare
from translator.keras.config.nodes import find_leaves
from translator.keras.lowering.table import Call

_Margins = list[tuple[int, int]]
_NO_MARGIN = (0, 0)


def _pad_zeros(call: Call, x: Tensor, margins: _Margins) -> Tensor:
    if margins[0] != _NO_MARGIN:  # Pad leaves the first axis alone, so it is given a new one
        return squeeze_axes(call, _pad_zeros(call, expand_axes(call, x, [0]), [_NO_MARGIN, *margins]), [0])
    if x.rank > 2 and margins[-1] == _NO_MARGIN:
        return call.apply(ops.Pad(tuple(margins[1:-1]), channels_last=True), x)
    if x.rank > 2 and margins[1] == _NO_MARGIN:
        return call.apply(ops.Pad(tuple(margins[2:])), x)
    # Pad leaves the channels alone, so it is given one more axis for them.
    return squeeze_axes(call, call.apply(ops.Pad(tuple(margins[1:])), expand_axes(call, x, [1])), [1])


def _pad_mirror(call: Call, x: Tensor, margins: _Margins, skipped: int) -> Tensor:
    """Pad with a mirror image that leaves out the `skipped` cells at the edge: 1 to reflect, and 0 for symmetric."""
    for axis, (before, after) in enumerate(margins):
        size = x.shape[axis]
        if size and max(before, after) + skipped > size:
            raise argument_error("a margin", max(before, after), f"at most {size - skipped} on axis {axis}")
        leading = ops.StridedSlice(axis, before - 1 + skipped, 0 if skipped else None, -1)
        trailing = ops.StridedSlice(axis, -1 - skipped, -1 - skipped - after, -1)
        if before or after:
            parts = [call.apply(leading, x) if before else None, x, call.apply(trailing, x) if after else None]
            x = call.apply(ops.Concat(axis), *filter(None, parts))

    return x


def _pad_by_free_sizes(call: Call, x: Tensor, margins: list[list[Size]], value: Any) -> Any:
    for axis, (before, after) in enumerate(margins):
        shape = sizes_of(call, x)
        leading, trailing = (
            [] if margin == 0 else [fill(call, [*shape[:axis], margin, *shape[axis + 1 :]], value)]
            for margin in (before, after)
        )
        if leading or trailing:
            size = add(call, add(call, before, shape[axis]), after)
            x = concat(call, [*leading, x, *trailing], axis)
            if isinstance(size, FreeSize):
                assign_size(call, x, axis, size)
            else:  # as in padding a sequence to a fixed length
                x = call.apply(ops.Reshape((size,), axis, axis + 1), x)
    return x


@bare("pad", "pad compat.v1.pad", "Pad PadV2 MirrorPad")
def pad(call: Call, x: Any, paddings: Any, constant_values: Any = 0, mode: str = "constant") -> Any:
    pairs = [read_sizes("paddings", pair) for pair in as_list(paddings)]
    is_negative = any(isinstance(margin, int) and margin < 0 for pair in pairs for margin in pair)
    if [len(pair) for pair in pairs] != [2] * rank_of(x) or is_negative:
        raise argument_error("paddings", paddings, f"a pair of margins for each of {rank_of(x)} axes, none negative")
    is_constant = mode.lower() == "constant"
    if is_constant and find_leaves(FreeSize, pairs):
        return _pad_by_free_sizes(call, as_tensor(call, x), pairs, constant_values)
    margins = [(before, after) for before, after in (read_integers("paddings", pair) for pair in pairs)]
    if is_constant and are_constant(x, constant_values):
        array = to_object_array(x)
        if is_small([size + sum(pair) for size, pair in zip(array.shape, margins, strict=True)]):
            value = constant_values if holds_integers(x) else to_floats(call, constant_values)
            return to_lists(np.pad(array, margins, constant_values=to_object_array(value)))
    x = as_tensor(call, x)
    if mode.lower() not in ("constant", "reflect", "symmetric"):
        raise argument_error("mode", mode, "constant, reflect or symmetric")
    if set(margins) == {_NO_MARGIN}:
        return x
    if not is_constant:
        return _pad_mirror(call, x, margins, skipped=int(mode.lower() == "reflect"))
    y = _pad_zeros(call, x, margins)
    if constant_values == 0:
        return y
    return apply_op(call, ops.Where(), _pad_zeros(call, fill_like(call, x, 1), margins), y, constant_values)


@bare("pad", "", "", "Pad")
def keras_pad(call: Call, x: Any, constant_values: Any = 0, *, pad_width: Any, mode: str = "constant") -> Any:
    """Lower keras.ops.pad. A single margin or pair, which would also pad the batch, is refused."""
    return pad(call, x, pad_width, constant_values, mode)
