"""The part of a net that some outputs need, and the layers in it that cannot be translated."""

from collections.abc import Iterable

from nnlib.graph.names import UniqueNames
from translator.caffe.files import schema, v0
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.layers import TABLE
from translator.caffe.net.inputs import is_input
from translator.caffe.net.wiring import Blob, Wiring
from translator.common.errors import TranslationError, refuse_layers


class Cut:
    def __init__(self, wiring: Wiring, outputs: dict[str, Blob]) -> None:
        self.wiring, self.outputs = wiring, outputs
        needed = wiring.needed_for(list(outputs.values()))
        writers = {blob.writer for blob in needed}
        kept = [layer for layer in wiring.layers if layer in writers]
        blobs = [Blob(layer, index) for layer in kept if is_input(layer) for index in range(len(layer.spec.top))]
        names = UniqueNames()
        self.inputs = {names.take(blob.name): blob for blob in blobs if blob in needed}
        self.layers = [layer for layer in kept if not is_input(layer)]
        self.unsupported = {layer: reason for layer in kept if (reason := unsupported(layer))}

    @classmethod
    def at(cls, wiring: Wiring, names: Iterable[str]) -> "Cut":
        return cls(wiring, {name: wiring.named(name) for name in names})

    def check(self, advice: str = "") -> None:
        """Refuse it unless a graph can be built. `advice` follows a list of unsupported layers."""
        refuse_layers([(layer.name, reason) for layer, reason in self.unsupported.items()], advice)
        if not self.inputs:
            raise TranslationError("its outputs depend on no input. Declare one with an Input layer")


def unsupported(layer: CaffeLayer) -> str | None:
    spec = layer.spec
    if layer.plugin:
        return None
    if spec.type == "Python":
        return "Python holds code, which is never run"
    if spec.type not in TABLE and spec.type != v0.PADDING and not is_input(layer):
        return f"{spec.type or 'a layer without a type'} is not supported"
    if layer.unknown:
        return f"{spec.type}: the field {layer.unknown} is not implemented"
    pooling = {"Pooling": spec.pooling_param, "SPP": spec.spp_param}
    if spec.type in pooling and schema.enum_name(pooling[spec.type], "pool") == "STOCHASTIC":
        return f"{spec.type}: the method STOCHASTIC is not implemented"
    return None
