"""Lowers an einsum of two operands to transposes, reshapes and matrix products.

Axes are named by letters, so a string such as `abc` describes a tensor's axes in order.
"""

import re
from collections.abc import Iterable
from itertools import groupby

from nnlib.common import DType, show_shape
from nnlib.graph import Tensor, ops, unify
from translator.common.errors import TranslationError
from translator.keras.lowering.table import Call, insert_axes

_TERM = r"([a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*)"
_ELIDED = "0123456789"
"""Names for the axes that three dots stand for."""

Sizes = dict[str, int | None]


def parse_equation(equation: str, a_rank: int, b_rank: int) -> tuple[str, str, str]:
    """Return the axes of the two operands and of the result, with a digit for each axis that `...` stands for."""
    match = re.fullmatch(f"{_TERM},{_TERM}(?:->{_TERM})?", equation.replace(" ", ""))
    if not match:
        raise TranslationError(f"the equation {equation!r:.80} is not a product of two operands")
    a, b, result = match.groups()
    if result is None:
        result = "..." + "".join(sorted(axis for axis in a + b if (a + b).count(axis) == 1))
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in ((a, a_rank), (b, b_rank))]
    elided = _ELIDED[: max(spans)]
    a, b = (term.replace("...", elided[len(elided) - span :]) for term, span in zip((a, b), spans, strict=True))
    result = result.replace("...", elided)
    if (len(a), len(b)) != (a_rank, b_rank) or not set(result) <= set(a + b):
        raise TranslationError(f"the equation {equation!r:.80} does not fit operands of {a_rank} and {b_rank} axes")
    if any(len(set(term)) < len(term) for term in (a, b, result)):
        raise TranslationError(f"the equation {equation!r:.80} takes a diagonal, which is not implemented")
    return a, b, result


def build_einsum(call: Call, equation: str, a: Tensor, b: Tensor) -> Tensor:
    """Return einsum(equation, a, b). Either operand may be a constant."""
    left, right, result = parse_equation(equation, a.rank, b.rank)
    if b.batched and not a.batched:
        a, b = b, a
        left, right = right, left
    a, left = _sum_out(call, a, left, right + result)
    b, right = _sum_out(call, b, right, left + result)
    sizes: Sizes = dict(zip(left, a.shape, strict=True))
    common_sizes = {axis: (sizes[axis], size) for axis, size in zip(right, b.shape, strict=True) if axis in left}
    broadcasts = any(pair.count(1) == 1 for pair in common_sizes.values())
    sizes |= dict(zip(right, b.shape, strict=True))
    if not broadcasts:
        sizes |= {axis: unify((one,), (other,))[0] for axis, (one, other) in common_sizes.items()}
    shared = axes_among(axes_among(left, right), result)
    inner = axes_without(common_sizes, result)
    if inner and not broadcasts and left[0] not in inner:
        if b.batched and left[0] == right[0]:
            return _transpose_to(call, *_batch_matmul(call, a, left, b, right, shared, sizes), result)
        are_integers = a.dtype is b.dtype is DType.INTEGER  # a dense layer computes in floats
        if not b.batched and not shared and not are_integers:
            kernel = _reshape_to_matrices(call, b, right, "", axes_without(right, inner), axes_among(left, inner))
            return build_projection(call, a, left, kernel, axes_without(right, inner), result, sizes)
    # A matrix product would have to move the samples off the first axis, or to broadcast.
    order = left + axes_without(right, left)
    product = call.apply(ops.Multiply(), _align_axes(call, a, left, order), _align_axes(call, b, right, order))
    return _transpose_to(call, *_sum_out(call, product, order, result), result)


def build_projection(
    call: Call, x: Tensor, axes: str, kernel: Tensor, new: str, result: str, sizes: Sizes, bias: Tensor | None = None
) -> Tensor:
    """Build an einsum with a constant as a dense layer.

    `kernel` has a row for each cell of the `new` axes, and a column for each cell of the axes that `result` lacks.
    """
    kept = axes_among(axes, result)
    inner = axes_without(axes, result)
    y = call.apply(ops.Dense(-len(inner)), _transpose_to(call, x, axes, kept + inner), kernel, bias)
    return _transpose_to(call, _unmerge_axis(call, y, len(kept), new, sizes), kept + new, result)


def axes_among(axes: Iterable[str], others: str) -> str:
    return "".join(axis for axis in axes if axis in others)


def axes_without(axes: Iterable[str], others: str) -> str:
    return "".join(axis for axis in axes if axis not in others)


def _transpose_to(call: Call, x: Tensor, axes: str, order: str) -> Tensor:
    return x if axes == order else call.apply(ops.Transpose(tuple(map(axes.index, order))), x)


def _batch_matmul(
    call: Call, a: Tensor, left: str, b: Tensor, right: str, shared: str, sizes: Sizes
) -> tuple[Tensor, str]:
    """Build a matrix product that is batched over the `shared` axes. Return the product and its axes."""
    rows = axes_without(left, right)
    columns = axes_without(right, left)
    inner = axes_without(axes_among(left, right), shared)
    transposes_b = right[-1] in inner
    a = _reshape_to_matrices(call, a, left, shared, rows, inner)
    b = _reshape_to_matrices(call, b, right, shared, *((columns, inner) if transposes_b else (inner, columns)))
    y = _unmerge_axis(call, call.apply(ops.Matmul(transposes_b), a, b), len(shared) + 1, columns, sizes)
    return _unmerge_axis(call, y, len(shared), rows, sizes), shared + rows + columns


def _reshape_to_matrices(call: Call, x: Tensor, axes: str, outer: str, rows: str, columns: str) -> Tensor:
    """Put the `outer` axes first, and merge the `rows` and the `columns` into one axis each."""
    x = _transpose_to(call, x, axes, outer + rows + columns)
    for start, group in ((len(outer) + len(rows), columns), (len(outer), rows)):
        if len(group) != 1:
            x = call.apply(ops.Flatten(start, start + len(group)), x)
    return x


def _unmerge_axis(call: Call, x: Tensor, axis: int, group: str, sizes: Sizes) -> Tensor:
    """Undo the merging of `group` into one axis."""
    shape = tuple(sizes[name] for name in group)
    if shape.count(None) > 1:
        raise TranslationError(f"it needs the sizes of {show_shape(shape)}. Give them with --input-shape")
    return x if len(group) == 1 else call.apply(ops.Reshape(tuple(size or -1 for size in shape), axis, axis + 1), x)


def _sum_out(call: Call, x: Tensor, axes: str, kept: str) -> tuple[Tensor, str]:
    """Sum over the axes that are not among `kept`. Return the sum and its axes."""
    if summed := tuple(map(axes.index, axes_without(axes, kept))):
        x = call.apply(ops.Reduce(summed if len(summed) > 1 else summed[0], kind="sum"), x)
    return x, axes_among(axes, kept)


def _align_axes(call: Call, x: Tensor, axes: str, order: str) -> Tensor:
    """Return `x` with its axes in that order, and a size of 1 for those that it lacks."""
    x = _transpose_to(call, x, axes, axes_among(order, axes))
    position = 0
    for present, run in groupby(order, axes.__contains__):
        length = len(list(run))
        if not present and (position or x.batched):
            x = insert_axes(call, x, position, length)
        elif not present:
            continue  # broadcasting adds a constant's leading axes
        position += length
    return x
