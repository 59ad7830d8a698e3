"""Reads a Keras file into a Model: parses it, inlines nested models, assigns the weights and lowers the layers."""

import contextlib
import functools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from nnlib.graph import Graph
from nnlib.storage import Input
from nnlib.training import Training
from translator.common.errors import TranslationError, about, refuse_layers
from translator.keras import interface, plugins
from translator.keras.architecture import own_class_warnings, parse
from translator.keras.config.keys import read_keys
from translator.keras.config.network import (
    ADD_LOSS,
    ADD_METRIC,
    INPUT,
    CallSite,
    KerasLayer,
    Network,
    Result,
    in_running_order,
)
from translator.keras.files import container
from translator.keras.files.budget import Budget
from translator.keras.files.container import KerasFile
from translator.keras.files.era import Era, era_of
from translator.keras.files.weight_stores import Assignment, Slots, WeightStore
from translator.keras.graph_lowering import GraphLowering
from translator.keras.lambdas import unwrap_replicas
from translator.keras.layers import TABLE
from translator.keras.lowering.fresh_weights import prepare_skipped_layers
from translator.keras.lowering.function_plugins import FunctionPlugins
from translator.keras.lowering.inline import FlatNetwork, inline_network
from translator.keras.optimizer_state import import_optimizer_state
from translator.keras.plugins.stubs import StubMaker
from translator.keras.prepare import PreparedLayer, Problem, prepare_all
from translator.keras.training.added_terms import AddedTerms
from translator.keras.training.context import TrainingContext
from translator.keras.training.extra_heads import ExtraHeads
from translator.keras.training.setup import read_objective, training_warnings
from translator.model.core import Model, Objective
from translator.plugins.stubs import Stub, advice
from translator.request import Request

_OWN_CODE = "If you have the Python file that defines them, pass it with --custom-objects."


class Traces(Protocol):
    """What a SavedModel adds: a way to lower the layers whose configs do not say what they compute."""

    terms: AddedTerms

    def link(self, network: Network) -> None: ...

    def prepare(self, layer: KerasLayer, sites: Sequence[CallSite]) -> PreparedLayer | Problem | None: ...

    def finish(self, graph: Graph, stored: Assignment) -> Graph: ...


def read(request: Request) -> Model:
    with contextlib.ExitStack() as stack:
        file, weights = open_files(request, stack)
        era = era_of(file, weights, request.backend)
        if era.version >= (3, 8) and '"RandomCrop"' in json.dumps(file.config, default=str):
            return _read_with_random_crops(functools.partial(read_model, request, file, weights), era)
        return read_model(request, file, weights, era)


def _read_with_random_crops(read_for: Callable[[Era], Model], era: Era) -> Model:
    """Read a model whose crops act only in training, which frees the sizes behind them.

    If it needs those sizes, read it again with the crops left out.
    """
    without_crops = replace(era, keeps_sizes=True)
    try:
        cropping = read_for(era)
    except TranslationError:
        with contextlib.suppress(TranslationError):
            return read_for(without_crops)
        raise
    outputs = cropping.graph.outputs.values()
    if not any(param.learned for param in cropping.params) or not any(None in y.shape[1:] for y in outputs):
        return cropping
    try:
        plain = read_for(without_crops)
    except TranslationError:  # it may fit the cropped size alone
        return cropping
    # No target can follow a crop's place, so learning an output of its size gains nothing, and it would cost the DML.
    frees_an_output = [y.shape for y in outputs] != [y.shape for y in plain.graph.outputs.values()]
    return plain if frees_an_output else cropping


