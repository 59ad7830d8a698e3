"""Reads a SavedModel into a Model: layer by layer where Keras's metadata allows it, and else from one whole trace."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnlib.graph import Graph, Tensor, UniqueNames, ops
from nnlib.layers.casts import INTEGER_TYPES
from nnlib.storage import Keys
from translator.common.errors import TranslationError, refuse_layers
from translator.keras import reader
from translator.keras.config.network import CallSite, KerasLayer, Network
from translator.keras.files.container import KerasFile, open_keras_file
from translator.keras.files.era import Era, era_of
from translator.keras.files.weight_stores import Assignment
from translator.keras.lowering.table import Call
from translator.keras.prepare import PreparedLayer, Problem
from translator.keras.saved_model import entry_points, find_folder
from translator.keras.saved_model.entry_points import EntryPoint
from translator.keras.saved_model.file import ROOT, SavedModel
from translator.keras.saved_model.functions import read_trace, traces_of_call
from translator.keras.saved_model.layer_boundaries import find_layer_result, passes_masks
from translator.keras.saved_model.lookup_tables import SavedStore
from translator.keras.saved_model.metadata import model_config, take_objects
from translator.keras.saved_model.namesakes import is_namesake
from translator.keras.saved_model.naming import name_scopes
from translator.keras.saved_model.origin import SavedOrigin
from translator.keras.saved_model.source_layers import complete_traced_layers, split_into_layers
from translator.keras.saved_model.states import restore_states
from translator.keras.saved_model.traced_layers import NoTraceError, TracedCall, TracedLayers
from translator.keras.saved_model.training import extend_setup, find_owners_of_functions
from translator.keras.traces.evaluation import TraceError
from translator.keras.traces.variables import Variables
from translator.keras.training.added_terms import AddedTerms, refuse_added_functions
from translator.model.core import Model
from translator.request import Request

_FIRST_VERSION = "2.2.4-tf"
"""That of tf.keras in TensorFlow 2.0."""


def read(request: Request) -> Model:
    return read_saved_model(request, SavedModel(request.path))


def read_saved_model(request: Request, saved: SavedModel) -> Model:
    if request.signature:
        return _WholeTrace(request, saved).read()
    try:
        config = model_config(saved)
        if config:
            return _LayerByLayer(request, saved).read(config)
    except NoTraceError:
        pass
    except TranslationError as refusal:
        # The trace needs no config. But it would pass over what the user has said about layers.
        if not (request.weights or request.skip_weights or request.plugins):
            with contextlib.suppress(TranslationError):
                return _WholeTrace(request, saved).read()
        raise refusal
    return _WholeTrace(request, saved).read()


class _Reading:
    """What both ways share. Its methods are those of `reader.Traces`."""

    def __init__(self, request: Request, saved: SavedModel) -> None:
        self._request = request
        self._saved = saved
        self._variables = Variables()
        self.terms = AddedTerms()
        self._objects: dict[KerasLayer, int] = {}
        self._traced: dict[KerasLayer, int] = {}
        self._stored: Assignment = {}

    def link(self, network: Network) -> None:
        self._objects |= take_objects(network)

    def prepare(self, layer: KerasLayer, sites: Sequence[CallSite]) -> PreparedLayer | Problem | None:
        raise NotImplementedError

    def finish(self, graph: Graph, stored: Assignment) -> Graph:
        if self._request.weights and self._variables.sources:
            raise TranslationError(
                "--weights cannot reach the variables of layers that are read from their traces. Where the model "
                "runs, load those weights and save it again"
            )
        self._stored = stored
        return self.terms.detach(self._variables.finish(self.terms.attach(graph)), graph.outputs)

    def _read_config(self, request: Request, config: dict[str, Any], compiled: Any) -> Model:
        saved = self._saved
        version = saved.metadata(ROOT).get("keras_version")
        store = SavedStore(saved, self._objects)
        file = KerasFile(config, store, str(version or _FIRST_VERSION), "tensorflow", compiled, saved.size)
        with contextlib.ExitStack() as stack:
            if request.optimizer_state and not find_folder(request.path):  # our own export of it has no optimizer
                file = replace(file, optimizer_store=stack.enter_context(open_keras_file(request.path)).store)
            weights = reader.open_weights(request.weights, stack) if request.weights else file
            model = reader.read_model(request, file, weights, self._describe(era_of(file, weights, None)), self)
        model.warnings[:0] = saved.warnings
        restore_states(model, saved.checkpoint, self._objects)
        model.origin = SavedOrigin(saved, self._stored, self._variables.sources)
        if model.objective and self._traced:
            params = {x: self._variables.sources[x] for x in model.params if x in self._variables.sources}
            read_by_configs = [array for arrays in self._stored.values() for array in arrays]
            setup = extend_setup(model.objective.setup, saved, self._traced.values(), params, read_by_configs)
            model.objective = replace(model.objective, setup=setup)
        if not self._request.outputs:
            refuse_added_functions(model, find_owners_of_functions(saved, self._traced.values()))
        return model

    def _describe(self, era: Era) -> Era:
        if not self._saved.metadata(ROOT).get("keras_version"):
            return replace(era, label=f"TensorFlow {self._saved.tensorflow_version}")
        return era


class _LayerByLayer(_Reading):
    """Built-in layers are read from their configs, and all others from their own traces."""

    def __init__(self, request: Request, saved: SavedModel) -> None:
        super().__init__(request, saved)
        self._layers = TracedLayers(saved, self._variables, self.terms)

    def read(self, config: dict[str, Any]) -> Model:
        model = self._read_config(self._request, config, self._saved.metadata(ROOT).get("training_config"))
        traced = [layer for layer in model.layers if layer.origin in self._traced]
        if traced:
            kinds = ", ".join(list(dict.fromkeys(layer.kind for layer in traced))[:10])
            model.notes.append(f"These layers are read from their traces: {kinds}")
        complete_traced_layers(model, self._traced, self._variables.sources)
        return model

    def link(self, network: Network) -> None:
        super().link(network)
        for layer, number in self._objects.items():
            layer.custom |= is_namesake(self._saved, layer, number)

    def prepare(self, layer: KerasLayer, sites: Sequence[CallSite]) -> PreparedLayer | Problem | None:
        if layer not in self._objects or not traces_of_call(self._saved, ROOT):  # as with save_traces=False
            return None
        if not self._traced and self._has_masks():
            raise NoTraceError("the model has masks, which the traces of single layers do not show")
        self._traced[layer] = self._objects.pop(layer)  # so that the store leaves its variables alone
        return self._layers.prepare(layer, self._traced[layer], sites)

    def _has_masks(self) -> bool:
        if _makes_masks(self._saved):
            return True
        whole = entry_points.find_entry_point(self._saved, None)
        return passes_masks(read_trace(self._saved, whole.modes.inference))


class _WholeTrace(_Reading):
    """One function stands for the whole model, and its scopes name the layers."""

    def __init__(self, request: Request, saved: SavedModel) -> None:
        super().__init__(request, saved)
        self._entry: EntryPoint = entry_points.find_entry_point(saved, request.signature)
        self._traced_call = TracedCall.read(saved, self._entry.modes)
        self._names = name_scopes(self._traced_call.trace)
        self._problems: Sequence[tuple[str, str]] = ()

    def read(self) -> Model:
        request = self._request
        entry = self._entry
        if request.skip_weights:
            raise TranslationError(
                "--skip-weights needs a layer's config, but this model is read from its trace. Cut it with --outputs"
            )
        names = UniqueNames()
        inputs = {
            names.take(name): {"batch_input_shape": spec.shape and list(spec.shape), "dtype": spec.dtype}
            for name, (_, spec) in zip(entry.inputs, entry.modes.inference.inputs, strict=True)
        }
        if not inputs:
            raise TranslationError(f"its function {entry.label!r} takes no tensor. Choose another with --signature")
        metadata = self._saved.metadata(ROOT)
        name = names.take(str(metadata.get("name") or self._saved.folder.resolve().name or "model"))
        if request.outputs:
            self._cut(request.outputs)
        refuse_layers(self._traced_call.problems(lambda scope: self._names.get(scope, name)))
        config = entry_points.config_of_one_layer(name, inputs, list(request.outputs or entry.outputs))
        compiled = metadata.get("training_config") if entry.label == "call" and not request.outputs else None
        try:
            model = self._read_config(replace(request, outputs=()), config, compiled)
        except TranslationError:
            refuse_layers(self._problems)  # by their own names, and not as parts of the one layer
            raise
        model.input_keys = entry_points.find_input_keys(self._saved, entry, list(inputs), list(model.inputs))
        model.output_keys = Keys()  # those of the config name its only layer
        types = zip(entry.outputs, entry.modes.inference.output_types, strict=True)
        model.narrow_integers |= {
            key: kind for key, kind in types if kind in INTEGER_TYPES and key in model.graph.outputs
        }
        self._complete(model)
        return model

    def _cut(self, outputs: Sequence[str]) -> None:
        trace = self._traced_call.trace
        known = dict(zip(self._entry.outputs, trace.outputs, strict=True))
        trace.losses = []
        trace.outputs = [known.get(name) or find_layer_result(trace, name, self._names, [*known]) for name in outputs]

    def _complete(self, model: Model) -> None:
        split_into_layers(model, self._variables.sources)
        model.notes.append(f"The model is read from the trace of its function {self._entry.label!r}")
        if self._entry.label != "call" and not self._entry.modes.training:
            model.notes.append(
                "It holds no trace of training, so `fit` has no dropout, moves no statistics and lacks any term "
                "from add_loss"
            )
        batch_sizes = {spec.shape[0] for _, spec in self._entry.modes.inference.inputs if spec.shape} - {None}
        if batch_sizes and not model.graph.independent_samples:
            model.warnings.append(f"It was traced for a batch of {batch_sizes.pop()}, and is right only on such a one")
        nodes = model.graph.nodes
        channels_first = {
            node.operands[0] for node in nodes if isinstance(node.op, ops.Conv) and not node.op.channels_last
        }
        for key, x in model.graph.inputs.items():
            if x in channels_first:
                model.inputs[key] = replace(model.inputs[key], channels_last=False)

    def prepare(self, layer: KerasLayer, sites: Sequence[CallSite]) -> PreparedLayer:
        self._traced[layer] = self._objects.pop(layer)

        def build(call: Call, *inputs: Tensor) -> list[Tensor]:
            try:
                results = self._traced_call.lower(call, inputs, self._variables, self._names, self.terms)
            except TraceError as error:
                self._problems = error.problems
                raise
            if _makes_masks(self._saved) and any(y.rank > 2 for y in results):
                call.untrainable["masked_loss"] = (
                    "An output may have a mask, which its trace does not show. A loss can skip padding only by its "
                    "ignore_label"
                )
            return results

        return PreparedLayer(build, [], [], set())


def _makes_masks(saved: SavedModel) -> bool:
    """Whether the model has one of Keras's layers that start a mask, or our own exporter saw one at its ends."""
    if saved.metadata(ROOT).get("is_masked"):
        return True
    for number in range(len(saved.objects)):
        metadata = saved.metadata(number)
        config = metadata.get("config")
        if metadata.get("class_name") == "Masking" or (isinstance(config, dict) and config.get("mask_zero")):
            return True
    return False
