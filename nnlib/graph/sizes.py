"""How many values the arrays of one sample hold, from which `predict` sizes its batches."""

import math
from collections.abc import Iterator, Mapping

from nnlib.common.shapes import Shape
from nnlib.graph.core import Graph, Node
from nnlib.graph.shape_rules import count
from nnlib.graph.tensors import Tensor

# Long, so that margins count for little, and divisible, so that strides and reshapes fit.
_PROBE_LENGTH = 2**10 * 3**2 * 5 * 7


def largest_array(graph: Graph) -> int:
    """Return the values of the largest result or workspace whose size is known."""
    sizes = [count((rows, *shape[1:])) for rows, shape in _computed_arrays(graph, {})]
    return max(filter(None, sizes), default=1)


def growth(graph: Graph) -> tuple[float, ...]:
    """Estimate how the arrays grow with the free sizes.

    Return for each k from 0 on the c such that no array of order k exceeds c * n^k values, at free sizes of n.

    Attention's scores are of order 2 in a sequence's length, as a convolution's result is in an image's side.
    """
    if not any(None in x.shape[1:] for x in graph.inputs.values()):
        return ()
    factors: dict[int, float] = {}
    for short, long in zip(_sizes_at(graph, _PROBE_LENGTH), _sizes_at(graph, 2 * _PROBE_LENGTH), strict=True):
        if long >= short > 0:
            order = round(math.log2(long / short))
            factors[order] = max(factors.get(order, 0), long / (2 * _PROBE_LENGTH) ** order)
    return tuple(float(f"{factors.get(order, 0):.3g}") for order in range(max(factors) + 1))


def _computed_arrays(graph: Graph, shapes: Mapping[Tensor, Shape]) -> Iterator[tuple[int, Shape]]:
    """Yield a sample's rows in each computed array, and its shape. `shapes` overrides those of the tensors."""
    for node in graph.nodes:
        if node.results[0].batched:
            rows = graph.rows_per_sample[node.results[0]]
            yield from ((rows, shapes.get(result, result.shape)) for result in node.results)
            if workspace := node.op.workspace(*_operand_shapes(node, shapes)):
                yield rows, workspace


def _operand_shapes(node: Node, shapes: Mapping[Tensor, Shape]) -> list[Shape]:
    return [shapes.get(operand, operand.shape) for operand in node.present]


def _sizes_at(graph: Graph, length: int) -> list[int]:
    """Return the values of each input and computed array, for one sample whose free sizes are all `length`."""

    def fix_sizes(tensor: Tensor, shape: Shape) -> Shape:
        rows = graph.rows_per_sample.get(tensor, 1) if tensor.batched else length
        stand_ins = [rows] + [length] * (len(shape) - 1)
        return tuple(stand_ins[axis] if size is None else size for axis, size in enumerate(shape))

    shapes = {x: fix_sizes(x, x.shape) for x in graph.inputs.values()}
    inputs = list(shapes.values())
    for node in graph.nodes:
        try:
            results = node.op.infer(*_operand_shapes(node, shapes))
        except ValueError:  # this length does not suit the layer
            results = [result.shape for result in node.results]
        shapes |= {result: fix_sizes(result, shape) for result, shape in zip(node.results, results, strict=True)}
    computed = [shape for _, shape in _computed_arrays(graph, shapes)]
    return [math.prod(filter(None, shape)) for shape in inputs + computed]
