"""Writing a folder's network as an ONNX file, which appears whole or not at all."""

import contextlib
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import onnx

import nnlib
from nnlib.storage import Manifest, edits, folder
from translator.common.errors import TranslationError, about
from translator.edits.fresh_params import ScriptParams
from translator.edits.reader import read_script
from translator.edits.syncing import open_folder, run_folders_script
from translator.model.core import Model, show_shape_and_type
from translator.onnx.comparison import compare_with_folder
from translator.onnx.lowering import build_onnx_model

_MOST_INLINE_BYTES = 2**31 - 2**26
"""A protobuf message ends at 2 GiB."""


def export_onnx(home: Path, destination: Path, force: bool, subject: Path | None) -> list[tuple[str, str]]:
    """Return what to tell the user, each with its label. A refusal of the network names `subject`, if there is one."""
    data_file = destination.with_name(f"{destination.name}.data")
    _check_writable(destination, force)
    files, manifest, generated = open_folder(home)
    params = ScriptParams(files.read_params(), generated.constants, {})
    with about(subject) if subject else contextlib.nullcontext():
        script = run_folders_script(files)
        model, _ = read_script(script, manifest, params)
        if params.new:
            raise TranslationError(f"the weights lack {params.new[0].name!r}. Run `nn2dml sync` first")
        if edits.list_edited_functions({"predict": generated.predict}, files.script or b""):
            raise TranslationError("its `predict` is edited, and the export follows `forward`. Move the edit there")
        model, proto = _build_with_free_sizes(script, manifest, params) or (model, _build(model))
    is_large = sum(len(tensor.raw_data) for tensor in proto.graph.initializer) > _MOST_INLINE_BYTES
    if is_large:
        _check_writable(data_file, force)
    with folder.scratch_folder(destination.parent) as scratch:
        file = scratch / destination.name
        onnx.save_model(proto, file, "protobuf", save_as_external_data=is_large, location=data_file.name)
        del proto
        note = compare_with_folder(file, model, nnlib.load(home))
        destination.parent.mkdir(parents=True, exist_ok=True)
        if is_large:
            destination.unlink(missing_ok=True)  # or it would be paired with the new weights for a moment
            (scratch / data_file.name).replace(data_file)
        file.replace(destination)
    edges = [("input", model.graph.inputs), ("output", model.graph.outputs)]
    rows = [
        (role, f"{name} {show_shape_and_type(x.shape, x.dtype)}") for role, each in edges for name, x in each.items()
    ]
    rows += [("state", f"give {x.output} as the next call's {name}") for name, x in model.graph.states.items()]
    rows += [("weights", f"{data_file}, which must stay beside it")] if is_large else []
    return [*rows, ("check", note)]


def _build(model: Model) -> onnx.ModelProto:
    return build_onnx_model(model.graph, model.name, model.source)


def _build_with_free_sizes(
    script: ModuleType, manifest: Manifest, params: ScriptParams
) -> tuple[Model, onnx.ModelProto] | None:
    """A Caffe net declares its sizes, but takes others. Free them if an output follows them and the layers allow it."""
    inputs = {
        name: replace(spec, shape=(*spec.shape[:2], *(None for _ in spec.shape[2:]))) if spec.resizable else spec
        for name, spec in manifest.inputs.items()
    }
    if inputs == manifest.inputs or manifest.states:
        return None
    try:
        model, _ = read_script(script, replace(manifest, inputs=inputs, fitting=None), params)
        follows_sizes = any(None in y.shape[1:] for y in model.graph.outputs.values())
        return (model, _build(model)) if follows_sizes else None
    except TranslationError:
        return None


def _check_writable(path: Path, force: bool) -> None:
    if path.is_dir():
        raise TranslationError(f"{path} is a folder. Choose another name")
    if path.exists() and not force:
        raise TranslationError(f"{path} exists. Pass --force to replace it")
