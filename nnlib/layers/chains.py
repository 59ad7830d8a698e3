"""What `predict` calls in place of a chain of element-wise layers, or of concatenations.

No script calls these. Each is found by the name of its op in `nnlib.graph.ops.fused`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from nnlib.common.arrays import Array, from_channels_last, namespace, to_channels_last
from nnlib.common.geometry import Padding, PerAxis
from nnlib.layers.linear import conv_geometry, dense, dense_with_epilogue
from nnlib.layers.normalization import stored_statistics
from nnlib.reference import convolution, copying
from nnlib.reference.formulas import BoundFormula, evaluate
from nnlib.reference.pointwise import apply_epilogue


class Application(NamedTuple):
    """A call of an element-wise layer function."""

    function: Callable[..., Array]
    arguments: tuple["Expression", ...]
    options: tuple[tuple[str, Any], ...] = ()


Expression: TypeAlias = Application | int
"""A number stands for that one of the arrays."""


def _compute(*arrays: Array, expression: Expression) -> Array:
    if isinstance(expression, int):
        return arrays[expression]
    function, arguments, options = expression
    return function(*(_compute(*arrays, expression=argument) for argument in arguments), **dict(options))


@functools.lru_cache(1024)
def as_formula(expression: Expression) -> BoundFormula:
    return BoundFormula(_compute, (("expression", expression),))


def chain(*xs: Array, expression: Expression, unit_axes: tuple[int, ...]) -> Array:
    """Compute the expression in one pass. Each array first gets its number of `unit_axes` at its end."""
    first, *others = (x.reshape(x.shape + (1,) * count) if count else x for x, count in zip(xs, unit_axes, strict=True))
    return evaluate(first, as_formula(expression), *others)


def fold_statistics(
    moving_mean: Array,
    moving_variance: Array,
    gamma: Array | None = None,
    count: Array | None = None,
    *,
    epsilon: float,
) -> tuple[Array, Array]:
    """Return the mean and the gain of `batch_norm` in inference."""
    mean, variance = stored_statistics(moving_mean, moving_variance, count)
    inverse_deviation = 1 / namespace(variance).sqrt(variance + epsilon)
    return mean, inverse_deviation if gamma is None else inverse_deviation * gamma


def activated_conv(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    expression: Expression,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> Array:
    """Apply `conv`, add `residual`, and compute the expression of that sum."""
    x = to_channels_last(x, channels_last)
    residual = None if residual is None else to_channels_last(residual, channels_last)
    sweeps, groups = conv_geometry(x.shape, kernel.shape, stride, padding, dilation, groups)
    y = convolution.forward(x, kernel, bias, sweeps, groups, residual, as_formula(expression))
    return from_channels_last(y, channels_last)


def activated_dense(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    expression: Expression,
    axis: int = -1,
) -> Array:
    """Apply `dense`, add `residual`, and compute the expression of that sum."""
    if residual is not None and residual.shape != (*x.shape[:axis], len(kernel)):
        return apply_epilogue(dense(x, kernel, bias, axis=axis), residual, as_formula(expression))
    return dense_with_epilogue(x, kernel, bias, axis, residual, as_formula(expression))


def concat_in_place(
    *xs: Any, axis: int, sizes: tuple[int, ...], start: int, capacity: int, placed: int | None = None
) -> tuple[Array, Array | None]:
    """Join the arrays in a buffer that has room for later ones. Return the result, and the buffer.

    The result begins at `start`. The array numbered `placed` lies there already, and then the last of `xs` is the
    buffer. If the arrays lack the `sizes` that were planned, they are joined as usual, and there is no buffer.
    """
    parts, buffer = (xs, None) if placed is None else (xs[:-1], xs[-1])
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    is_as_planned = all(
        x.shape == (*before, size, *after) and x.dtype == parts[0].dtype for x, size in zip(parts, sizes, strict=True)
    )
    if is_as_planned and placed is None:
        buffer = copying.allocate_joined(parts, (*before, capacity, *after))
    if not is_as_planned or buffer is None:
        return copying.join(parts[0], axis, *parts[1:]), None
    for number, x in enumerate(parts):
        if number != placed:
            copying.assign(copying.slice_axis(buffer, axis, start + sum(sizes[:number]), sizes[number]), x)
    return copying.slice_axis(buffer, axis, start, sum(sizes)), buffer
