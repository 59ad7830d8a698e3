"""Lowers SimpleRNN, LSTM, GRU and Bidirectional. Each direction is a dense layer on all steps, and a recurrent op."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnlib.graph import Op, Tensor, ops
from nnlib.layers.cells import ACTIVATIONS
from translator.common.errors import TranslationError
from translator.keras.config.network import KerasLayer
from translator.keras.config.nodes import iter_leaves
from translator.keras.files.era import Era
from translator.keras.layers.activations import PluginActivation, function_of
from translator.keras.layers.noise import apply_noise, read_rate
from translator.keras.layers.recurrent_weights import RecurrentWeights
from translator.keras.layers.unrolled import unroll
from translator.keras.lowering import masks
from translator.keras.lowering.options import Options
from translator.keras.lowering.states import first_states, keep_states
from translator.keras.lowering.table import Build, Call, identity, known_size, lowers, single_op

_OPS: dict[str, type[ops.Recurrent]] = {"SimpleRNN": ops.Rnn, "LSTM": ops.Lstm, "GRU": ops.Gru}
_KINDS = (*_OPS, "CuDNNLSTM", "CuDNNGRU")
_MERGES: dict[str, Op] = {"concat": ops.Concat(), "sum": ops.Add(), "mul": ops.Multiply(), "ave": ops.Add((0.5, 0.5))}


def _read_activations(options: Options, kind: type[ops.Recurrent]) -> tuple[dict[str, Any], dict[str, Build]]:
    """Return the op's settings for its activation and gate. Where a plug-in defines either, return their builds."""
    if options.kind.startswith("CuDNN"):
        return {}, {}
    keys = {"activation": "activation"}
    if kind is not ops.Rnn:
        keys["gate"] = "recurrent_activation"
    functions = {attribute: function_of(options, key) for attribute, key in keys.items()}
    if any(isinstance(function, PluginActivation) for function in functions.values()):
        return {}, {name: single_op(f) if isinstance(f, Op) else f or identity for name, f in functions.items()}
    settings: dict[str, Any] = {}
    for attribute, key in keys.items():
        op = functions[attribute]
        assert not isinstance(op, PluginActivation)
        if isinstance(op, ops.HardSigmoid):
            if settings.setdefault("slope", op.slope) != op.slope:
                raise options.refusal(key, "as steep as the activation")
        elif op and (op.name not in ACTIVATIONS or op != type(op)()):
            raise options.refusal(key, f"one of {[*ACTIVATIONS, 'hard_sigmoid']}")
        settings[attribute] = op.name if op else "linear"
    return settings, {}


@dataclass(frozen=True)
class _Direction:
    """A recurrent layer, or one of the two in a Bidirectional."""

    op: ops.Recurrent
    weights: RecurrentWeights
    input_dropout: float
    returns_sequence: bool
    returns_states: bool
    zeroes_masked: bool
    shares_masks: bool
    """Whether Keras, as we do, drops the same cells for all gates."""
    functions: Mapping[str, Build]
    """The activation and the gate, where a plug-in defines either."""
    stateful: bool
    era: Era

    def run(self, call: Call, x: Tensor, mask: Tensor | None, initial_states: Sequence[Tensor]) -> list[Tensor]:
        """Return the output, with its steps in the input's order, and then the final states."""
        op = self.op
        if x.rank != 3 or len(initial_states) not in (0, op.states):
            raise TranslationError(f"it takes a sequence of three axes, and {op.states} first states or none")
        if not self.shares_masks and call.training is not False:
            call.warnings.append("In training, a recurrent layer's dropout hides the same cells from all its gates")
        time_axis = 0 if op.time_first else 1
        kernel, bias, *recurrent_weights = self.weights.params(call, known_size(x, -1))
        if self.stateful:
            shape = (known_size(x, 1) if op.time_first else None, self.weights.units)
            shapes = {f"{self.weights.prefix}{role}": shape for role in "hc"[: op.states]}
            initial_states = first_states(call, self.era, shapes, initial_states, mask)
        if self.input_dropout:
            x = apply_noise(call, ops.Dropout(self.input_dropout, (time_axis,)), x)
        op = replace(op, training=call.training if op.dropout else False)
        x = call.apply(ops.Dense(), x, kernel, bias)
        if self.functions:
            sequence, *final_states = unroll(call, op, self.functions, x, recurrent_weights, initial_states, mask)
        else:
            sequence, *final_states = call.builder.add(
                call.name, op, x, *recurrent_weights, *(initial_states or (None,) * op.states), mask
            )
        keep_states(call, initial_states, final_states)
        for tensor, role in zip([sequence, *final_states], ("sequence", "h", "c"), strict=False):
            tensor.name = f"{call.name}_{self.weights.prefix}{role}"
        if mask and self.zeroes_masked:
            sequence = masks.zero_masked_steps(call, sequence, mask)
        if self.returns_sequence or not (mask and (initial_states or self.zeroes_masked)):
            return [sequence if self.returns_sequence else final_states[0], *final_states]
        last_step = ops.StridedSlice(time_axis, 0, 1) if op.backwards else ops.StridedSlice(time_axis, -1)
        last = call.apply(last_step, sequence)
        return [call.apply(ops.Flatten(0, 2) if op.time_first else ops.Flatten(), last), *final_states]


