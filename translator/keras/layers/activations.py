"""Lowers activations: the functions that a layer's options name, and the activation layers."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nnlib.graph import Op, Tensor, axis_of, ops
from translator.common.errors import TranslationError
from translator.keras.bare.functions import tanh_gelu
from translator.keras.config.origins import LAMBDA, Origin, is_saved_lambda, is_saved_object, name_of, origin_of
from translator.keras.lambdas import prepare_activation
from translator.keras.lowering.function_plugins import namesake_warning, settings_of, stub_for
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import TABLE, Build, Call, SingleOp, identity, lowers
from translator.plugins import Plugin, tracing
from translator.plugins.stubs import hint


def _glu(call: Call, x: Tensor) -> Tensor:
    values, gates = call.apply_multi(ops.Split(2), x)
    return call.apply(ops.Multiply(), values, call.apply(ops.Sigmoid(), gates))


def _tanh_shrink(call: Call, x: Tensor) -> Tensor:
    return call.apply(ops.Subtract(), x, call.apply(ops.Tanh(), x))


_ALWAYS = (0,)
_KERAS_3 = (3,)
FUNCTIONS: dict[str, tuple[Op | Build, tuple[int, ...]]] = {
    "linear": (identity, _ALWAYS),
    "relu": (ops.Relu(), _ALWAYS),
    "sigmoid": (ops.Sigmoid(), _ALWAYS),
    "hard_sigmoid": (ops.HardSigmoid(0.2), _ALWAYS),
    "tanh": (ops.Tanh(), _ALWAYS),
    "softmax": (ops.Softmax(), _ALWAYS),
    "softplus": (ops.Softplus(), _ALWAYS),
    "softsign": (ops.Softsign(), _ALWAYS),
    "elu": (ops.Elu(), _ALWAYS),
    "selu": (ops.Selu(), _ALWAYS),
    "exponential": (ops.Exp(), _ALWAYS),
    "exp": (ops.Exp(), _ALWAYS),
    "relu6": (ops.Relu(ceiling=6.0), _ALWAYS),
    "log_softmax": (ops.LogSoftmax(), (2, 2, 4)),
    "swish": (ops.Silu(), (2, 3, 2)),
    "silu": (ops.Silu(), (2, 4)),
    "gelu": (ops.Gelu(), (2, 4)),
    "leaky_relu": (ops.Relu(slope=0.2), (2, 4)),
    "mish": (ops.Mish(), (2, 12)),
    "hard_silu": (ops.HardSilu(), _KERAS_3),
    "hard_swish": (ops.HardSilu(), _KERAS_3),
    "log_sigmoid": (ops.LogSigmoid(), _KERAS_3),
    "celu": (ops.Elu(), _KERAS_3),
    "glu": (_glu, _KERAS_3),
    "hard_tanh": (ops.Clip(-1.0, 1.0), _KERAS_3),
    "hard_shrink": (ops.Shrink(0.5), _KERAS_3),
    "soft_shrink": (ops.Shrink(0.5, soft=True), _KERAS_3),
    "tanh_shrink": (_tanh_shrink, _KERAS_3),
    "sparse_plus": (ops.SparsePlus(), _KERAS_3),
    "sparse_sigmoid": (ops.HardSigmoid(0.5), _KERAS_3),
    "squareplus": (ops.Squareplus(), _KERAS_3),
    "sparsemax": (ops.Sparsemax(), _KERAS_3),
}
"""Each name's op or builder, and the version before which it can only have been the user's own function."""

_LAYERS = (
    "Activation", "ELU", "Identity", "LayerNormalization", "LeakyReLU", "PReLU", "ReLU", "Softmax", "ThresholdedReLU",
    "UnitNormalization",
)  # fmt: skip
_MASK_PENALTY = 1e9
_TENSORFLOW_NAMES = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax"}
# Two functions differ by the module that they come from: hard_sigmoid is less steep in Keras 3 than in the old back end
# that it keeps, and gelu defaults to the tanh approximation in keras.ops alone.
_KERAS_2_MODULES = re.compile(r"tf_keras|.*legacy\.backend$")
_OPS_MODULES = re.compile(r"keras(\.src)?\.(ops|backend)\b")
# People wrote these in several ways, so the name alone does not give the numbers.
_AMBIGUOUS = ("gelu", "leaky_relu", "celu", "glu", "hard_shrink", "soft_shrink", "squareplus")
_ALSO_IN_JAVASCRIPT = ("gelu", "log_softmax", "mish", "swish")


@dataclass(frozen=True)
class PluginActivation:
    """Builds an activation that a plug-in defines."""

    plugin: Plugin
    config: Mapping[str, Any]

    def __call__(self, call: Call, x: Tensor) -> Tensor:
        layer = tracing.PluginLayer(call.name, self.config, call.builder, call.training)
        return tracing.trace_function(self.plugin, layer, [x])


def activation_of(options: Options, key: str = "activation") -> Build:
    """Return the builder of what a layer's `activation` option names: a function or a layer.

    Call it after declaring the outer layer's arrays, since those of an activation are stored behind them.
    """
    activation = _read_lambda(options, key) or _read_activation(options, key)
    return SingleOp(activation) if isinstance(activation, Op) else activation


def _read_lambda(options: Options, key: str) -> Build | None:
    """Return the builder of an activation that is saved with its code, unless a plug-in defines it."""
    entry = options.raw(key) if options.has(key) else None
    if not is_saved_lambda(entry) or options.function_plugins.find(entry):
        return None
    try:
        return prepare_activation(options, entry)
    except TranslationError as error:
        return _record_undefined(options, entry, f"the activation {LAMBDA}: {error}")


def function_of(options: Options, key: str) -> Build:
    """Return the builder of a cell's activation, which must be given and have no weights."""
    if not options.has(key):
        raise options.refusal(key, "the name of a function")
    slots_before = len(options.slots)
    function = activation_of(options, key)
    if len(options.slots) > slots_before:
        raise options.refusal(key, "a function, or a layer without weights")
    return function


