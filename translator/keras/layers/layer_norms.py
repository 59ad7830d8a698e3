"""Lowers the layers that normalise each sample by its own statistics."""

from collections.abc import Sequence

from nnlib.common import show_shape
from nnlib.graph import Param, Tensor, axis_of, ops
from translator.common.errors import TranslationError
from translator.keras.config.network import Slot
from translator.keras.layers.built_in import check_built_in
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, known_size, lowers, refuse_integers


def _read_axes(options: Options) -> tuple[int, ...]:
    axes = options.integers("axis")
    if not axes:
        raise options.refusal("axis", "one axis or more")
    return axes


def _axis_attribute(x: Tensor, axes: Sequence[int]) -> int | tuple[int, ...]:
    """Return axes as an op spells them: several as a tuple, and the last one alone as -1."""
    ordered = sorted(axis_of(x.shape, axis) for axis in axes)
    if len(ordered) > 1:
        return tuple(ordered)
    return -1 if ordered[0] == x.rank - 1 else ordered[0]


def _read_affine_param(call: Call, x: Tensor, axes: Sequence[int], slot: Slot | None) -> Param | None:
    """Read gamma or beta. Keras reshapes them to lie along `axes`, in whichever order it stores those."""
    if not slot:
        return None
    positions = [axis_of(x.shape, axis) for axis in axes]
    shape = tuple(known_size(x, axis) for axis in positions)
    broadcast_shape = [
        known_size(x, axis) if axis in positions else 1 for axis in range(min(positions), max(positions) + 1)
    ]
    return call.param(slot, shape, lambda stored: stored.reshape(broadcast_shape))


def _apply_affine(call: Call, x: Tensor, axes: Sequence[int], gamma: Slot | None, beta: Slot | None) -> Tensor:
    if not gamma and not beta:
        return x
    positions = [axis_of(x.shape, axis) for axis in axes]
    vectors = [_read_affine_param(call, x, axes, slot) for slot in (gamma, beta) if slot]
    axis = -1 if positions == [x.rank - 1] else min(positions)
    return call.apply(ops.Scale(axis) if gamma else ops.Shift(axis), x, *vectors)


def _reduce_squares(call: Call, x: Tensor, axes: Sequence[int], kind: str) -> Tensor:
    return call.apply(ops.Reduce(_axis_attribute(x, axes), kind=kind, keepdims=True), call.apply(ops.Power(2.0), x))


def _inverse_rms(call: Call, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return call.apply(ops.Power(-0.5, shift=epsilon), _reduce_squares(call, x, axes, "mean"))


@lowers("LayerNormalization")
def layer_normalization(options: Options) -> Build:
    check_built_in(options, (2, 2), "axis", "epsilon", "center", "scale")
    axes = _read_axes(options)
    epsilon = options.number("epsilon")
    uncentered = options.flag("rms_scaling", False)
    gamma = options.slot("gamma") if options.flag("scale", True) or uncentered else None
    beta = options.slot("beta") if options.flag("center", True) and not uncentered else None

    def build(call: Call, x: Tensor) -> Tensor:
        if options.era.version >= (3,):
            refuse_integers(x, options.era)
        positions = sorted(axis_of(x.shape, axis) for axis in axes)
        if not uncentered and positions == list(range(positions[0], positions[0] + len(positions))):
            vectors = (_read_affine_param(call, x, axes, slot) for slot in (gamma, beta))
            return call.apply(ops.LayerNorm(_axis_attribute(x, axes), epsilon), x, *vectors)
        if uncentered:  # despite its name, rms_scaling divides by the deviation
            mean = call.apply(ops.Reduce(_axis_attribute(x, axes), kind="mean", keepdims=True), x)
            y = call.apply(ops.Multiply(), x, _inverse_rms(call, call.apply(ops.Subtract(), x, mean), axes, epsilon))
        else:
            y = call.apply(ops.Standardize(_axis_attribute(x, axes), epsilon), x)
        return _apply_affine(call, y, axes, gamma, beta)

    return build


@lowers("GroupNormalization")
def group_normalization(options: Options) -> Build:
    check_built_in(options, (2, 11), "groups", "axis", "epsilon", "center", "scale")
    (saved_groups,) = options.sizes("groups", 1, least=-1)
    axes = options.axes("axis", 1)
    epsilon = options.number("epsilon")
    reads_masks = options.era.tf_keras
    gamma = options.slot("gamma") if options.flag("scale", True) else None
    beta = options.slot("beta") if options.flag("center", True) else None

    def build(call: Call, x: Tensor) -> Tensor:
        if options.era.version >= (3,):
            refuse_integers(x, options.era)
        axis = axis_of(x.shape, axes[0])
        channels = known_size(x, axes[0])
        groups = channels if saved_groups == -1 else saved_groups
        if not groups or channels % groups:
            raise TranslationError(f"axis {axis} of {show_shape(x.shape)} does not divide into {groups} groups")
        if reads_masks and x in call.masks:
            raise TranslationError("its input has a mask, and statistics that skip masked cells are not implemented")
        grouped = call.apply(ops.Reshape((groups, channels // groups), axis, axis + 1), x)
        within = _axis_attribute(grouped, [other for other in range(1, grouped.rank) if other != axis])
        y = call.apply(ops.Flatten(axis, axis + 2), call.apply(ops.Standardize(within, epsilon), grouped))
        return _apply_affine(call, y, axes, gamma, beta)

    return build


@lowers("UnitNormalization")
def unit_normalization(options: Options) -> Build:
    check_built_in(options, (2, 9), "axis")
    axes = _read_axes(options)
    # From Keras 3.6 on, 1e-12 bounds the norm and not its square.
    least_square = 1e-24 if options.era.version >= (3, 6) else 1e-12

    def build(call: Call, x: Tensor) -> Tensor:
        if len(axes) == 1:
            return call.apply(ops.L2Normalize(_axis_attribute(x, axes), least_square), x)
        squares = call.apply(ops.Maximum(), _reduce_squares(call, x, axes, "sum"), call.number(least_square))
        return call.apply(ops.Multiply(), x, call.apply(ops.Power(-0.5), squares))

    return build


@lowers("RMSNormalization")
def rms_normalization(options: Options) -> Build:
    check_built_in(options, (3,), "axis", "epsilon")
    axes = _read_axes(options)
    epsilon = options.number("epsilon")
    scale = options.slot("scale")

    def build(call: Call, x: Tensor) -> Tensor:
        refuse_integers(x, options.era)
        # Keras lets the scale meet the last axes, whichever ones it normalises.
        factor = call.param(scale, tuple(known_size(x, axis) for axis in axes))
        return call.apply(ops.Multiply(), x, _inverse_rms(call, x, axes, epsilon), factor)

    return build
