"""Starting values for parameters that no weights file gives."""

import math
import zlib
from collections.abc import Callable

import numpy as np

from nnlib.common import Array
from translator.caffe.files import schema
from translator.caffe.files.schema import Message
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal

_TYPES = ("constant", "uniform", "gaussian", "xavier", "msra", "positive_unitball", "bilinear")


def constant_filler(value: float) -> Message:
    filler = schema.new_message("FillerParameter")
    filler.value = value
    return filler


def read_filler(settings: Message, name: str, default: float) -> Message:
    """Return the filler in the field `name`, or a constant one if the field is not set."""
    return getattr(settings, name) if settings.HasField(name) else constant_filler(default)


def make_initializer(filler: Message, shape: tuple[int, ...], name: str) -> Callable[[], Array]:
    """Check the filler, and return a function that makes the values of the parameter `name`."""
    if filler.type not in _TYPES:
        raise TranslationError(
            f"the filler type {filler.type!r} is not implemented. Give trained weights, or another filler"
        )
    if filler.type == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
        raise TranslationError(f"the bilinear filler needs a square kernel, not {shape}. Choose another filler")
    for field in "value", "min", "max", "mean", "std":
        shortest_decimal(f"the filler's {field}", getattr(filler, field))
    return lambda: np.asarray(_draw_values(filler, shape, name))


def _draw_values(filler: Message, shape: tuple[int, ...], name: str) -> Array:
    """Run a filler. The seed is the parameter's name, so cutting a net does not change what is left of it."""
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
            if filler.sparse < 0:
                return values
            outputs = shape[0] if shape else 1
            return values * (uniform(0, outputs) < filler.sparse)
        case "xavier":
            limit = math.sqrt(3 / _fan_of(filler, shape))
            return uniform(-limit, limit)
        case "msra":
            return math.sqrt(2 / _fan_of(filler, shape)) * rng.standard_normal(shape, "float32")
        case "positive_unitball":
            values = uniform(0, 1)
            return values / values.sum(axis=tuple(range(1, len(shape))), keepdims=True)
    return _make_bilinear_kernel(shape)


def _fan_of(filler: Message, shape: tuple[int, ...]) -> float:
    outputs, inputs = (*shape, 1, 1)[:2]
    fan_in = math.prod(shape) / outputs
    fan_out = math.prod(shape) / inputs
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    return fans[schema.enum_name(filler, "variance_norm")]


def _make_bilinear_kernel(shape: tuple[int, ...]) -> Array:
    """Return the kernel of bilinear upsampling.

    It is centred as in Caffe's last version; release 1.0 is off centre for sizes 2, 3, 6, 7 and so on.
    """
    tent = 1 - abs(np.arange(shape[2]) - (shape[2] - 1) / 2) / math.ceil(shape[2] / 2)
    return np.broadcast_to(np.outer(tent, tent), shape)
