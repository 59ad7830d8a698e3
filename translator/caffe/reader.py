"""From a Caffe net and its weights to a Model."""

import contextlib
from dataclasses import replace
from typing import cast

from nnlib.graph import ops
from nnlib.graph.core import Graph
from nnlib.storage.manifest import Input
from translator.caffe import loss_outputs, plugins
from translator.caffe.diagnostics import augmentation, forks, in_place, limitations, notes
from translator.caffe.files import caffemodel, prototxt, scanner
from translator.caffe.files.prototxt import CaffeLayer, CaffeNet
from translator.caffe.graph import Graphs
from translator.caffe.lowering.parameters import Parameters
from translator.caffe.lowering.table import Sizes
from translator.caffe.net.crop_alignment import lacks_offset
from translator.caffe.net.inputs import image_transform, is_input, mean_image, misplaced_transforms, with_mean_files
from translator.caffe.net.wiring import Wiring
from translator.caffe.subnet import Cut
from translator.caffe.training import setup
from translator.caffe.training.phases import Phases
from translator.caffe.training.solver import Solver
from translator.common.errors import TranslationError, about
from translator.model.core import Model
from translator.request import Request

_WIDTHS = {"InnerProduct": "inner_product_param"} | dict.fromkeys(["Convolution", "Deconvolution"], "convolution_param")
_WIDTHS |= {"Embed": "embed_param", "LSTM": "recurrent_param", "RNN": "recurrent_param"}


def read(request: Request) -> Model:
    net, solver = _net_and_solver(request)
    net = replace(net, layers=plugins.attached(net.layers, request.plugins))
    if request.align_crops:
        net = replace(net, layers=[replace(layer, aligns=lacks_offset(layer)) for layer in net.layers])
    path = request.weights or caffemodel.beside(net.path) or (solver.weights() if solver else None)
    with contextlib.ExitStack() as stack:
        with about(path):
            stored = stack.enter_context(caffemodel.opened(path)) if path else {}
        parameters = Parameters(net.layers, _without_skipped(stored, net.layers, request), str(path or "the text"))
        model = _model(net, solver, parameters, request)
        parameters.load()
    model.weights_file = path
    model.warnings += request.idle_plugins(layer.plugin.name for layer in net.layers if layer.plugin)
    notes.describe_weights(model, parameters, request)
    model.warnings += forks.unscaled_statistics(model)
    return model


def _net_and_solver(request: Request) -> tuple[CaffeNet, Solver | None]:
    """A net on the command line wins over the solver's."""
    given = scanner.read(request.path)
    if prototxt.is_solver(given):
        if request.solver:
            raise TranslationError("this is a solver, and --solver gives another. Give the net in its place")
        solver = Solver.parse(given, request.path)
        return solver.net(), solver
    net = prototxt.parse_net(given, request.path)
    if not request.solver:
        return with_mean_files(net), None
    with about(request.solver):
        return with_mean_files(net, request.solver), Solver.parse(scanner.read(request.solver), request.solver)


def _without_skipped(stored: caffemodel.Weights, layers: list[CaffeLayer], request: Request) -> caffemodel.Weights:
    request.check_skipped([*stored, *(layer.name for layer in layers)])
    for layer in (layer for layer in layers if layer.name in request.skip_weights):
        layer.spec.ClearField("blobs")
        if width := request.skip_weights[layer.name]:
            if layer.spec.type not in _WIDTHS:
                raise TranslationError(f"--skip-weights gives {layer.name!r} a width, but {layer.spec.type} has none")
            try:
                getattr(layer.spec, _WIDTHS[layer.spec.type]).num_output = width
            except ValueError:
                raise TranslationError(f"--skip-weights gives {layer.name!r} a width too large for Caffe") from None
    return {name: blobs for name, blobs in stored.items() if name not in request.skip_weights}


def _model(net: CaffeNet, solver: Solver | None, parameters: Parameters, request: Request) -> Model:
    phases = Phases.of(net.spec, net.layers, solver, request)
    layers = net.layers if request.outputs else loss_outputs.for_predicting(net.layers)
    cut = _predicting_cut(phases.predicting(layers), parameters, request)
    graphs = Graphs(parameters, request.shapes_for(list(cut.inputs), {top for x in net.layers for top in x.spec.top}))
    built = graphs.build(cut)
    name, source, graph = net.spec.name or net.path.stem, f"{net.path.name} (Caffe)", built.graph
    model = Model(name, source, graph, graph, _inputs(graph, cut), weights_origin="", layers=built.layers)
    test, train = (phases.completed(layers, phase) for phase in ("TEST", "TRAIN"))
    setup.add(model, test, train, graphs, solver, is_cut=bool(request.outputs))
    model.warnings += in_place.hazards(cut) + limitations.forgotten_states(cut.layers)
    model.warnings += augmentation.omitted(net.layers, phases) + misplaced_transforms(net.layers)
    forks.describe_crops(model, graphs.aligned_offsets, net.layers)
    limitations.hold_sizes(model, net.layers)
    notes.describe_state(model, net.layers, phases.test, request)
    _add_mean_images(model, cut, parameters)
    return model


def _predicting_cut(wiring: Wiring, parameters: Parameters, request: Request) -> Cut:
    cut = Cut.at(wiring, request.outputs) if request.outputs else Cut(wiring, loss_outputs.predictions(wiring))
    if not cut.outputs:
        raise TranslationError("it has no output in the TEST phase. Check --stage, or name one with --outputs")
    cut.check(plugins.offer([layer for layer in cut.unsupported if not is_input(layer)], parameters))
    return cut


def _inputs(graph: Graph, cut: Cut) -> dict[str, Input]:
    # Such a Reshape would take a larger image for a larger batch.
    refolds = any(isinstance(n.op, ops.Reshape) and n.op.start == 0 and n.results[0].batched for n in graph.nodes)
    labels = graph.labels
    return {
        name: Input(x.shape, False, x.rank > 2 and not refolds, image_transform(cut.inputs[name]), x in labels)
        for name, x in graph.inputs.items()
    }


def _add_mean_images(model: Model, cut: Cut, parameters: Parameters) -> None:
    """Arrays do not need them, so one that cannot be used is no refusal."""
    for name, spec in model.inputs.items():
        if not spec.transform.mean_file:
            continue
        found = mean_image(cut.inputs[name].writer, cast(Sizes, spec.shape[1:]))
        subject = f"mean file {spec.transform.mean_file!r}"
        if found.image is None:
            model.notes.append(
                f"The {subject} {found.problem}; image files for {name!r} will need `model.py predict --mean FILE`"
            )
        else:
            parameters.reserve(found.image.size, f"the {subject}")
            model.mean_images[name] = found.image
            model.notes.append(f"The folder holds the {subject}, which is subtracted from image files for {name!r}")
