"""Lowers the image preprocessing layers that do the same in training and in inference."""

from dataclasses import dataclass

import numpy as np

from nnlib.common import DType, spatial_axes
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.bare.arithmetic import divide_no_nan
from translator.keras.layers.built_in import check_built_in
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, check_spatial, known_size, lowers

Sizes = tuple[int, ...]

SINCE = (2, 3)


@dataclass(frozen=True)
class TargetSize:
    """The height and width that a layer gives its images."""

    size: Sizes
    channels_last: bool

    def size_of(self, x: Tensor) -> Sizes:
        return tuple(known_size(check_spatial(x, 2), axis) for axis in spatial_axes(4, self.channels_last))

    def aspect_sizes(self, x: Tensor) -> Sizes:
        """Return the height that suits the width of `x`, and the width that suits its height."""
        height, width = self.size_of(x)
        new_height, new_width = self.size
        return max(width * new_height // new_width, 1), max(height * new_width // new_height, 1)

    def center_offsets(self, x: Tensor, size: Sizes) -> Sizes:
        """Return where a central window of that size starts."""
        return tuple(max(old - new, 0) // 2 for old, new in zip(self.size_of(x), size, strict=True))

    def crop(self, call: Call, x: Tensor, size: Sizes, starts: Sizes | None = None) -> Tensor:
        """Crop to a window, as far as it lies within `x`. By default it is the central one."""
        places = zip(self.size_of(x), starts or self.center_offsets(x, size), size, strict=True)
        margins = tuple((start, max(old - start - new, 0)) for old, start, new in places)
        return call.apply(ops.Crop(margins, channels_last=self.channels_last), x) if any(map(any, margins)) else x

    def pad_to_aspect(self, call: Call, x: Tensor, fill: float) -> Tensor:
        """Pad to the target's aspect ratio. Keras adds the same to both sides, and so leaves out an odd cell."""
        margins = [max(new - old, 0) // 2 for old, new in zip(self.size_of(x), self.aspect_sizes(x), strict=True)]
        if not any(margins):
            return x
        pad = ops.Pad(tuple((margin, margin) for margin in margins), channels_last=self.channels_last)
        if not fill:
            return call.apply(pad, x)
        return call.apply(ops.Rescale(shift=fill), call.apply(pad, call.apply(ops.Rescale(shift=-fill), x)))

    def resize(self, call: Call, x: Tensor, nearest: bool = False) -> Tensor:
        if tuple(check_spatial(x, 2).shape[axis] for axis in spatial_axes(4, self.channels_last)) == self.size:
            return x
        return call.apply(ops.Resize(self.size, nearest, channels_last=self.channels_last), x)

    def resize_and_round(self, call: Call, x: Tensor) -> Tensor:
        """Resize to integers. Many results lie near a half, so at fixed sizes each step is TensorFlow's own."""
        axes = spatial_axes(4, self.channels_last)
        if any(check_spatial(x, 2).shape[axis] is None for axis in axes):
            x = self.resize(call, x)
        for axis, new in reversed(list(zip(axes, self.size, strict=True))):
            old = known_size(x, axis)
            if old == new:
                continue
            call.budget.spend("resizing table", (3, new))
            places = (np.arange(new, dtype="float32") + 0.5) * (np.float32(old) / np.float32(new)) - 0.5
            low, high = (
                call.apply(ops.Gather(axis), x, call.tensor(cells.clip(0, old - 1).astype("int64")))
                for cells in (np.floor(places), np.ceil(places))
            )
            shares = call.tensor((places - np.floor(places)).reshape(-1, *(1,) * (3 - axis)))
            x = call.apply(ops.Add(), low, call.apply(ops.Multiply(), call.apply(ops.Subtract(), high, low), shares))
        return call.as_integers(call.apply(ops.Rounded("even"), x))

    def crop_and_resize(self, call: Call, x: Tensor, nearest: bool = False) -> Tensor:
        """Resize the largest central window that has the target's aspect ratio."""
        return self.resize(call, self.crop(call, x, self.aspect_sizes(x)), nearest)


def _check_not_randomly_cropped(call: Call, x: Tensor) -> None:
    """Name the cause of a free size that --input-shape would not fix."""
    crops = (node for node in call.builder.nodes if isinstance(node.op, ops.RandomCrop))
    crop = next((node for node in crops if None in node.results[0].shape[1:]), None)
    if crop and None in x.shape[1:] and None not in crop.present[0].shape[1:]:
        raise TranslationError(
            f"it needs the size of its input, but layer {crop.layer!r} crops only in training. Put a Resizing "
            "between the two, or take that layer out"
        )


def read_channels_last(options: Options) -> bool:
    """A layer that saves no layout takes its channels last, whatever the global setting is."""
    return options.choice("data_format", ("channels_last", "channels_first"), "channels_last") == "channels_last"


def read_target_size(options: Options) -> TargetSize:
    check_built_in(options, SINCE, "height", "width")
    options.ignore("bounding_box_format")
    return TargetSize((options.size("height"), options.size("width")), read_channels_last(options))


@lowers("Resizing")
def resizing(options: Options) -> Build:
    target = read_target_size(options)
    nearest = options.choice("interpolation", ("bilinear", "nearest"), "bilinear") == "nearest"
    crops = options.flag("crop_to_aspect_ratio", False)
    pads = options.flag("pad_to_aspect_ratio", False)
    options.choice("fill_mode", ("constant",), "constant")
    fill = options.number("fill_value", 0.0)
    if nearest:
        options.ignore("antialias")

    def build(call: Call, x: Tensor) -> Tensor:
        rounds = not nearest and options.era.version >= (3, 6) and x.dtype is DType.INTEGER
        if not nearest or options.era.version < (3,):
            x = call.as_floats(x)
        if crops or pads:
            _check_not_randomly_cropped(call, x)
        if crops:
            x = target.crop(call, x, target.aspect_sizes(x))
        elif pads:
            x = target.pad_to_aspect(call, x, fill)
        if not rounds:
            return target.resize(call, x, nearest)
        call.warnings.append(
            f"Layer {call.name!r} rounds its result to integers, as {options.era.label} does. In DML, or at a free "
            "size, a value that lies halfway between two of them can round the other way"
        )
        return target.resize_and_round(call, x)

    return build


@lowers("CenterCrop")
def center_crop(options: Options) -> Build:
    target = read_target_size(options)

    def build(call: Call, x: Tensor) -> Tensor:
        x = call.as_floats(x)
        _check_not_randomly_cropped(call, x)
        fits = all(old >= new for old, new in zip(target.size_of(x), target.size, strict=True))
        return target.crop(call, x, target.size) if fits else target.crop_and_resize(call, x)

    return build


@lowers("AutoContrast")
def auto_contrast(options: Options) -> Build:
    check_built_in(options, (3,), "value_range")
    options.ignore("data_format", "bounding_box_format")  # Keras takes axes 1 and 2 in either layout
    value_range = options.array("value_range")
    if value_range.shape != (2,):
        raise options.refusal("value_range", "two numbers")
    low, high = map(float, value_range)

    def build(call: Call, x: Tensor) -> Tensor:
        x = call.as_floats(check_spatial(x, 2))
        least, most = (call.apply(ops.Reduce(kind=kind, axis=(1, 2), keepdims=True), x) for kind in ("min", "max"))
        spread = call.name_part("spread", call.apply(ops.Subtract(), most, least))
        shares = divide_no_nan(call, call.apply(ops.Subtract(), x, least), spread)
        return call.apply(ops.Where(), spread, call.apply(ops.Rescale(high - low, low), shares), x)

    return build
