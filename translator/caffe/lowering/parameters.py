"""A net's parameters: trained or filled, shared by name, and the same objects in the TEST and TRAIN graphs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnlib.common import Array
from nnlib.graph import Param, UniqueNames
from translator.caffe.files import schema
from translator.caffe.files.caffemodel import StoredBlob, StoredWeights, proto_blobs_of
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.lowering import fillers
from translator.common import limits
from translator.common.errors import TranslationError, about

_LEARNABLE_TYPES = (
    *("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution", "InnerProduct"),
    *("Convolution3D", "Deconvolution3D", "NdConvolution"),
    *("Scale", "Bias", "PReLU", "BN", "Normalize", "Embed", "LSTM", "RNN"),
)
_MISMATCH_ADVICE = "Give the weights that were trained with this net, or have the layer filled with --skip-weights"


@dataclass(frozen=True)
class ParamRequest:
    """A blob that a layer needs."""

    role: str
    """Such as "kernel". The parameter is named <layer>/<role>."""
    shape: tuple[int, ...]
    filler: Message
    learned: bool = True
    frozen: bool = False
    """The layer sets its lr_mult to 0, whatever the text says."""
    stored_as: tuple[int, ...] | None = None
    """Another shape that its blob may have."""
    has_multipliers: bool = True
    """False if the layer sets its lr_mult and decay_mult to 1, whatever the text says."""


def has_own_scale(spec: Message) -> bool:
    """Whether the layer is a BatchNorm of NVIDIA's fork that also scales and shifts. A filler for either implies it."""
    settings = spec.batch_norm_param
    is_stated = settings.scale_bias or settings.HasField("scale_filler") or settings.HasField("bias_filler")
    return spec.type == "BatchNorm" and is_stated


def has_learnable_blobs(layer: CaffeLayer) -> bool:
    return layer.spec.type in _LEARNABLE_TYPES or has_own_scale(layer.spec)


def has_blobs(layer: CaffeLayer) -> bool:
    return has_learnable_blobs(layer) or layer.spec.type == "BatchNorm" or bool(layer.plugin and layer.plugin.weights)


def _share_name_of(layer: CaffeLayer, position: int) -> str:
    return layer.spec.param[position].name if position < len(layer.spec.param) else ""


def _key_of(layer: CaffeLayer, occurrence: int, position: int) -> object:
    return _share_name_of(layer, position) or (layer.name, occurrence, position)


def _make_frozen_spec() -> Message:
    spec = schema.new_message("ParamSpec")
    spec.lr_mult = spec.decay_mult = 0
    return spec


def strip_leading_ones(shape: Sequence[int]) -> list[int]:
    return list(itertools.dropwhile(lambda size: size == 1, shape))


def _blob_at(blobs: Sequence[StoredBlob | None], position: int) -> StoredBlob | None:
    return blobs[position] if position < len(blobs) else None


def _check_shared_shape(param: Param, request: ParamRequest, is_permissive: bool) -> None:
    """Refuse a shared parameter of another shape. In PERMISSIVE mode only the sizes must agree."""
    if param.shape == request.shape or (is_permissive and param.value.size == math.prod(request.shape)):
        return
    raise TranslationError(
        f"its {request.role} has shape {request.shape}, but shares {param.name!r} of shape {param.shape}. "
        "Make the layers agree"
    )


