"""Counting each layer's parameters, operations and memory, for a batch of one sample. None is an unknown amount."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nnlib.common import Shape
from nnlib.graph import Graph, Node, Param, Tensor, count
from translator.model.core import Model, SourceLayer

_BYTES_PER_PARAMETER = 4


@dataclass(frozen=True)
class LayerCosts:
    layer: SourceLayer
    shapes: list[tuple[str, ...]]
    """For each result, its sizes as people read them."""
    parameters: int
    """Without those that an earlier layer has."""
    shares_params: bool
    """Whether an earlier layer has some."""
    multiply_adds: int | None
    other_operations: int | None
    memory: int | None


@dataclass(frozen=True)
class Costs:
    layers: list[LayerCosts]
    parameters: int
    weights_memory: int
    multiply_adds: int | None
    other_operations: int | None
    peak_memory: int | None
    kept_memory: int | None


def _sum_counts(counts: Iterable[int | None]) -> int | None:
    """Add up counts, of which None is an unknown one."""
    known = list(counts)
    return None if None in known else sum(filter(None, known))


def compute_costs(model: Model) -> Costs:
    graph = model.graph
    all_nodes = [node for layer in model.layers for node in layer.nodes]
    needed = set(graph.nodes)
    for_one = _infer_shapes(1, graph.inputs.values(), all_nodes)
    for_two = _infer_shapes(2, graph.inputs.values(), all_nodes)
    memory = {x: _bytes_of(x, shape) for x, shape in for_one.items()}

    def format_sizes(x: Tensor) -> tuple[str, ...]:
        return tuple(map(_format_size, x.shape, for_one.get(x, x.shape), for_two.get(x, x.shape)))

    layers = []
    for layer, (parameters, shares_params) in zip(model.layers, _count_parameters(model.layers), strict=True):
        nodes = [node for node in layer.nodes if node in needed]
        calls = [(node.op, [for_one[x] for x in node.present], for_one[node.results[0]]) for node in nodes]
        results = [x for x in layer.results if x]
        new_results = set(results)
        if layer.reads:  # a tensor that it only passes on takes no further memory
            new_results &= {x for node in layer.nodes for x in node.results}
        layers.append(
            LayerCosts(
                layer,
                shapes=[format_sizes(x) for x in results],
                parameters=parameters,
                shares_params=shares_params,
                multiply_adds=_sum_counts(op.multiply_adds(operands, result) for op, operands, result in calls),
                other_operations=_sum_counts(op.other_operations(operands, result) for op, operands, result in calls),
                memory=_sum_counts(memory.get(x, 0) for x in new_results),
            )
        )
    parameters = sum(row.parameters for row in layers)
    computed = [*graph.inputs.values(), *(x for node in graph.nodes for x in node.results)]
    kept_memory = _sum_counts(memory[x] for x in computed)
    return Costs(
        layers,
        parameters,
        weights_memory=parameters * _BYTES_PER_PARAMETER,
        multiply_adds=_sum_counts(row.multiply_adds for row in layers),
        other_operations=_sum_counts(row.other_operations for row in layers),
        peak_memory=None if kept_memory is None else _peak_memory(graph, {x: memory[x] or 0 for x in computed}),
        kept_memory=kept_memory,
    )


def _bytes_of(tensor: Tensor, shape: Shape) -> int | None:
    """Return a result's memory. Parameters are counted apart."""
    return 0 if isinstance(tensor, Param) else count((*shape, tensor.dtype.storage.itemsize))


def _count_parameters(layers: Iterable[SourceLayer]) -> Iterator[tuple[int, bool]]:
    """Yield how many parameters each layer is the first to have, and whether an earlier layer has its others."""
    seen: set[Param] = set()
    for layer in layers:
        sizes = {param: layer.recounted.get(param, int(param.value.size)) for param in layer.params}
        sizes = {param: size for param, size in sizes.items() if size}
        yield sum(size for param, size in sizes.items() if param not in seen), not seen.isdisjoint(sizes)
        seen.update(sizes)


def _infer_shapes(batch: int, inputs: Iterable[Tensor], nodes: Iterable[Node]) -> dict[Tensor, Shape]:
    """Infer every tensor's shape for a given batch size. A free first axis may hold several rows for each sample."""
    shapes = {x: (batch, *x.shape[1:]) for x in inputs}
    for node in nodes:
        operands = [shapes.setdefault(x, x.shape) for x in node.present]
        shapes |= {x: x.shape for x in node.results}
        with contextlib.suppress(ValueError):  # it needs another batch, so its free sizes stay unknown
            shapes |= zip(node.results, node.op.infer(*operands), strict=True)
    return shapes


def _format_size(declared: int | None, for_one: int | None, for_two: int | None) -> str:
    """Write a size, judging a free one by its values for batches of one and two: N, a multiple of N, a number or ?."""
    if declared is not None:
        return str(declared)
    if for_one and for_two == 2 * for_one:
        return "N" if for_one == 1 else f"{for_one}N"
    return str(for_one) if for_one and for_one == for_two else "?"


def _peak_memory(graph: Graph, memory: dict[Tensor, int]) -> int:
    """Return the most that is held at once, if each result is dropped after its last reader. The inputs stay."""
    last_node = {x: node for node in graph.nodes for x in (*node.present, *node.results)}
    never_freed = {*graph.inputs.values(), *graph.outputs.values()}
    freed: dict[Node, int] = defaultdict(int)
    for x, node in last_node.items():
        if x not in never_freed:
            freed[node] += memory.get(x, 0)
    held = peak = sum(memory[x] for x in graph.inputs.values())
    for node in graph.nodes:
        held += sum(memory[x] for x in node.results)
        peak = max(peak, held)
        held -= freed[node]
    return peak
