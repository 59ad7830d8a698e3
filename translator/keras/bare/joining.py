"""Ops that join tensors or cut one into several."""

import itertools
from typing import Any

import numpy as np

from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    argument_error,
    as_list,
    as_tensor,
    rank_of,
    read_axis,
    read_integer,
    read_integers,
)
from translator.keras.bare.axes import expand_axes, squeeze_axes
from translator.keras.bare.filling import broadcast_to
from translator.keras.bare.folding import are_constant, check_foldable
from translator.keras.bare.free_sizes import sizes_of, to_lists, to_object_array
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call, known_size


def _broadcast_to_batch(call: Call, x: Tensor, others: list[Tensor]) -> Any:
    """Give every sample a copy of a constant. The constant fixes the source's batch size, which must be 1."""
    batched = next((other for other in others if other.batched and other.shape[:1] == (None,)), None)
    if x.batched or not batched or x.shape[:1] == (None,):
        return x
    if x.shape[:1] != (1,):
        raise argument_error("a constant's shape", x.shape, "that of one sample, since the batch size is free")
    return broadcast_to(call, x, [sizes_of(call, batched)[0], *x.shape[1:]])


def _is_empty(value: Any) -> bool:
    return isinstance(value, list) and not to_object_array(value).size


@bare("concat", "concat", "", "Concatenate")
def concat(call: Call, values: Any, axis: Any) -> Any:
    if are_constant(values):
        # An empty list does not show its other axes.
        parts = [to_object_array(part) for part in values if not _is_empty(part)] or [to_object_array([])]
        check_foldable(sum(part.size for part in parts))
        # TensorFlow saves a list of one tensor as that tensor.
        return to_lists(np.concatenate(parts, read_integer("axis", axis))) if parts[0].ndim else values
    xs = [as_tensor(call, value) for value in as_list(values) if not _is_empty(value)]
    if read_axis(xs[0].rank, axis):
        xs = [_broadcast_to_batch(call, x, xs) for x in xs]
    return call.apply(ops.Concat(axis), *xs) if len(xs) > 1 else xs[0]


@bare("concat", "", "ConcatV2")
def concat_node(call: Call, *inputs: Any) -> Any:
    return concat(call, list(inputs[:-1]), inputs[-1])


@bare("stack", "stack", "", "Stack")
def stack(call: Call, values: Any, axis: Any = 0) -> Any:
    if are_constant(values):
        check_foldable(to_object_array(values).size)
        return to_lists(np.stack([to_object_array(value) for value in as_list(values)], read_integer("axis", axis)))
    xs = [as_tensor(call, value) for value in as_list(values)]
    axis = read_axis(xs[0].rank + 1, axis)
    return concat(call, [expand_axes(call, x, [axis]) for x in xs], axis)


@bare("stack", "", "Pack")
def stack_node(call: Call, *inputs: Any, axis: Any = 0) -> Any:
    return stack(call, list(inputs), axis)


@bare("split", "", "", "Split", at="indices_or_sections")
def split_at(call: Call, x: Any, at: Any, axis: Any = 0) -> tuple[Any, ...]:
    cuts = tuple(read_integers("the cuts", at)) if isinstance(at, list) else read_integer("the number of parts", at)
    if isinstance(cuts, int) and cuts < 1:
        raise argument_error("the number of parts", cuts, "at least 1")
    read_axis(rank_of(x), axis)  # only to check it: the script keeps a negative axis
    if are_constant(x):
        check_foldable(cuts if isinstance(cuts, int) else len(cuts))
        return tuple(map(to_lists, np.split(to_object_array(x), cuts, axis)))
    return (x,) if cuts in (1, ()) else call.apply_multi(ops.Split(cuts, axis), as_tensor(call, x))


@bare("split", "split", "SplitV", parts="num_or_size_splits", num="num_split")
def split(call: Call, x: Any, parts: Any, axis: Any = 0, num: Any = None) -> tuple[Any, ...]:
    """Lower tf.split into a number of parts, or into parts of given sizes. `num` only repeats their number."""
    if isinstance(parts, list):
        lengths = read_integers("the sizes", parts)
        if -1 in lengths[:-1]:
            size = to_object_array(x).shape[axis] if are_constant(x) else known_size(as_tensor(call, x), axis)
            lengths[lengths.index(-1)] = size - sum(lengths) - 1
        parts = list(itertools.accumulate(lengths[:-1]))
    return split_at(call, x, parts, axis)


@bare("split", "", "Split")
def split_node(call: Call, axis: Any, x: Any, num_split: Any) -> tuple[Any, ...]:
    return split_at(call, x, num_split, axis)


@bare("unstack", "unstack", "Unpack", "Unstack")
def unstack(call: Call, x: Any, num: Any = None, axis: Any = 0) -> tuple[Any, ...]:
    if are_constant(x):
        return tuple(to_lists(np.moveaxis(to_object_array(x), read_integer("axis", axis), 0)))
    x = as_tensor(call, x)
    axis = read_axis(x.rank, axis)
    return tuple(squeeze_axes(call, part, [axis]) for part in split_at(call, x, num or known_size(x, axis), axis))
