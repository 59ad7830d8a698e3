"""Reshapes, in which sizes may be free and the batch may merge with other axes."""

from dataclasses import replace
from typing import Any

from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import argument_error, as_axis, as_tensor, read_integers, read_sizes
from translator.keras.bare.folding import are_constant
from translator.keras.bare.free_sizes import (
    FreeSize,
    Size,
    exact_ratio,
    product_of,
    sizes_of,
    to_lists,
    to_object_array,
)
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call


@bare("reshape", "reshape", "Reshape", "Reshape", shape="newshape")
def reshape(call: Call, x: Any, shape: Any) -> Any:
    if are_constant(x):
        return to_lists(to_object_array(x).reshape(read_integers("shape", shape)))
    x = _move_copies_first(call, as_tensor(call, x))
    old = sizes_of(call, x)
    new = read_sizes("shape", shape)
    if 0 in new or new.count(-1) > 1:
        raise argument_error("shape", shape, "free of zeros, with one -1 at most")
    if -1 in new:
        new[new.index(-1)] = exact_ratio(product_of(old), product_of([size for size in new if size != -1])) or -1
    keeps_sample_size = product_of(old[1:]) == product_of(new[1:]) and -1 not in new[1:]
    if old and new and isinstance(old[0], FreeSize) and keeps_sample_size:
        new[0] = old[0]  # whatever it says, the source runs only where this is so
    keeps_samples_first = x.batched and old and new and isinstance(new[0], FreeSize) and -1 not in new
    unfolded = _unfold_batch(call, x, new[0]) if keeps_samples_first else None
    return _regroup(call, _fold_batch(call, unfolded, new) if unfolded else x, new)


def _move_copies_first(call: Call, x: Tensor) -> Tensor:
    """Put the batch first in what tf.repeat makes of a class token, (1, batch, ...). The cells keep their order."""
    if not (x.batched and x.shape[:2] == (1, None)):
        return x
    maker = next((node for node in reversed(call.builder.nodes) if x in node.results), None)
    if not (maker and isinstance(maker.op, ops.BroadcastLike) and maker.op.axis == 1):
        return x
    return call.apply(replace(maker.op, axis=0), *maker.operands)


def _unfold_batch(call: Call, x: Tensor, rows: Size) -> Tensor | None:
    """Undo earlier merges into the first axis until its size divides `rows`. Return None if it never does."""
    for node in reversed(list(call.builder.nodes)):
        current = sizes_of(call, x)[0]
        if exact_ratio(rows, current) is not None:
            break
        if isinstance(node.op, ops.FoldSteps) and sizes_of(call, node.results[0])[0] == current:
            x = call.apply(ops.UnfoldSteps(), x, node.present[0])
    return x if exact_ratio(rows, sizes_of(call, x)[0]) is not None else None


def _fold_batch(call: Call, x: Tensor, new: list[Size]) -> Tensor:
    """Merge axes into the first until it has the size new[0]. Unlike a plain reshape, that keeps samples apart."""
    rows, *others = sizes_of(call, x)
    steps = exact_ratio(new[0], rows)
    if steps == 1:
        return x
    # Free axes are merged one by one, so that they can be told apart again.
    if not (others and isinstance(others[0], FreeSize) and exact_ratio(steps, others[0])):
        x = _regroup(call, x, [rows, steps, *new[1:]])
    return _fold_batch(call, call.apply(ops.FoldSteps(), x), new)


def _regroup(call: Call, x: Tensor, new: list[Size]) -> Tensor:
    """Reshape `x`. An op infers only one size, so it leaves alone a common prefix and suffix with free sizes."""
    old = sizes_of(call, x)
    if old == new:
        return x
    common = range(min(len(old), len(new)))
    start = max((i + 1 for i in common if isinstance(old[i], FreeSize) and old[: i + 1] == new[: i + 1]), default=0)
    kept = max((i + 1 for i in common[: len(common) - start] if _has_common_free_suffix(old, new, i + 1)), default=0)
    before = old[start : len(old) - kept]
    after = new[start : len(new) - kept]
    shape = []
    for axis, size in enumerate(after):
        if isinstance(size, int):
            shape.append(size)
        else:  # 0 copies the operand's size, and -1 infers it
            shape.append(0 if before[axis : axis + 1] == [size] else -1)
    stop = len(old) - kept if kept else None
    if shape.count(-1) < 2:
        return call.apply(ops.Reshape(tuple(shape), start, stop), x)
    if -1 in new:
        raise argument_error("shape", new)
    last_free = max(axis for axis, size in enumerate(after) if isinstance(size, FreeSize))
    x = call.apply(ops.Reshape((-1, *shape[last_free + 1 :]), start, stop), x)
    for axis, size in enumerate(after[:last_free], start):
        x = _split_axis(call, x, axis, size)
    return x


def _split_axis(call: Call, x: Tensor, axis: int, first: Size) -> Tensor:
    if isinstance(first, int):
        return call.apply(ops.Reshape((first, -1), axis, axis + 1), x)
    like, like_axis = as_axis(call, first)
    return call.apply(ops.UnflattenLike(axis, like_axis), x, like)


def _has_common_free_suffix(old: list[Size], new: list[Size], count: int) -> bool:
    return isinstance(old[-count], FreeSize) and old[-count:] == new[-count:]
