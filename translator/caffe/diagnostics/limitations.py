"""What a translated layer cannot do that it can in Caffe."""

from collections.abc import Sequence
from dataclasses import replace

from nnlib.graph.core import Node
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.model.core import Model, Objective


def all_nodes(model: Model) -> list[Node]:
    """Return those of both phases, with the ones that only the losses need."""
    parts: list[Model | Objective] = [model, model.objective] if model.objective else [model]
    return [node for part in parts for node in part.graph.nodes + part.training_graph.nodes]


def hold_sizes(model: Model, layers: Sequence[CaffeLayer]) -> None:
    """Refuse other input sizes than the declared ones where a layer, in any phase, would be wrong at them."""
    built = {node.layer for node in all_nodes(model)}
    if fixing := [layer for layer in layers if layer.name in built and (layer.plugin or _fixes_sizes(layer.spec))]:
        model.inputs = {name: replace(spec, resizable=False) for name, spec in model.inputs.items()}
        model.notes.append(
            f"Layer {fixing[0].name!r} ({fixing[0].spec.type}) is built for this input size alone; see --input-shape"
        )


def _fixes_sizes(spec: Message) -> bool:
    """Whether the layer's ops hold numbers that follow from the declared input size."""
    match spec.type:
        case "SPP":
            return spec.spp_param.pyramid_height > 1
        case "Interp":
            return len(spec.bottom) > 1 or any(map(spec.interp_param.HasField, ["zoom_factor", "shrink_factor"]))
        case "Upsample":
            return len(spec.bottom) > 1
        case "ArgMax":
            return spec.argmax_param.out_max_val and spec.argmax_param.top_k > 1
    return False


def forgotten_states(layers: Sequence[CaffeLayer]) -> list[str]:
    return [
        f"Layer {layer.name!r} starts each call from a state of zeros, while Caffe carries on from the call before. "
        "The numbers agree if the first step's flags are 0; to carry a state over, set expose_hidden"
        for layer in layers
        if layer.spec.type in ("LSTM", "RNN") and not layer.spec.recurrent_param.expose_hidden
    ]
