"""The Caffe reader's entry point: turns a net, its weights and its solver into a Model."""

import contextlib
from dataclasses import replace
from typing import cast

from nnlib.common import Shape
from nnlib.graph import Graph, ops
from nnlib.storage import Input
from translator.caffe import loss_outputs, plugins
from translator.caffe.diagnostics import augmentation, detectors, forks, in_place, limitations, notes
from translator.caffe.files import caffemodel, prototxt, scanner, solverstate
from translator.caffe.files.prototxt import CaffeLayer, CaffeNet
from translator.caffe.files.schema import Message
from translator.caffe.graph import SubnetBuilder
from translator.caffe.layers import TABLE
from translator.caffe.lowering.parameters import Parameters
from translator.caffe.lowering.table import Sizes
from translator.caffe.net.crop_alignment import lacks_offset
from translator.caffe.net.data_layers import attach_data
from translator.caffe.net.fork_inputs import mark_fork_inputs
from translator.caffe.net.inputs import (
    SETTINGS_FIELDS,
    attach_mean_files,
    image_transform_of,
    is_input,
    load_mean_image,
    warn_of_misplaced_transforms,
)
from translator.caffe.net.wiring import Blob, Wiring
from translator.caffe.solver_state import import_solver_state
from translator.caffe.subnet import Subnet
from translator.caffe.training import setup
from translator.caffe.training.phases import Phases
from translator.caffe.training.solver import Solver
from translator.common.errors import TranslationError, about
from translator.model.core import Model
from translator.request import Request

_NUM_OUTPUT_FIELDS = {
    "InnerProduct": "inner_product_param",
    "Convolution": "convolution_param",
    "Deconvolution": "convolution_param",
    "NdConvolution": "convolution_param",
    "Convolution3D": "convolution3d_param",
    "Deconvolution3D": "convolution3d_param",
    "Embed": "embed_param",
    "LSTM": "recurrent_param",
    "RNN": "recurrent_param",
}
"""The types whose width --skip-weights can change, and the field that holds their num_output."""


def read(request: Request) -> Model:
    net, solver = read_net(request)
    with contextlib.ExitStack() as stack:
        snapshot = request.solver_state and stack.enter_context(solverstate.open_snapshot(request.solver_state))
        path = request.weights or (snapshot.find_weights() if snapshot else caffemodel.find_weights_beside(net.path))
        path = path or (solver.find_weights() if solver else None)
        with about(path):
            stored = stack.enter_context(caffemodel.open_weights(path)) if path else {}
        stored = _apply_skip_weights(stored, net.layers, request)
        parameters = Parameters(net.layers, stored, origin=str(path or "the text"))
        model = build_model(net, solver, parameters, request)
        parameters.load_values()
        if snapshot:
            import_solver_state(model, snapshot, net, solver, parameters, request)
    model.weights_file = path
    model.warnings += request.unused_plugin_warnings(layer.plugin.name for layer in net.layers if layer.plugin)
    notes.describe_weights(model, parameters, request)
    model.warnings += forks.warn_of_unscaled_statistics(model)
    return model


def read_net(request: Request) -> tuple[CaffeNet, Solver | None]:
    """Return the net, with all that is known of its layers before any is lowered, and its solver."""
    net, solver = _read_net_and_solver(request)
    net = replace(net, layers=plugins.attach_plugins(net.layers, request.plugins))
    net = attach_data(net, *([solver.path] if solver else []))
    net = replace(net, layers=mark_fork_inputs(net.layers, {*TABLE, *SETTINGS_FIELDS}))
    if request.align_crops:
        net = replace(net, layers=[replace(layer, auto_aligns=lacks_offset(layer)) for layer in net.layers])
    return net, solver


def width_settings_of(layer: CaffeLayer) -> Message | None:
    """Return the message with the layer's `num_output`, if its type has a width."""
    field = _NUM_OUTPUT_FIELDS.get(layer.spec.type)
    return getattr(layer.spec, field) if field else None


def _read_net_and_solver(request: Request) -> tuple[CaffeNet, Solver | None]:
    """Parse the request's file, which may be a net or a solver. A net given there wins over the solver's."""
    text = scanner.read_text(request.path)
    if prototxt.is_solver(text):
        if request.solver:
            raise TranslationError("this is a solver, and --solver gives another. Give the net in its place")
        solver = Solver.parse(text, request.path)
        return solver.read_net(), solver
    net = prototxt.parse_net(text, request.path)
    if not request.solver:
        return attach_mean_files(net), None
    with about(request.solver):
        return attach_mean_files(net, request.solver), Solver.parse(scanner.read_text(request.solver), request.solver)


def _apply_skip_weights(
    stored: caffemodel.StoredWeights, layers: list[CaffeLayer], request: Request
) -> caffemodel.StoredWeights:
    """Return the weights without the skipped layers'. Those layers lose their inline blobs and get their new widths."""
    request.check_skipped([*stored, *(layer.name for layer in layers)])
    for layer in layers:
        if layer.name not in request.skip_weights:
            continue
        layer.spec.ClearField("blobs")
        if width := request.skip_weights[layer.name]:
            settings = width_settings_of(layer)
            if settings is None:
                raise TranslationError(f"--skip-weights gives {layer.name!r} a width, but {layer.spec.type} has none")
            try:
                settings.num_output = width
            except ValueError:
                raise TranslationError(f"--skip-weights gives {layer.name!r} a width too large for Caffe") from None
    return {name: blobs for name, blobs in stored.items() if name not in request.skip_weights}


