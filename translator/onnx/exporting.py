"""Writing a folder's network as an ONNX file, which appears whole or not at all."""

import contextlib
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

import nnlib
from nnlib.common import show_shape
from nnlib.graph import Graph, GraphBuilder, Tensor, ops
from nnlib.storage import Manifest, folder
from translator.common.destinations import check_writable
from translator.common.errors import TranslationError, about
from translator.edits.fresh_params import ScriptParams
from translator.edits.reader import read_forward
from translator.edits.syncing import check_exportable, load_folder, run_folders_script
from translator.onnx.comparison import compare_with_folder
from translator.onnx.lowering import build_onnx_model

_MOST_INLINE_BYTES = 2**31 - 2**26
"""A protobuf message ends at 2 GiB."""
_LEAST_EXTERNAL_BYTES = 1024
"""Shapes and axes stay in the file, where shape inference reads them."""


def export_onnx(home: Path, destination: Path, force: bool, subject: Path | None) -> list[tuple[str, str]]:
    """Return what to tell the user, each with its label. A refusal of the network names `subject`, if there is one."""
    data_file = destination.with_name(f"{destination.name}.data")
    check_writable(destination, force, home)
    files, manifest = load_folder(home)
    params = ScriptParams(files.read_params(), (), {})
    with about(subject) if subject else contextlib.nullcontext():
        graph = read_forward(run_folders_script(files), manifest, params)
        check_exportable(files, manifest, params)
        proto = _build_with_free_sizes(graph, manifest) or build_onnx_model(graph, manifest)
    rows = [("input", _show_edge(x)) for x in proto.graph.input]
    rows += [("output", _show_edge(y)) for y in proto.graph.output]
    is_large = sum(len(tensor.raw_data) for tensor in proto.graph.initializer) > _MOST_INLINE_BYTES
    if is_large:
        check_writable(data_file, force, home)
        _mark_weights_external(proto, data_file.name)
    with folder.scratch_folder(destination.parent) as scratch:
        file = scratch / destination.name
        onnx.save_model(proto, file, "protobuf")
        del proto
        note = compare_with_folder(file, graph, manifest, nnlib.load(home))
        destination.parent.mkdir(parents=True, exist_ok=True)
        if is_large:
            destination.unlink(missing_ok=True)  # or it would be paired with the new weights for a moment
            shutil.copymode(file, scratch / data_file.name)  # which onnx makes private
            (scratch / data_file.name).replace(data_file)
        file.replace(destination)
    rows += [("state", f"give {x.output} as the next call's {name}") for name, x in graph.states.items()]
    if is_large:
        rows.append(("data", f"{data_file} holds the weights, and must stay beside it"))
    return [*rows, ("check", note)]


def _mark_weights_external(proto: onnx.ModelProto, location: str) -> None:
    """`save_model` could do this, but refuses if the working directory has a file of that name."""
    for tensor in proto.graph.initializer:
        if len(tensor.raw_data) >= _LEAST_EXTERNAL_BYTES:
            set_external_data(tensor, location)


def _show_edge(edge: onnx.ValueInfoProto) -> str:
    tensor = edge.type.tensor_type
    shape = show_shape(tuple(size.dim_value or None for size in tensor.shape.dim))
    kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    return f"{edge.name} {shape}" if kind == "float" else f"{edge.name} {shape}, {kind}"


def _build_with_free_sizes(graph: Graph, manifest: Manifest) -> onnx.ModelProto | None:
    """A Caffe net declares its sizes, but takes others. Free them for a fully convolutional net or a detector."""
    resizable = [graph.inputs[name] for name, spec in manifest.inputs.items() if spec.resizable]
    if not resizable or manifest.states:
        return None
    inputs = {x: replace(x, shape=x.shape[:2] + (None,) * (x.rank - 2)) for x in resizable}
    try:
        free = _infer_again(graph, inputs)
        follows_sizes = any(None in y.shape[1:] for y in free.outputs.values())
        pools_regions = any(isinstance(node.op, ops.RegionOp | ops.ProposeRegions) for node in free.nodes)
        return build_onnx_model(free, manifest) if follows_sizes or pools_regions else None
    except (TranslationError, ValueError):  # a layer needs the declared ones
        return None


def _infer_again(graph: Graph, inputs: Mapping[Tensor, Tensor]) -> Graph:
    """Return the graph with other tensors for some of its inputs, or raise ValueError."""
    builder = GraphBuilder()
    new = dict(inputs)
    for node in graph.nodes:
        results = builder.add(node.layer, node.op, *(x and new.get(x, x) for x in node.operands))
        new |= zip(node.results, results, strict=True)
    return builder.finish(
        {name: new.get(x, x) for name, x in graph.inputs.items()},
        {name: new.get(y, y) for name, y in graph.outputs.items()},
    )
