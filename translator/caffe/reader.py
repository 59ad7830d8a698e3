"""From a Caffe net and its weights to a Model."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nnlib.manifest import ImageTransform, Input
from nnlib.training.setup import Training
from translator.caffe import in_place, limits, losses, objective, plugins, weights
from translator.caffe.graph import Cut, build, build_with_layers
from translator.caffe.inputs import image_transform, top_level_inputs
from translator.caffe.parameters import Parameters
from translator.caffe.phases import Phases
from translator.caffe.prototxt import Layer, is_solver, read_net
from translator.caffe.schema import Message
from translator.caffe.solver import Solver
from translator.caffe.wiring import Wiring
from translator.errors import TranslationError, about
from translator.graph import heads, ops
from translator.graph.core import Graph, Model, Objective
from translator.request import Request

_WIDTHS = {"InnerProduct": "inner_product_param"} | dict.fromkeys(["Convolution", "Deconvolution"], "convolution_param")
_WIDTHS |= {"Embed": "embed_param", "LSTM": "recurrent_param", "RNN": "recurrent_param"}


def read(request: Request) -> Model:
    solver, path, net, layers = _texts(request)
    layers = plugins.attached(layers, request.plugins)
    phases = Phases.of(net, layers, solver, request)
    written = layers if request.outputs else losses.for_predicting(layers)
    weights_path = request.weights or weights.beside(path) or (solver.weights() if solver else None)
    with contextlib.ExitStack() as stack:
        with about(weights_path):
            stored = stack.enter_context(weights.opened(weights_path)) if weights_path else {}
        cut = _cut(phases.predicting(written), request, stored)
        shapes = request.shapes_for(list(cut.inputs), [top for layer in layers for top in layer.spec.top])
        parameters = Parameters(layers, _without_skipped(stored, layers, request), str(weights_path or "the text"))
        graph, built = build_with_layers(cut, shapes, parameters)
        shapes |= {name: tuple(size or 1 for size in tensor.shape[1:]) for name, tensor in graph.inputs.items()}
        model = Model(net.name or path.stem, f"{path.name} (Caffe)", graph, graph, _inputs(graph, cut), "")
        model.layers, model.weights_file = built, weights_path
        training = phases.completed(written, "TRAIN")
        try:
            model.training_graph = _training_graph(training, cut, graph, shapes, parameters)
        except TranslationError as error:
            model.cannot_train = f"in the TRAIN phase, {error}"
        else:
            judged = _objective(model, written, phases, shapes, parameters, request)
            judged = objective.with_layer_settings(judged, training, parameters)
            model.objective = replace(judged, setup=solver.applied_to(judged.setup)) if solver else judged
    model.warnings += in_place.hazards(cut) + limits.forgotten_states(cut.layers)
    model.warnings += request.idle_plugins(layer.plugin.name for layer in layers if layer.plugin)
    _hold_sizes(model, layers)
    _describe_weights(model, parameters, weights_path, request)
    _describe_state(model, layers, cut, request)
    return model


def _texts(request: Request) -> tuple[Solver | None, Path, Message, list[Layer]]:
    """Return the solver, the net's file, the net and its layers. A net on the command line wins over the solver's."""
    if is_solver(request.path):
        if request.solver:
            raise TranslationError("this is a solver, and --solver gives another. Give the net in its place")
        solver = Solver.read(request.path)
        return solver, *solver.net()
    net, layers = read_net(request.path)
    with about(request.solver):
        given = Solver.read(request.solver) if request.solver else None
    return given, request.path, net, top_level_inputs(net) + layers


def _without_skipped(stored: weights.Weights, layers: list[Layer], request: Request) -> weights.Weights:
    request.check_skipped([*stored, *(layer.name for layer in layers)])
    for layer in (layer for layer in layers if layer.name in request.skip_weights):
        layer.spec.ClearField("blobs")
        if width := request.skip_weights[layer.name]:
            if layer.spec.type not in _WIDTHS:
                raise TranslationError(f"--skip-weights gives {layer.name!r} a width, but {layer.spec.type} has none")
            getattr(layer.spec, _WIDTHS[layer.spec.type]).num_output = width
    return {name: blobs for name, blobs in stored.items() if name not in request.skip_weights}


def _inputs(graph: Graph, cut: Cut) -> dict[str, Input]:
    # Such a Reshape would take a larger image for a larger batch.
    refolds = any(isinstance(n.op, ops.Reshape) and n.op.start == 0 and n.results[0].batched for n in graph.nodes)
    return {
        name: Input(x.shape, False, x.rank > 2 and not refolds, image_transform(cut.inputs[name]), x in graph.labels)
        for name, x in graph.inputs.items()
    }


def _hold_sizes(model: Model, layers: list[Layer]) -> None:
    """Refuse other input sizes than the declared ones where a layer, in any phase, would be wrong at them."""
    parts: list[Model | Objective] = [model, model.objective] if model.objective else [model]
    built = {node.layer for part in parts for node in part.graph.nodes + part.training_graph.nodes}
    if fixing := [
        layer for layer in layers if layer.name in built and (layer.plugin or limits.fixes_sizes(layer.spec))
    ]:
        model.inputs = {name: replace(spec, resizable=False) for name, spec in model.inputs.items()}
        model.notes.append(
            f"Layer {fixing[0].name!r} ({fixing[0].spec.type}) is built for this input size alone; see --input-shape"
        )


def _cut(wiring: Wiring, request: Request, stored: weights.Weights) -> Cut:
    outputs = {name: wiring.named(name) for name in request.outputs} or losses.predictions(wiring)
    if not outputs:
        raise TranslationError("it has no output in the TEST phase. Check --stage, or name one with --outputs")
    return Cut(wiring, outputs, stored)


def _training_graph(
    wiring: Wiring, test: Cut, graph: Graph, shapes: Mapping[str, tuple[int, ...]], parameters: Parameters
) -> Graph:
    """Build the TRAIN net between the inputs and outputs of the TEST net."""
    if missing := [name for name in test.outputs if name not in {*wiring.latest, *(x.name for x in wiring.layers)}]:
        raise TranslationError(f"no layer gives {missing}. Use --outputs to cut the net where both phases have a blob")
    cut = Cut(wiring, {name: wiring.named(name) for name in test.outputs})
    if list(cut.inputs) != list(test.inputs):
        raise TranslationError(f"the inputs are {list(cut.inputs)}, not {list(test.inputs)}. Name them alike")
    training_graph = build(cut, shapes, parameters)
    return graph if training_graph.same_as(graph) else training_graph


def _objective(
    model: Model,
    layers: list[Layer],
    phases: Phases,
    shapes: Mapping[str, tuple[int, ...]],
    parameters: Parameters,
    request: Request,
) -> Objective:
    """A cut network keeps the losses only if it has all the parameters that they need."""
    unsupported = {}
    try:
        whole = objective.read(model, layers, phases, shapes, parameters)
        if not request.outputs or set(whole.training_graph.params + whole.graph.params) <= set(model.params):
            return whole
    except (TranslationError, ValueError) as error:
        unsupported = {} if request.outputs else {"loss": f"The losses: {error}"}
    return heads.objective(model.graph, model.training_graph, model.graph.outputs, Training(unsupported=unsupported))


def _describe_weights(model: Model, parameters: Parameters, path: Path | None, request: Request) -> None:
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
    lacking = [layer for layer in filled if layer not in request.skip_weights]
    if lacking and (path or len(filled) < len(layers)):
        model.warnings.append(f"{origin} has no weights for {', '.join(map(repr, lacking))}; filled, NOT trained")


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
