"""Initialises the layers whose stored weights --skip-weights leaves out."""

import math
import zlib
from collections.abc import Container, Mapping

import numpy as np

from nnlib.common import Array
from translator.common.errors import TranslationError
from translator.keras.config.network import KerasLayer

_CONSTANTS = {"concat_score_weight": 1, "gamma": 1, "moving_variance": 1, "scale": 1, "variance": 1}
_EMBEDDING_LIMIT = 0.05


def find_width_key(config: Container[str]) -> str | None:
    return next((key for key in ("units", "filters") if key in config), None)


def prepare_skipped_layers(widths: Mapping[str, int | None], names: Mapping[KerasLayer, str]) -> set[KerasLayer]:
    """Write the new width, where there is one, into the config of each layer that `widths` names, and return them."""
    layers = {name: layer for layer, name in names.items() if name in widths}
    for name, layer in layers.items():
        if widths[name]:
            key = find_width_key(layer.config)
            if key is None:
                raise TranslationError(f"--skip-weights gives {name!r} a width, but {layer.saved_class} has none")
            layer.config[key] = widths[name]
    return set(layers.values())


def initialize_weight(layer: str, role: str, shape: tuple[int, ...]) -> Array:
    """Return a weight as Keras's dense layers and embeddings start it, in Keras's layout. Its name is the seed."""
    if not role.endswith(("kernel", "embeddings")):
        return np.full(shape, _CONSTANTS.get(role.removeprefix("activation_"), 0), "float32")
    limit = _EMBEDDING_LIMIT if role.endswith("embeddings") else _glorot_limit(shape)
    rng = np.random.default_rng(zlib.crc32(f"{layer}/{role}".encode()))
    return rng.uniform(-limit, limit, shape).astype("float32")


def _glorot_limit(shape: tuple[int, ...]) -> float:
    fans = sum(shape[-2:]) if len(shape) > 1 else 2 * shape[0]
    return math.sqrt(6 / (math.prod(shape[:-2]) * fans))
