"""Lowers the layers that augment images in training, as the Keras that saved them does."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.layers.built_in import check_built_in
from translator.keras.layers.images import SINCE, TargetSize, read_channels_last, read_target_size
from translator.keras.layers.noise import apply_noise, warn_if_always_random
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, lowers
from translator.model.builder import Builder

Range = tuple[float, float]

_NOT_IMPLEMENTED = {
    **dict.fromkeys(("RandomHeight", "RandomWidth"), (SINCE, "factor")),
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
"""For each class, the version that brought it and an option that it always saves. All are the identity in inference."""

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

_FLIP_MODES = {"horizontal": "horizontal", "vertical": "vertical", "horizontal_and_vertical": "each"}

_seeded = WeakKeyDictionary[Builder, dict[tuple[str, str], str]]()
"""For each graph, the first layer of each class and seed."""


def _leave_out(call: Call, options: Options, reason: str = "") -> None:
    """Say that the layer does in training what it does in inference."""
    if call.training:
        raise TranslationError(f"it is called with training=True, but its augmentation is not implemented{reason}")
    if call.training is None:
        call.warnings.append(
            f"Training does not augment in layer {call.name!r}: {options.kind} is not implemented{reason}, and always "
            "does what it does in prediction"
        )


def _find_obstacle(options: Options, op: ops.Augmentation, x: Tensor) -> str:
    if isinstance(op, ops.RandomWarp) and options.era.version < (2, 4):  # whose factors meant something else
        return f" for {options.era.label}"
    if x.rank != 4:
        return f" for an input of {x.rank} axes, which is no batch of images"
    return " for integers" if x.dtype is DType.INTEGER else ""


def _warn_of_same_seed(call: Call, options: Options) -> None:
    """Equal seeds are Keras's way to move an image and its mask alike."""
    if not options.has("seed") or call.training is False:
        return
    first = _seeded.setdefault(call.builder, {}).setdefault((options.kind, str(options.raw("seed"))), call.name)
    if first != call.name:
        call.warnings.append(
            f"Layers {first!r} and {call.name!r} have one seed, so Keras gives them the same draws. Here each has its "
            "own. To change two images alike, concatenate them before one such layer"
        )


def _cast_input(call: Call, options: Options, x: Tensor) -> Tensor:
    keep_integers = _KEEP_INTEGERS_IN_KERAS_3 if options.era.version >= (3,) else _KEEP_INTEGERS
    return x if options.kind in keep_integers else call.as_floats(x)


def _read_pair(options: Options, key: str, of_number: Callable[[float], Range] | None = None) -> Range:
    values = options.array(key)
    if not np.isfinite(values).all() or values.shape not in ([(), (2,)] if of_number else [(2,)]):
        raise options.refusal(key, "a number or two" if of_number else "two numbers")
    # The shortest decimals, since a list may have been saved in float32.
    numbers = [float(str(value)) for value in values.astype("float32").ravel()]
    return of_number(numbers[0]) if of_number and not values.ndim else (numbers[0], numbers[1])


def _to_range(*limits: float) -> Range:
    """Sort the two limits, and drop the rounding of the arithmetic that gave them."""
    low, high = sorted(float(f"{limit:.12g}") + 0.0 for limit in limits)
    return low, high


def _read_factor(options: Options, key: str, scale: float = 1, offset: float = 0) -> Range:
    """Read a factor, where one number stands for as much either way."""
    return _to_range(*(offset + scale * limit for limit in _read_pair(options, key, lambda most: (-most, most))))


def _read_warping(options: Options) -> dict[str, Any]:
    options.ignore("value_range")  # which a RandomRotation saves up to Keras 3.5, and never uses
    return {
        "nearest": options.choice("interpolation", ("bilinear", "nearest"), "bilinear") == "nearest",
        "fill_mode": options.choice("fill_mode", ("constant", "nearest", "reflect", "wrap"), "reflect"),
        "fill_value": options.number("fill_value", 0.0),
        "channels_last": read_channels_last(options),
    }


def _check_class(options: Options, key: str, since: tuple[int, ...] = SINCE) -> None:
    check_built_in(options, since, key)
    options.ignore("bounding_box_format")


def _augment(options: Options, op: ops.Augmentation, obstacle: str = "") -> Build:
    def build(call: Call, x: Tensor) -> Tensor:
        x = _cast_input(call, options, x)
        if reason := obstacle or _find_obstacle(options, op, x):
            _leave_out(call, options, reason)
            return x
        _warn_of_same_seed(call, options)
        return apply_noise(call, op, x)

    return build


@lowers("RandomFlip")
def random_flip(options: Options) -> Build:
    _check_class(options, "mode")
    mode = _FLIP_MODES[options.choice("mode", _FLIP_MODES, "")]
    # From Keras 3.6 on, which is the first to save a layout, one draw decides both directions.
    draws_once = options.has("data_format") if options.era.version_is_guessed else options.era.version >= (3, 6)
    mode = "both" if mode == "each" and draws_once else mode
    return _augment(options, ops.RandomFlip(mode, channels_last=read_channels_last(options)))