def read_model(request: Request, file: KerasFile, weights: KerasFile, era: Era, traces: Traces | None = None) -> Model:
    config = file.config or {}
    network = parse(config, era, request.plugins)
    notes = [era.backend_guess] if era.backend_guess else []
    notes += unwrap_replicas(network, request.plugins)
    if traces:
        traces.link(network)
    flat = inline_network(network, era)
    outputs = {name: interface.find_output(flat, name) for name in request.outputs} or flat.outputs
    sites = in_running_order(outputs.values())
    added = flat.added if {*flat.outputs.values()} <= {*outputs.values()} else []
    all_sites = in_running_order([*outputs.values(), *(result for site in added for result in site.arguments)])
    fresh = prepare_skipped_layers(request.skip_weights, flat.names)
    plugin_layers = plugins.match_plugins(request.plugins, flat, all_sites, weights.store, era)
    function_plugins = FunctionPlugins(request.plugins, [file.config, file.compiled], plugins.layer_keys(plugin_layers))
    budget = Budget(file.size if weights is file else file.size + weights.size)
    make_inputs = functools.partial(interface.make_inputs, flat, sites, request)
    stubs = StubMaker(network, flat, weights.store, era, budget, make_inputs)
    prepared, problems = prepare_all(network, era, function_plugins)
    if traces:
        traceable = [site for site in all_sites if site.layer not in plugin_layers]
        _prepare_from_traces(traces, traceable, prepared, problems)
    prepared |= {layer: entry for layer, (_, entry) in plugin_layers.items()}
    _refuse_unprepared(flat, sites, prepared, problems, stubs, era.loads_today and not traces)
    used = {site.layer: prepared[site.layer] for site in all_sites if site.layer in prepared}
    notes += dict.fromkeys(note for entry in used.values() for note in entry.notes)
    request, within_models = _skip_submodels(request, flat, prepared)
    fresh |= within_models
    _drop_skipped(request, weights.store, flat, sites, prepared, fresh)
    with _about_weights(request):
        stored = weights.store.assign(network, _slots_to_assign(network, prepared, fresh, weights.store), notes)
        stored |= _find_vocabularies(network, file.store, weights.store)
        lowering = GraphLowering(flat, prepared, stored, fresh, era, budget)
        graph = lowering.build_graph(make_inputs(lowering.integers), sites, outputs)
    terms = traces.terms if traces else AddedTerms()
    lowering.lower_added_terms(added, problems, terms)
    if traces:
        graph = traces.finish(graph, stored)
    objective = _read_training_setup(
        file.compiled, network, lowering, graph, outputs, function_plugins, terms, cut=bool(request.outputs)
    )
    streams = interface.find_streams(network, flat, graph)
    if streams:
        objective = replace(objective, setup=replace(objective.setup, batch_size=streams))
    channels_last = interface.takes_channels_last(network)
    labels = graph.labels
    model = Model(
        name=network.name or request.path.stem,
        source=f"{request.path.name} ({era.label})",
        graph=graph,
        training_graph=graph,
        inputs={
            name: Input(x.shape, channels_last, labels=x in labels, dtype=x.dtype)
            for name, x in graph.hide_states().inputs.items()
        },
        narrow_integers=lowering.integers.find_narrow(graph.outputs | graph.inputs),
        input_keys=read_keys(config, "input_layers", list(flat.inputs), list(graph.inputs)),
        output_keys=read_keys(config, "output_layers", list(flat.outputs), [] if request.outputs else list(outputs)),
        weights_origin=_weights_origin(request, lowering, graph),
        notes=notes,
        warnings=[
            *dict.fromkeys(lowering.warnings),
            *plugins.namesake_warnings(config, network, flat, {site.layer for site in sites} - plugin_layers.keys()),
            *own_class_warnings(config),
            *_float64_warnings(flat, sites),
            *_unused_layer_warnings(network, flat),
            *training_warnings(objective, era),
            *request.unused_plugin_warnings([*(key for key, _ in plugin_layers.values()), *function_plugins.used]),
        ],
        objective=objective,
        streams=streams,
        layers=list(lowering.calls.values()),
        weights_file=request.weights,
        submodels={name: [flat.names[layer] for layer in layers] for name, layers in flat.submodels.items()},
        source_code={flat.names[layer]: entry.source_lines for layer, entry in used.items() if entry.source_lines},
    )
    if request.keeps_origins:
        model.param_origins = lowering.origins
        model.duplicates = {**weights.store.duplicates, **lowering.duplicates}
    if request.optimizer_state:
        with _about_weights(request):
            import_optimizer_state(model, file, weights, network, lowering)
    return model


