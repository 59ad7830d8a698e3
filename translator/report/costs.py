"""What each layer of a model holds and does, for a batch of one sample. None is an amount that is not known."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nnlib.common import Shape
from nnlib.graph import Graph, Node, Param, Tensor, count
from translator.model.core import Model, SourceLayer

_BYTES = 4


@dataclass(frozen=True)
class LayerCosts:
    layer: SourceLayer
    shapes: list[tuple[str, ...]]
    """For each result, its sizes as people read them."""
    parameters: int
    """Without those that an earlier layer has."""
    shares: bool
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


def total(counts: Iterable[int | None]) -> int | None:
    """Add up counts, of which None is an unknown one."""
    known = list(counts)
    return None if None in known else sum(filter(None, known))


def costs_of(model: Model) -> Costs:
    graph, every_node = model.graph, [node for layer in model.layers for node in layer.nodes]
    one, two = (_shapes_at(batch, graph.inputs.values(), every_node) for batch in (1, 2))
    needed = set(graph.nodes)

    def work(layer: SourceLayer) -> tuple[int | None, int | None]:
        """Count its multiply-adds, and its other operations."""
        calls = [(n.op, [one[x] for x in n.present], one[n.results[0]]) for n in layer.nodes if n in needed]
        return (
            total(op.multiply_adds(operands, result) for op, operands, result in calls),
            total(op.other_operations(operands, result) for op, operands, result in calls),
        )

    memory = {x: 0 if isinstance(x, Param) else count((*shape, x.dtype.storage.itemsize)) for x, shape in one.items()}
    layers = []
    for layer, (parameters, shares) in zip(model.layers, _own_parameters(model.layers), strict=True):
        results = [x for x in layer.results if x]
        made = {x for node in layer.nodes for x in node.results} if layer.reads else set(results)  # not handed on
        layers.append(
            LayerCosts(
                layer,
                [tuple(map(_size, x.shape, one.get(x, x.shape), two.get(x, x.shape))) for x in results],
                parameters,
                shares,
                *work(layer),
                total(memory.get(x, 0) for x in made.intersection(results)),
            )
        )
    parameters = sum(row.parameters for row in layers)
    computed = [*graph.inputs.values(), *(x for node in graph.nodes for x in node.results)]
    kept = total(memory[x] for x in computed)
    return Costs(
        layers,
        parameters,
        parameters * _BYTES,
        total(row.multiply_adds for row in layers),
        total(row.other_operations for row in layers),
        kept and _peak(graph, {x: memory[x] or 0 for x in computed}),
        kept,
    )


def _own_parameters(layers: Iterable[SourceLayer]) -> Iterator[tuple[int, bool]]:
    """Yield how many parameters each layer is the first to have, and whether an earlier layer has its others."""
    seen: set[Param] = set()
    for layer in layers:
        sizes = {param: size for param in layer.params if (size := layer.recounted.get(param, int(param.value.size)))}
        yield sum(size for param, size in sizes.items() if param not in seen), not seen.isdisjoint(sizes)
        seen.update(sizes)


def _shapes_at(batch: int, inputs: Iterable[Tensor], nodes: Iterable[Node]) -> dict[Tensor, Shape]:
    """Infer the shapes again, as a free first axis may also hold several rows for each sample."""
    shapes = {x: (batch, *x.shape[1:]) for x in inputs}
    for node in nodes:
        operands = [shapes.setdefault(x, x.shape) for x in node.present]
        shapes |= {x: x.shape for x in node.results}
        with contextlib.suppress(ValueError):  # it needs another batch, so its free sizes stay unknown
            shapes |= zip(node.results, node.op.infer(*operands), strict=True)
    return shapes


def _size(declared: int | None, for_one: int | None, for_two: int | None) -> str:
    if declared is not None:
        return str(declared)
    if for_one and for_two == 2 * for_one:
        return "N" if for_one == 1 else f"{for_one}N"
    return str(for_one) if for_one and for_one == for_two else "?"


def _peak(graph: Graph, memory: dict[Tensor, int]) -> int:
    """Return the most that is held at once, if each result is dropped after its last reader. The inputs stay."""
    last_node = {x: node for node in graph.nodes for x in (*node.present, *node.results)}
    staying = {*graph.inputs.values(), *graph.outputs.values()}
    freed: dict[Node, int] = defaultdict(int)
    for x, node in last_node.items():
        freed[node] += 0 if x in staying else memory.get(x, 0)
    held = peak = sum(memory[x] for x in graph.inputs.values())
    for node in graph.nodes:
        held += sum(memory[x] for x in node.results)
        peak = max(peak, held)
        held -= freed[node]
    return peak
