"""Lowers dropout, the normalisations, and dense layers on more than two axes."""

from typing import Any

from nnlib.graph import Tensor, axis_of, ops
from translator.common.errors import TranslationError
from translator.keras.bare.arguments import as_list, as_tensor, read_axes, read_number, read_sizes
from translator.keras.bare.axes import expand_axes
from translator.keras.bare.free_sizes import FreeSize, Size, product_of, sizes_of
from translator.keras.bare.products import matmul
from translator.keras.lowering.table import Call
from translator.keras.traces.noise import DROPOUT, is_ones_like
from translator.keras.traces.normalization import BATCH_NORM, FUSED_BATCH_NORMS, STANDARDIZE
from translator.keras.traces.scalars import is_filled_with
from translator.keras.traces.table import Frame, shortcut, trace_op
from translator.keras.traces.trace import TraceNode, both_orders


@trace_op(DROPOUT)
def dropout(call: Call, x: Any, noise_shape: Any, rate: float, training: bool | None = None) -> Tensor:
    x = as_tensor(call, x)
    sizes = read_sizes("the noise's shape", noise_shape)
    sizes = [1] * (x.rank - len(sizes)) + sizes
    # A batch of 1 is the one that was traced.
    shared_axes = tuple(axis for axis in range(1, x.rank) if sizes[axis] == 1 and x.shape[axis] != 1)
    if training:
        call.warnings.append(f"Layer {call.name!r} drops values in inference too, so predictions are random")
    return call.apply(ops.Dropout(read_number("the rate", rate), shared_axes, training=training), x)


@trace_op(BATCH_NORM)
def batch_norm(
    call: Call,
    x: Any,
    *vectors: Any,
    axis: int,
    epsilon: float,
    training: bool | None = None,
    averaging: ops.Averaging | None = None,
    has_gamma: bool = True,
    batch_axes: Any = None,
) -> Tensor:
    x = as_tensor(call, x)
    axis = axis_of(x.shape, axis)
    if batch_axes is not None and read_axes(x, batch_axes) != [other for other in range(x.rank) if other != axis]:
        raise TranslationError(f"moving statistics over only the axes {batch_axes} are not implemented")
    operands: list[Tensor | None] = [as_tensor(call, vector) for vector in vectors]
    if not has_gamma:
        operands.insert(2, None)
    op = ops.BatchNorm(
        -1 if axis == x.rank - 1 else axis, read_number("epsilon", epsilon), **(averaging or {}), training=training
    )
    return call.apply(op, x, *operands)


@trace_op(STANDARDIZE)
def standardize(call: Call, x: Any, axes: Any, epsilon: float) -> Tensor:
    x = as_tensor(call, x)
    chosen = read_axes(x, axes)
    axis = -1 if chosen == [x.rank - 1] else tuple(chosen)
    return call.apply(ops.Standardize(axis, read_number("epsilon", epsilon)), x)


@trace_op(*FUSED_BATCH_NORMS)
def fused_batch_norm(
    call: Call,
    x: Any,
    gamma: Any,
    beta: Any,
    *statistics: Any,
    epsilon: float,
    data_format: str = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
) -> Tensor:
    """Lower one that is no pattern: it is in a loop or a branch, or uses the batch's statistics and keeps none."""
    x = as_tensor(call, x)
    channel_axis = x.rank - 1 if data_format.endswith("C") else 1
    if not is_training:
        return batch_norm(call, x, *statistics, gamma, beta, axis=channel_axis, epsilon=epsilon, training=False)
    y = standardize(call, x, [axis for axis in range(x.rank) if axis != channel_axis], epsilon)
    trailing = range(1, x.rank - channel_axis)
    gamma, beta = (expand_axes(call, as_tensor(call, vector), trailing) for vector in (gamma, beta))
    return call.apply(ops.Add(), call.apply(ops.Multiply(), y, gamma), beta)


@shortcut("Mul")
def skip_ones(call: Call, node: TraceNode, frame: Frame) -> Any:
    for x, ones in both_orders(node.inputs):
        if any(is_ones_like(ones, like) for like in (x, *x.made_by(DROPOUT)[:1])):
            return frame.value(x)
    return None


def _sizes_as_traced(call: Call, x: Any, batch: Size) -> list[Size]:
    """Return the shape of `x`. Where a trace has fixed the batch size, or infers it, that is `batch`."""
    sizes = sizes_of(call, as_tensor(call, x))
    return [batch, *sizes[1:]] if isinstance(batch, int) and isinstance(sizes[0], FreeSize) else sizes


@shortcut("Reshape")
def fused_layer_norm(call: Call, node: TraceNode, frame: Frame) -> Tensor | None:
    """tf.keras normalises the last axes as the channels of a batch of one, in the shape (1, others, last, 1)."""
    norm = node.inputs[0].node
    if norm.op not in FUSED_BATCH_NORMS or norm.attribute("data_format") != "NCHW" or node.inputs[0].position:
        return None
    folded, gamma, beta = norm.inputs[:3]
    is_plain = norm.attribute("is_training", True) and is_filled_with(gamma, 1) and is_filled_with(beta, 0)
    if not (is_plain and folded.made_by("Reshape")):
        return None
    x, shape = map(frame.value, folded.node.inputs)
    restored = as_list(frame.value(node.inputs[1]))
    sizes = _sizes_as_traced(call, x, restored[0])
    for start in reversed(range(1, len(sizes))):
        expected = [1, product_of(sizes[:start]), product_of(sizes[start:]), 1]
        if shape == expected and restored == sizes:
            return standardize(call, x, list(range(start, len(sizes))), norm.attribute("epsilon"))
    return None


@shortcut("Reshape")
def dense_on_rows(call: Call, node: TraceNode, frame: Frame) -> Tensor | None:
    """tf.tensordot merges all axes but the last into rows, multiplies those by the kernel, and splits them again."""
    product = node.inputs[0].node
    if product.op != "MatMul" or product.attribute("transpose_a") or not product.inputs[0].made_by("Reshape"):
        return None
    x, folded_shape = map(frame.value, product.inputs[0].node.inputs)
    kernel = as_tensor(call, frame.value(product.inputs[1]))
    *new_leading, _ = as_list(frame.value(node.inputs[1]))
    *leading, width = _sizes_as_traced(call, x, new_leading[0]) if new_leading else [None]
    if kernel.batched or not leading or as_list(folded_shape)[1:] != [width] or new_leading != leading:
        return None
    return matmul(call, x, kernel, transpose_b=bool(product.attribute("transpose_b")))
