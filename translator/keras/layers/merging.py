"""Lowers the merge layers, and merges their inputs' masks."""

import math
from collections.abc import Sequence

from nnlib.graph import Op, Tensor, axis_of, ops
from translator.common.errors import TranslationError
from translator.keras.bare.filling import fill_like
from translator.keras.files.era import Era
from translator.keras.lowering import masks
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, insert_axes, lowers

_LEAST_NORM = 1e-7
_OPS: dict[str, Op] = {
    "add": ops.Add(),
    "multiply": ops.Multiply(),
    "maximum": ops.Maximum(),
    "minimum": ops.Minimum(),
}


def _align_ranks(call: Call, xs: tuple[Tensor, ...]) -> list[Tensor]:
    """Give all inputs the same rank. Keras inserts the missing axes after the batch, and NumPy before it."""
    rank = max(x.rank for x in xs)
    return [insert_axes(call, x, 1, rank - x.rank) if x.rank else x for x in xs]


def _keeps_real_steps(era: Era) -> bool:
    """Whether a merged step is real if it is so in any input, as from Keras 3.4 on. Before, it must be in all."""
    return era.version >= (3, 4)


def _merge_masks(call: Call, xs: Sequence[Tensor], era: Era) -> None:
    input_masks = [call.masks[x] for x in xs if x in call.masks]
    if input_masks and not _keeps_real_steps(era):
        call.result_masks = [masks.all_of(call, input_masks)]
    elif len(input_masks) == len(xs):
        call.result_masks = [masks.any_of(call, input_masks)]


def _merge_real_steps(call: Call, kind: str, xs: Sequence[Tensor]) -> Tensor:
    """Build Multiply, Maximum or Minimum over only those inputs in which a step is real."""
    input_masks = [insert_axes(call, call.masks[x], -1) if x in call.masks else None for x in xs]
    if kind == "Multiply":
        factors = [
            call.apply(ops.Where(), mask, x, call.number(1, like=x)) if mask else x
            for x, mask in zip(xs, input_masks, strict=True)
        ]
        y = call.apply(ops.Multiply(), *factors)
        merged_mask = call.result_masks[0] if call.result_masks else None
        return masks.zero_masked_steps(call, y, merged_mask) if merged_mask else y
    y = xs[0]
    real_so_far = input_masks[0]
    for x, mask in zip(xs[1:], input_masks[1:], strict=True):
        x = call.apply(ops.Where(), mask, x, y) if mask else x
        y = call.apply(_OPS[kind.lower()], call.apply(ops.Where(), real_so_far, y, x) if real_so_far else y, x)
        real_so_far = masks.any_of(call, [real_so_far, mask]) if real_so_far and mask else None
    return y


@lowers("Add", "Multiply", "Maximum", "Minimum", "Average")
def elementwise(options: Options) -> Build:
    skips_padding = options.kind in ("Multiply", "Maximum", "Minimum") and _keeps_real_steps(options.era)

    def build(call: Call, first: Tensor, *rest: Tensor) -> Tensor:
        _merge_masks(call, (first, *rest), options.era)
        xs = _align_ranks(call, (first, *rest))
        if skips_padding and call.masks.keys() & xs:
            return _merge_real_steps(call, options.kind, xs)
        op = ops.Add((1 / len(xs),) * len(xs)) if options.kind == "Average" else _OPS[options.kind.lower()]
        return call.apply(op, *xs) if rest else first

    return build


@lowers("Subtract")
def subtract(options: Options) -> Build:
    def build(call: Call, a: Tensor, b: Tensor) -> Tensor:
        _merge_masks(call, (a, b), options.era)
        return call.apply(ops.Subtract(), *_align_ranks(call, (a, b)))

    return build


def _unmasked_mask(call: Call, x: Tensor) -> Tensor:
    """Return a mask for `x` in which every step is real. The reduction serves only to give it its shape."""
    return fill_like(call, call.apply(ops.Reduce(kind="max"), x), call.number(1))


@lowers("Concatenate", "TFDConcat")  # the second joins the features of a FeatureSpace
def concatenate(options: Options) -> Build:
    (axis,) = options.axes("axis", 1, -1)

    def build(call: Call, first: Tensor, *rest: Tensor) -> Tensor:
        xs = first, *rest
        if axis_of(first.shape, axis) == first.rank - 1:
            _merge_masks(call, xs, options.era)
        elif call.masks.keys() & xs:
            parts = [call.masks.get(x) or _unmasked_mask(call, x) for x in xs]
            call.result_masks = [call.apply(ops.Concat(axis % first.rank), *parts)]
        return call.apply(ops.Concat(axis), *xs) if rest else first

    return build


def _l2_epsilon(era: Era) -> float:
    """Return the least sum of squares by whose root the back end's l2_normalize divides."""
    if era.version >= (3,):
        return 1e-14
    return 1e-7 if era.theano or era.javascript else 1e-12


@lowers("Dot")
def dot(options: Options) -> Build:
    axes = options.axes("axes", 2)
    normalize = options.flag("normalize", False)
    era = options.era

    def build(call: Call, a: Tensor, b: Tensor) -> Tensor:
        a_axis = axis_of(a.shape, axes[0])
        b_axis = axis_of(b.shape, axes[1])
        if era.version < (2, 3) and max(a.rank, b.rank) > 3:
            raise TranslationError(f"{era.label} gives it another meaning beyond three axes, which is not implemented")
        if normalize:
            epsilon = _l2_epsilon(era)
            a = call.apply(ops.L2Normalize(a_axis, epsilon), a)
            b = call.apply(ops.L2Normalize(b_axis, epsilon), b)
        return call.apply(ops.Dot((a_axis, b_axis)), a, b)

    return build


@lowers("Merge")
def cosine(options: Options) -> Build:
    """Lower the old Merge's mode `cos`. The other modes have become layers of their own."""
    axes = options.axes("dot_axes", 2)

    def build(call: Call, a: Tensor, b: Tensor) -> Tensor:
        if not a.rank == b.rank <= 3:
            raise TranslationError("the mode 'cos' is implemented for two inputs that both have two axes, or three")
        product = ops.Dot((axis_of(a.shape, axes[0]), axis_of(b.shape, axes[1])))
        squares = call.apply(ops.Multiply(), call.apply(product, a, a), call.apply(product, b, b))
        floored = call.apply(ops.Clip(_LEAST_NORM**2, math.inf), squares)
        norms = call.name_part("norms", call.apply(ops.RaiseTo(), floored, call.number(0.5)))
        return insert_axes(call, call.apply(ops.Divide(), call.apply(product, a, b), norms), 1)

    return build