class Parameters:
    """Creates a net's parameters, from stored blobs or from fillers.

    They have only shapes until `load_values`, so that all are counted before any is allocated.
    """

    def __init__(self, layers: list[CaffeLayer], weights: StoredWeights, origin: str) -> None:
        self.trained: dict[Param, None] = {}
        """The parameters that have a stored blob, in order."""
        self.specs: dict[Param, list[tuple[CaffeLayer, Message]]] = defaultdict(list)
        """For each parameter, the layers that use it, each with its ParamSpec."""
        self.from_text: dict[str, None] = {}
        """The layers whose blobs stand in the net's text, and not in the weights."""
        self.requested: dict[CaffeLayer, list[tuple[ParamRequest, Param]]] = {}
        """The blobs of each layer that has been lowered, in Caffe's order."""
        self._weights = weights
        self._origin = origin
        self._names = UniqueNames()
        self._value_count = 0
        self._initializers: dict[Param, Callable[[], Array]] = {}
        self._params: dict[object, Param] = {}
        self._shared_blobs: dict[str, StoredBlob] = {}
        for layer in layers:
            for position, blob in enumerate(self.stored_blobs_of(layer)):
                if blob and _share_name_of(layer, position):
                    self._shared_blobs[_share_name_of(layer, position)] = blob

    def stored_blobs_of(self, layer: CaffeLayer) -> Sequence[StoredBlob | None]:
        return self._weights.get(layer.spec.name) or proto_blobs_of(layer.spec)

    @property
    def stored_layers(self) -> list[str]:
        """The names in the weights' file, in its order."""
        return list(self._weights)

    def find(self, layer: CaffeLayer, position: int) -> tuple[object, Param | None]:
        """Return a key that the users of a stored blob share, and its parameter if any graph needs it."""
        key = _key_of(layer, 1, position)
        return key, self._params.get(key)

    def get_or_create(self, layer: CaffeLayer, occurrence: int, requests: Sequence[ParamRequest]) -> list[Param]:
        """Return a layer's parameters. `occurrence` tells apart the layers with blobs that have one name in a phase."""
        stored = self.stored_blobs_of(layer)
        if stored:
            self._check_blob_count(layer, stored, requests)
            if layer.spec.name not in self._weights:
                self.from_text[layer.name] = None
        params = []
        for position, request in enumerate(requests):
            share_name = _share_name_of(layer, position)
            if occurrence > 1 and not share_name and layer.spec.name in self._weights:
                raise TranslationError(
                    f"an earlier layer has the same name, so {self._origin} cannot tell their weights apart. Rename one"
                )
            key = _key_of(layer, occurrence, position)
            if key not in self._params:
                blob = _blob_at(stored, position) or self._shared_blobs.get(share_name)
                self._params[key] = self._create_param(layer, request, blob)
            param = self._params[key]
            is_permissive = bool(share_name and layer.spec.param[position].share_mode)
            _check_shared_shape(param, request, is_permissive)
            params.append(param)
            specs = [_make_frozen_spec()] if request.frozen else layer.spec.param[position : position + 1]
            if request.has_multipliers:
                self.specs[param] += [(layer, spec) for spec in specs]
        self.requested[layer] = list(zip(requests, params, strict=True))
        return params

    def _check_blob_count(
        self, layer: CaffeLayer, stored: Sequence[StoredBlob | None], requests: Sequence[ParamRequest]
    ) -> None:
        """Refuse too many stored blobs, or a missing one that is not shared."""
        lacks_blob = any(not _blob_at(stored, i) and not _share_name_of(layer, i) for i in range(len(requests)))
        if lacks_blob or len(stored) > len(requests):
            roles = [request.role for request in requests]
            raise TranslationError(
                f"it has the blobs {roles}, but {self._origin} holds {len(stored)}. {_MISMATCH_ADVICE}"
            )

    def reserve_values(self, count: int, subject: str) -> None:
        """Count values that the model's folder will hold, and refuse a total above the limit."""
        if self._value_count + count > limits.PARAMETER_VALUES:
            raise TranslationError(
                f"with {subject} the net has {self._value_count + count:,} stored values, but the limit is "
                f"{limits.PARAMETER_VALUES:,}. Check the sizes of the layers and inputs"
            )
        self._value_count += count

    def load_values(self) -> None:
        """Give every parameter its values. Stored blobs go first, to refuse a damaged file before any filling."""
        for param in dict.fromkeys([*self.trained, *self._initializers]):
            with about(f"{param.name!r} in {self._origin}"), np.errstate(all="ignore"):
                values = self._initializers[param]()
                param.value = np.require(values.reshape(param.value.shape), "float32", "C")

    def _create_param(self, layer: CaffeLayer, request: ParamRequest, blob: StoredBlob | None) -> Param:
        allowed = map(strip_leading_ones, [request.shape, request.stored_as or request.shape])
        if blob and strip_leading_ones(blob.shape) not in allowed:
            raise TranslationError(
                f"its {request.role} has shape {blob.shape} in {self._origin}, but the layer needs {request.shape}. "
                f"Check the input shape. {_MISMATCH_ADVICE}"
            )
        if min(request.shape, default=1) < 1:
            raise TranslationError(f"its {request.role} would have shape {request.shape}. Check its settings and blobs")
        name = f"{layer.name}/{request.role}"
        initializer = blob.read if blob else fillers.make_initializer(request.filler, request.shape, name)
        self.reserve_values(math.prod(request.shape), f"its {request.role} of shape {request.shape}")
        placeholder = np.broadcast_to(np.float32("nan"), request.shape)
        param = Param(self._names.take(name), request.shape, value=placeholder, learned=request.learned)
        self._initializers[param] = initializer
        if blob:
            self.trained[param] = None
        return param