def _about_weights(request: Request) -> contextlib.AbstractContextManager[None]:
    """Make a refusal name the weights' file, if that is not the model's own."""
    return about(request.weights) if request.weights else contextlib.nullcontext()


def open_files(request: Request, stack: contextlib.ExitStack) -> tuple[KerasFile, KerasFile]:
    """Return the file with the architecture, and the one with the weights."""
    file = stack.enter_context(container.open_keras_file(request.path))
    if file.config is None:
        raise TranslationError(
            "it holds weights but no architecture. Give the model's JSON (model.to_json()) and this file as "
            "--weights, or save the whole model with model.save"
            if file.store
            else "this HDF5 file holds no Keras model. For Caffe weights, use caffe2dml NET --weights FILE"
        )
    return file, open_weights(request.weights, stack) if request.weights else file


def open_weights(path: Path, stack: contextlib.ExitStack) -> KerasFile:
    with about(path):
        weights = stack.enter_context(container.open_weights_file(path))
        if not weights.store:
            raise TranslationError("it holds no Keras weights. Give a file from model.save_weights('x.h5')")
    return weights


def _refuse_unprepared(
    flat: FlatNetwork,
    sites: list[CallSite],
    prepared: dict[KerasLayer, PreparedLayer],
    problems: dict[KerasLayer, Problem],
    stubs: StubMaker,
    can_trace: bool,
) -> None:
    """Refuse in one message all the calls that cannot be lowered."""
    reasons = {}
    unknown_sites = []
    function_stubs: list[Stub] = []
    for site in (site for site in sites if site.layer.kind != INPUT):
        layer = site.layer
        if layer not in prepared:
            reasons[flat.names[layer]] = problems[layer].reason
            function_stubs += problems[layer].stubs
            if layer.custom or layer.kind not in TABLE:
                unknown_sites.append(site)
        elif extras := prepared[layer].unknown_keywords(site.keywords):
            reasons[flat.names[layer]] = f"{layer.kind} called with {', '.join(extras)} is not implemented"
    has_own_code = function_stubs or any(site.layer.kind != "Lambda" for site in unknown_sites)
    refuse_layers(
        list(reasons.items()),
        advice([*stubs.make(unknown_sites, prepared), *function_stubs]),
        _OWN_CODE if has_own_code and can_trace else "",
    )


def _prepare_from_traces(
    traces: Traces,
    sites: list[CallSite],
    prepared: dict[KerasLayer, PreparedLayer],
    problems: dict[KerasLayer, Problem],
) -> None:
    unprepared = defaultdict(list)
    for site in sites:
        # A Lambda's trace knows the globals, which its bytecode can only assume.
        if site.layer.kind != INPUT and (site.layer not in prepared or site.layer.kind == "Lambda"):
            unprepared[site.layer].append(site)
    for layer, own_sites in unprepared.items():
        traced = traces.prepare(layer, own_sites)
        if isinstance(traced, PreparedLayer):
            prepared[layer] = traced
        elif traced and (layer.custom or layer.kind not in TABLE):
            problems[layer] = traced


def _skip_submodels(
    request: Request, flat: FlatNetwork, prepared: dict[KerasLayer, PreparedLayer]
) -> tuple[Request, set[KerasLayer]]:
    """Return the request without the nested models that --skip-weights names, and their layers that have weights."""
    layers = set(flat.names.values())
    models = [name for name in request.skip_weights if name in flat.submodels and name not in layers]
    if widened := [name for name in models if request.skip_weights[name]]:
        raise TranslationError(f"--skip-weights gives the model {widened[0]!r} a width. Give it to a layer in there")
    others = {name: width for name, width in request.skip_weights.items() if name not in models}
    members = {layer for name in models for layer in flat.submodels[name] if layer in prepared}
    return replace(request, skip_weights=others), {layer for layer in members if prepared[layer].slots}


