"""Lowers one cell of a recurrent layer: a dense layer or a convolution on all steps, and then a recurrent op."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnlib.common import Shape
from nnlib.graph import Op, Param, Tensor, ops
from nnlib.layers.cells import ACTIVATIONS
from translator.common.errors import TranslationError
from translator.keras.files.era import Era
from translator.keras.layers.activations import function_of
from translator.keras.layers.built_in import check_built_in
from translator.keras.layers.convolution import Geometry
from translator.keras.layers.noise import apply_noise, read_rate
from translator.keras.layers.recurrent_weights import ConvLstmWeights, Place, RecurrentWeights, declare_slots
from translator.keras.layers.unrolled import unroll
from translator.keras.lowering.options import Options
from translator.keras.lowering.states import carried_states, first_states
from translator.keras.lowering.table import Build, Call, SingleOp, identity, in_ranks, known_size, move_axis

OPS: dict[str, type[ops.Stepwise]] = {
    "SimpleRNN": ops.Rnn,
    "LSTM": ops.Lstm,
    "GRU": ops.Gru,
    "CuDNNLSTM": ops.Lstm,
    "CuDNNGRU": ops.Gru,
    **dict.fromkeys(in_ranks("ConvLSTM{}D"), ops.ConvLstm),
}


@dataclass(frozen=True)
class Loop:
    """The options of a recurrent layer that hold for all its cells."""

    backwards: bool
    time_first: bool
    stateful: bool
    prefers_carried: bool = False
    """Whether a carried state that is not all zeros wins over `initial_state`, as in tf.keras."""

    @property
    def time_axis(self) -> int:
        return 0 if self.time_first else 1


@dataclass(frozen=True)
class LayerCell:
    op: ops.Stepwise
    weights: RecurrentWeights
    loop: Loop
    era: Era
    input_dropout: float
    shares_masks: bool
    """Whether Keras, as we do, drops the same cells for all gates."""
    functions: Mapping[str, Build]
    """The activation and the gate, where the op cannot compute them."""
    channels_first: bool = False

    @property
    def state_roles(self) -> list[str]:
        return [self.weights.prefix + role for role in "hc"[: self.op.states]]

    def run(self, call: Call, x: Tensor, mask: Tensor | None, initial_states: Sequence[Tensor]) -> list[Tensor]:
        """Return the state h after each step, in the input's order, and then the final states."""
        if x.rank != self.weights.input_rank:
            raise TranslationError(f"it takes a sequence of {self.weights.input_rank} axes, but gets {x.rank}")
        if not self.shares_masks and call.training is not False:
            call.warnings.append("In training, a recurrent layer's dropout hides the same cells from all its gates")
        if self.input_dropout:
            x = apply_noise(call, ops.Dropout(self.input_dropout, (self.loop.time_axis,)), x)
        x, weights = self.weights.project(call, move_axis(call, x, 2, -1) if self.channels_first else x)
        carried = []
        if self.loop.stateful:
            carried = carried_states(call, dict.fromkeys(self.state_roles, self._state_shape(x)))
            if self.loop.prefers_carried or not initial_states:
                initial_states = first_states(call, self.era, carried, initial_states, mask)
        sequence, *final_states = self._run_steps(call, x, weights, mask, initial_states)
        call.builder.write_states(carried, final_states)
        for tensor, role in zip([sequence, *final_states], ("sequence", "h", "c"), strict=False):
            call.name_part(self.weights.prefix + role, tensor)
        return [sequence, *final_states]

    def _state_shape(self, x: Tensor) -> Shape:
        """Return it in Keras's layout, from the input of the recurrent op."""
        samples = known_size(x, 1) if self.loop.time_first else None
        size = x.shape[2:-1]
        return (samples, self.weights.units, *size) if self.channels_first else (samples, *size, self.weights.units)

    def _run_steps(
        self, call: Call, x: Tensor, weights: Sequence[Param | None], mask: Tensor | None, states: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        """Add the recurrent op. The states and the results are in Keras's layout, and `x` has its channels last."""
        if mask and mask.rank > 2 and x.rank > 3 and (self.channels_first or mask.shape[2:] != x.shape[2:-1]):
            raise TranslationError(
                "its mask must have a value for each step, or for each position of a result that has its channels "
                "last. Pass one of two axes as `mask`"
            )
        if self.channels_first:
            states = [move_axis(call, state, 1, -1) for state in states]
        op = replace(self.op, training=call.training if self.op.dropout else False)
        if self.functions:
            sequence, *states = unroll(call, op, self.functions, x, weights, states, mask)
        else:
            sequence, *states = call.apply_multi(op, x, *weights, *(states or (None,) * op.states), mask)
        if self.channels_first:
            return [move_axis(call, sequence, -1, 2), *(move_axis(call, state, -1, 1) for state in states)]
        return [sequence, *states]


def _name_and_slope(function: Build) -> tuple[str, float | None] | None:
    """Return how the recurrent ops spell a function, or None if they lack it."""
    if function is identity:
        return "linear", None
    op: Op | None = function.op if isinstance(function, SingleOp) else None
    if isinstance(op, ops.HardSigmoid):
        return op.name, op.slope
    if isinstance(op, ops.Relu) and op.slope and op == ops.Relu(slope=op.slope):
        return "leaky_relu", op.slope
    return (op.name, None) if op and op.name in ACTIVATIONS and op == type(op)() else None


def _read_activations(options: Options) -> tuple[dict[str, Any], dict[str, Build]]:
    """Return the op's settings for its activation and gate. If it cannot compute both, return their builds instead."""
    if options.kind.startswith("CuDNN"):
        return {}, {}
    functions = {"activation": function_of(options, "activation")}
    if options.kind != "SimpleRNN":
        functions["gate"] = function_of(options, "recurrent_activation")
    settings: dict[str, Any] = {}
    for attribute, function in functions.items():
        name, slope = _name_and_slope(function) or (None, None)
        if name is None or (slope is not None and settings.setdefault("slope", slope) != slope):
            return {}, functions
        settings[attribute] = name
    return settings, {}


def _on_channels_first(function: Build) -> Build:
    """Let a function such as softmax see a step's axes in Keras's order."""
    return lambda call, x: move_axis(call, function(call, move_axis(call, x, -1, 1)), 1, -1)


def _read_geometry(options: Options) -> Geometry:
    if options.kind != "ConvLSTM2D":
        check_built_in(options, (2, 6), "filters")
    geometry = Geometry.read(options, ("valid", "same"))
    if geometry.theano and any(size % 2 == 0 for size in geometry.window):
        raise options.refusal("kernel_size", "odd on Theano")
    return geometry


def read_cell(options: Options, place: Place, loop: Loop) -> LayerCell:
    options.ignore("unit_forget_bias", "forget_bias_init", "inner_init", "enable_caching_device")
    kind = OPS[options.kind]
    era = options.era
    settings, functions = _read_activations(options)
    if kind is ops.Gru:
        settings["reset_after"] = options.flag("reset_after", options.kind == "CuDNNGRU")
    if kind is not ops.ConvLstm:
        settings["time_first"] = loop.time_first
    elif loop.time_first:
        raise options.refusal("time_major", "false")
    input_dropout = read_rate(options, "dropout", 0.0)
    op = kind(backwards=loop.backwards, dropout=read_rate(options, "recurrent_dropout", 0.0), **settings)
    implementation = options.raw("implementation", 2 if era.version >= (2,) else "cpu")
    fused = implementation in (2, "gpu") and kind is not ops.ConvLstm
    slots = declare_slots(options, place, op.gates if era.keras1_kernels and not fused else 1)
    has_dropout = input_dropout or op.dropout
    shares_masks = kind is ops.Rnn or not has_dropout or (fused and (era.standalone or not op.dropout))
    if kind is not ops.ConvLstm:
        weights = RecurrentWeights(op, options.size("units"), place.prefix, slots)
        return LayerCell(op, weights, loop, era, input_dropout, shares_masks, functions)
    geometry = _read_geometry(options)
    if not geometry.channels_last:
        functions = {attribute: _on_channels_first(function) for attribute, function in functions.items()}
    weights = ConvLstmWeights(op, options.size("filters"), place.prefix, slots, geometry)
    return LayerCell(op, weights, loop, era, input_dropout, shares_masks, functions, not geometry.channels_last)
