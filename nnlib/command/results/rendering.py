"""Turning an image-shaped output into pixels."""

import colorsys
import math
from typing import Self

import numpy as np
from PIL import Image

from nnlib.command.results.semantics import Output, classes_of
from nnlib.common.arrays import Array
from nnlib.data.preprocessing import CONVENTIONS, MODES, Convention, Preprocessing

RULES = ("input", *CONVENTIONS, "stretch", "classes")

_GOLDEN_RATIO = (1 + 5**0.5) / 2  # as a step, it keeps any number of hues apart
_HUES = [colorsys.hsv_to_rgb(i * _GOLDEN_RATIO % 1, 0.85, 1 - 0.2 * (i % 3)) for i in range(255)]
_PALETTE = bytes(3) + bytes(round(255 * level) for colour in _HUES for level in colour)


class Painter:
    """One output's rule. No default depends on the numbers, so all pictures of a run are drawn alike."""

    def __init__(self, output: Output, channels: int, rule: str, convention: Convention, labels: int = 0) -> None:
        self.output, self._channels, self._rule, self._convention = output, channels, rule, convention
        self._is_one_of_two = channels == 1 and labels == 2
        self._low, self._high, self._clipped, self._values = math.inf, -math.inf, 0, 0

    @classmethod
    def of(
        cls, output: Output, channels: int, rule: str | None, given: Preprocessing | None, bgr: bool, labels: int
    ) -> Self:
        """`given` is what was done to the input, if it came as images, and `bgr` the order of its colours."""
        like_input = given is not None and given.channels == channels
        if rule is None:
            is_picture = channels in (1, 3) or like_input
            if channels > 1 and (output.activation == "softmax" or channels == labels or not is_picture):
                rule = "classes"
            elif output.activation == "sigmoid":
                return cls(output, channels, "unit", Convention(bgr, scale=CONVENTIONS["unit"].scale))
            else:
                rule = "input" if like_input else "stretch"
        what = f"output {output.name!r} has {channels} channel{'s' * (channels > 1)}"
        if rule != "classes" and channels not in MODES:
            raise ValueError(f"{what}, and a picture 1, 3 or 4. Only --pixels classes can show it")
        if rule == "input" and not like_input:
            raise ValueError(f"{what}, and --pixels input needs image files that are read with as many")
        convention = given.convention if given and rule == "input" else CONVENTIONS.get(rule, Convention(bgr))
        convention.check_suits(channels)
        return cls(output, channels, rule, convention, labels)

    def picture(self, numbers: Array) -> Image.Image:
        """`numbers` is (height, width, channels)."""
        low, high = float(numbers.min()), float(numbers.max())
        if not math.isfinite(high - low):
            raise ValueError(f"output {self.output.name!r} holds NaN or infinity, which no pixel can show")
        self._low, self._high = min(self._low, low), max(self._high, high)
        if self._rule == "classes":
            return self._class_map(classes_of(self.output.probability(numbers) if self._is_one_of_two else numbers))
        if self._rule == "stretch":
            numbers = (numbers.astype("float64") - low) * (255 / (high - low or 1))
        with np.errstate(over="ignore"):
            levels = np.rint(self._convention.pixels(numbers))
        pixels = levels.clip(0, 255)
        self._clipped, self._values = self._clipped + int((pixels != levels).sum()), self._values + levels.size
        return Image.fromarray((pixels if self._channels > 1 else pixels[..., 0]).astype("uint8"))

    def _class_map(self, classes: Array) -> Image.Image:
        """A palette gives each class a colour, and keeps its number as the pixel's value."""
        if not 0 <= classes.min() <= classes.max() < 2**16:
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
            rule = f"its numbers are taken as {self._convention.describe(self._channels)}"
        clipped = f", and {100 * self._clipped / self._values:.2g}% were clipped" if self._clipped else ""
        span = f"The numbers ran from {self._low:.4g} to {self._high:.4g}{clipped}"
        return f"Pictures of {self.output.name!r}: {rule} (--pixels {self._rule}). {span}."
