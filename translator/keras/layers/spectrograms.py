"""Lowers the audio layers, whose Fourier transforms become products with stored matrices."""

import math

import numpy as np

from nnlib.common import Array, show_shape
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.bare import arithmetic, functions, spectra
from translator.keras.bare.padding import pad
from translator.keras.layers.built_in import check_built_in
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, check_spatial, insert_axes, known_size, lowers

_EPSILON = 1e-7
_WINDOWS = {"hann": np.hanning, "hamming": np.hamming}
_MODES = ("log", "magnitude", "psd", "real", "imag", "angle", "stft")


def _to_mel(hertz: Array | float) -> Array:
    return 1127 * np.log1p(np.divide(hertz, 700))


def _mel_filters(bands: int, frequencies: int, nyquist: float, low: float, high: float) -> Array:
    """Return (bands, frequencies): triangles that are evenly spaced in mels. None of them takes frequency 0."""
    mels = _to_mel(np.linspace(0, nyquist, frequencies))
    centers, spacing = np.linspace(_to_mel(low), _to_mel(high), bands + 2, retstep=True)
    return np.maximum(1 - abs(mels - centers[1:-1, None]) / spacing, 0) * (mels > 0)


def _padded_window(name: str | None, length: int, fft_length: int) -> Array:
    """Return a window in the middle of zeros. As TensorFlow's, it is periodic only for an even length."""
    if name is None:
        return np.ones(fft_length)
    window = _WINDOWS[name](length) if length % 2 else _WINDOWS[name](length + 1)[:-1]
    margin = (fft_length - length) // 2
    return np.pad(window, (margin, fft_length - length - margin))


@lowers("MelSpectrogram")
def mel_spectrogram(options: Options) -> Build:
    check_built_in(options, (3,), "fft_length", "sequence_stride", "num_mel_bins", "power_to_db")
    fft_length = options.size("fft_length")
    length = options.size("sequence_length", fft_length)
    if length > fft_length:
        raise options.refusal("sequence_length", "at most fft_length")
    stride = options.size("sequence_stride")
    window = options.choice("window", _WINDOWS, "") if options.has("window") else None
    bands = options.size("num_mel_bins")
    hertz = options.number("sampling_rate") / 2, options.number("min_freq"), options.number("max_freq")
    exponent = options.number("mag_exp")
    in_decibels = options.flag("power_to_db", True)
    top_db = options.number("top_db")
    least_power = options.number("min_power")
    reference = max(abs(options.number("ref_power")), least_power)

    def build(call: Call, x: Tensor) -> Tensor:
        if x.rank != 2:
            raise TranslationError(f"it takes (samples, length), not {show_shape(x.shape)}")
        frequencies = fft_length // 2 + 1
        call.budget.spend("window and mel filters", (bands + 2, frequencies))
        centered = pad(call, call.as_floats(x), [[0, 0], [fft_length // 2] * 2], mode="reflect")
        frames = call.name_part("frames", spectra.frame(call, centered, fft_length, stride))
        taper = call.constant("window", _padded_window(window, length, fft_length).astype("float32"))
        parts = spectra.rfft(call, call.apply(ops.Multiply(), frames, taper)).values()
        power = call.name_part("power", call.apply(ops.Add(), *(arithmetic.square(call, part) for part in parts)))
        if exponent != 2:
            power = arithmetic.power(call, power, exponent / 2)
        filters = call.constant("constant_filters", _mel_filters(bands, frequencies, *hertz).astype("float32"))
        y = call.apply(ops.Dense(), power, filters)
        if in_decibels:
            logs = functions.log(call, arithmetic.clip(call, y, least_power))
            y = arithmetic.rescale(call, logs, 10 / math.log(10), -10 * math.log10(reference))
            # As in Keras, the floor lies below the loudest value of the whole batch.
            loudest = call.apply(ops.Reduce(kind="max", axis=(0, 1, 2)), y)
            y = arithmetic.maximum(call, y, arithmetic.add(call, loudest, -top_db))
        return call.apply(ops.Transpose((0, 2, 1)), y)

    return build


def _combine_parts(call: Call, mode: str, real: Tensor, imaginary: Tensor) -> Tensor:
    """Return what a mode makes of a spectrum, whose frequencies are on axis 1."""
    if mode == "angle":
        return functions.atan2(call, imaginary, real)
    if mode == "stft":
        return call.apply(ops.Concat(1), real, imaginary)
    power = call.apply(ops.Add(), arithmetic.square(call, real), arithmetic.square(call, imaginary))
    if mode == "psd":  # all frequencies but the first and the last also stand for their negatives
        counts = np.pad(np.full(known_size(power, 1) - 2, 2, "float32"), 1, constant_values=1)
        return call.apply(ops.Multiply(), power, call.constant("constant_counts", counts[:, None, None]))
    magnitude: Tensor = arithmetic.sqrt(call, arithmetic.clip(call, power, _EPSILON))
    return magnitude if mode == "magnitude" else call.apply(ops.Log(), magnitude)


@lowers("STFTSpectrogram")
def stft_spectrogram(options: Options) -> Build:
    check_built_in(options, (3,), "mode", "frame_length", "padding")
    options.ignore("window", "periodic", "scaling")  # which only initialise the kernels
    mode = options.choice("mode", _MODES, "")
    length = options.size("frame_length")
    stride = options.size("frame_step", length // 2)
    frequencies = options.size("fft_length", 1 << (length - 1).bit_length()) // 2 + 1
    is_same = options.choice("padding", ("valid", "same"), "") == "same"
    channels_last = options.channels_last(1)
    keeps_channels = options.flag("expand_dims", False)
    stored_parts = [mode] if mode in ("real", "imag") else ["real", "imag"]
    slots = [options.slot(f"{part}_kernel") for part in stored_parts]

    def build(call: Call, x: Tensor) -> Tensor:
        if call.fresh:
            raise TranslationError("its kernels hold the Fourier transform, and cannot start afresh. Give its weights")
        check_spatial(x, 1)
        # Each channel is a row of an image, so the parts are (samples, frequencies, channels, frames).
        image = insert_axes(call, call.apply(ops.Transpose((0, 2, 1)), x) if channels_last else x, 1)
        conv = ops.Conv((1, stride), "same" if is_same else 0)
        kernels = [call.param(slot, (length, 1, frequencies), lambda stored: stored.T[:, None]) for slot in slots]
        parts = [call.apply(conv, image, kernel) for kernel in kernels]
        y = _combine_parts(call, mode, *parts) if len(parts) == 2 else parts[0]
        if keeps_channels:
            return call.apply(ops.Transpose((0, 3, 1, 2) if channels_last else (0, 2, 3, 1)), y)
        if channels_last:
            return call.apply(ops.Flatten(2), call.apply(ops.Transpose((0, 3, 2, 1)), y))
        return call.apply(ops.Flatten(1, 3), call.apply(ops.Transpose((0, 2, 1, 3)), y))

    return build
