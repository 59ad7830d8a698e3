"""A net's parameters: trained or filled, shared by name, and the same objects in the TEST and TRAIN graphs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnlib.common.arrays import Array
from nnlib.graph.core import Param
from nnlib.graph.names import UniqueNames
from translator.caffe.files import schema
from translator.caffe.files.caffemodel import Blob, Weights, proto_blobs
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.lowering import fillers
from translator.common import limits
from translator.common.errors import TranslationError, about

_LEARNING = (
    *("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution", "InnerProduct"),
    *("Scale", "Bias", "PReLU", "BN", "Normalize", "Embed", "LSTM", "RNN"),
)
_OTHER_NET = "Give the weights that were trained with this net, or have the layer filled with --skip-weights"


@dataclass(frozen=True)
class Wanted:
    role: str
    shape: tuple[int, ...]
    filler: Message
    learned: bool = True
    frozen: bool = False
    """The layer sets its lr_mult to 0, whatever the text says."""
    stored_as: tuple[int, ...] | None = None
    """Another shape that its blob may have."""


def learns(layer: CaffeLayer) -> bool:
    return layer.spec.type in _LEARNING


def has_blobs(layer: CaffeLayer) -> bool:
    return learns(layer) or layer.spec.type == "BatchNorm" or bool(layer.plugin and layer.plugin.weights)


def _share_name(layer: CaffeLayer, position: int) -> str:
    return layer.spec.param[position].name if position < len(layer.spec.param) else ""


def _frozen_spec() -> Message:
    spec = schema.new("ParamSpec")
    spec.lr_mult = spec.decay_mult = 0
    return spec


def _without_leading_ones(shape: Sequence[int]) -> list[int]:
    return list(itertools.dropwhile(lambda size: size == 1, shape))


class Parameters:
    """They have only shapes until `load`, so that all are counted before any is allocated."""

    def __init__(self, layers: list[CaffeLayer], weights: Weights, origin: str) -> None:
        self.trained: dict[Param, None] = {}
        self.specs: dict[Param, list[tuple[CaffeLayer, Message]]] = defaultdict(list)
        """What each layer that has a parameter says about it."""
        self.from_text: dict[str, None] = {}
        """The layers whose blobs stand in the net's text, and not in the weights."""
        self._weights, self._origin = weights, origin
        self._names = UniqueNames()
        self._values = 0
        self._sources: dict[Param, Callable[[], Array]] = {}
        self._made: dict[object, Param] = {}
        self._shared_blobs: dict[str, Blob] = {}
        for layer in layers:
            for position, blob in enumerate(self.stored(layer)):
                if blob and _share_name(layer, position):
                    self._shared_blobs[_share_name(layer, position)] = blob

    def stored(self, layer: CaffeLayer) -> Sequence[Blob | None]:
        return self._weights.get(layer.spec.name) or proto_blobs(layer.spec)

    def of(self, layer: CaffeLayer, occurrence: int, wanted: Sequence[Wanted]) -> list[Param]:
        """Return a layer's parameters. `occurrence` tells apart those with blobs that have one name in a phase."""
        stored = self.stored(layer)
        lacking = [i for i in range(len(wanted)) if not any(stored[i : i + 1]) and not _share_name(layer, i)]
        if len(stored) > len(wanted) or (stored and lacking):
            roles = [entry.role for entry in wanted]
            raise TranslationError(f"it has the blobs {roles}, but {self._origin} holds {len(stored)}. {_OTHER_NET}")
        if stored and layer.spec.name not in self._weights:
            self.from_text[layer.name] = None
        params = []
        for position, entry in enumerate(wanted):
            share = _share_name(layer, position)
            key = share or (layer.name, occurrence, position)
            if occurrence > 1 and not share and layer.spec.name in self._weights:
                raise TranslationError(
                    f"an earlier layer has the same name, so {self._origin} cannot tell their weights apart. Rename one"
                )
            if key not in self._made:
                blob = next(filter(None, [*stored[position : position + 1], self._shared_blobs.get(share)]), None)
                self._made[key] = self._make(layer, entry, blob)
            param = self._made[key]
            permissive = share and layer.spec.param[position].share_mode and param.value.size == math.prod(entry.shape)
            if param.shape != entry.shape and not permissive:
                raise TranslationError(
                    f"its {entry.role} has shape {entry.shape}, but shares {param.name!r} of shape {param.shape}. "
                    "Make the layers agree"
                )
            params.append(param)
            specs = [_frozen_spec()] if entry.frozen else layer.spec.param[position : position + 1]
            self.specs[param] += [(layer, spec) for spec in specs]
        return params

    def reserve(self, count: int, subject: str) -> None:
        """Count values that the folder will hold."""
        if self._values + count > limits.PARAMETER_VALUES:
            raise TranslationError(
                f"with {subject} the net has {self._values + count:,} stored values, but the limit is "
                f"{limits.PARAMETER_VALUES:,}. Check the sizes of the layers and inputs"
            )
        self._values += count

    def load(self) -> None:
        """Read the trained ones first: a damaged file is then refused before anything is filled."""
        for param in dict.fromkeys([*self.trained, *self._sources]):
            with about(f"{param.name!r} in {self._origin}"), np.errstate(all="ignore"):
                param.value = np.require(self._sources[param]().reshape(param.value.shape), "float32", "C")

    def _make(self, layer: CaffeLayer, wanted: Wanted, blob: Blob | None) -> Param:
        allowed = map(_without_leading_ones, [wanted.shape, wanted.stored_as or wanted.shape])
        if blob and _without_leading_ones(blob.shape) not in allowed:
            raise TranslationError(
                f"its {wanted.role} has shape {blob.shape} in {self._origin}, but the layer needs {wanted.shape}. "
                f"Check the input shape. {_OTHER_NET}"
            )
        if min(wanted.shape, default=1) < 1:
            raise TranslationError(f"its {wanted.role} would have shape {wanted.shape}. Check its settings and blobs")
        name = f"{layer.name}/{wanted.role}"
        source = blob.read if blob else fillers.filling(wanted.filler, wanted.shape, name)
        self.reserve(math.prod(wanted.shape), f"its {wanted.role} of shape {wanted.shape}")
        hollow = np.broadcast_to(np.float32("nan"), wanted.shape)
        param = Param(self._names.take(name), wanted.shape, value=hollow, learned=wanted.learned)
        self._sources[param] = source
        if blob:
            self.trained[param] = None
        return param
