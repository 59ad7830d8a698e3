"""Nets in which Caffe's in-place work overwrites values that are still needed."""

from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.net.wiring import Blob
from translator.caffe.subnet import Cut

_SHARE_MEMORY = ("Flatten", "Reshape", "Split")


def _clears_its_top_first(layer: CaffeLayer) -> bool:
    if layer.spec.type == "Eltwise":
        return schema.enum_name(layer.spec.eltwise_param, "operation") != "PROD"
    return layer.spec.type in ("Pooling", "InnerProduct", "Convolution", "Deconvolution")


def hazards(cut: Cut) -> list[str]:
    """Warn wherever Caffe computes something else than the text says. The translation follows the text."""
    memory: dict[Blob, Blob] = {}
    overwriter: dict[Blob, CaffeLayer] = {}
    sharers: dict[Blob, list[Blob]] = {}
    culprits: dict[CaffeLayer, None] = {}
    for layer in cut.layers:
        bottoms = cut.wiring.bottoms(layer)
        culprits |= {overwriter[blob]: None for blob in bottoms if blob in overwriter}
        by_name = {blob.name: blob for blob in reversed(bottoms)}
        for index, name in enumerate(layer.spec.top):
            top, rewritten = Blob(layer, index), by_name.get(name)
            source = bottoms[0] if layer.spec.type in _SHARE_MEMORY else rewritten
            if source is None:
                continue
            memory[top] = memory.get(source, source)
            others = sharers.setdefault(memory[top], [memory[top]])
            if rewritten and layer.spec.type not in ("Dropout", *_SHARE_MEMORY):
                overwriter |= dict.fromkeys(others, layer)
                others.clear()
                culprits |= {layer: None} if _clears_its_top_first(layer) else {}
            others.append(top)
    culprits |= {
        overwriter[b]: None for b in cut.outputs.values() if b in overwriter and cut.wiring.latest[b.name] == b
    }
    return [
        f"Layer {layer.name!r} works in place, and in Caffe that can overwrite values which are still to be read. "
        "The translation computes what the text says, so Caffe's numbers may differ"
        for layer in culprits
    ]
