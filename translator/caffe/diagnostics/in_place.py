"""Warnings for nets in which Caffe's in-place work overwrites values that are still needed."""

from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.net.wiring import Blob, tops_of
from translator.caffe.subnet import Subnet

_SHARE_MEMORY = ("Flatten", "Reshape", "Split")


def _clears_its_top_first(layer: CaffeLayer) -> bool:
    if layer.spec.type == "Eltwise":
        return schema.enum_name(layer.spec.eltwise_param, "operation") != "PROD"
    return layer.spec.type in ("Pooling", "InnerProduct", "Convolution", "Deconvolution")


def warn_of_overwrites(subnet: Subnet) -> list[str]:
    """Return a warning for each in-place layer that makes Caffe compute something else than the text says.

    The translation follows the text.
    """
    buffer_of: dict[Blob, Blob] = {}  # a buffer is known by the first blob in it
    intact_blobs: dict[Blob, list[Blob]] = {}  # by buffer: the blobs whose values it still holds
    overwritten_by: dict[Blob, CaffeLayer] = {}
    culprits: list[CaffeLayer] = []
    for layer in subnet.layers:
        bottoms = subnet.wiring.bottoms_of(layer)
        culprits += [overwritten_by[blob] for blob in bottoms if blob in overwritten_by]
        bottoms_by_name = {blob.name: blob for blob in reversed(bottoms)}
        for top in tops_of(layer):
            in_place_bottom = bottoms_by_name.get(top.name)
            source = bottoms[0] if layer.spec.type in _SHARE_MEMORY else in_place_bottom
            if source is None:
                continue
            buffer = buffer_of[top] = buffer_of.get(source, source)
            intact = intact_blobs.setdefault(buffer, [buffer])
            if in_place_bottom and layer.spec.type not in ("Dropout", *_SHARE_MEMORY):
                overwritten_by |= dict.fromkeys(intact, layer)
                intact.clear()
                if _clears_its_top_first(layer):
                    culprits.append(layer)
            intact.append(top)
    for blob in subnet.outputs.values():
        if blob in overwritten_by and subnet.wiring.latest[blob.name] == blob:
            culprits.append(overwritten_by[blob])
    return [
        f"Layer {layer.name!r} works in place, and in Caffe that can overwrite values which are still to be read. "
        "The translation computes what the text says, so Caffe's numbers may differ"
        for layer in dict.fromkeys(culprits)
    ]