@lowers("RandomRotation")
def random_rotation(options: Options) -> Build:
    _check_class(options, "factor")
    op = ops.RandomRotation(_read_factor(options, "factor", scale=360), **_read_warping(options))
    # There it draws an angle for each channel in place of each image.
    miscounts = not op.channels_last and options.era.version < (3, 8)
    return _augment(options, op, f" with channels first for {options.era.label}" if miscounts else "")


@lowers("RandomZoom")
def random_zoom(options: Options) -> Build:
    _check_class(options, "height_factor")
    height = _read_factor(options, "height_factor", offset=1)
    width = _read_factor(options, "width_factor", offset=1) if options.has("width_factor") else None
    return _augment(options, ops.RandomZoom(height, width, **_read_warping(options)))


@lowers("RandomTranslation")
def random_translation(options: Options) -> Build:
    _check_class(options, "height_factor")
    height, width = (_read_factor(options, key) for key in ("height_factor", "width_factor"))
    return _augment(options, ops.RandomTranslation(height, width, **_read_warping(options)))


@lowers("RandomContrast")
def random_contrast(options: Options) -> Build:
    _check_class(options, "factor")
    version = options.era.version
    has_range = options.has("value_range")  # from Keras 3.8 on
    is_reworked = version >= (3, 6) or (options.era.version_is_guessed and has_range)
    less, more = _read_pair(options, "factor", lambda most: (0 if is_reworked else most, most))
    value_range = _read_pair(options, "value_range") if has_range else (0.0, 255.0)
    op = ops.RandomContrast(
        _to_range(1 - less, 1 + more),
        value_range if version >= (2, 9) else None,
        shared=not (is_reworked or (2, 9) <= version < (2, 12)),
        channels_last=options.channels_last(2) if is_reworked else read_channels_last(options),
    )
    is_unknown = options.era.version_is_guessed and not has_range
    return _augment(options, op, " for a file that names no version of Keras 3" if is_unknown else "")


@lowers("RandomBrightness")
def random_brightness(options: Options) -> Build:
    _check_class(options, "factor", since=(2, 9))
    options.ignore("data_format")
    low, high = _to_range(*_read_pair(options, "value_range"))
    return _augment(options, ops.RandomBrightness(_read_factor(options, "factor", scale=high - low), (low, high)))


def _crop_for_inference(call: Call, x: Tensor, target: TargetSize, version: tuple[int, ...]) -> Tensor:
    """Do what RandomCrop does in inference, which has changed three times."""
    if version >= (3, 8):
        return x
    x = call.as_floats(x)
    if version >= (3, 6):
        return target.resize(call, target.crop(call, x, target.size, target.center_offsets(x, target.aspect_sizes(x))))
    if version >= (2, 7):
        return target.crop_and_resize(call, x)
    height, width = target.size_of(x)
    new_height, new_width = target.size
    cover = max(height * new_width // width, new_height), max(width * new_height // height, new_width)
    return target.crop(call, TargetSize(cover, target.channels_last).resize(call, x), target.size)


@lowers("RandomCrop")
def random_crop(options: Options) -> Build:
    target = read_target_size(options)
    version = options.era.version
    if options.era.version_is_guessed:
        raise TranslationError("it differs between versions of Keras 3, and the file names none. Save the whole model")
    op = ops.RandomCrop(
        target.size,
        shared=not (2, 10) <= version < (2, 12),
        center_if_tight=version >= (3, 6),
        channels_last=target.channels_last,
    )

    def build(call: Call, x: Tensor) -> Tensor:
        keeps_whole = version >= (3, 8)
        x = x if keeps_whole and not call.training else call.as_floats(x)
        sizes = x.shape[1:3] if target.channels_last else x.shape[2:]
        if call.training is False or sizes == target.size:
            return _crop_for_inference(call, x, target, version)
        is_too_small = any(old is not None and old < new for old, new in zip(sizes, target.size, strict=False))
        if is_too_small and not keeps_whole:  # it then resizes in both modes
            return _crop_for_inference(call, x, target, version)
        reason = " for images that are smaller than the crop" if is_too_small else _find_obstacle(options, op, x)
        if options.era.keeps_sizes and call.training is None:
            reason = reason or " where a later layer or an output needs the size of the whole image"
        if reason:
            _leave_out(call, options, reason)
            return _crop_for_inference(call, x, target, version)
        _warn_of_same_seed(call, options)
        warn_if_always_random(call)
        if call.training or keeps_whole:
            return call.apply(replace(op, training=call.training), x)
        return call.apply(op, x, call.name_part("center", _crop_for_inference(call, x, target, version)))

    return build


@lowers(*_NOT_IMPLEMENTED)
def other_augmentation(options: Options) -> Build:
    check_built_in(options, *_NOT_IMPLEMENTED[options.kind])
    options.ignore(*_TRAINING_OPTIONS)

    def build(call: Call, x: Tensor) -> Tensor:
        _leave_out(call, options)
        return _cast_input(call, options, x)

    return build
