"""The flags that say how images become numbers."""

from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from nnlib.data.image_options import RESIZE_METHODS, ImageOptions, ResizeOption
from nnlib.data.preprocessing import NORMALIZATIONS


def _parse_numbers(text: str) -> tuple[float, ...] | None:
    try:
        return tuple(float(Fraction(part)) for part in text.strip("[]() ").split(","))
    except (ValueError, ArithmeticError):
        return None


def _parse_mean(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | Path | None:
    if text is None:
        return None
    if numbers := _parse_numbers(text):
        return numbers
    if not Path(text).is_file():
        raise click.BadParameter(f"{text!r} is neither a file nor numbers such as 104,117,123")
    return Path(text)


def _parse_scale(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    factors = _parse_numbers(text)
    if factors is None or 0 in factors:
        raise click.BadParameter(f"{text!r} must be a number other than 0, such as 0.017 or 1/255, or one per channel")
    return factors


def _parse_resize(context: click.Context, option: click.Parameter, text: str | None) -> ResizeOption | None:
    try:
        return None if text is None else ResizeOption.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_FLAGS = [
    click.option(
        "--preprocess",
        type=click.Choice(list(NORMALIZATIONS)),
        help="How images become numbers. raw: RGB from 0 to 255. unit: RGB from 0 to 1. tf, caffe, torch: those "
        "modes of Keras's preprocess_input. [default: as in training, else Caffe's transform_param, else 0 to 255, as "
        "BGR for Caffe]",
    ),
    click.option(
        "--mean",
        metavar="FILE|B,G,R",
        callback=_parse_mean,
        help="Subtract this from pixels of 0 to 255 instead: a .binaryproto or .npy image, or numbers in the model's "
        "order of channels.",
    ),
    click.option(
        "--scale", metavar="FACTOR", callback=_parse_scale, help="Then multiply by this instead, as in 0.017 or 1/255."
    ),
    click.option(
        "--resize",
        metavar="HxW,METHOD",
        callback=_parse_resize,
        help="A size for images, a method, both, or the word none. After a size, the centre is cropped to fit the "
        f"model. The methods are {', '.join(RESIZE_METHODS)}. [default: as in training, else the source's size; opencv "
        "for Caffe; for Keras, tensorflow to train and nearest to predict]",
    ),
]


def image_options(command: Callable[..., None]) -> Callable[..., None]:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def pop_image_options(options: dict[str, Any]) -> ImageOptions:
    return ImageOptions(*map(options.pop, ("preprocess", "mean", "scale", "resize")))
