"""Lowers the convolution layers: plain, transposed, depthwise and separable."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nnlib.common import Array, Padding, spatial_axes
from nnlib.graph import Param, Tensor, ops
from translator.keras.config.network import Slot
from translator.keras.files.era import Era
from translator.keras.layers.activations import activation_of
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, check_spatial, in_ranks, known_size, lowers, rank_of


@dataclass(frozen=True)
class Geometry:
    """The options that all convolution layers share: window, strides, dilation, padding and layout."""

    window: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    mode: str
    channels_last: bool
    theano: bool = False
    keras1_kernels: bool = False

    @classmethod
    def read(cls, options: Options, modes: tuple[str, ...]) -> "Geometry":
        rank = rank_of(options)
        era = options.era
        window = options.sizes("kernel_size", rank)
        stride = options.sizes("strides", rank, 1)
        mode = options.choice("padding", modes, "valid")
        dilation = (1,) * rank
        if options.lists("dilation_rate") or options.kind != "Conv3DTranspose":  # tf.keras saves none for that
            dilation = options.sizes("dilation_rate", rank, 1)
        options.ignore("rank")
        return cls(window, stride, dilation, mode, options.channels_last(rank), era.theano, era.keras1_kernels)

    @property
    def spans(self) -> list[int]:
        return [step * (size - 1) + 1 for size, step in zip(self.window, self.dilation, strict=True)]

    @property
    def padding(self) -> Padding:
        if self.mode == "same":
            return tuple((span // 2, (span - 1) // 2) for span in self.spans) if self.theano else "same"
        if self.mode == "valid":
            return tuple((0, 0) for _ in self.spans)
        return tuple((span - 1, span - 1 if self.mode == "full" else 0) for span in self.spans)

    def conv(self, groups: int) -> ops.Conv:
        return ops.Conv(self.stride, self.padding, self.dilation, groups, self.channels_last)

    def channels(self, x: Tensor) -> int:
        return known_size(check_spatial(x, len(self.window)), -1 if self.channels_last else 1)

    def kernel(self, call: Call, slot: Slot, shape: tuple[int, ...], finish: Callable[[Array], Array]) -> Param:
        """Read a kernel that is (...window, a, b) in today's Keras, and pass it to `finish` as (b, a, ...window)."""
        *window, a, b = shape
        stored = shape
        reversed_already = False
        if self.keras1_kernels and len(window) == 1:
            stored = (*window, 1, a, b)
            if call.stored_shape(slot) not in (stored, None):  # before Keras 1.1
                stored = (b, a, *window, 1)
                reversed_already = True
        elif self.keras1_kernels and not self.channels_last:
            stored = (b, a, *window)
            reversed_already = True

        def convert(array: Array) -> Array:
            return finish((array if reversed_already else np.moveaxis(array, (-1, -2), (0, 1))).reshape(b, a, *window))

        return call.param(slot, stored, convert)

    def flip_if_theano(self, kernel: Array) -> Array:
        """Flip a kernel from Theano, which convolves where every other back end correlates."""
        return np.flip(kernel, tuple(range(2, kernel.ndim))) if self.theano else kernel


_MODES = ("valid", "same", "causal", "full")


def declare_bias(options: Options) -> Slot | None:
    return options.slot("bias") if options.flag("use_bias", True) else None


def _check_ungrouped(options: Options) -> None:
    if options.size("groups", 1) != 1:
        raise options.refusal("groups", "1")


