"""Turns a layer graph into an ONNX model."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from nnlib.common import DType
from nnlib.graph import Graph, Node, Param, StateInput, Tensor, UniqueNames, ops, rewrites
from nnlib.layers.casts import INTEGER_TYPES
from nnlib.storage import Manifest
from translator.common.errors import TranslationError
from translator.onnx.flattening import fold_transposes_into_kernels
from translator.onnx.ops.elementwise import check_range
from translator.onnx.ops.sequences import note_projection  # the package registers every spelling
from translator.onnx.table import LATER_OPSETS, OPSET, SPELLINGS, NoOnnxFormError
from translator.onnx.wires import BOOL, NodeList, Wire

_ML_OPSET = 2
"""The first whose LabelEncoder maps integers to integers."""


def build_onnx_model(graph: Graph, manifest: Manifest) -> onnx.ModelProto:
    """Return the model for inference, or raise TranslationError with every layer that has no ONNX form."""
    # The types come first, since a rewrite may put booleans in the place of equal floats.
    edges = graph.outputs | graph.inputs
    types = {key: _edge_type(x, manifest.narrow_integers.get(key)) for key, x in edges.items()}
    graph = _rewrite(graph)
    if clashes := [name for name, y in graph.outputs.items() if graph.inputs.get(name, y) is not y]:
        raise TranslationError(f"{clashes[0]!r} names an input and a different output, which ONNX does not allow")
    opset = max((LATER_OPSETS.get(type(node.op), OPSET) for node in graph.nodes), default=OPSET)
    builder = NodeList(UniqueNames(*types), opset)
    values = _lower_nodes(graph, types, builder)
    for output in (name for name in graph.outputs if name not in graph.inputs):
        builder.layer = output
        result = _cast_output(values[graph.outputs[output]], types[output])
        builder.nodes.append(helper.make_node("Identity", [result.name], [output], output))
    nodes, used = _keep_needed(builder.nodes, set(graph.outputs))
    inputs, outputs = (
        [_describe_edge(key, x, types[key], _name_batch(x, graph, manifest)) for key, x in each.items()]
        for each in (graph.inputs, graph.outputs)
    )
    opsets = [helper.make_opsetid("", opset)]
    opsets += [helper.make_opsetid(domain, _ML_OPSET) for domain in {node.domain for node in nodes} if domain]
    proto = helper.make_graph(nodes, manifest.name, inputs, outputs)
    model = helper.make_model_gen_version(proto, opset_imports=opsets)
    # Added last and in place, since each of the helpers copies all that it is given.
    for key, array in (builder.constants | builder.defaults).items():
        if key in used:
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, key))
    model.producer_name = "nn2dml"
    model.producer_version = metadata.version("nn2dml")
    model.doc_string = f"Translated from {manifest.source}"
    return model


def _rewrite(graph: Graph) -> Graph:
    graph, _ = rewrites.for_inference(graph, rewrites.ONNX)
    with contextlib.suppress(rewrites.RewriteError):  # free sizes can defeat it, and each op then transposes for itself
        graph = rewrites.channels_first(graph)
    return fold_transposes_into_kernels(graph)


def _edge_type(tensor: Tensor, narrow: str | None) -> np.dtype[Any]:
    if tensor.dtype is DType.INTEGER and narrow in INTEGER_TYPES:
        return np.dtype(narrow)
    return BOOL if tensor.dtype is DType.BOOLEAN else tensor.dtype.storage


def _cast_output(value: Wire, dtype: np.dtype[Any]) -> Wire:
    can_wrap = dtype.name in INTEGER_TYPES and dtype.itemsize < 4  # as after an edit that scales pixels
    return (check_range(value, dtype.name) if can_wrap else value).cast(dtype)


def _name_batch(edge: Tensor, graph: Graph, manifest: Manifest) -> int | str | None:
    """Return the size or the symbol of its first axis, if it shares that with the other inputs and outputs."""
    if not graph.independent_samples or isinstance(edge, StateInput):  # whose default has one row
        return None
    # Further rows would be further streams, where `predict` takes them for later steps of the same ones.
    return manifest.streams or "batch"


def _describe_edge(name: str, tensor: Tensor, dtype: np.dtype[Any], batch: int | str | None) -> onnx.ValueInfoProto:
    free = [batch if batch and not axis else f"{name}_{axis}" for axis in range(tensor.rank)]
    sizes = [size or symbol for size, symbol in zip(tensor.shape, free, strict=True)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), sizes)


def _lower_nodes(graph: Graph, types: Mapping[str, np.dtype[Any]], builder: NodeList) -> dict[Tensor, Wire]:
    params = dict.fromkeys([*graph.params, *(y for y in graph.outputs.values() if isinstance(y, Param))])
    values: dict[Tensor, Wire] = {p: builder.constant(p.value, p.dtype.storage, p.name) for p in params}
    for name, x in graph.inputs.items():
        builder.layer = name
        values[x] = Wire(builder, name, types[name], x.shape).cast(x.dtype.storage)
        if isinstance(x, StateInput):
            values[x] = _give_default(values[x], x, values[next(iter(graph.inputs.values()))])
    layers_by_problem: dict[str, dict[str, None]] = {}
    for node in graph.nodes:
        builder.layer = node.layer
        try:
            results = _lower_node(node, [values[x] if x else None for _, x in node.named_operands()])
        except NoOnnxFormError as error:
            problem = f"{node.op.name} has no ONNX form {error}".rstrip()
            layers_by_problem.setdefault(problem, {})[repr(node.layer)] = None
            results = [Wire(builder, "", y.dtype.storage, y.shape) for y in node.results]  # to find the others too
        values |= zip(node.results, results, strict=True)
    if layers_by_problem:
        lines = [f"  {', '.join(layers)}: {problem}" for problem, layers in layers_by_problem.items()]
        raise TranslationError("\n".join(["these layers cannot be exported:", *lines, "Cut them off with --outputs."]))
    return values


def _give_default(value: Wire, state: StateInput, samples: Wire) -> Wire:
    """Let a caller leave the state out. An initializer of an input's name is its default."""
    saved = np.zeros([size or 1 for size in state.shape]) if state.saved is None else state.saved
    value.owner.defaults[value.name] = saved.reshape([size or -1 for size in state.shape]).astype("float32")
    if state.shape[0]:
        return value
    return value.expand([samples.size(0), *[1] * (state.rank - 1)]).with_shape(state.shape)


def _lower_node(node: Node, operands: Sequence[Wire | None]) -> list[Wire]:
    op = node.op
    if op.is_always_random and not (isinstance(op, ops.Noise) and type(op) in SPELLINGS):
        raise NoOnnxFormError("that is random in inference")
    if type(op) not in SPELLINGS:
        raise NoOnnxFormError
    spelled = SPELLINGS[type(op)](op, *operands)
    results = [spelled] if isinstance(spelled, Wire) else spelled
    results = [value.with_shape(y.shape) for value, y in zip(results, node.results, strict=True)]
    return [note_projection(op, results[0], *operands)] if isinstance(op, ops.Dense) else results


def _keep_needed(nodes: Sequence[NodeProto], needed: set[str]) -> tuple[list[NodeProto], set[str]]:
    """Return the nodes that lead to the names `needed`, and all names that those read."""
    kept = []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(_read_by(node))
    return kept[::-1], needed


def _read_by(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)
