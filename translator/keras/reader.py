"""From a Keras file to a Model."""

import contextlib

from nnlib.manifest import Input, Shape
from translator.errors import TranslationError, about, refuse_layers
from translator.graph.core import Model, Tensor
from translator.keras import bare, container, plugins
from translator.keras.architecture import input_shape, parse
from translator.keras.calls import Lowering
from translator.keras.era import era_of
from translator.keras.initial import skipped
from translator.keras.inline import Flat, in_running_order, inline
from translator.keras.layers import TABLE
from translator.keras.network import Layer, Network, Result, Use
from translator.keras.nodes import leaves
from translator.keras.prepare import Prepared, prepare_all
from translator.keras.training.setup import doubts, objective
from translator.plugins.stubs import advice
from translator.request import Request, unknown_name


def read(request: Request) -> Model:
    with contextlib.ExitStack() as stack:
        file = weights = stack.enter_context(container.opened(request.path))
        if file.config is None:
            raise TranslationError(
                "it holds weights but no architecture. Give the model's JSON (model.to_json()) and this file as "
                "--weights, or save the whole model with model.save"
                if file.store
                else "this HDF5 file holds no Keras model. For Caffe weights, use caffe2dml NET --weights FILE"
            )
        if request.weights:
            with about(request.weights):
                weights = stack.enter_context(container.opened(request.weights))
                if not weights.store:
                    raise TranslationError("it holds no Keras weights. Give a file from model.save_weights('x.h5')")
        era = era_of(file, weights, request.backend)
        network = parse(file.config, era)
        flat = inline(network, era)
        outputs = {name: _cut_at(flat, name) for name in request.outputs} or flat.outputs
        uses = in_running_order(outputs.values())
        fresh = skipped(request.skip_weights, flat.names)
        prepared, problems = prepare_all(network, era)
        plugged = plugins.plugged_in(request.plugins, flat, uses)
        prepared |= {layer: entry for layer, (_, entry) in plugged.items()}
        unknown = [use for use in uses if use.layer in problems and use.layer not in plugged]
        stubs = [
            plugins.stub(use, flat.names[use.layer], network, weights.store)
            for use in unknown
            if _is_foreign(use.layer)
        ]
        refuse_layers(_problems_among(uses, flat, prepared, problems), advice(stubs))
        weighted = [layer for layer, entry in prepared.items() if entry.slots and layer in flat.names]
        request.check_skipped([*weights.store.drop(request.skip_weights), *(flat.names[layer] for layer in weighted)])
        if not weights.store and {use.layer for use in uses} & set(weighted) - fresh:
            raise TranslationError("it holds an architecture but no weights. Give them with --weights FILE")
        notes = [era.backend_guess] if era.backend_guess else []
        with about(request.weights) if request.weights else contextlib.nullcontext():
            slots = {layer: entry.slots for layer, entry in prepared.items()}
            top = [(layer.nested and layer.nested.wrapped) or layer for layer in network.layers]
            slots |= {layer: [] for layer in fresh if layer in top and weights.store.is_classic}
            lowering = Lowering(flat, prepared, weights.store.assign(network, slots, notes), fresh, era)
            graph = lowering.graph(_inputs(flat, uses, request), uses, outputs)
    channels_last = _takes_channels_last(network)
    config, kept = file.config["config"], {result: name for name, result in outputs.items()}
    ends = {name: kept.get(result) if request.outputs else name for name, result in flat.outputs.items()}
    origin = f"as saved in {(request.weights or request.path).name}" if graph.params else "none needed"
    if afresh := [lowering.layers[layer].name for layer in lowering.layers if layer in fresh]:
        origin += f", but {', '.join(map(repr, afresh))} NOT trained: random kernels and zero biases"
    copied = [name for name, result in outputs.items() if lowering.is_copy(result)]
    for name in (name for name, result in outputs.items() if result in lowering.masks):
        reason = f"The output {name!r} has a mask. A loss can skip padding only by its ignore_label"
        lowering.untrainable[f"{name}_masked_loss"] = reason
    trained = objective(file.compiled, network, lowering.layers, graph, ends, copied, lowering.untrainable, era)
    return Model(
        name=str(config.get("name") or request.path.stem) if isinstance(config, dict) else request.path.stem,
        source=f"{request.path.name} ({era.label})",
        graph=graph,
        training_graph=graph,
        inputs={name: Input(x.shape, channels_last, labels=x in graph.labels) for name, x in graph.inputs.items()},
        weights_origin=origin,
        notes=notes,
        warnings=[
            *dict.fromkeys(lowering.warnings),
            *doubts(trained, era),
            *request.idle_plugins(key for key, _ in plugged.values()),
        ],
        objective=trained,
        layers=list(lowering.calls.values()),
        weights_file=request.weights,
    )