def _read_direction(options: Options, outer: Options, prefix: str = "", path: str = "cell") -> _Direction:
    """Read a recurrent layer's options. `outer` is the layer that stores its arrays."""
    options.ignore("unroll", "unit_forget_bias", "forget_bias_init", "inner_init", "use_cudnn", "enable_caching_device")
    kind = _OPS[options.kind.removeprefix("CuDNN")]
    era = options.era
    settings, functions = _read_activations(options, kind)
    if kind is ops.Gru:
        settings["reset_after"] = options.flag("reset_after", options.kind == "CuDNNGRU")
    input_dropout = read_rate(options, "dropout", 0.0)
    recurrent_dropout = read_rate(options, "recurrent_dropout", 0.0)
    backwards = options.flag("go_backwards", False)
    time_first = options.flag("time_major", False)
    op = kind(backwards=backwards, time_first=time_first, dropout=recurrent_dropout, **settings)
    implementation = options.raw("implementation", 2 if era.version >= (2,) else "cpu")
    fused = implementation in (2, "gpu")
    weights = RecurrentWeights.declare(options, outer, op, prefix, path, per_gate=era.keras1_kernels and not fused)
    has_dropout = input_dropout or recurrent_dropout
    return _Direction(
        op,
        weights,
        input_dropout,
        returns_sequence=options.flag("return_sequences", False),
        returns_states=options.flag("return_state", False),
        zeroes_masked=options.flag("zero_output_for_mask", False),
        shares_masks=kind is ops.Rnn or not has_dropout or (fused and (era.standalone or not recurrent_dropout)),
        functions=functions,
        stateful=options.flag("stateful", False),
        era=era,
    )


def _initial_states_of(call: Call, given: Sequence[Tensor]) -> Sequence[Tensor]:
    states = given or [state for _, state in iter_leaves(call.keywords.get("initial_state")) if state is not None]
    if not all(isinstance(state, Tensor) and state.batched for state in states):
        raise TranslationError("a constant initial_state is not implemented. Make it an input of the model")
    return states


def _run_in_keras_order(
    call: Call, direction: _Direction, x: Tensor, mask: Tensor | None, initial_states: Sequence[Tensor]
) -> list[Tensor]:
    """Run a direction, and return its steps in the order in which they were computed, as Keras does."""
    y, *final_states = direction.run(call, x, mask, initial_states)
    if direction.op.backwards and direction.returns_sequence:
        y = call.apply(ops.StridedSlice(0 if direction.op.time_first else 1, step=-1), y)
    return [y, *final_states]


