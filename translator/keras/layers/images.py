"""Lowers the image preprocessing layers: those that resize or crop, and those that augment in training."""

from dataclasses import dataclass

import numpy as np

from nnlib.common import DType, spatial_axes
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.bare.arithmetic import divide_no_nan
from translator.keras.layers.built_in import check_built_in, version_is_guessed
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, check_spatial, identity, known_size, lowers

Sizes = tuple[int, ...]

_SINCE = (2, 3)
_AUGMENTATIONS = {
    "RandomFlip": (_SINCE, "mode"),
    "RandomTranslation": (_SINCE, "height_factor"),
    "RandomZoom": (_SINCE, "height_factor"),
    **dict.fromkeys(("RandomContrast", "RandomHeight", "RandomRotation", "RandomWidth"), (_SINCE, "factor")),
    "RandomBrightness": ((2, 9), "factor"),
    "RandomShear": ((3,), "x_factor"),
    "RandomColorJitter": ((3,), "value_range"),
    "Equalization": ((3,), "bins"),
    "MixUp": ((3,), "alpha"),
    "Mosaic": ((3,), "offset"),
    "Solarization": ((3,), "threshold_factor"),
    **dict.fromkeys(
        (
            "AugMix", "CutMix", "RandAugment", "RandomColorDegeneration", "RandomElasticTransform", "RandomErasing",
            "RandomGaussianBlur", "RandomGrayscale", "RandomHue", "RandomInvert", "RandomPerspective",
            "RandomPosterization", "RandomSaturation", "RandomSharpness",
        ),
        ((3,), "factor"),
    ),
}  # fmt: skip
"""Each is the identity in inference. With the version that brought it, and an option that it always saves."""

_KEEP_INTEGERS = ("RandomHeight", "RandomWidth")
_KEEP_INTEGERS_IN_KERAS_3 = (
    "Equalization", "MixUp", "RandomBrightness", "RandomColorDegeneration", "RandomColorJitter", "RandomContrast",
    "RandomGrayscale", "RandomHue", "RandomInvert", "RandomPosterization", "RandomSaturation",
)  # fmt: skip
"""The other augmentations cast their input to floats, even in inference."""

_TRAINING_OPTIONS = (
    "addition_factor", "all_ops", "alpha", "bounding_box_format", "brightness_factor", "chain_depth", "contrast_factor",
    "data_format", "factor", "fill_mode", "fill_value", "height_factor", "hue_factor", "interpolation", "kernel_size",
    "mode", "num_chains", "num_ops", "offset", "saturation_factor", "scale", "sigma", "threshold_factor", "value_range",
    "width_factor", "x_factor", "y_factor", "bins",
)  # fmt: skip


@dataclass(frozen=True)
class _TargetSize:
    """The height and width that a layer gives its images."""

    size: Sizes
    channels_last: bool

    def size_of(self, x: Tensor) -> Sizes:
        return tuple(known_size(check_spatial(x, 2), axis) for axis in spatial_axes(4, self.channels_last))

    def aspect_sizes(self, x: Tensor) -> Sizes:
        """Return the height that suits the width of `x`, and the width that suits its height."""
        (height, width) = self.size_of(x)
        (new_height, new_width) = self.size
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


def _read_target_size(options: Options) -> _TargetSize:
    check_built_in(options, _SINCE, "height", "width")
    options.ignore("bounding_box_format")
    layout = options.choice("data_format", ("channels_last", "channels_first"), "channels_last")
    return _TargetSize((options.size("height"), options.size("width")), layout == "channels_last")


@lowers("Resizing")
def resizing(options: Options) -> Build:
    target = _read_target_size(options)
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
    target = _read_target_size(options)

    def build(call: Call, x: Tensor) -> Tensor:
        x = call.as_floats(x)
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


def _inference_only(options: Options, in_inference: Build, keeps_integers: bool = False) -> Build:
    """Return a builder that always does what the layer does in inference, and warn of that."""
    options.warnings.append(f"Training does not augment: {options.kind} always does what it does in prediction")

    def build(call: Call, x: Tensor) -> Tensor:
        if call.training:
            raise TranslationError("it is called with training=True, and random augmentation is not implemented")
        result: Tensor = in_inference(call, x if keeps_integers else call.as_floats(x))
        return result

    return build


@lowers(*_AUGMENTATIONS)
def augmentation(options: Options) -> Build:
    check_built_in(options, *_AUGMENTATIONS[options.kind])
    options.ignore(*_TRAINING_OPTIONS)
    keep_integers = _KEEP_INTEGERS_IN_KERAS_3 if options.era.version >= (3,) else _KEEP_INTEGERS
    return _inference_only(options, identity, options.kind in keep_integers)


@lowers("RandomCrop")
def random_crop(options: Options) -> Build:
    """Lower RandomCrop as it behaves in inference, which has changed three times."""
    target = _read_target_size(options)
    version = options.era.version
    if version_is_guessed(options.era):
        raise TranslationError("it differs between versions of Keras 3, and the file names none. Save the whole model")

    def resize_then_crop(call: Call, x: Tensor) -> Tensor:
        (height, width) = target.size_of(x)
        (new_height, new_width) = target.size
        cover = max(height * new_width // width, new_height), max(width * new_height // height, new_width)
        return target.crop(call, _TargetSize(cover, target.channels_last).resize(call, x), target.size)

    def crop_off_center(call: Call, x: Tensor) -> Tensor:
        return target.resize(call, target.crop(call, x, target.size, target.center_offsets(x, target.aspect_sizes(x))))

    if version >= (3, 8):
        return _inference_only(options, identity, keeps_integers=True)
    if version >= (3, 6):
        return _inference_only(options, crop_off_center)
    return _inference_only(options, target.crop_and_resize if version >= (2, 7) else resize_then_crop)
