"""What the summary says about a net's weights, state and inputs."""

from collections.abc import Iterable, Sequence

from nnlib.graph import Param
from nnlib.storage import ImageTransform
from nnlib.training import layer_of
from translator.caffe.files import caffemodel
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.loss_outputs import is_loss_or_accuracy
from translator.caffe.lowering.parameters import Parameters
from translator.caffe.net.wiring import NetState
from translator.model.core import Model
from translator.request import Request


def quote_names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _layer_names_of(params: Iterable[Param]) -> list[str]:
    return list(dict.fromkeys(layer_of(param.name) for param in params))


def describe_weights(model: Model, parameters: Parameters, request: Request) -> None:
    """Set the model's `weights_origin`, and warn of layers that the weights file lacks."""
    path = model.weights_file
    params = model.params
    layers = _layer_names_of(params)
    filled = _layer_names_of(param for param in params if param not in parameters.trained)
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
        unused = [] if path else caffemodel.list_weights_near(request.path)
        if unused:
            names = ", ".join(unused[:3]) + (", ..." if len(unused) > 3 else "")
            model.warnings.append(f"The weights are NOT trained. To use {names} from the same folder, give --weights")
    lacking = [layer for layer in filled if layer not in request.skip_weights]
    if lacking and (path or len(filled) < len(layers)):
        # The format has no end mark, so a file that is cut short between two layers is a valid one with fewer.
        doubt = ". If it should have them, it is truncated or of another net" if path else ""
        names = quote_names(lacking)
        model.warnings.append(f"{origin} has no weights for {names}; filled, NOT trained{doubt}")
    if path and parameters.from_text:
        names = quote_names(parameters.from_text)
        model.warnings.append(f"{origin} has no weights for {names}; the blobs in the net's text are used")


def describe_state(model: Model, layers: Sequence[CaffeLayer], state: NetState, request: Request) -> None:
    """Add notes on the net's stages and level, its outputs, its inputs' transforms and whether it can train."""
    rules = [rule for layer in layers for rule in (*layer.spec.include, *layer.spec.exclude)]
    stages = {stage for rule in rules for stage in (*rule.stage, *rule.not_stage)}
    if stages or any(rule.HasField("min_level") or rule.HasField("max_level") for rule in rules):
        chosen = f"the stages {sorted(state.stages)}" if state.stages else "no stage"
        model.notes.append(f"This is the TEST net with {chosen} at level {state.level}; see --stage and --level")
    unknown = sorted(set(request.stages) - stages)
    if unknown:
        model.warnings.append(f"No layer has a rule about the stages {unknown}; the net's stages are {sorted(stages)}")
    if not request.outputs and any(is_loss_or_accuracy(layer) and state.includes(layer) for layer in layers):
        model.notes.append("The outputs are what feeds the losses, as probabilities for SoftmaxWithLoss; see --outputs")
    for name, spec in model.inputs.items():
        if spec.transform != ImageTransform(bgr=True):
            model.notes.append(
                f"Arrays for {name!r} must have its transform_param applied already; image files and databases get it"
            )
    if model.cannot_train:
        model.notes.append(f"Gradients are available in inference mode only: {model.cannot_train}")
