"""The idioms that make up a layer: biases, the layer norm's scale, activations, pooling and upsampling."""

import math

from nnlib.common import DType
from nnlib.graph import Node, Tensor, axis_of, count, ops
from translator.keras.bare.free_sizes import product_of, sizes_of
from translator.keras.lowering.table import Call
from translator.keras.traces.idioms import RESHAPES, Lookback, idiom, operand_pairs

_PRODUCTS = (ops.Dense, ops.Conv, ops.ConvTranspose)


def _spans_only(operand: Tensor, x: Tensor, start: int, stop: int) -> bool:
    """Whether a constant `operand` broadcasts against `x` with one value for each cell of the axes start to stop."""
    padded = (1,) * (x.rank - operand.rank) + operand.shape
    return not operand.batched and padded == (1,) * start + x.shape[start:stop] + (1,) * (x.rank - stop)


def _splits_last_axis(reshape: Node, axis: int) -> bool:
    """Whether a reshape does nothing but split its operand's last axis, which is `axis`."""
    (x,) = reshape.present
    (y,) = reshape.results
    keeps_others = x.shape[:-1] == y.shape[:axis] and x.shape[1:].count(None) < 2 and not reshape.op.mixes_samples(x)
    return keeps_others and x.shape[-1] is not None and x.shape[-1] == count(y.shape[axis:])


def _reshape_constant(call: Call, operand: Tensor, sizes: tuple[int | None, ...]) -> Tensor:
    return call.apply(ops.Reshape(tuple(filter(None, sizes)), 0), operand)


