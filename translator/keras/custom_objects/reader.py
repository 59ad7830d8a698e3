"""Reads a model with the user's code: a file with --custom-objects, or a live model."""

import contextlib
import functools
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from translator.common.errors import TranslationError, about, first_bytes
from translator.keras import reader
from translator.keras.config.nodes import unwrap_objects
from translator.keras.config.origins import Origin, module_origin
from translator.keras.custom_objects import process, stand_ins
from translator.keras.custom_objects.child.errors import ExportError
from translator.keras.custom_objects.metadata import Metadata, complete_metadata
from translator.keras.custom_objects.safe_config import SafeConfig, make_safe
from translator.keras.files import container
from translator.keras.files.container import KerasFile
from translator.keras.files.era import Era, era_of
from translator.keras.handover import copies
from translator.keras.handover.code import activation_names, is_built_in_activation, walk_objects
from translator.keras.layers import TABLE
from translator.keras.lowering import wrappers
from translator.keras.training.added_terms import refuse_added_functions
from translator.model.core import Model
from translator.request import Request

_EXPORT = "traces"
_STRUCTURAL_CLASSES = ("AddLoss", "AddMetric", "InputLayer", "SlicingOpLambda", "TFOpLambda", "TensorFlowOpLayer")


def read_file(request: Request, python: str, scratch: Path) -> Model:
    """Read a file with `request.custom_objects`. The traces stay in `scratch`, for verifying."""
    code = request.custom_objects
    if isinstance(code, Path):
        with about(code):
            first_bytes(code)
    with contextlib.ExitStack() as stack:
        file, weights = reader.open_files(request, stack)
        era = era_of(file, weights, request.backend)
    if not era.loads_today or file.manifest or weights.manifest:
        source = "TensorFlow.js" if file.manifest or weights.manifest else era.label
        raise TranslationError(f"no Keras of today reads a model of {source} rightly. Define its layers with --plugin")
    safe = make_safe(file.config or {}, era)
    job = _make_job(request, scratch) | {
        "model": copies.copy_model(request.path, safe.config, scratch),
        "weights": copies.copy_weights(weights, request.weights, scratch) if request.weights else None,
        "standalone": era.standalone,
        "needed": safe.needed,
        "mentioned": safe.mentioned,
        "built_shape": unwrap_objects((safe.config.get("build_config") or {}).get("input_shape")),
    }
    answer = functools.partial(stand_ins.answer, lambdas=safe.lambdas, era=era, request=request)
    if isinstance(code, Path):
        job |= {"file": str(code), "code": code.name}
        exported = process.export_in_child(job, era, python, scratch, answer)
    else:
        exported = process.export_here(job | {"code": "custom_objects"}, era, code or {}, answer)
    model = _read_export(request, file, exported, scratch)
    model.source = f"{request.path.name} ({era.label})"
    if request.weights:
        model.weights_file = request.weights
        model.weights_origin = model.weights_origin.replace(request.path.name, request.weights.name, 1)
    model.notes += _namesake_notes(safe, exported["defined"])
    _report_lambdas(model, safe, exported["defined"])
    _report_other_version(model, era, exported)
    return model


def read_live(request: Request, live: Any, scratch: Path) -> Model:
    """Read a model of this process. It is saved as `request.path` first, and traced only if it has code of its own."""
    keras = process.find_keras(type(live))
    model = _save_and_read(request, keras, live, scratch)
    if keras and not request.outputs:
        from translator.keras.custom_objects.child.layers import owners_of_functions

        refuse_added_functions(model, owners_of_functions(keras, live))
    return model


def _save_and_read(request: Request, keras: Any, live: Any, scratch: Path) -> Model:
    if keras:
        from translator.keras.custom_objects.child import jobs

    if not keras or not jobs.has_own_code(keras, live):
        live.save(str(request.path))
        return reader.read(request)
    if request.plugins or request.weights:  # which speak of the layers as a file has them
        tolerated = () if request.weights else (TranslationError,)
        with contextlib.suppress(NotImplementedError, TypeError, *tolerated):
            live.save(str(request.path))
            return reader.read(request)
    try:
        exported = jobs.export_live(keras, live, _make_job(request, scratch))
    except ExportError as error:
        raise TranslationError(str(error)) from error
    with jobs.plain_configs(keras, live):
        live.save(str(request.path))
    with container.open_keras_file(request.path) as file:
        return _read_export(request, file, exported, scratch)


