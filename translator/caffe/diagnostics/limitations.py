"""What a translated layer cannot do that it can in Caffe."""

from collections.abc import Sequence
from dataclasses import replace

from nnlib.graph import Node
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.lowering.fields import has_any_field
from translator.model.core import Model


def collect_nodes(model: Model) -> list[Node]:
    """Return the nodes of both phases, including those that only the losses need."""
    return [node for graph in model.graphs for node in graph.nodes]


def pin_input_sizes(model: Model, layers: Sequence[CaffeLayer]) -> None:
    """Mark the inputs as not resizable if a layer, in any phase, would be wrong at other sizes than the declared."""
    built = {node.layer for node in collect_nodes(model)}
    pinning = [
        layer for layer in layers if layer.name in built and (layer.plugin or _depends_on_input_size(layer.spec))
    ]
    if pinning:
        model.inputs = {name: replace(spec, resizable=False) for name, spec in model.inputs.items()}
        model.notes.append(
            f"Layer {pinning[0].name!r} ({pinning[0].spec.type}) is built for this input size alone; see --input-shape"
        )


def _depends_on_input_size(spec: Message) -> bool:
    """Whether the layer's ops hold numbers that follow from the declared input size."""
    match spec.type:
        case "SPP":
            return spec.spp_param.pyramid_height > 1
        case "Interp":
            return len(spec.bottom) > 1 or has_any_field(spec.interp_param, "zoom_factor", "shrink_factor")
        case "Upsample":
            return len(spec.bottom) > 1
        case "Reorg" | "NdPooling":
            return True
        case "ArgMax":
            return spec.argmax_param.out_max_val and spec.argmax_param.top_k > 1
    return False


def warn_of_states(layers: Sequence[CaffeLayer], stateful: bool) -> list[str]:
    """Warn of each recurrent layer whose state only Caffe keeps between calls, or of a --stateful that finds none."""
    recurrent = [layer for layer in layers if layer.spec.type in ("LSTM", "RNN")]
    carrying = [layer for layer in recurrent if not layer.spec.recurrent_param.expose_hidden]
    if stateful:
        return [] if carrying else ["--stateful changes nothing: there is no LSTM or RNN without expose_hidden"]
    return [
        f"Layer {layer.name!r} starts each call from a state of zeros, while Caffe carries on from the call before. "
        "The numbers agree if the first step's flags are 0; to carry the state over, translate with --stateful"
        for layer in carrying
    ]
