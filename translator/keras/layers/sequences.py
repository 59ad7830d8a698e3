"""Lowers the layers that surround recurrent ones: Embedding, Masking, RepeatVector and TimeDistributed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnlib.graph import Tensor, ops
from translator.keras.layers.built_in import check_built_in
from translator.keras.lowering import masks
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, insert_axes, lowers
from translator.keras.lowering.wrappers import COPY, FOLD, UNFOLD


@lowers("Embedding")
def embedding(options: Options) -> Build:
    rows = options.size("input_dim")
    width = options.size("units" if options.era.version < (2,) else "output_dim")
    table = options.slot("embeddings")
    masks_zero = options.flag("mask_zero", False)
    drops_rows = options.number("dropout", 0.0)

    def build(call: Call, indices: Tensor) -> Tensor:
        if drops_rows:
            call.untrainable[f"{call.name}/dropout"] = f"The dropout of layer {call.name!r} is not implemented"
        if masks_zero:
            call.result_masks = [call.name_part("mask", call.apply(ops.Compare("!="), indices))]
        return call.apply(ops.Embedding(), indices, call.param(table, (rows, width)))

    return build


@lowers("ReversibleEmbedding")
def reversible_embedding(options: Options) -> Build:
    """Lower an embedding that, called with reverse=True, scores a vector against each of its rows."""
    check_built_in(options, (3,), "tie_weights")
    look_up = embedding(options)
    rows, width = options.size("input_dim"), options.size("output_dim")
    (table,) = options.slots
    own_kernel = None if options.flag("tie_weights", True) else options.slot("reverse_embeddings")
    options.choice("reverse_dtype", ("float32",), "float32")
    cap = options.number("logit_soft_cap") if options.has("logit_soft_cap") else None
    if cap == 0:
        raise options.refusal("logit_soft_cap", "other than 0")
    options.takes("reverse")

    def build(call: Call, x: Tensor) -> Any:
        if not call.keywords.get("reverse"):
            return look_up(call, x)
        kernel = call.param(own_kernel, (width, rows), np.transpose) if own_kernel else call.param(table, (rows, width))
        logits = call.apply(ops.Dense(), x, kernel)
        if cap is None:
            return logits
        return call.apply(ops.Rescale(cap), call.apply(ops.Tanh(), call.apply(ops.Rescale(1 / cap), logits)))

    return build


@lowers("Masking")
def masking(options: Options) -> Build:
    value = options.number("mask_value", 0.0)

    def build(call: Call, x: Tensor) -> Tensor:
        mask = call.name_part("mask", call.apply(ops.Reduce(kind="max"), call.apply(ops.Compare("!=", value), x)))
        call.result_masks = [mask]
        return call.apply(ops.Multiply(), x, insert_axes(call, mask, -1))

    return build


@lowers("RepeatVector")
def repeat_vector(options: Options) -> Build:
    tile = ops.Tile(1, options.size("n"))
    return lambda call, x: call.apply(tile, insert_axes(call, x, 1))


@lowers(FOLD)
def fold(options: Options) -> Build:
    def build(call: Call, x: Tensor) -> Tensor:
        mask = call.masks.get(x)
        call.result_masks = [call.apply(ops.FoldSteps(), mask) if mask and mask.rank > 2 else None]
        return call.apply(ops.FoldSteps(), x)

    return build


def _prepare_finish(options: Options) -> Callable[[Call, Tensor | None], None]:
    """Return the last step of either form of TimeDistributed: it sets the mask, and records what cannot train."""
    name = options.raw("wrapper")
    penalizes = options.flag("penalizes", False)

    def finish(call: Call, mask: Tensor | None) -> None:
        call.result_masks = [mask]
        if mask and options.era.version >= (3, 16):
            call.warnings.append(masks.LOST_IN_KERAS)
        if penalizes:
            reason = f"An activity_regularizer on or in the TimeDistributed {name!r} is not implemented"
            call.untrainable[f"{name}/activity_regularizer"] = reason

    return finish


@lowers(COPY)
def copy(options: Options) -> Build:
    finish = _prepare_finish(options)

    def build(call: Call, y: Tensor) -> Tensor:
        finish(call, call.masks.get(y))
        return y

    return build


@lowers(UNFOLD)
def unfold(options: Options) -> Build:
    era = options.era
    normalizes = options.flag("normalizes", False)
    finish = _prepare_finish(options)
    # The others hand on the mask of the wrapper's input, whatever the layer in it does.
    uses_inner_mask = era.tf_keras or (2, 2, 1) <= era.version < (3,)

    def build(call: Call, y: Tensor, like: Tensor) -> Tensor:
        mask = call.masks.get(like)
        inner = call.masks.get(y)
        if normalizes and (mask or era.version >= (3,)):
            reason = f"Batch statistics for each step, or under a mask, are not implemented in layer {call.name!r}"
            call.untrainable[f"{call.name}/statistics"] = reason
        if uses_inner_mask and inner:
            mask = call.apply(ops.UnfoldSteps(), inner, like)
        elif mask and mask.rank > 2 and uses_inner_mask:
            mask = call.apply(ops.Reduce(kind="max", axis=tuple(range(2, mask.rank))), mask)
        elif mask and mask.rank > 2 and mask.shape[2:] != y.shape[1:-1]:
            mask = None  # no later layer can have used it
        finish(call, mask)
        return call.apply(ops.UnfoldSteps(), y, like)

    return build