def _make_job(request: Request, scratch: Path) -> dict[str, Any]:
    return {
        "export": str(scratch / _EXPORT),
        "input_shapes": [[name, list(shape)] for name, shape in request.input_shapes.items()],
        "known_classes": [*TABLE, *wrappers.KINDS, *_STRUCTURAL_CLASSES],
    }


def _read_export(request: Request, file: KerasFile, exported: dict[str, Any], scratch: Path) -> Model:
    # Late, since protobuf is slow to import, and most live models need none.
    from translator.keras.saved_model.file import SavedModel
    from translator.keras.saved_model.reader import read_saved_model

    layers = exported["metadata"]
    _check_stand_ins(layers)
    metadata = complete_metadata(layers, file, file.version or exported["version"], exported.get("defined", ()))
    return read_saved_model(replace(request, weights=None), SavedModel(scratch / _EXPORT, metadata))


def _check_stand_ins(layers: Metadata) -> None:
    """Refuse a Lambda that Keras could not run, where a trace around it is needed."""
    traced = [path for path, layer in layers.items() if not layer["is_wired"] and (layer["is_own_code"] or not path)]
    # A stand-in drops a mask that the Lambda might hand on.
    is_masked = traced and any(
        layer["is_masked"] and (path in traced or layer["is_stand_in"]) for path, layer in layers.items()
    )
    for path, layer in layers.items():
        if layer["is_stand_in"] and (is_masked or any(path.startswith(f"{outer}/") for outer in traced)):
            raise TranslationError(
                f"{layer['name']!r} holds bytecode, which Keras is never given, but is "
                f"{'in a model with masks' if is_masked else 'inside custom code'}, which is traced as a whole. For a "
                "Lambda layer, define its function in the file of --custom-objects, under the layer's name"
            )


def _namesake_notes(safe: SafeConfig, defined: Collection[str]) -> list[str]:
    """Say where the file does not show whether it means Keras's class or function, or the user's of that name."""
    names: set[str] = set()
    for entry in walk_objects(safe.config):
        names.update(filter(is_built_in_activation, activation_names(entry)))
        if entry["class_name"] in TABLE and module_origin(entry) is Origin.UNSTATED:
            names.add(entry["class_name"])
    return [
        f"{name!r} is taken to be yours wherever the file names it, and not Keras's own"
        for name in sorted(names.intersection(defined, safe.mentioned))
    ]


def _report_lambdas(model: Model, safe: SafeConfig, defined: Collection[str]) -> None:
    """Say which Lambdas run a function of the user's. One that only has the layer's name may have it by chance."""
    for settings in safe.lambda_configs:
        layer = settings["name"]
        function = next((name for name in settings["functions"] if name in defined), None)
        if function:
            is_by_layer = function == settings["functions"][-1] and settings["functions"].count(function) == 1
            remarks = model.warnings if is_by_layer else model.notes
            remarks.append(
                f"The Lambda {layer!r} is taken to be your function {function!r}, and its bytecode is not read"
            )


def _report_other_version(model: Model, era: Era, exported: dict[str, Any]) -> None:
    tracer = exported["label"]
    if tracer == era.label or era.version_is_guessed:
        return
    message = f"The file is from {era.label}, but its custom code is traced with {tracer}"
    if era.standalone or tracer.startswith("Keras") != (era.version >= (3,)):
        model.warnings.append(
            f"{message}. Keras's layers and functions in a trace follow the latter, and hard_sigmoid, bilinear "
            "resizing and masks differ between the two. To be sure, compare with --verify-output"
        )
    else:
        model.notes.append(message)
