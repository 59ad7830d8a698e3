"""The part of a net that some outputs need, and the layers in it that cannot be translated."""

from collections.abc import Iterable

from nnlib.graph import UniqueNames
from translator.caffe.files import schema, v0
from translator.caffe.files.proposal_layer import kind_of
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.layers import TABLE
from translator.caffe.net.inputs import is_data_layer, is_input
from translator.caffe.net.wiring import Blob, Wiring, tops_of
from translator.common.errors import TranslationError, refuse_layers


class Subnet:
    """The inputs and layers that `outputs` depend on, in the net's order."""

    def __init__(self, wiring: Wiring, outputs: dict[str, Blob]) -> None:
        self.wiring = wiring
        self.outputs = outputs
        self.inputs: dict[str, Blob] = {}
        self.layers: list[CaffeLayer] = []
        """Without the input layers."""
        self.unsupported: dict[CaffeLayer, str] = {}
        """The layers that cannot be translated, each with the reason."""
        needed = wiring.find_ancestors(list(outputs.values()))
        producers = {blob.producer for blob in needed}
        names = UniqueNames()
        for layer in wiring.layers:
            if layer not in producers:
                continue
            if is_input(layer):
                self.inputs |= {names.take(top.name): top for top in tops_of(layer) if top in needed}
            else:
                self.layers.append(layer)
            if reason := explain_unsupported(layer):
                self.unsupported[layer] = reason

    @classmethod
    def from_output_names(cls, wiring: Wiring, names: Iterable[str]) -> "Subnet":
        return cls(wiring, {name: wiring.find_blob(name) for name in names})

    def check_translatable(self, advice: str = "") -> None:
        """Refuse the subnet unless a graph can be built from it. `advice` follows a list of unsupported layers."""
        refuse_layers([(layer.name, reason) for layer, reason in self.unsupported.items()], advice)
        if not self.inputs:
            raise TranslationError("its outputs depend on no input. Declare one with an Input layer")


def explain_unsupported(layer: CaffeLayer) -> str | None:
    """Return why a layer cannot be translated, or None if it can."""
    spec = layer.spec
    if layer.plugin or is_data_layer(layer):  # a data layer's settings do not change what the net computes
        return None
    if kind_of(spec) == "Python":
        return "Python holds code, which is never run"
    if kind_of(spec) not in TABLE and spec.type != v0.PADDING and not is_input(layer):
        return f"{spec.type or 'a layer without a type'} is not supported"
    if layer.unknown_field:
        return f"{spec.type}: the field {layer.unknown_field} is not implemented"
    pooling = {"Pooling": spec.pooling_param, "SPP": spec.spp_param}
    if spec.type in pooling and schema.enum_name(pooling[spec.type], "pool") == "STOCHASTIC":
        return f"{spec.type}: the method STOCHASTIC is not implemented"
    return None
