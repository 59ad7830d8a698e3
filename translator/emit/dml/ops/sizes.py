"""Fixing the sizes behind a random crop that leaves images whole in inference. DML needs a graph for each mode then."""

from dataclasses import replace

from nnlib.graph import Graph, GraphBuilder, Node, Tensor, ops
from translator.common.errors import TranslationError


def _crops_by_mode(node: Node) -> bool:
    return isinstance(node.op, ops.RandomCrop) and node.op.training is None and len(node.present) == 1


def sizes_depend_on_mode(graph: Graph) -> bool:
    return any(map(_crops_by_mode, graph.nodes))


def check_outputs_fixed(graph: Graph) -> None:
    free = [name for name, y in graph.outputs.items() if None in y.shape[1:]]
    if free and (crop := next(filter(_crops_by_mode, graph.nodes), None)):
        raise TranslationError(
            f"DML needs fixed sizes, but that of the output {free[0]!r} depends on the mode, because layer "
            f"{crop.layer!r} crops only in training. Call that layer with training=False"
        )


def fix_sizes(graph: Graph, training: bool) -> Graph:
    """Return the graph with such crops in one mode, and the shapes that follow. A rewrite may have dropped them."""
    has_free_sizes = any(None in y.shape[1:] for node in graph.nodes for y in node.results)
    if not has_free_sizes and not sizes_depend_on_mode(graph):
        return graph
    builder = GraphBuilder()
    fixed: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        op = replace(node.op, training=training) if _crops_by_mode(node) else node.op  # type: ignore[call-arg]
        try:
            with builder.within(*node.scopes):
                results = builder.add(node.layer, op, *(x and fixed.get(x, x) for x in node.operands))
        except ValueError as error:
            raise TranslationError(
                f"layer {node.layer!r} cannot run in {'training' if training else 'inference'}, since a random crop "
                f"before it crops only in training: {error}. Resize or pool globally between the two"
            ) from error
        for old, new in zip(node.results, results, strict=True):
            new.name = old.name
            fixed[old] = new
    return builder.finish(graph.inputs, {name: fixed.get(y, y) for name, y in graph.outputs.items()})
