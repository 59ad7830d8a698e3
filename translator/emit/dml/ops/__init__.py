"""Lowering a graph to the steps of a DML script. Importing a file registers its family of ops."""

from collections.abc import Mapping
from dataclasses import replace

from nnlib.common import EXACT_IN_DOUBLE, DType, show_shape
from nnlib.graph import Graph, Node, Param, ops, pruned
from nnlib.graph.rewrites import channels_first
from translator.common.errors import TranslationError, about
from translator.emit.dml.lowering import Counted, DmlLowering, has_dml_form
from translator.emit.dml.ops import (  # noqa: F401
    arithmetic,
    attention,
    augmentation,
    elementwise,
    fused,
    losses,
    normalization,
    products,
    sequences,
    shaping,
    windows,
)


def lower_graph(graph: Graph, modes: Mapping[str, Counted] | None = None) -> Graph:
    """Return a graph of LibraryCall and Formula nodes, or raise TranslationError with what DML needs.

    `modes` gives for a batch normalisation the expression that stands in for `training`.
    """
    _check_ops_supported(graph)
    _check_sizes_fixed(graph)
    _check_integers_exact(graph)
    graph = channels_first(graph)
    dml = DmlLowering(modes or {})
    for node in _unscope_first_transpose(graph.nodes):
        with about(f"layer {node.layer!r}"):
            dml.add(node)
    outputs = dml.finish(graph.outputs)
    return pruned(graph.inputs, outputs, dml.steps)


def _unscope_first_transpose(nodes: list[Node]) -> list[Node]:
    """Move the input's change of layout out of the first block, whose other calls have none."""
    transposes = [node for node in nodes if isinstance(node.op, ops.Transpose) and node.scopes]
    if not transposes or transposes[0] is not nodes[0]:
        return nodes
    is_alone = all(node.scopes[-1].kind != nodes[0].scopes[-1].kind for node in transposes[1:])
    return [replace(nodes[0], scopes=()), *nodes[1:]] if is_alone else nodes


def _check_ops_supported(graph: Graph) -> None:
    lacking = [node for node in graph.nodes if not has_dml_form(node.op)]
    if lacking:
        names = ", ".join(f"{node.layer!r} ({node.op.name})" for node in lacking)
        raise TranslationError(f"there is no DML form for {names}. Cut the network with --outputs")


def _check_sizes_fixed(graph: Graph) -> None:
    free = [f"{name!r} is {show_shape(x.shape)}" for name, x in graph.inputs.items() if None in x.shape[1:]]
    if free:
        raise TranslationError(f"DML needs fixed sizes, but the input {' and '.join(free)}. Give --input-shape")
    for node in graph.nodes:
        for result in node.results:
            if None in result.shape[1:]:
                raise TranslationError(
                    f"layer {node.layer!r} gives {show_shape(result.shape)}, but in DML only the first axis can "
                    "depend on the batch. Cut the network before it with --outputs"
                )


def _check_integers_exact(graph: Graph) -> None:
    for node in graph.nodes:
        if any(operand.dtype is DType.INTEGER for operand in node.present):
            numbers = [value for value in vars(node.op).values() if isinstance(value, int)]
            numbers += [abs(x.value).max() for x in node.present if isinstance(x, Param) and x.dtype is DType.INTEGER]
            if any(abs(number) >= EXACT_IN_DOUBLE for number in numbers):
                raise TranslationError(f"layer {node.layer!r} has an integer past 2^53, which DML cannot hold exactly")
