"""LSTM and RNN. Their bottoms are (steps, streams, ...), a flag per step, a static input if any, and exposed states."""

import math
from collections.abc import Sequence

from nnlib.graph import ops
from nnlib.graph.core import Tensor
from translator.caffe.lowering.parameters import Wanted
from translator.caffe.lowering.table import LayerCall, lowers, positive
from translator.common.errors import TranslationError


def _further_bottoms(
    call: LayerCall, x: Tensor, flags: Tensor, rest: Sequence[Tensor], states: int
) -> tuple[Tensor | None, Sequence[Tensor | None]]:
    """Return the static input and the first states, having checked every bottom's shape."""
    settings, sizes = call.spec.recurrent_param, call.sizes(x)
    exposed = states * settings.expose_hidden
    if len(rest) - exposed not in (0, 1):
        raise TranslationError(
            f"it takes {2 + exposed} bottoms, or one more for a static input, not {list(call.spec.bottom)}. "
            "Check their number and expose_hidden"
        )
    if x.rank < 3 or call.sizes(flags) != sizes[:2]:
        raise ValueError(f"it takes (steps, streams, ...) and (steps, streams), not {sizes} and {call.sizes(flags)}")
    static, firsts = rest[0] if len(rest) > exposed else None, rest[len(rest) - exposed :]
    if static and (static.rank < 2 or call.sizes(static)[0] != sizes[1]):
        raise ValueError(
            f"the static input is {call.sizes(static)}, but must have a row for each of {sizes[1]} streams"
        )
    for first in firsts:
        if call.sizes(first) != (wanted := (1, sizes[1], settings.num_output)):
            raise ValueError(f"a first state is {call.sizes(first)}, but must be {wanted}")
    return static, firsts or [None] * states


def _driven(
    call: LayerCall, x: Tensor, static: Tensor | None, gates: int, *more: Wanted
) -> tuple[Tensor, list[Tensor | None]]:
    """Return what the inputs add to the gates at each step; and the recurrent kernel, followed by `more` blobs."""
    settings = call.spec.recurrent_param
    rows, filler = gates * settings.num_output, settings.weight_filler
    kernel, bias, static_kernel, *others = call.params(
        Wanted("kernel", (rows, math.prod(call.sizes(x)[2:])), filler),
        Wanted("bias", (rows,), settings.bias_filler),
        Wanted("static_kernel", (rows, math.prod(call.sizes(static)[1:])), filler) if static else None,
        Wanted("recurrent_kernel", (rows, settings.num_output), filler),
        *more,
    )
    drive = call.apply(ops.Dense(-1 if x.rank == 3 else 2), x, kernel, bias)
    if static:
        drive = call.apply(ops.Add(), drive, call.apply(ops.Dense(1), static, static_kernel))
    return drive, others


def _exposed(call: LayerCall, lasts: Sequence[Tensor]) -> list[Tensor]:
    settings = call.spec.recurrent_param
    op = ops.Reshape((1, -1, settings.num_output), start=0)
    return [call.apply(op, state) for state in lasts if settings.expose_hidden]


@lowers("LSTM")
def lstm(call: LayerCall, x: Tensor, flags: Tensor, *rest: Tensor) -> list[Tensor]:
    units = positive(call.spec.recurrent_param, "num_output")
    static, firsts = _further_bottoms(call, x, flags, rest, states=2)
    drive, (kernel,) = _driven(call, x, static, 4)

    def reordered(gates: Tensor | None, axis: int) -> Tensor:
        """Caffe's order is i, f, o, g. The blobs stay in it, so that they remain Caffe's."""
        input_and_forget, output, candidate = call.apply_for_all(ops.Split((2 * units, 3 * units), axis), gates)
        return call.apply(ops.Concat(axis), input_and_forget, candidate, output)

    operands = reordered(drive, -1), reordered(kernel, 0), *firsts, None, flags
    y, *lasts = call.apply_for_all(ops.Lstm(time_first=True), *operands)
    return [y, *_exposed(call, lasts)]


@lowers("RNN")
def rnn(call: LayerCall, x: Tensor, flags: Tensor, *rest: Tensor) -> list[Tensor]:
    settings = call.spec.recurrent_param
    units = positive(settings, "num_output")
    static, firsts = _further_bottoms(call, x, flags, rest, states=1)
    output_kernel = Wanted("output_kernel", (units, units), settings.weight_filler)
    output_bias = Wanted("output_bias", (units,), settings.bias_filler)
    drive, (kernel, *readout) = _driven(call, x, static, 1, output_kernel, output_bias)
    states, last = call.apply_for_all(ops.Rnn(time_first=True), drive, kernel, *firsts, None, flags)
    return [call.apply(ops.Tanh(), call.apply(ops.Dense(), states, *readout)), *_exposed(call, [last])]
