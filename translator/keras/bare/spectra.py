"""Framing and Fourier transforms of real signals, as spectrograms need them.

The graph has no complex type. A spectrum is a dict of its two parts, which only the ops of this file take apart.
Their `dtype` only repeats the type of those parts.
"""

from typing import Any

import numpy as np

from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    apply_op,
    argument_error,
    as_tensor,
    is_complex,
    read_axis,
    read_integer,
    read_integers,
)
from translator.keras.bare.arithmetic import add, multiply, sqrt, square
from translator.keras.bare.axes import expand_axes
from translator.keras.bare.folding import folds
from translator.keras.bare.padding import pad
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call, known_size


@bare("frame", "signal.frame", "", "ExtractSequences", frame_length="sequence_length", frame_step="sequence_stride")
def frame(
    call: Call, x: Any, frame_length: Any, frame_step: Any, pad_end: bool = False, pad_value: Any = 0, axis: Any = -1
) -> Tensor:
    x = as_tensor(call, x)
    length = read_integer("frame_length", frame_length)
    if x.rank < 2 or read_axis(x.rank, axis) != x.rank - 1:
        raise argument_error("axis", axis, "the last one, and not the batch")
    if pad_end:
        x = pad(call, x, [*[[0, 0]] * (x.rank - 1), [0, length - 1]], pad_value)
    others = (1,) * (x.rank - 2)
    op = ops.ExtractPatches((*others, length), (*others, read_integer("frame_step", frame_step)))
    return call.apply(op, expand_axes(call, x, [x.rank]))


@bare("rfft", "signal.rfft", "RFFT")
def rfft(call: Call, x: Any, fft_length: Any = None) -> dict[str, Tensor]:
    """Lower the transform of the last axis as two dense layers. That is cut or padded to `fft_length`."""
    x = as_tensor(call, x)
    size = known_size(x, -1)
    (length,) = [size] if fft_length is None else read_integers("fft_length", fft_length)
    if length < 1:
        raise argument_error("fft_length", length, "at least 1")
    frequencies = length // 2 + 1
    call.budget.spend("Fourier basis", (2, frequencies, size))
    angles = np.outer(np.arange(frequencies), np.arange(size)) % length * (-2 * np.pi / length)
    is_kept = np.arange(size) < length
    bases = {"real": np.cos(angles) * is_kept, "imaginary": np.sin(angles) * is_kept}
    return {part: call.apply(ops.Dense(), x, call.builder.constant(call.name, basis)) for part, basis in bases.items()}


@bare("rfft", "", "", "RFFT")
def keras_rfft(call: Call, x: Any, fft_length: Any = None) -> tuple[Tensor, ...]:
    return tuple(rfft(call, x, fft_length).values())


@bare("stft", "signal.stft")
def stft(
    call: Call, x: Any, frame_length: Any, frame_step: Any, fft_length: Any = None, *, pad_end: bool = False
) -> Any:
    """Lower tf.signal.stft with its default, the Hann window. That is periodic only for an even length."""
    frames = frame(call, x, frame_length, frame_step, pad_end)
    call.budget.spend("window", [frame_length])
    window = np.hanning(frame_length) if frame_length % 2 else np.hanning(frame_length + 1)[:-1]
    next_power_of_two = 1 << (frame_length - 1).bit_length()
    return rfft(call, multiply(call, frames, as_tensor(call, window)), fft_length or next_power_of_two)


@bare("real", "math.real", "Real", dtype="Tout")
def real_part(call: Call, x: Any, dtype: Any = None) -> Any:
    return x["real"] if is_complex(x) else x


@bare("imag", "math.imag", "Imag", dtype="Tout")
def imaginary_part(call: Call, x: Any, dtype: Any = None) -> Any:
    if not is_complex(x):
        raise argument_error("the type", "real", "complex")
    return x["imaginary"]


@folds(abs)
def _absolute(call: Call, x: Any) -> Any:
    return apply_op(call, ops.Absolute(), x)


@bare("abs", "math.abs", "Abs ComplexAbs", "Abs Absolute", dtype="Tout")
def magnitude(call: Call, x: Any, dtype: Any = None) -> Any:
    if not is_complex(x):
        return _absolute(call, x)
    squares = add(call, square(call, x["real"]), square(call, x["imaginary"]))
    # The root of zero would leave NaN in the gradient.
    return apply_op(call, ops.Where(), squares, sqrt(call, apply_op(call, ops.Where(), squares, squares, 1)), 0)