def build_model(net: CaffeNet, solver: Solver | None, parameters: Parameters, request: Request) -> Model:
    phases = Phases.from_request(net.spec, net.layers, solver, request)
    layers = net.layers if request.outputs else loss_outputs.prepare_for_prediction(net.layers)
    subnet = _select_prediction_subnet(phases.wire_for_prediction(layers), parameters, request)
    blob_names = {top for layer in net.layers for top in layer.spec.top}
    builder = SubnetBuilder(parameters, request.shapes_for(list(subnet.inputs), blob_names), request.stateful)
    built = builder.build_graph(subnet)
    name = net.spec.name or net.path.stem
    source = f"{net.path.name} (Caffe)"
    inputs = _describe_inputs(built.graph.hide_states(), subnet)
    model = Model(name, source, built.graph, built.graph, inputs, weights_origin="", layers=built.layers)
    model.validates_apart = bool(built.graph.states)

    test = phases.wire_for_training(layers, "TEST")
    train = phases.wire_for_training(layers, "TRAIN")
    setup.add_training(model, test, train, builder, solver, has_chosen_outputs=bool(request.outputs))

    model.warnings += in_place.warn_of_overwrites(subnet)
    model.warnings += limitations.warn_of_states(subnet.layers, request.stateful)
    model.warnings += augmentation.warn_of_augmentation(net.layers, phases)
    model.warnings += warn_of_misplaced_transforms(net.layers)
    model.warnings += forks.warn_of_unread_settings(subnet.inputs)
    if not request.outputs:
        model.warnings += forks.warn_of_cut_layers(subnet.wiring)
    model.warnings += forks.warn_of_nd_rounding(model, subnet.layers)
    forks.describe_precision(model, net)
    forks.describe_crops(model, builder.aligned_offsets, net.layers)
    detectors.describe_assumptions(model, subnet.layers)
    limitations.pin_input_sizes(model, net.layers)
    notes.describe_state(model, net.layers, phases.test, request)
    _add_mean_images(model, subnet, parameters)
    return model


def _select_prediction_subnet(wiring: Wiring, parameters: Parameters, request: Request) -> Subnet:
    if request.outputs:
        subnet = Subnet.from_output_names(wiring, request.outputs)
    else:
        subnet = Subnet(wiring, loss_outputs.find_predictions(wiring))
    if not subnet.outputs:
        raise TranslationError("it has no output in the TEST phase. Check --stage, or name one with --outputs")
    pluggable = [layer for layer in subnet.unsupported if layer.spec.bottom and not is_input(layer)]
    shapes = _infer_known_shapes(subnet, parameters, request) if pluggable else {}
    bottoms = {layer: [shapes.get(blob) for blob in wiring.bottoms_of(layer)] for layer in pluggable}
    subnet.check_translatable(plugins.suggest_plugins(bottoms, parameters))
    return subnet


def _infer_known_shapes(subnet: Subnet, parameters: Parameters, request: Request) -> dict[Blob, Shape]:
    """Return the shapes of what the unsupported layers read, as far as no other such layer comes before."""
    wiring = subnet.wiring
    blocked = set(subnet.unsupported)
    for layer in subnet.layers:
        if any(blob.producer in blocked for blob in wiring.bottoms_of(layer)):
            blocked.add(layer)
    blobs = [blob for layer in subnet.unsupported for blob in wiring.bottoms_of(layer) if blob.producer not in blocked]
    if not blobs:
        return {}
    try:
        builder = SubnetBuilder(parameters, request.shapes_for(list(subnet.inputs), ()))
        graph = builder.build_graph(Subnet(wiring, {str(i): blob for i, blob in enumerate(blobs)})).graph
    except TranslationError:  # the unsupported layer is the refusal to report
        return {}
    return {blob: x.shape for blob, x in zip(blobs, graph.outputs.values(), strict=True)}


def _describe_inputs(graph: Graph, subnet: Subnet) -> dict[str, Input]:
    # Such a Reshape would take a larger image for a larger batch.
    reshapes_batch = any(
        isinstance(node.op, ops.Reshape) and node.op.start == 0 and node.results[0].batched for node in graph.nodes
    )
    labels = graph.labels
    inputs = {}
    for name, x in graph.inputs.items():
        inputs[name] = Input(
            x.shape,
            resizable=x.rank > 2 and not reshapes_batch,
            transform=image_transform_of(subnet.inputs[name]),
            labels=x in labels,
        )
    return inputs


def _add_mean_images(model: Model, subnet: Subnet, parameters: Parameters) -> None:
    """Store the data layers' mean images. Only image files need them, so an unusable one gets a note, not a refusal."""
    for name, spec in model.inputs.items():
        if not spec.transform.mean_file:
            continue
        mean = load_mean_image(subnet.inputs[name].producer, cast(Sizes, spec.shape[1:]))
        subject = f"mean file {spec.transform.mean_file!r}"
        if mean.image is None:
            model.notes.append(
                f"The {subject} {mean.problem}; image files for {name!r} will need `model.py predict --mean FILE`"
            )
        else:
            parameters.reserve_values(mean.image.size, f"the {subject}")
            model.mean_images[name] = mean.image
            model.notes.append(f"The folder holds the {subject}, which is subtracted from image files for {name!r}")