def _propagate_mask(call: Call, x: Tensor, options: Options, count: int = 1) -> None:
    if mask := call.masks.get(x):
        call.result_masks = [mask] * count
        if options.era.version >= (3, 16):
            call.warnings.append(masks.LOST_IN_KERAS)


def _step_mask(call: Call, x: Tensor, initial_states: Sequence[Tensor], era: Era) -> Tensor | None:
    """Return the mask that the layer's steps obey."""
    if x in call.masks and initial_states:
        if era.standalone and era.version < (2, 3):
            raise TranslationError(f"{era.label} fills leading padding from the first state, which is not implemented")
        if era.version >= (3,) and not call.keywords.get("mask"):
            call.warnings.append(f"Layer {call.name!r} reads padding, as in Keras 3, where initial_state hides a mask")
            return None
    return call.masks.get(x)


@lowers(*_KINDS)
def recurrent(options: Options) -> Build:
    direction = _read_direction(options, options, path="" if options.kind.startswith("CuDNN") else "cell")
    options.takes("initial_state")

    def build(call: Call, x: Tensor, *given: Tensor) -> list[Tensor]:
        initial_states = _initial_states_of(call, given)
        mask = _step_mask(call, x, initial_states, options.era)
        results = _run_in_keras_order(call, direction, x, mask, initial_states)
        call.suffixes = ("h", "c")
        if direction.returns_sequence:
            _propagate_mask(call, x, options)
        return results if direction.returns_states else results[:1]

    return build


def _inner_options(options: Options, key: str, change: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> Options:
    if not isinstance(inner := options.raw(key), KerasLayer):
        raise options.refusal(key, "a layer")
    if inner.custom or inner.kind not in _KINDS:
        raise TranslationError(f"it wraps a {inner.saved_class}, but only Keras's {', '.join(_OPS)} are implemented")
    return options.inner(inner.kind, change(inner.config))


@lowers("Bidirectional")
def bidirectional(options: Options) -> Build:
    inners = [_inner_options(options, "layer")]
    if options.has("backward_layer"):
        inners.append(_inner_options(options, "backward_layer"))
    else:
        inners.append(
            _inner_options(options, "layer", lambda config: config | {"go_backwards": not config.get("go_backwards")})
        )
    forward, backward = (
        _read_direction(inner, options, f"{side}_", f"{side}_layer/cell")
        for inner, side in zip(inners, ("forward", "backward"), strict=True)
    )
    for inner in inners:
        inner.check_all_read()
    zeroes = forward.returns_sequence and not options.era.standalone
    forward, backward = (replace(direction, zeroes_masked=zeroes) for direction in (forward, backward))
    if not options.lists("merge_mode"):
        raise TranslationError("the option merge_mode is missing")
    merge = _MERGES[options.choice("merge_mode", _MERGES, "")] if options.has("merge_mode") else None
    options.takes("initial_state")

    def build(call: Call, x: Tensor, *given: Tensor) -> list[Tensor]:
        initial_states = _initial_states_of(call, given)
        mask = _step_mask(call, x, initial_states, options.era)
        y_forward, *forward_states = _run_in_keras_order(
            call, forward, x, mask, initial_states[: len(initial_states) // 2]
        )
        # Keras turns the second sequence round, whichever way it ran.
        y_backward, *backward_states = backward.run(call, x, mask, initial_states[len(initial_states) // 2 :])
        if backward.returns_sequence and not backward.op.backwards:
            y_backward = call.apply(ops.StridedSlice(0 if backward.op.time_first else 1, step=-1), y_backward)
        y_forward.name = f"{call.name}_forward"
        y_backward.name = f"{call.name}_backward"
        results = [call.apply(merge, y_forward, y_backward)] if merge else [y_forward, y_backward]
        states = [f"{side}_{state}" for side in ("forward", "backward") for state in "hc"[: len(forward_states)]]
        call.suffixes = states if merge else ["backward", *states]
        if forward.returns_sequence:
            _propagate_mask(call, x, options, len(results))
        return results + (forward_states + backward_states if forward.returns_states else [])

    return build