def _cut_at(flat: Flat, name: str) -> Result:
    if name in flat.outputs:
        return flat.outputs[name]
    layer, _, index = name.rpartition(":")
    if name not in flat.results and index.isdecimal() and len(calls := flat.results.get(layer, [])) == 1:
        return Result(calls[0].use, calls[0].index + int(index))
    if name not in flat.results:
        raise unknown_name("--outputs", name, list(flat.results))
    if len(flat.results[name]) > 1:
        raise TranslationError(
            f"--outputs names {name!r}, which gives {len(flat.results[name])} tensors: it is called several times or "
            "has several outputs. Name a layer that gives one"
        )
    flat.alone.add(flat.results[name][0].use)
    return flat.results[name][0]


def _is_foreign(layer: Layer) -> bool:
    return layer.custom or layer.kind not in TABLE


def _problems_among(
    uses: list[Use], flat: Flat, prepared: dict[Layer, Prepared], problems: dict[Layer, str]
) -> list[tuple[str, str]]:
    found = {}
    for use in uses:
        if use.layer in problems and use.layer not in prepared:
            found[flat.names[use.layer]] = problems[use.layer]
        elif use.layer in prepared and (known := prepared[use.layer].keywords) is not None:
            given = [key for key, value in use.keywords.items() if any(v is not None for _, v in leaves(value))]
            if extras := [key for key in given if key not in {*known, "training", "name", "mask"}]:
                found[flat.names[use.layer]] = f"{use.layer.kind} called with {', '.join(extras)} is not implemented"
    return list(found.items())


def _inputs(flat: Flat, uses: list[Use], request: Request) -> dict[Use, Tensor]:
    needed = set(uses)
    kept = {name: use for name, use in flat.inputs.items() if use in needed or not request.outputs}
    given = request.shapes_for(list(kept), flat.inputs)
    tensors = {}
    for name, use in kept.items():
        with about(f"input {name!r}"):
            tensors[use] = bare.input_tensor(
                name, _input_shape(use.layer, given.get(name)), use.layer.config.get("dtype")
            )
    return tensors


def _input_shape(layer: Layer, given: tuple[int, ...] | None) -> Shape:
    saved = input_shape(layer)
    if layer.config.get("ragged"):
        raise TranslationError("it is ragged, which is not implemented. Rebuild the model with a dense input")
    if saved is None:
        if given is None:
            raise TranslationError("the file records no shape for it. Give one with --input-shape")
        return (None, *given)
    if not isinstance(saved, list) or not all(n is None or (isinstance(n, int) and n > 0) for n in saved):
        raise TranslationError(f"its shape is {saved!r:.80}, but must be a list of sizes. Save the model again")
    if given is not None and len(given) != len(saved) - 1:
        raise TranslationError(
            f"--input-shape is {given}, but it has {len(saved) - 1} axes after the batch: {saved[1:]}"
        )
    return (None, *(saved[1:] if given is None else given))


def _takes_channels_last(network: Network) -> bool:
    layouts = (layer.config.get("data_format") for layer in network.leaves())
    return next(filter(None, layouts), None) != "channels_first"