def _drop_skipped(
    request: Request,
    store: WeightStore,
    flat: FlatNetwork,
    sites: list[CallSite],
    prepared: dict[KerasLayer, PreparedLayer],
    fresh: set[KerasLayer],
) -> None:
    """Drop the stored arrays that --skip-weights names, and check that the other layers can get theirs."""
    weighted = [layer for layer, entry in prepared.items() if entry.slots and layer in flat.names]
    request.check_skipped([*store.drop(request.skip_weights), *(flat.names[layer] for layer in weighted)])
    if not store and {site.layer for site in sites} & set(weighted) - fresh:
        raise TranslationError("it holds an architecture but no weights. Give them with --weights FILE")


def _slots_to_assign(
    network: Network, prepared: dict[KerasLayer, PreparedLayer], fresh: set[KerasLayer], store: WeightStore
) -> Slots:
    """Return the slots that the store must fill for each layer.

    A store that goes by name has already dropped the arrays of the top-level layers that start afresh.
    """
    top = {(layer.nested and layer.nested.wrapped) or layer for layer in network.layers}
    dropped = fresh & top if store.is_classic else set()
    return {layer: entry.slots for layer, entry in prepared.items()} | {layer: [] for layer in dropped}


def _find_vocabularies(network: Network, own: WeightStore, given: WeightStore) -> Assignment:
    """Return what the model's file stores for its lookup layers, unless the file with the weights has it too."""
    stored = own.find_vocabularies(network)
    for layer, arrays in given.find_vocabularies(network).items():
        by_name = {array.name: array for array in [*stored.get(layer, []), *arrays]}
        stored[layer] = list(by_name.values())
    return stored


def _weights_origin(request: Request, lowering: GraphLowering, graph: Graph) -> str:
    origin = f"as saved in {(request.weights or request.path).name}" if graph.params else "none needed"
    if fresh_names := [lowered.name for layer, lowered in lowering.layers.items() if layer in lowering.fresh]:
        origin += f", but {', '.join(map(repr, fresh_names))} NOT trained: random kernels and zero biases"
    return origin


def _read_training_setup(
    compiled: Any,
    network: Network,
    lowering: GraphLowering,
    graph: Graph,
    outputs: dict[str, Result],
    function_plugins: FunctionPlugins,
    terms: AddedTerms,
    cut: bool,
) -> Objective:
    kept = {result: name for name, result in outputs.items()}
    output_names = {name: kept.get(result) if cut else name for name, result in lowering.flat.outputs.items()}
    copied = [name for name, result in outputs.items() if lowering.is_copy(result)]
    context = TrainingContext(lowering.era, function_plugins, ExtraHeads(graph), lowering.warnings)
    masks = {
        name: context.heads.add_mask(name, lowering.masks[result], lowering.nodes)
        for name, result in outputs.items()
        if result in lowering.masks
    }
    given = Training(masks=masks, unsupported=lowering.untrainable)
    return read_objective(compiled, network, lowering.layers, graph, output_names, copied, given, terms, context)


def _unused_layer_warnings(network: Network, flat: FlatNetwork) -> list[str]:
    """Warn of a layer that no output needs. Keras saves only those that lead to an output, a loss or a metric."""
    unused = [layer for layer in network.leaves() if layer.kind != INPUT and layer not in flat.names]
    if not unused or any(layer.kind in (ADD_LOSS, ADD_METRIC) for layer in unused):
        return []
    return [f"No output depends on layer {unused[-1].name!r}. Unless it was cut off on purpose, the file is damaged"]


def _float64_warnings(flat: FlatNetwork, sites: list[CallSite]) -> list[str]:
    """Warn of float64 inputs that a bare op or a Discretization reads. Other layers cast to their own type."""
    bare_ops = (site for site in sites if site.layer.is_bare_op and site.layer.kind != "op cast")
    discretizations = (site for site in sites if site.layer.kind == "Discretization")
    read = {argument.site for site in (*bare_ops, *discretizations) for argument in site.arguments}
    return [
        f"The source computes on the input {name!r} in float64 and the translation in float32, so last digits differ"
        for name, site in flat.inputs.items()
        if site in read and site.layer.config.get("dtype") == "float64"
    ]
