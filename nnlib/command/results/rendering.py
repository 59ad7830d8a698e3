"""Turning an image-shaped output into pixels, by one of the rules of --pixels."""

import colorsys
import math
from typing import Self

import numpy as np
from PIL import Image

from nnlib.command.results.semantics import OutputSemantics, classes_of
from nnlib.common.arrays import Array
from nnlib.common.dtypes import is_integer
from nnlib.data.preprocessing import NORMALIZATIONS, PILLOW_MODES, PixelNormalization, Preprocessing

PIXEL_RULES = ("input", *NORMALIZATIONS, "stretch", "classes")

_GOLDEN_RATIO = (1 + 5**0.5) / 2  # as a step, it keeps any number of hues apart
_COLOURS = [colorsys.hsv_to_rgb(i * _GOLDEN_RATIO % 1, 0.85, 1 - 0.2 * (i % 3)) for i in range(255)]
_PALETTE = bytes(3) + bytes(round(255 * level) for colour in _COLOURS for level in colour)


def colour_of(class_number: int) -> tuple[int, ...]:
    """Return the class's colour in the palette, but never the background's black."""
    start = 3 + 3 * ((class_number - 1) % len(_COLOURS))
    return tuple(_PALETTE[start : start + 3])


class ImageRenderer:
    """Renders one output's samples as images, and keeps count of their range and of the clipped values."""

    def __init__(
        self, output: OutputSemantics, channels: int, rule: str, normalization: PixelNormalization, label_count: int = 0
    ) -> None:
        self.output = output
        self._channels = channels
        self._rule = rule
        self._normalization = normalization
        self._is_binary_score = channels == 1 and label_count == 2
        self._low = math.inf
        self._high = -math.inf
        self._clipped_count = 0
        self._value_count = 0

    @classmethod
    def choose(
        cls,
        output: OutputSemantics,
        channels: int,
        rule: str | None,
        preprocessing: Preprocessing | None,
        bgr: bool,
        label_count: int,
    ) -> Self:
        """Return the renderer for `rule`, or the default. That ignores the values, so a run's images are drawn alike.

        `preprocessing` is what was done to the input, if it came as images, and `bgr` the order of its colours.
        """
        is_like_input = preprocessing is not None and preprocessing.channels == channels
        if rule is None:
            is_picture = channels in (1, 3) or is_like_input
            has_scores = channels > 1 and (output.activation == "softmax" or channels == label_count or not is_picture)
            if has_scores or output.argmax_classes:
                rule = "classes"
            elif output.activation == "sigmoid":
                return cls(output, channels, "unit", PixelNormalization(bgr, scale=NORMALIZATIONS["unit"].scale))
            else:
                rule = "input" if is_like_input else "stretch"
        what = f"output {output.name!r} has {channels} {'channels' if channels > 1 else 'channel'}"
        if rule != "classes" and channels not in PILLOW_MODES:
            raise ValueError(f"{what}, and a picture 1, 3 or 4. Only --pixels classes can show it")
        if rule == "input" and not is_like_input:
            raise ValueError(f"{what}, and --pixels input needs image files that are read with as many")
        if preprocessing and rule == "input":
            normalization = preprocessing.normalization
        else:
            normalization = NORMALIZATIONS.get(rule, PixelNormalization(bgr))
        normalization.check_channels(channels)
        return cls(output, channels, rule, normalization, label_count)

    def render(self, values: Array) -> Image.Image:
        """Return the image of one sample, which is (height, width, channels)."""
        low, high = values.min().item(), values.max().item()
        if not math.isfinite(high - low):
            raise ValueError(f"output {self.output.name!r} holds NaN or infinity, which no pixel can show")
        self._low = min(self._low, low)
        self._high = max(self._high, high)
        if self._rule == "classes":
            scores = self.output.to_probability(values) if self._is_binary_score else values
            return self._render_classes(classes_of(scores))
        if self._rule == "stretch":
            # Large integers are subtracted before they are rounded. Read as unsigned, a difference cannot overflow.
            offsets = (values - low).astype("uint64") if is_integer(values) else values.astype("float64") - low
            values = offsets * (255 / (high - low or 1))
        with np.errstate(over="ignore"):
            levels = np.rint(self._normalization.denormalize(values))
        pixels = levels.clip(0, 255)
        self._clipped_count += int((pixels != levels).sum())
        self._value_count += levels.size
        return Image.fromarray((pixels if self._channels > 1 else pixels[..., 0]).astype("uint8"))

    def _render_classes(self, classes: Array) -> Image.Image:
        """Return an image whose pixels are the classes' numbers, coloured by a palette where they fit in 8 bits."""
        if classes.min() < 0 or classes.max() >= 2**16:
            span = f"{classes.min()} to {classes.max()}"
            raise ValueError(f"output {self.output.name!r} gives the classes {span}, and a PNG holds 0 to 65,535")
        if max(self._channels - 1, classes.max()) > 255:
            return Image.fromarray(classes.astype("uint16"))
        image = Image.fromarray(classes.astype("uint8"))
        image.putpalette(_PALETTE)
        return image

    def describe(self) -> str:
        if self._rule == "classes":
            rule = "each pixel is the number of its class"
        elif self._rule == "stretch":
            rule = "each is stretched from its least number to its greatest"
        else:
            rule = f"its numbers are taken as {self._normalization.describe(self._channels)}"
        number_format = "d" if isinstance(self._low, int) else ".4g"
        span = f"The numbers ran from {self._low:{number_format}} to {self._high:{number_format}}"
        if self._clipped_count:
            span += f", and {100 * self._clipped_count / self._value_count:.2g}% were clipped"
        return f"Pictures of {self.output.name!r}: {rule} (--pixels {self._rule}). {span}."
