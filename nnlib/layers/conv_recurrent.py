"""The convolutional LSTM. It is an LSTM at each position, whose kernel also sees the states of the neighbours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnlib.common import geometry
from nnlib.common.arrays import Array, ArrayShape, Generator, is_on_gpu, namespace
from nnlib.layers import cells
from nnlib.layers.cells import States
from nnlib.layers.recurrent import Steps, backward_through_time, forward_through_time, prepare_steps
from nnlib.reference import convolution
from nnlib.reference.pointwise import NO_RELU

__all__ = ["conv_lstm", "conv_lstm_backward"]

_BLOCK = 2**16
"""The sums that the CPU activates at a time."""


def _by_gate(sums: Array) -> list[Array]:
    """Split (rows, 4 * H) into contiguous arrays. With few filters, arithmetic on a view is slow."""
    rows, width = sums.shape
    by_gate = namespace(sums).ascontiguousarray(sums.reshape(rows, 4, width // 4).swapaxes(0, 1))
    return [by_gate[gate] for gate in range(4)]


@dataclass
class _ConvLstmCell(cells.LstmCell):
    """Each position of each sample has a row in x and in the states."""

    size: ArrayShape

    def __post_init__(self) -> None:
        self._sweeps = geometry.sweeps(self.size, self.kernel.shape[2:], 1, "same", 1)

    def _as_images(self, rows: Array) -> Array:
        return rows.reshape(-1, *self.size, rows.shape[1])

    def forward(self, x: Array, states: States) -> tuple[States, States]:
        """Cache only the sums, so that the gates of a few rows at a time stay in the processor's cache."""
        h_prev, c_prev = states
        xp = namespace(x)
        h_dropped = self._apply_dropout(h_prev)
        sums = self._product(h_dropped, addend=self._as_images(x))
        h, c = xp.empty(c_prev.shape, x.dtype), xp.empty(c_prev.shape, x.dtype)
        block = max(len(x) if is_on_gpu(x) else _BLOCK // x.shape[1], 1)
        for start in range(0, len(x), block):
            rows = slice(start, start + block)
            (h[rows], c[rows]), _ = self._activate(_by_gate(sums[rows]), h_dropped, c_prev[rows])
        return (h, c), (sums, h_dropped, c_prev)

    def _product(self, h: Array, addend: Array | None = None) -> Array:
        product = convolution.forward(self._as_images(h), self.kernel, None, self._sweeps, 1, addend, NO_RELU)
        return product.reshape(len(h), len(self.kernel))

    def backward(self, dstates: States, cache: States) -> tuple[Array, States, States]:
        sums, h_dropped, c_prev = cache
        return super().backward(dstates, self._activate(_by_gate(sums), h_dropped, c_prev)[1])

    def _product_backward(self, dout: Array) -> Array:
        dh = convolution.backward_data(self._as_images(dout), self.kernel, None, self._sweeps, 1)
        return dh.reshape(len(dout), self.kernel.shape[1])

    def weight_gradients(self, *terms: Array) -> tuple[Array | None, ...]:
        dx, h_dropped = map(self._as_images, terms)
        return (convolution.backward_kernel(dx, h_dropped, self._sweeps, 1),)


@dataclass
class ConvSteps:
    """The steps of an LSTM whose samples are the positions of the real samples."""

    steps: Steps
    samples: int
    size: ArrayShape

    def to_images(self, sequence: Array) -> Array:
        """Go from (T, N * positions, C) to (N, T, ...size, C)."""
        return sequence.reshape(len(sequence), self.samples, *self.size, sequence.shape[-1]).swapaxes(0, 1)

    def to_image(self, state: Array) -> Array:
        return state.reshape(self.samples, *self.size, state.shape[-1])


def _to_rows(sequence: Array) -> Array:
    """Go from (N, T, ...size, C) to (T, N * positions, C)."""
    samples, length, *size, channels = sequence.shape
    return sequence.swapaxes(0, 1).reshape(length, samples * math.prod(size), channels)


def _state_to_rows(state: Array | None) -> Array | None:
    return None if state is None else state.reshape(-1, state.shape[-1])


def conv_lstm(
    x: Array,
    kernel: Array,
    h: Array | None = None,
    c: Array | None = None,
    mask: Array | None = None,
    *,
    activation: str = "tanh",
    gate: str = "sigmoid",
    slope: float = 0.2,
    backwards: bool = False,
    dropout: float = 0.0,
    training: bool = False,
    rng: Generator | None = None,
) -> tuple[Array, Array, Array, ConvSteps]:
    """Run `lstm` over images, with a convolution of "same" padding as the product of the kernel and the state.

    x is the input after its own convolution: (N, T, ...size, 4 * H). kernel: (4 * H, H, ...window); h and c:
    (N, ...size, H); mask: (N, T), or (N, T, ...size) with a number for each position.
    """
    if x.ndim != kernel.ndim + 1:
        raise ValueError(f"a kernel of {kernel.shape} does not fit an input of {x.shape}")
    size = x.shape[2:-1]
    state_shape = (len(x), *size, kernel.shape[1])
    for state in h, c:
        if state is not None and state.shape != state_shape:
            raise ValueError(f"a first state has shape {state.shape}, but must have {state_shape}")
    if mask is not None:
        if mask.shape not in (x.shape[:2], x.shape[:-1]):
            raise ValueError(f"a mask has shape {mask.shape}, but must have {x.shape[:2]} or {x.shape[:-1]}")
        per_position = mask.reshape(*mask.shape, *(1,) * (x.ndim - mask.ndim))
        mask = _to_rows(namespace(x).broadcast_to(per_position, (*x.shape[:-1], 1)))[..., 0]
    first_states = [_state_to_rows(h), _state_to_rows(c)]
    steps = prepare_steps(_to_rows(x), kernel, 4, first_states, [mask, None], backwards, time_first=True)
    functions = cells.get_activation(activation, slope), cells.get_activation(gate, slope)
    cell = _ConvLstmCell(kernel, steps.draw_dropout_mask(dropout, training, rng), *functions, size)
    y, (h, c) = forward_through_time(steps, cell)
    cache = ConvSteps(steps, len(x), size)
    return cache.to_images(y), cache.to_image(h), cache.to_image(c), cache


def conv_lstm_backward(douts: Sequence[Array | None], steps: ConvSteps) -> tuple[Array | None, ...]:
    """Return the gradients of `conv_lstm`: (dx, dkernel, dh, dc), from a gradient or None per result."""
    dy, *dlast_states = douts
    in_rows = [None if dy is None else _to_rows(dy), *map(_state_to_rows, dlast_states)]
    dx, dkernel, *dfirst_states = backward_through_time(in_rows, steps.steps)
    assert dx is not None
    return steps.to_images(dx), dkernel, *(None if d is None else steps.to_image(d) for d in dfirst_states)
