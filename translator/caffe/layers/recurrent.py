"""LSTM and RNN.

Their bottoms are the sequence (steps, streams, ...), the continuation flags (steps, streams), an optional static input,
and with expose_hidden the initial states.
"""

import math
from collections.abc import Sequence

from nnlib.graph import Tensor, ops
from translator.caffe.lowering.fields import read_positive_int
from translator.caffe.lowering.parameters import ParamRequest
from translator.caffe.lowering.table import LayerCall, lowers
from translator.common.errors import TranslationError


def _split_optional_bottoms(
    call: LayerCall, x: Tensor, flags: Tensor, rest: Sequence[Tensor], states: int
) -> tuple[Tensor | None, Sequence[Tensor | None]]:
    """Check every bottom's shape, and return the static input and the initial states. Absent ones are None."""
    settings = call.spec.recurrent_param
    sizes = call.sizes(x)
    exposed = states if settings.expose_hidden else 0
    if len(rest) - exposed not in (0, 1):
        raise TranslationError(
            f"it takes {2 + exposed} bottoms, or one more for a static input, not {list(call.spec.bottom)}. "
            "Check their number and expose_hidden"
        )
    if x.rank < 3 or call.sizes(flags) != sizes[:2]:
        raise ValueError(f"it takes (steps, streams, ...) and (steps, streams), not {sizes} and {call.sizes(flags)}")
    static = rest[0] if len(rest) > exposed else None
    initial_states = rest[len(rest) - exposed :]
    if static and (static.rank < 2 or call.sizes(static)[0] != sizes[1]):
        raise ValueError(
            f"the static input is {call.sizes(static)}, but must have a row for each of {sizes[1]} streams"
        )
    state_shape = (1, sizes[1], settings.num_output)
    for state in initial_states:
        if call.sizes(state) != state_shape:
            raise ValueError(f"a first state is {call.sizes(state)}, but must be {state_shape}")
    if call.context.stateful and not exposed:
        shape = (sizes[1], settings.num_output)
        return static, [call.context.builder.read_state(call.layer.name, role, shape) for role in "hc"[:states]]
    return static, initial_states or [None] * states


def _project_inputs(
    call: LayerCall, x: Tensor, static: Tensor | None, gates: int, *extra_requests: ParamRequest
) -> tuple[Tensor, list[Tensor | None]]:
    """Return the inputs' term of the gates for all steps, and the remaining parameters.

    Those are the recurrent kernel and then the `extra_requests`. They are requested here because a layer asks once.
    """
    settings = call.spec.recurrent_param
    rows = gates * settings.num_output
    filler = settings.weight_filler
    kernel, bias, static_kernel, *other_params = call.request_params(
        ParamRequest("kernel", (rows, math.prod(call.sizes(x)[2:])), filler),
        ParamRequest("bias", (rows,), settings.bias_filler),
        ParamRequest("static_kernel", (rows, math.prod(call.sizes(static)[1:])), filler) if static else None,
        ParamRequest("recurrent_kernel", (rows, settings.num_output), filler),
        *extra_requests,
    )
    projected = call.apply(ops.Dense(-1 if x.rank == 3 else 2), x, kernel, bias)
    if static:
        projected = call.apply(ops.Add(), projected, call.apply(ops.Dense(1), static, static_kernel))
    return projected, other_params


def _hand_on_states(
    call: LayerCall, initial_states: Sequence[Tensor | None], final_states: Sequence[Tensor]
) -> list[Tensor]:
    """Carry the final states to the next call, or return their tops, which exist only with expose_hidden."""
    call.context.builder.write_states(initial_states, final_states)
    settings = call.spec.recurrent_param
    if not settings.expose_hidden:
        return []
    op = ops.Reshape((1, -1, settings.num_output), start=0)
    return [call.apply(op, state) for state in final_states]


@lowers("LSTM")
def lstm(call: LayerCall, x: Tensor, flags: Tensor, *rest: Tensor) -> list[Tensor]:
    units = read_positive_int(call.spec.recurrent_param, "num_output")
    static, initial_states = _split_optional_bottoms(call, x, flags, rest, states=2)
    projected, (kernel,) = _project_inputs(call, x, static, gates=4)

    def reorder_gates(gates: Tensor | None, axis: int) -> Tensor:
        """Turn Caffe's order i, f, o, g into i, f, g, o. The stored blobs keep Caffe's."""
        i_and_f, o, g = call.apply_multi(ops.Split((2 * units, 3 * units), axis), gates)
        return call.apply(ops.Concat(axis), i_and_f, g, o)

    operands = reorder_gates(projected, -1), reorder_gates(kernel, 0), *initial_states, None, flags
    y, *final_states = call.apply_multi(ops.Lstm(time_first=True), *operands)
    return [y, *_hand_on_states(call, initial_states, final_states)]


@lowers("RNN")
def rnn(call: LayerCall, x: Tensor, flags: Tensor, *rest: Tensor) -> list[Tensor]:
    settings = call.spec.recurrent_param
    units = read_positive_int(settings, "num_output")
    static, initial_states = _split_optional_bottoms(call, x, flags, rest, states=1)
    output_kernel = ParamRequest("output_kernel", (units, units), settings.weight_filler)
    output_bias = ParamRequest("output_bias", (units,), settings.bias_filler)
    projected, (kernel, *readout) = _project_inputs(call, x, static, 1, output_kernel, output_bias)
    states, final_state = call.apply_multi(ops.Rnn(time_first=True), projected, kernel, *initial_states, None, flags)
    y = call.apply(ops.Tanh(), call.apply(ops.Dense(), states, *readout))
    return [y, *_hand_on_states(call, initial_states, [final_state])]