def _builtin_name(entry: Any) -> str:
    name = name_of(entry)
    return _TENSORFLOW_NAMES.get(name, name)


def _read_activation(options: Options, key: str) -> Op | Build:
    entry = options.raw(key, "linear")
    try:
        name = _builtin_name(entry)
        origin = origin_of(entry)
    except KeyError:
        raise options.refusal(key, "a function or a layer") from None
    if plugin := options.function_plugins.find(entry):
        return PluginActivation(plugin, settings_of(entry))
    if options.era.javascript and name == "gelu_new":
        return tanh_gelu
    is_object = is_saved_object(entry)
    # An activation gets the module "builtins" only where its name is none of Keras's, as with TensorFlow's softmax_v2.
    is_foreign = origin in (Origin.FOREIGN, Origin.FUNCTION) and name == name_of(entry)
    if is_foreign or name not in (_LAYERS if is_object else FUNCTIONS):
        if is_object and not origin.is_own and name in TABLE:
            raise TranslationError(f"{name!r:.80} as an activation is not implemented. Make it a layer of its own")
        return _record_undefined(
            options, entry, f"the activation {name!r:.80} is not built in, and its code is never run"
        )
    if origin is Origin.SCRIPT:
        options.warnings.append(namesake_warning("activation", name, hint(stub_for(entry, "x"))))
    return _layer_as_activation(entry, options) if is_object else _builtin_function(name, entry, options)


