"""Starting values for parameters that no weights file gives."""

import math
import zlib
from collections.abc import Callable

import numpy as np

from nnlib.common.arrays import Array
from translator.caffe.files import schema
from translator.caffe.files.schema import Message
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal

_TYPES = ("constant", "uniform", "gaussian", "xavier", "msra", "positive_unitball", "bilinear")


def constant(value: float) -> Message:
    filler = schema.new("FillerParameter")
    filler.value = value
    return filler


def filling(filler: Message, shape: tuple[int, ...], name: str) -> Callable[[], Array]:
    """Check the filler now, and return what makes its values later."""
    if filler.type not in _TYPES:
        raise TranslationError(
            f"the filler type {filler.type!r} is not implemented. Give trained weights, or another filler"
        )
    if filler.type == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
        raise TranslationError(f"the bilinear filler needs a square kernel, not {shape}. Choose another filler")
    for field in "value", "min", "max", "mean", "std":
        shortest_decimal(f"the filler's {field}", getattr(filler, field))
    return lambda: np.asarray(_fill(filler, shape, name))


def _fill(filler: Message, shape: tuple[int, ...], name: str) -> Array:
    """The seed is the parameter's name, so cutting a net does not change what is left of it."""
    if filler.type == "constant":
        return np.full(shape, filler.value, "float32")
    rng = np.random.default_rng(zlib.crc32(name.encode()))

    def uniform(low: float, high: float) -> Array:
        return low + (high - low) * rng.random(shape, "float32")

    match filler.type:
        case "uniform":
            return uniform(filler.min, filler.max)
        case "gaussian":
            values = filler.mean + filler.std * rng.standard_normal(shape, "float32")
            return values if filler.sparse < 0 else values * (uniform(0, (*shape, 1)[0]) < filler.sparse)
        case "xavier":
            return uniform(-(limit := math.sqrt(3 / _fan(filler, shape))), limit)
        case "msra":
            return math.sqrt(2 / _fan(filler, shape)) * rng.standard_normal(shape, "float32")
        case "positive_unitball":
            values = uniform(0, 1)
            return values / values.sum(axis=tuple(range(1, len(shape))), keepdims=True)
    return _bilinear(shape)


def _fan(filler: Message, shape: tuple[int, ...]) -> float:
    fan_in, fan_out = (math.prod(shape) / size for size in (*shape, 1, 1)[:2])
    return {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}[
        schema.enum_name(filler, "variance_norm")
    ]


def _bilinear(shape: tuple[int, ...]) -> Array:
    """Centred as in Caffe's last version; release 1.0 is off centre for sizes 2, 3, 6, 7 and so on."""
    tent = 1 - abs(np.arange(shape[2]) - (shape[2] - 1) / 2) / math.ceil(shape[2] / 2)
    return np.broadcast_to(np.outer(tent, tent), shape)
