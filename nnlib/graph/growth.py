"""How the largest tensor of a sample grows with the inputs' free sizes."""

import math

from nnlib.common.shapes import Shape
from nnlib.graph.core import Graph, Tensor

# Long, so that margins count for little, and divisible, so that strides and reshapes fit.
_LENGTH = 2**10 * 3**2 * 5 * 7


def growth(graph: Graph) -> tuple[float, ...]:
    """Return for each k from 0 on the c such that no tensor of order k exceeds c * n^k values, at free sizes of n.

    Attention's scores are of order 2 in a sequence's length, as a convolution's result is in an image's side.
    """
    if not any(None in x.shape[1:] for x in graph.inputs.values()):
        return ()
    short, long = _sizes(graph, _LENGTH), _sizes(graph, 2 * _LENGTH)
    factors: dict[int, float] = {}
    for tensor, size in long.items():
        if tensor.batched and size >= short[tensor] > 0:
            order = round(math.log2(size / short[tensor]))
            factors[order] = max(factors.get(order, 0), size / (2 * _LENGTH) ** order)
    return tuple(float(f"{factors.get(order, 0):.3g}") for order in range(max(factors) + 1))


def _sizes(graph: Graph, length: int) -> dict[Tensor, int]:
    """Return each tensor's values for one sample whose free sizes are all `length`."""

    def filled(tensor: Tensor, shape: Shape) -> Shape:
        first = graph.rows_per_sample.get(tensor, 1)
        return tuple((length if axis else first) if size is None else size for axis, size in enumerate(shape))

    shapes = {x: filled(x, x.shape) for x in graph.inputs.values()}
    for node in graph.nodes:
        try:
            results = node.op.infer(*(shapes.get(operand, operand.shape) for operand in node.present))
        except ValueError:  # this length does not suit the layer
            results = [result.shape for result in node.results]
        shapes |= {result: filled(result, shape) for result, shape in zip(node.results, results, strict=True)}
    return {tensor: math.prod(filter(None, shape)) for tensor, shape in shapes.items()}