def _builtin_function(name: str, entry: Any, options: Options) -> Op | Build:
    """Return what a name in FUNCTIONS means in the file's version of Keras, and in the entry's module."""
    era = options.era
    activation, since = FUNCTIONS[name]
    if era.version < since and not (era.javascript and name in _ALSO_IN_JAVASCRIPT):
        reason = f"activation {name!r} is not built into {era.label}"
        if name in _AMBIGUOUS:
            return _record_undefined(options, entry, f"the {reason}, and has several forms")
        options.warnings.append(f"The {reason}; its usual form is used. {hint(stub_for(entry, 'x'))}")
    module = str(entry.get("module")) if isinstance(entry, dict) else ""
    if name == "hard_sigmoid" and era.version >= _KERAS_3 and not _KERAS_2_MODULES.match(module):
        return ops.HardSigmoid(1 / 6)
    if name == "gelu" and _OPS_MODULES.match(module):
        return tanh_gelu
    return activation


def _record_undefined(options: Options, entry: Any, reason: str) -> Build:
    """Record that a function needs a plug-in. The layer is refused later, with a stub for each such function."""
    options.undefined.append((reason, stub_for(entry, "x")))
    return identity


def _layer_as_activation(entry: dict[str, Any], outer: Options) -> Build:
    if not isinstance(entry.get("config"), dict):
        raise TranslationError(f"the activation {entry['class_name']!r} has lost its config. Save the model again")
    options = outer.sublayer("activation", entry["class_name"], entry["config"])
    build = TABLE[options.kind](options)
    options.check_all_read()
    return build


lowers("Activation")(activation_of)


@lowers("ReLU")
def relu(options: Options) -> Build:
    has_ceiling = options.raw("max_value", None) not in (None, math.inf)
    ceiling = options.number("max_value") if has_ceiling else None
    return SingleOp(ops.Relu(options.number("negative_slope", 0.0), options.number("threshold", 0.0), ceiling))


@lowers("LeakyReLU")
def leaky_relu(options: Options) -> Build:
    key = "negative_slope" if options.has("negative_slope") else "alpha"
    return SingleOp(ops.Relu(slope=options.number(key, 0.3)))


@lowers("ThresholdedReLU")
def thresholded_relu(options: Options) -> Build:
    return SingleOp(ops.Relu(threshold=options.number("theta", 1.0)))


@lowers("ELU")
def elu(options: Options) -> Build:
    return SingleOp(ops.Elu(options.number("alpha", 1.0)))


@lowers("Softmax")
def softmax(options: Options) -> Build:
    if options.is_null("axis"):  # in Keras 3, that spans the whole batch
        raise options.refusal("axis", "one axis or more")
    axes = options.integers("axis", -1)
    op = ops.Softmax(axes[0] if len(axes) == 1 else axes)
    era = options.era
    replaces_masked = options.flag("robust_masking", era.version >= (3, 16))

    def build(call: Call, x: Tensor) -> Tensor:
        mask = call.masks.get(x)
        if not mask or era.standalone or era.version < (2, 4):
            return call.apply(op, x)
        # Keras broadcasts this mask from the last axis.
        if replaces_masked:
            mask = call.apply(ops.Compare(">", 0.5), mask)
            x = call.apply(ops.Where(), mask, x, call.number(-_MASK_PENALTY))
        else:
            x = call.apply(ops.Add(), x, call.apply(ops.Rescale(_MASK_PENALTY, -_MASK_PENALTY), mask))
        y = call.apply(op, x)
        return call.apply(ops.Multiply(), y, mask) if era.version >= (3, 10) else y

    return build


@lowers("PReLU")
def prelu(options: Options) -> Build:
    slope = options.slot("slope")
    shared_axes = options.integers("shared_axes", [])

    def build(call: Call, x: Tensor) -> Tensor:
        # Keras 1 does not record the shared axes, and a free size is whatever the slopes were made for.
        stored = dict(enumerate(call.stored_shape(slope) or (), start=1))
        shared = {axis_of(x.shape, axis) for axis in shared_axes}
        if options.era.version < (2,):
            shared |= {axis for axis, size in stored.items() if size == 1}
        shape = tuple(1 if axis in shared else x.shape[axis] or stored.get(axis) for axis in range(1, x.rank))
        return call.apply(ops.Prelu(), x, call.param(slope, shape))

    return build
