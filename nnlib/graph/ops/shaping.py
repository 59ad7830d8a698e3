"""Ops that move values without changing them."""

import itertools
import math
from dataclasses import replace
from typing import Self, cast

from nnlib.common import geometry
from nnlib.common.geometry import Padding, PerAxis
from nnlib.common.shapes import MAX_AXES, Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, Op, Order, permuted_axis
from nnlib.graph.shape_rules import (
    FREE_SIZE_STAND_IN,
    axis_of,
    channels_of,
    count,
    infer_spatial_shape,
    replaced,
    unify,
)
from nnlib.graph.tensors import Tensor

_USUAL_STEPS = 16
"""Stands in for a free length in sizing a batch."""


class Move(Op):
    family = Family.SHAPE
    moves = True


class TextMove(Move):
    """Its function asks no more of an array than NumPy can do with strings."""

    takes_text = True


class Reshape(TextMove):
    shape: tuple[int, ...]
    start: int = DEFAULT
    stop: int | None = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        stop = len(x) if self.stop is None else self.stop
        if not 0 <= self.start <= stop <= len(x):
            raise ValueError(f"the input {show_shape(x)} has no axes {self.start} to {stop}")
        if len(self.shape) > MAX_AXES:  # before so many sizes are multiplied
            raise ValueError(f"its result has {len(self.shape):,} axes, but the limit is {MAX_AXES}")
        return [x[: self.start] + self._resolve(x[self.start : stop]) + x[stop:]]

    def _resolve(self, old: Shape) -> Shape:
        copied = [axis for axis, size in enumerate(self.shape[: len(old)]) if size == 0]
        absorbs_free_size = None in (size for axis, size in enumerate(old) if axis not in copied)
        if absorbs_free_size and -1 not in self.shape:
            return tuple(old[axis] if axis in copied else size for axis, size in enumerate(self.shape))
        stand_in = math.prod(size for size in self.shape if size > 0)  # for a free size: one that surely divides
        sizes = geometry.resolve_shape([size or stand_in for size in old], self.shape)
        result: list[int | None] = list(sizes)
        for axis in copied:
            result[axis] = old[axis]
        if absorbs_free_size:
            result[self.shape.index(-1)] = None
        return tuple(result)

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.start == 0


class Flatten(TextMove):
    backward_of = "reshape"

    start: int = DEFAULT
    stop: int | None = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        return Reshape((-1,), self.start, self.stop).infer(*shapes)

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.start == 0


class Transpose(TextMove):
    needs = ()

    axes: tuple[int, ...]

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        if sorted(self.axes) != list(range(len(x))):
            raise ValueError(f"{self.axes} is not an order of the axes of {show_shape(x)}")
        return [tuple(x[axis] for axis in self.axes)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.axes[0] != 0


class CropLike(Move):
    operands = ("x", "like")
    fixed = any_type = ("like",)

    axis: int = DEFAULT
    offset: PerAxis = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, like = shapes
        offsets = geometry.per_axis("offset", self.offset, len(x) - axis_of(x, self.axis))
        if len(like) != len(x) or any(
            size and wanted and offset + wanted > size
            for size, wanted, offset in zip(x[self.axis :], like[self.axis :], offsets, strict=True)
        ):
            raise ValueError(f"{show_shape(like)} at offset {self.offset} does not fit inside {show_shape(x)}")
        return [x[: self.axis] + like[self.axis :]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.axis % operands[0].rank == 0


class Concat(TextMove):
    family = Family.MERGE
    operands = needs = ("*xs",)

    axis: int = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        try:
            common = unify(*(replaced(shape, self.axis, None) for shape in shapes))
        except ValueError:
            raise ValueError(f"{' and '.join(map(show_shape, shapes))} cannot be joined on axis {self.axis}") from None
        sizes = [shape[self.axis] for shape in shapes]
        joined_size = None if None in sizes else sum(cast(list[int], sizes))
        return [replaced(common, self.axis, joined_size)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.axis % operands[0].rank == 0

    def permuted(self, order: Order) -> Self | None:
        return replace(self, axis=permuted_axis(self.axis, order))


class Split(TextMove):
    several_results = True

    at: int | tuple[int, ...]
    axis: int = DEFAULT

    @property
    def parts(self) -> int:
        return self.at if isinstance(self.at, int) else len(self.at) + 1

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        if self.parts < 2:
            raise ValueError(f"the number of parts is {self.parts}, but must be at least 2")
        size = x[axis_of(x, self.axis)]
        if size is None:
            return [x] * self.parts
        bounds = geometry.cut_points(size, self.at)
        return [replaced(x, self.axis, end - start) for start, end in itertools.pairwise(bounds)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.axis % operands[0].rank == 0

    def permuted(self, order: Order) -> Self | None:
        return replace(self, axis=permuted_axis(self.axis, order))


class StopGradient(Move):
    """The identity, through which no gradient flows."""

    fixed = ("x",)

    def permuted(self, order: Order) -> Self | None:
        return self


class StridedSlice(TextMove):
    axis: int
    start: int | None = DEFAULT
    stop: int | None = DEFAULT
    step: int = DEFAULT

    def cells(self, size: int) -> range:
        return range(size)[self.start : self.stop : self.step]

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        size = x[axis_of(x, self.axis)]
        kept = len(self.cells(size or FREE_SIZE_STAND_IN))
        if not kept:
            raise ValueError(f"nothing is left of axis {self.axis} of {show_shape(x)} from {self.start} to {self.stop}")
        # Only one cell is sure to be that many of a free size.
        return [replaced(x, self.axis, kept if size or kept == 1 else None)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.axis % operands[0].rank == 0

    def permuted(self, order: Order) -> Self | None:
        return replace(self, axis=permuted_axis(self.axis, order))


class Tile(Move):
    needs = ()

    axis: int
    times: int

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        if self.times < 1:
            raise ValueError(f"it makes {self.times} copies, but must make at least 1")
        size = x[axis_of(x, self.axis)]
        return [replaced(x, self.axis, size and size * self.times)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.axis % operands[0].rank == 0

    def permuted(self, order: Order) -> Self | None:
        return replace(self, axis=permuted_axis(self.axis, order))


class ExtractPatches(Move):
    window: PerAxis
    stride: PerAxis = DEFAULT
    padding: Padding = DEFAULT
    dilation: PerAxis = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        channels = count((channels_of(x, channels_last=True), *geometry.per_axis("window", self.window, len(x) - 2)))

        def output_sizes(sizes: list[int]) -> list[int]:
            sweeps = geometry.sweeps(sizes, self.window, self.stride, self.padding, self.dilation)
            return [sweep.count for sweep in sweeps]

        return [infer_spatial_shape(x, True, output_sizes, channels)]


class FoldSteps(TextMove):
    backward_of = "reshape"

    def infer(self, *shapes: Shape) -> list[Shape]:
        return Flatten(0, 2).infer(*shapes)

    def rows_per_sample(self, rows: int, *operands: Tensor) -> int:
        return rows * (operands[0].shape[1] or _USUAL_STEPS)


class UnfoldSteps(Move):
    operands = ("x", "like")
    fixed = any_type = ("like",)
    backward_of = "reshape"

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, like = shapes
        return [like[:2] + x[1:]]

    def rows_per_sample(self, rows: int, *operands: Tensor) -> int:
        return rows // (operands[1].shape[1] or _USUAL_STEPS)
