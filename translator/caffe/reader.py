"""From a Caffe net and its weights to a Model."""

import contextlib
from pathlib import Path

from nnlib.manifest import ImageTransform, Input
from translator.caffe import in_place, losses, weights
from translator.caffe.graph import Cut, build
from translator.caffe.inputs import image_transform, top_level_inputs
from translator.caffe.parameters import Parameters
from translator.caffe.prototxt import Layer, read_net
from translator.caffe.wiring import State, Wiring
from translator.errors import TranslationError, about
from translator.graph import ops
from translator.graph.core import Graph, Model
from translator.request import Request


def read(request: Request) -> Model:
    net, layers = read_net(request.path)
    layers = top_level_inputs(net) + layers
    stages = frozenset([*net.state.stage, *request.stages])
    level = net.state.level if request.level is None else request.level
    cut = _cut(layers, State("TEST", stages, level), request)
    shapes = request.shapes_for(list(cut.inputs), cut.wiring.latest)
    weights_path = request.weights or weights.beside(request.path)
    with contextlib.ExitStack() as stack:
        with about(weights_path):
            stored = stack.enter_context(weights.opened(weights_path)) if weights_path else {}
        parameters = Parameters(layers, stored, str(weights_path or "the text"))
        graph = training_graph = build(cut, shapes, parameters)
        cannot_train = None
        try:
            training_graph = _training_graph(layers, State("TRAIN", stages, level), cut, graph, parameters, request)
        except TranslationError as error:
            cannot_train = f"in the TRAIN phase, {error}"
    # Such a Reshape would take a larger image for a larger batch.
    refolds = any(isinstance(n.op, ops.Reshape) and n.op.start == 0 and n.results[0].batched for n in graph.nodes)
    inputs = {
        name: Input(
            tensor.shape, resizable=tensor.rank > 2 and not refolds, transform=image_transform(cut.inputs[name])
        )
        for name, tensor in graph.inputs.items()
    }
    source = f"{request.path.name} (Caffe)"
    model = Model(net.name or request.path.stem, source, graph, training_graph, inputs, "", cannot_train)
    model.warnings += in_place.hazards(cut)
    _describe_weights(model, parameters, weights_path)
    _describe_state(model, layers, cut, request)
    return model


def _cut(layers: list[Layer], state: State, request: Request) -> Cut:
    if request.outputs:
        wiring = Wiring(layers, state)
        return Cut(wiring, {name: wiring.named(name) for name in request.outputs})
    wiring = Wiring(losses.with_probabilities(layers), state)
    outputs = losses.predictions(wiring)
    if not outputs:
        raise TranslationError(
            f"it has no output in the {state.phase} phase. Check --stage, or name one with --outputs"
        )
    return Cut(wiring, outputs)


def _training_graph(
    layers: list[Layer], state: State, test: Cut, graph: Graph, parameters: Parameters, request: Request
) -> Graph:
    """Build the TRAIN net between the inputs and outputs of the TEST net."""
    wiring = Wiring(layers if request.outputs else losses.with_probabilities(layers), state)
    if missing := [name for name in test.outputs if name not in {*wiring.latest, *(x.name for x in wiring.layers)}]:
        raise TranslationError(f"no layer gives {missing}. Use --outputs to cut the net where both phases have a blob")
    cut = Cut(wiring, {name: wiring.named(name) for name in test.outputs})
    if list(cut.inputs) != list(test.inputs):
        raise TranslationError(f"the inputs are {list(cut.inputs)}, not {list(test.inputs)}. Name them alike")
    shapes = {name: tuple(size or 1 for size in tensor.shape[1:]) for name, tensor in graph.inputs.items()}
    training_graph = build(cut, shapes, parameters)
    return graph if training_graph.same_as(graph) else training_graph


def _describe_weights(model: Model, parameters: Parameters, path: Path | None) -> None:
    layers = dict.fromkeys(param.name.rpartition("/")[0] for param in model.params)
    filled = list(dict.fromkeys(p.name.rpartition("/")[0] for p in model.params if p not in parameters.trained))
    origin = path.name if path else "the net's text"
    if not layers:
        model.weights_origin = "none needed"
    elif not filled:
        model.weights_origin = f"trained, from {origin}"
    elif len(filled) < len(layers):
        model.weights_origin = (
            f"trained, from {origin}, but {len(filled)} of {len(layers)} layers are filled, NOT trained"
        )
    else:
        model.weights_origin = "NOT trained, but filled by the net's fillers. Give trained ones with --weights"
    if filled and (path or len(filled) < len(layers)):
        model.warnings.append(f"{origin} has no weights for {', '.join(map(repr, filled))}; filled, NOT trained")


def _describe_state(model: Model, layers: list[Layer], cut: Cut, request: Request) -> None:
    state = cut.wiring.state
    rules = [rule for layer in layers for rule in (*layer.spec.include, *layer.spec.exclude)]
    stages = {stage for rule in rules for stage in (*rule.stage, *rule.not_stage)}
    if stages or any(rule.HasField("min_level") or rule.HasField("max_level") for rule in rules):
        chosen = f"the stages {sorted(state.stages)}" if state.stages else "no stage"
        model.notes.append(f"This is the TEST net with {chosen} at level {state.level}; see --stage and --level")
    if unknown := sorted(set(request.stages) - stages):
        model.warnings.append(f"No layer has a rule about the stages {unknown}; the net's stages are {sorted(stages)}")
    if not request.outputs and any(losses.is_measure(layer) and state.keeps(layer) for layer in layers):
        model.notes.append("The outputs are what feeds the losses, as probabilities for SoftmaxWithLoss; see --outputs")
    for name, spec in model.inputs.items():
        if spec.transform != ImageTransform(bgr=True):
            model.notes.append(
                f"Arrays for {name!r} must have its transform_param applied already; only image files get it"
            )
    if model.cannot_train:
        model.notes.append(f"Gradients are available in inference mode only: {model.cannot_train}")
