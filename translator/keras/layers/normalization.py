"""Lowers BatchNormalization, and the preprocessing layers Rescaling and Normalization."""

import numpy as np

from nnlib.common import Array
from nnlib.graph import Tensor, axis_of, ops
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal
from translator.keras.files.era import Era
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, known_size, lowers

_MIN_DEVIATION = 1e-7


def stores_deviation(era: Era) -> bool:
    """Whether it is one of the first releases of Keras 1, which divide by the standard deviation plus epsilon."""
    return era.version < (1, 0, 6) or (era.version in ((1, 0, 6), (1, 0, 7)) and era.theano)


def _moving_average_rule(era: Era, momentum: float, epsilon: float, rank: int, axis: int) -> ops.Averaging:
    """Return how training updates the moving statistics.

    TensorFlow's fused kernel corrects the variance's bias, and standalone Keras from 2.1.4 on corrects it again.
    """
    if era.tf_keras:
        fused = rank in ((4, 5) if era.version >= (2, 4) else (4,)) and axis in (1, rank - 1)
        return ops.Averaging(momentum=momentum, corrections=(1,) if fused else ())
    if not era.standalone:
        return ops.Averaging(momentum=momentum)
    on_tensorflow = era.version >= (2, 1, 3) and era.backend == "tensorflow"
    corrections = []
    if on_tensorflow and rank == 4 and axis in (1, 3):
        corrections.append(1.0)
    if era.version >= (2, 1, 4):
        corrections.append(1 + epsilon)
    offset = epsilon if era.backend == "theano" and era.version >= (1, 2) else 0.0
    forgets_start = on_tensorflow and era.version < (2, 3)
    return ops.Averaging(momentum=momentum, corrections=tuple(corrections), offset=offset, forgets_start=forgets_start)


def _is_from_tensorflow_1(options: Options) -> bool:
    """Whether TensorFlow 1 wrote the file.

    1.15 and 2.0 record the same version of tf.keras, but only 1.x gives an initializer a dtype.
    """
    initializer = options.raw("moving_mean_initializer", None)
    config = initializer.get("config") if isinstance(initializer, dict) else None
    return options.era.tf_keras and options.era.version < (2, 3) and isinstance(config, dict) and "dtype" in config


@lowers("BatchNormalization")
def batch_normalization(options: Options) -> Build:
    era = options.era
    axes = options.integers("axis", -1)
    epsilon = options.number("epsilon", 1e-3)
    if len(axes) != 1:
        raise options.refusal("axis", "a single axis")
    mode = options.raw("mode", 0)
    if mode not in (0, 2):
        raise options.refusal("mode", "0 or 2")
    options.ignore("synchronized", "fused", "renorm_clipping", "renorm_momentum")
    gamma = options.slot("gamma") if options.flag("scale", True) else None
    beta = options.slot("beta") if options.flag("center", True) else None
    mean = options.slot("moving_mean", learned=False)
    variance = options.slot("moving_variance", learned=False)
    trainable = options.flag("trainable", True)
    momentum = options.number("momentum", 0.99)
    # Before TensorFlow 2, a frozen layer still normalises by the batch's own statistics in training.
    frozen = not trainable and not era.standalone and not _is_from_tensorflow_1(options)
    averages = mode == 0 and not stores_deviation(era) and (trainable or era.version < (2, 1, 3))
    # Where the divisor is rebuilt as a variance, epsilon must be small enough to take out of it again.
    own_epsilon = shortest_decimal("epsilon", epsilon**2) if stores_deviation(era) else epsilon

    def as_variance(stored: Array) -> Array:
        if not stores_deviation(era):
            return stored
        # 1.0.7 already stores the variance, but still adds epsilon to its root.
        deviation = np.sqrt(stored, dtype="float64") if era.version == (1, 0, 7) else stored.astype("float64")
        return (deviation + epsilon) ** 2 - own_epsilon

    def build(call: Call, x: Tensor) -> Tensor:
        shape = (known_size(x, axes[0]),)
        axis = axis_of(x.shape, axes[0])
        training = False if frozen else call.training
        if mode == 2:  # Keras 1's mode that always uses the batch's statistics
            training = True
        if x in call.masks and training is not False and era.version >= (2, 12):
            if training:
                raise TranslationError("batch statistics under a mask are not implemented")
            reason = f"The batch statistics of layer {call.name!r} skip padding, which is not implemented"
            call.untrainable[f"{call.name}/mask"] = reason
        averaging = _moving_average_rule(era, momentum, epsilon, x.rank, axis) if averages else {}
        op = ops.BatchNorm(-1 if axis == x.rank - 1 else axis, own_epsilon, **averaging, training=training)
        statistics = call.param(mean, shape), call.param(variance, shape, as_variance)
        return call.apply(op, x, *statistics, call.optional_param(gamma, shape), call.optional_param(beta, shape))

    return build


@lowers("Rescaling")
def rescaling(options: Options) -> Build:
    scale = options.array("scale")
    offset = options.array("offset", 0.0)

    def build(call: Call, x: Tensor) -> Tensor:
        x = call.as_floats(x)
        if scale.ndim == offset.ndim == 0:
            return call.apply(
                ops.Rescale(shortest_decimal("scale", scale.item()), shortest_decimal("offset", offset.item())), x
            )
        y = call.apply(ops.Multiply(), x, call.constant("scale", scale))
        return call.apply(ops.Add(), y, call.constant("offset", offset)) if offset.any() else y

    return build


@lowers("Normalization")
def normalization(options: Options) -> Build:
    axes = options.integers("axis", [])
    invert = options.flag("invert", False)
    given = [options.array("mean"), options.array("variance")] if options.has("mean") else []
    slots = [] if given else [options.slot(role, learned=False) for role in ("mean", "variance", "count")]
    may_invert = (2, 10) <= options.era.version < (2, 13) and not options.lists("invert")

    def build(call: Call, x: Tensor) -> Tensor:
        if may_invert:
            call.warnings.append(
                f"Layer {call.name!r} is taken to normalise, since {options.era.label} does not save Normalization's "
                "invert. If it was built with invert=True, define it with a plug-in, or save it from a later Keras"
            )
        kept = sorted(axis_of(x.shape, axis) for axis in axes)
        shape = tuple(known_size(x, axis) for axis in kept)
        broadcast_shape = [
            known_size(x, axis) if axis in kept else 1 for axis in range(min(kept, default=x.rank), x.rank)
        ]
        if given:
            call.budget.spend("mean", shape)
            call.budget.spend("variance", shape)
            values = [np.broadcast_to(array, shape) for array in given]
        else:
            values = [call.read(slot, shape) for slot in slots[:2]]
        mean = call.constant("mean", values[0].reshape(broadcast_shape))
        deviation = call.constant("deviation", np.maximum(np.sqrt(values[1]), _MIN_DEVIATION).reshape(broadcast_shape))
        if invert:
            return call.apply(ops.Add(), call.apply(ops.Multiply(), x, deviation), mean)
        return call.apply(ops.Divide(), call.apply(ops.Subtract(), x, mean), deviation)

    return build
