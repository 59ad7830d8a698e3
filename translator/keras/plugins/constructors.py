"""Completes a sub-layer's options as Keras's constructors would, with the sizes that its stored arrays show."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.config.network import KerasLayer
from translator.keras.files.era import Era
from translator.keras.lowering.options import Options
from translator.keras.plugins.binding import Declaration
from translator.keras.plugins.holders import RECURRENT_BY_GATES

Shapes = Sequence[tuple[int, ...]]

_NORMALIZATION = {"axis": -1, "epsilon": 1e-3, "center": True, "scale": True}
_RECURRENT = {"activation": "tanh", "go_backwards": False, "return_sequences": False}
# Any other default is the one that the layer's lowering has.
_DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "AdditiveAttention": {"use_scale": True},
    "Attention": {"use_scale": False},
    "Bidirectional": {"merge_mode": "concat"},
    "GroupNormalization": {**_NORMALIZATION, "groups": 32},
    "LayerNormalization": _NORMALIZATION,
    "Normalization": {"axis": -1, "invert": False},
    "RMSNormalization": {"axis": -1, "epsilon": 1e-6},
    "UnitNormalization": {"axis": -1},
    **dict.fromkeys(RECURRENT_BY_GATES.values(), _RECURRENT),
}


class ConstructorOptions(Options):
    """Options that a plug-in gives. Unlike in a file, one that is missing is no sign of damage."""

    def warn_of_lost(self, key: str) -> None:
        pass


def construct_layer(declaration: Declaration, shapes: Shapes, era: Era, trainable: bool) -> KerasLayer:
    """Return the layer with the config that Keras would have saved for it."""
    kind = declaration.kind
    given = {key: _as_saved(value) for key, value in declaration.options.items()}
    try:
        config = {**_DEFAULTS.get(kind, {}), **_infer_sizes(kind, shapes, era), **given}
    except (IndexError, ValueError):
        raise TranslationError(f"a {kind} cannot have the arrays {list(shapes)}") from None
    config["trainable"] = trainable and declaration.is_trainable
    if kind in ("GRU", "LSTM") and "recurrent_activation" not in config:
        if era.version < (2, 3):
            raise TranslationError(f"give its recurrent_activation, whose default in {era.label} may be 'hard_sigmoid'")
        config["recurrent_activation"] = "sigmoid"
    half = len(shapes) // 2
    for key, own_shapes in ("layer", shapes[:half]), ("backward_layer", shapes[half:]):
        if isinstance(config.get(key), Declaration):
            if not config[key].is_trainable:
                raise TranslationError("freezing one direction is not implemented. Give the wrapper trainable=False")
            config[key] = construct_layer(config[key], own_shapes, era, trainable)
    return KerasLayer(declaration.label, kind, kind, config)


def _as_saved(value: Any) -> Any:
    return [_as_saved(item) for item in value] if isinstance(value, list | tuple) else value


def _infer_sizes(kind: str, shapes: Shapes, era: Era) -> dict[str, Any]:
    if kind == "Dense":
        return {"units": shapes[0][1], "use_bias": len(shapes) > 1}
    if kind == "Embedding":
        rows, width = shapes[0]
        return {"input_dim": rows, "output_dim": width}
    if kind in RECURRENT_BY_GATES.values():
        sizes: dict[str, Any] = {"units": shapes[1][0], "use_bias": len(shapes) > 2}
        if kind == "GRU":  # without a bias, only the default is left
            sizes["reset_after"] = len(shapes[2]) == 2 if len(shapes) > 2 else not era.standalone
        return sizes
    if kind == "MultiHeadAttention":
        use_bias = len(shapes) > 5
        query, _, *gate, value, output = shapes[::2] if use_bias else shapes
        sizes = {"num_heads": query[1], "key_dim": query[2], "value_dim": value[2], "use_bias": use_bias}
        return sizes | {"output_shape": list(output[2:]), "use_gate": bool(gate)}
    if re.search(r"Conv\dD", kind):
        *window, second_last, last = shapes[0]
        sizes = {"kernel_size": window, "use_bias": len(shapes[-1]) == 1}
        if kind.startswith("Conv"):
            return sizes | {"filters": second_last if kind.endswith("Transpose") else last}
        if kind.startswith("Separable"):
            return sizes | {"depth_multiplier": last, "filters": shapes[1][-1]}
        return sizes | {"depth_multiplier": last}
    return {}