@idiom(ops.Add)
def add_bias(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    for y, bias in operand_pairs(node):
        # An EinsumDense splits its units into several axes.
        split = graph.maker(y, ops.Reshape)
        product = graph.maker(split.present[0] if split else y, *_PRODUCTS)
        if not product or len(product.present) > 2:
            continue
        (units,) = product.results
        start = units.rank - 1 if getattr(product.op, "channels_last", True) else 1
        if split and not (start == units.rank - 1 and _splits_last_axis(split, start)):
            continue
        if _spans_only(bias, y, start, y.rank if split else start + 1):
            y = call.apply(product.op, *product.present, _reshape_constant(call, bias, units.shape[start : start + 1]))
            return call.apply(split.op, y) if split else y
    return None


@idiom(ops.Shift)
def add_bias_to_first_channels(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    y, bias = node.present
    conv = graph.maker(y, ops.Conv, ops.ConvTranspose)
    if not conv or len(conv.present) > 2 or getattr(conv.op, "channels_last", True) or node.op != ops.Shift(1):
        return None
    return call.apply(conv.op, *conv.present, bias) if not bias.batched and bias.shape == y.shape[1:2] else None


@idiom(ops.Dense)
def read_merged_axes(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    """A dense layer on axes that were split only for it, as after attention."""
    assert isinstance(node.op, ops.Dense)
    x, *weights = node.present
    split = graph.maker(x, ops.Reshape)
    if split and _splits_last_axis(split, axis_of(x.shape, node.op.axis)):
        return call.apply(ops.Dense(), *split.present, *weights)
    return None


@idiom(ops.Multiply, ops.Add)
def scale_and_shift_layer_norm(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    is_shift = isinstance(node.op, ops.Add)
    for y, vector in operand_pairs(node):
        norm = graph.maker(y, ops.Standardize, ops.LayerNorm) if is_shift else graph.maker(y, ops.Standardize)
        if not norm or not isinstance(norm.op, ops.Standardize | ops.LayerNorm) or any(norm.operands[2:]):
            continue
        axes = norm.op.axes(y.shape)
        start, stop = axes[0], axes[0] + len(axes)
        if start and axes == list(range(start, stop)) and _spans_only(vector, y, start, stop):
            x, gamma = (*norm.operands, None)[:2]
            vector = _reshape_constant(call, vector, y.shape[start:stop])
            op = ops.LayerNorm(norm.op.axis, norm.op.epsilon)
            return call.apply(op, x, gamma, vector) if is_shift else call.apply(op, x, vector)
    return None


@idiom(ops.Multiply)
def gated_activation(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    """SiLU is x * sigmoid(x), and GELU is x / 2 * (1 + erf(x / sqrt(2)))."""
    for factor, gate in operand_pairs(node):
        x = graph.affine(factor)
        curve = graph.affine(gate)
        function = graph.maker(curve.x, ops.Sigmoid, ops.Erf)
        if not function or x.shift or x.x.dtype is not DType.FLOAT:
            continue
        argument = graph.affine(function.present[0])
        if argument.x is not x.x or argument.shift:
            continue
        if isinstance(function.op, ops.Sigmoid):
            if (argument.scale, x.scale * curve.scale, curve.shift) == (1, 1, 0):
                return call.apply(ops.Silu(), x.x)
        elif (
            math.isclose(abs(argument.scale), math.sqrt(0.5), rel_tol=1e-6)
            and x.scale * curve.scale * math.copysign(1, argument.scale) == x.scale * curve.shift == 0.5
        ):
            return call.apply(ops.Gelu(), x.x)
    return None


@idiom(ops.Divide)
def written_out_softmax(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    """exp(x - max(x)) / sum(exp(x - max(x))), as older versions of Keras write it on more than two axes."""
    terms, total = node.present
    exponential = graph.maker(terms, ops.Exp)
    summation = graph.maker(total, ops.Reduce)
    difference = exponential and graph.maker(exponential.present[0], ops.Subtract)
    if not (summation and difference and isinstance(summation.op, ops.Reduce) and summation.present == [terms]):
        return None
    x, largest = difference.present
    maximum = graph.maker(largest, ops.Reduce)
    axis = summation.op.axis
    expected = [ops.Reduce(axis, kind=kind, keepdims=True) for kind in ("sum", "max")]
    if not maximum or maximum.present != [x] or [summation.op, maximum.op] != expected:
        return None
    return call.apply(ops.Softmax(-1 if axis == x.rank - 1 else axis), x)


@idiom(ops.Embedding)
def drop_negative_indices(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    """Keras 3 counts a negative index from the end. Here it is an error, as it is for an Embedding's config."""
    indices, table = node.present
    if not (choice := graph.maker(indices, ops.Where)):
        return None
    is_negative, wrapped, x = choice.present
    comparison = graph.maker(is_negative, ops.Compare)
    if not comparison or (comparison.op, comparison.present) != (ops.Compare("<"), [x]):
        return None
    is_wrapped = graph.affine(graph.below(wrapped, ops.CheckRange)) == (x, 1, table.shape[0])
    return call.apply(node.op, x, table) if is_wrapped else None


@idiom(ops.Reduce)
def global_pooling(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    assert isinstance(node.op, ops.Reduce)
    (x,) = node.present
    if not x.batched or x.rank < 3 or x.dtype is not DType.FLOAT or node.op.axes(x.shape) != [*range(1, x.rank - 1)]:
        return None
    if node.op.kind == "mean":
        return call.apply(ops.GlobalAvgPool(node.op.keepdims, channels_last=True), x)
    if node.op.kind == "max":
        return call.apply(ops.GlobalMaxPool(node.op.keepdims, channels_last=True, share_ties=True), x)
    return None


@idiom(*RESHAPES)
def repeat_pixels(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    """Keras 3 upsamples by repeating one axis after the other: it adds an axis, tiles that, and merges the two."""
    (y,) = node.results
    tile = graph.maker(node.present[0], ops.Tile)
    expansion = tile and graph.maker(tile.present[0], ops.Reshape)
    if not (tile and expansion and isinstance(tile.op, ops.Tile)):
        return None
    (x,) = expansion.present
    axis = tile.op.axis - 1
    if not x.batched or not 0 < axis < x.rank - 1:
        return None
    sizes = sizes_of(call, x)
    before, size, after = sizes[:axis], sizes[axis], sizes[axis + 1 :]
    repeated = [*before, product_of([size, tile.op.times]), *after]
    if sizes_of(call, tile.present[0]) != [*before, size, 1, *after] or sizes_of(call, y) != repeated:
        return None
    factors = [tile.op.times if other == axis else 1 for other in range(1, x.rank - 1)]
    earlier = graph.maker(x, ops.Upsample)
    op = earlier and earlier.op
    if earlier and type(op) is ops.Upsample and op.channels_last and isinstance(op.factor, tuple):
        factors = [a * b for a, b in zip(factors, op.factor, strict=True)]
        (x,) = earlier.present
    return call.apply(ops.Upsample(tuple(factors), channels_last=True), x)