@lowers(*in_ranks("Conv{}D"))
def conv(options: Options) -> Build:
    geometry = Geometry.read(options, _MODES)
    filters = options.size("filters")
    groups = options.size("groups", 1)
    kernel = options.slot("kernel")
    bias = declare_bias(options)
    activate = activation_of(options)
    if filters % groups:
        raise options.refusal("groups", f"a divisor of the {filters} filters")

    def build(call: Call, x: Tensor) -> Tensor:
        shape = (*geometry.window, geometry.channels(x) // groups, filters)
        weights = geometry.kernel(call, kernel, shape, geometry.flip_if_theano)
        return activate(call, call.apply(geometry.conv(groups), x, weights, call.optional_param(bias, (filters,))))

    return build


def _depthwise_kernel(call: Call, slot: Slot, geometry: Geometry, channels: int, multiplier: int) -> Param:
    """Read a depthwise kernel. It needs no flip, since Keras undoes Theano's for these kernels itself."""
    shape = (*geometry.window, channels, multiplier)
    return geometry.kernel(call, slot, shape, lambda kernel: kernel.swapaxes(0, 1).reshape(-1, 1, *geometry.window))


@lowers(*in_ranks("DepthwiseConv{}D", (1, 2)))
def depthwise(options: Options) -> Build:
    geometry = Geometry.read(options, ("valid", "same"))
    multiplier = options.size("depth_multiplier", 1)
    kernel = options.slot("kernel")
    bias = declare_bias(options)
    activate = activation_of(options)
    _check_ungrouped(options)

    def build(call: Call, x: Tensor) -> Tensor:
        channels = geometry.channels(x)
        weights = _depthwise_kernel(call, kernel, geometry, channels, multiplier)
        biases = call.optional_param(bias, (channels * multiplier,))
        return activate(call, call.apply(geometry.conv(channels), x, weights, biases))

    return build


def ignores_dilation(kind: str, era: Era) -> bool:
    """Whether a layer saves its dilation_rate, but does not hand it to the back end."""
    return kind == "SeparableConv2D" and era.standalone and era.version < (2, 0, 9)


@lowers(*in_ranks("SeparableConv{}D", (1, 2)))
def separable(options: Options) -> Build:
    geometry = Geometry.read(options, ("valid", "same", "causal"))
    filters = options.size("filters")
    multiplier = options.size("depth_multiplier", 1)
    depthwise_slot = options.slot("depthwise_kernel")
    pointwise_slot = options.slot("pointwise_kernel")
    bias = declare_bias(options)
    activate = activation_of(options)
    _check_ungrouped(options)
    if ignores_dilation(options.kind, options.era):
        geometry = replace(geometry, dilation=(1,) * len(geometry.window))
    # On Theano, Keras forgets to trim the extra cell that an even window gives here.
    untrimmed = geometry.theano and geometry.mode == "same"
    padding = tuple(span // 2 for span in geometry.spans) if untrimmed else geometry.padding

    def build(call: Call, x: Tensor) -> Tensor:
        channels = geometry.channels(x)
        op = replace(geometry.conv(channels), padding=padding)
        depthwise_kernel = _depthwise_kernel(call, depthwise_slot, geometry, channels, multiplier)
        x = call.name_part("depthwise", call.apply(op, x, depthwise_kernel))
        shape = (*(1 for _ in geometry.window), channels * multiplier, filters)
        weights = geometry.kernel(call, pointwise_slot, shape, geometry.flip_if_theano)
        biases = call.optional_param(bias, (filters,))
        return activate(call, call.apply(ops.Conv(channels_last=geometry.channels_last), x, weights, biases))

    return build


def transposed_op(geometry: Geometry, trims: list[int]) -> ops.ConvTranspose:
    """Return the op whose output is `trims` cells shorter than the full result. A negative trim extends it."""
    pads = []
    extras = []
    for span, trim in zip(geometry.spans, trims, strict=True):
        if geometry.mode == "valid":
            before = 0
        elif geometry.theano:
            before = span // 2
        else:
            before = max(trim, 0) // 2
        pads.append((before, max(trim - before, 0)))
        extras.append(max(before - trim, 0))
    stride = geometry.stride
    dilation = geometry.dilation
    channels_last = geometry.channels_last
    scales_by_stride = trims == [span - step for span, step in zip(geometry.spans, stride, strict=True)]
    if geometry.mode == "same" and scales_by_stride and not geometry.theano:
        return ops.ConvTranspose(stride, "same", 0, dilation, 1, channels_last)
    return ops.ConvTranspose(stride, tuple(pads), tuple(extras), dilation, 1, channels_last)


@lowers(*in_ranks("Conv{}DTranspose"))
def transposed(options: Options) -> Build:
    geometry = Geometry.read(options, ("valid", "same"))
    filters = options.size("filters")
    kernel = options.slot("kernel")
    bias = declare_bias(options)
    activate = activation_of(options)
    rank = len(geometry.window)
    same = geometry.mode == "same"
    _check_ungrouped(options)
    if same and geometry.theano and any(size % 2 == 0 for size in geometry.window):
        raise options.refusal("kernel_size", "odd with 'same' padding on Theano")
    trims = [
        span - step if same else min(span - step, 0) for span, step in zip(geometry.spans, geometry.stride, strict=True)
    ]
    if options.has("output_padding"):
        extras = options.sizes("output_padding", rank, least=0)
        trims = [(span // 2 * 2 if same else 0) - extra for span, extra in zip(geometry.spans, extras, strict=True)]
    # Keras 1 states the output's shape instead.
    output_size = options.raw("output_shape", None)
    if output_size is not None:
        output_size = output_size if isinstance(output_size, list) else []
        output_size = output_size[-3:-1] if geometry.channels_last else output_size[-2:]
        if len(output_size) != rank or not all(isinstance(size, int) for size in output_size):
            raise options.refusal("output_shape", "a shape with two spatial sizes")

    def build(call: Call, x: Tensor) -> Tensor:
        channels = geometry.channels(x)
        op = transposed_op(geometry, trims)
        if output_size:
            sizes = [known_size(x, axis) for axis in spatial_axes(rank + 2, geometry.channels_last)]
            full = [(n - 1) * step + span for n, step, span in zip(sizes, geometry.stride, geometry.spans, strict=True)]
            op = transposed_op(geometry, [whole - size for whole, size in zip(full, output_size, strict=True)])
        if geometry.keras1_kernels:
            shape = (*geometry.window, channels, filters)
            weights = geometry.kernel(call, kernel, shape, lambda array: geometry.flip_if_theano(array).swapaxes(0, 1))
        else:
            weights = geometry.kernel(call, kernel, (*geometry.window, filters, channels), geometry.flip_if_theano)
        return activate(call, call.apply(op, x, weights, call.optional_param(bias, (filters,))))

    return build
