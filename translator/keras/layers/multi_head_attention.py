"""Lowers MultiHeadAttention and GroupQueryAttention.

Both are dense projections to the heads, attention in each, and a dense projection back.
"""

import math
import string
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnlib.common import show_shape
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.config.nodes import operands_of
from translator.keras.layers.attention_common import (
    AttentionMask,
    FullyMasked,
    apply_dropout,
    bind_arguments,
    fused_attention,
    masked_softmax,
    warn_if_version_guessed,
)
from translator.keras.layers.built_in import check_built_in
from translator.keras.layers.noise import read_rate
from translator.keras.lowering import masks
from translator.keras.lowering.einsum import axes_without, build_einsum
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Call, insert_axes, known_size, lowers

_MASK_ARGUMENTS = ("query_mask", "value_mask", "key_mask")
_GROUPED = ("GroupedQueryAttention", "GroupQueryAttention")


@dataclass(frozen=True)
class _AttentionInputs:
    query: Tensor
    key: Tensor
    value: Tensor
    arguments: dict[str, Any]
    """All of the call's arguments, by name."""

    @property
    def causal(self) -> bool:
        return bool(self.arguments["use_causal_mask"])

    @property
    def returns_weights(self) -> bool:
        return bool(self.arguments["return_attention_scores"])


def _read_inputs(call: Call) -> _AttentionInputs:
    names = ("query", "value", "key", *_MASK_ARGUMENTS, "attention_mask", "return_attention_scores")
    arguments = bind_arguments(call, *names)
    (query,) = map(call.tensor, operands_of([arguments["query"]]))  # tf.keras saves a first argument in a list
    value = call.tensor(arguments["value"])
    key = value if arguments["key"] is None else call.tensor(arguments["key"])
    if not 3 <= query.rank == value.rank == key.rank <= 16:
        shapes = ", ".join(show_shape(x.shape) for x in (query, value, key))
        raise TranslationError(f"its query, value and key are {shapes}, but need the same three or more axes")
    return _AttentionInputs(query, key, value, arguments)


def _unflatten_last_axis(call: Call, x: Tensor, sizes: tuple[int, ...]) -> Tensor:
    return call.apply(ops.Reshape(sizes, x.rank - 1), x) if len(sizes) > 1 else x


class _Projections:
    """The layer's inner dense layers: "query", "key", "value", "output" and perhaps "gate"."""

    def __init__(self, options: Options) -> None:
        is_grouped = options.kind in _GROUPED
        self.heads = options.size("num_query_heads" if is_grouped else "num_heads")
        self.key_width = options.size("head_dim" if is_grouped else "key_dim")
        self._key_heads = options.size("num_key_value_heads") if is_grouped else self.heads
        if self.heads % self._key_heads:
            raise options.refusal("num_key_value_heads", f"a divisor of the {self.heads} query heads")
        self._value_width = options.size("value_dim", self.key_width)
        self._output_shape = options.integers("output_shape", [])
        roles = ("kernel", "bias") if options.flag("use_bias", True) else ("kernel",)
        gate = ["gate"] if options.flag("use_gate", False) else []
        self._slots = {
            part: [options.slot(f"{part}_{role}", path=f"{part}_dense") for role in roles]
            for part in ("query", "key", *gate, "value", "output")
        }

    def project(self, call: Call, part: str, x: Tensor) -> Tensor:
        """Project an input to the heads, whose features lie side by side on the last axis."""
        heads, width = self._head_shape(part)
        own_heads = self._key_heads if part in ("key", "value") else heads
        y = self._dense(call, part, x, (known_size(x, -1),), (own_heads, width))
        if own_heads == heads:
            return y
        # Each head serves a group of adjacent query heads.
        repeated = call.apply(ops.Tile(y.rank, heads // own_heads), _unflatten_last_axis(call, y, (own_heads, width)))
        return call.name_part(f"{part}_repeated", call.apply(ops.Flatten(y.rank - 1), repeated))

    def project_and_split(self, call: Call, part: str, x: Tensor) -> Tensor:
        """Project an input to the heads, and give those an axis of their own."""
        y = _unflatten_last_axis(call, self.project(call, part, x), self._head_shape(part))
        return call.name_part(f"{part}_heads", y)

    def project_output(self, call: Call, heads: Tensor, query: Tensor) -> Tensor:
        """Gate the heads' results, which lie side by side, and project them to the output."""
        if "gate" in self._slots:
            heads = call.apply(ops.Multiply(), heads, call.apply(ops.Sigmoid(), self.project(call, "gate", query)))
        shape = self._output_shape or (known_size(query, -1),)
        return _unflatten_last_axis(call, self._dense(call, "output", heads, self._head_shape("value"), shape), shape)

    def _head_shape(self, part: str) -> tuple[int, int]:
        return self.heads, self.key_width if part in ("query", "key") else self._value_width

    def _dense(self, call: Call, part: str, x: Tensor, in_shape: tuple[int, ...], out_shape: tuple[int, ...]) -> Tensor:
        """Apply a dense layer whose kernel is stored as (*in_shape, *out_shape), with each of the two flattened."""
        slots = self._slots[part]
        kernel = call.param(slots[0], in_shape + out_shape, lambda stored: stored.reshape(math.prod(in_shape), -1).T)
        bias = call.param(slots[1], out_shape, np.ravel) if len(slots) > 1 else None
        return call.name_part(part, call.apply(ops.Dense(), x, kernel, bias))


@lowers("MultiHeadAttention", *_GROUPED)
class MultiHeadAttention:
    def __init__(self, options: Options) -> None:
        if options.kind in _GROUPED:
            check_built_in(options, (3,), "head_dim", "num_query_heads", "num_key_value_heads", "use_bias")
        else:
            check_built_in(options, (2, 4), "num_heads", "key_dim", "use_bias")
        self._takes_masks_off = options.era.version >= (3, 8) and options.kind not in _GROUPED
        options.takes_anything()
        options.ignore("query_shape", "key_shape", "value_shape", "flash_attention")
        self._era = options.era
        self._dropout = read_rate(options, "dropout", 0.0)
        self._projections = _Projections(options)
        self._axes = options.integers("attention_axes", [])
        self._window = options.size("sliding_window") if options.has("sliding_window") else None
        self._robust_masking = options.flag("softmax_robust_masking", False)
        self._penalizes_activity = options.has("activity_regularizer")

    def __call__(self, call: Call) -> list[Tensor]:
        inputs = _read_inputs(call)
        tensors = (inputs.query, inputs.key, inputs.value)
        axes = self._attended_axes(inputs)
        if self._penalizes_activity:
            call.untrainable[f"{call.name}/activity_regularizer"] = (
                f"Layer {call.name!r}: penalising the activity of attention's inner layers is not implemented"
            )

        further_results = []
        if inputs.query.rank == 3 and all(x.batched for x in tensors) and not inputs.returns_weights:
            heads = self._attend_fused(call, inputs)
        else:
            heads, weights = self._attend_unfused(call, inputs, axes)
            if inputs.returns_weights:
                further_results = [weights]
        output = self._projections.project_output(call, heads, inputs.query)

        if self._era.version >= (2, 10):
            call.result_masks = [call.masks.get(inputs.query)]
        if self._takes_masks_off:  # so later layers find none there
            call.masks = {x: mask for x, mask in call.masks.items() if x not in tensors}
        call.suffixes = ["weights"]
        return [output, *further_results]

    def _attended_axes(self, inputs: _AttentionInputs) -> tuple[int, ...]:
        inner = tuple(range(1, inputs.query.rank - 1))
        if not set(self._axes) <= set(inner):
            raise TranslationError(f"attention_axes is {self._axes}, and only {inner} are implemented")
        axes = self._axes or inner
        if (inputs.causal or self._window) and axes != (1,):
            raise TranslationError(f"a causal mask or a window with attention_axes {axes} is not implemented")
        return axes

    def _attend_fused(self, call: Call, inputs: _AttentionInputs) -> Tensor:
        """Build attention as one op. Return the heads' results side by side."""
        query = self._projections.project(call, "query", inputs.query)
        key = self._projections.project(call, "key", inputs.key)
        value = self._projections.project(call, "value", inputs.value)
        mask = self._build_mask(call, inputs)
        if mask.allowed and mask.allowed.batched and mask.allowed.rank < 3:
            mask = replace(mask, allowed=insert_axes(call, mask.allowed, 0, 3 - mask.allowed.rank))
        heads = fused_attention(call, query, key, value, mask, self._dropout, heads=self._projections.heads)
        return call.name_part("heads", heads)

    def _attend_unfused(self, call: Call, inputs: _AttentionInputs, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Build attention from einsums. Return the heads' results side by side, and the weights."""
        # The last two letters are the heads and their features. A capital stands for the keys' side of an axis.
        query_axes = string.ascii_lowercase[: inputs.query.rank + 1]
        key_axes = "".join(letter.upper() if axis in axes else letter for axis, letter in enumerate(query_axes))
        attended = "".join(query_axes[axis] for axis in axes)
        score_axes = axes_without(query_axes[:-1], attended) + attended + attended.upper()

        query = self._projections.project_and_split(call, "query", inputs.query)
        query = call.apply(ops.Rescale(1 / math.sqrt(self._projections.key_width)), query)
        key = self._projections.project_and_split(call, "key", inputs.key)
        scores = call.name_part("scores", build_einsum(call, f"{query_axes},{key_axes}->{score_axes}", query, key))

        mask = self._build_mask(call, inputs)
        allowed = mask.allowed
        pair_rank = 2 * len(axes)
        if allowed and allowed.rank < scores.rank and (allowed.batched or allowed.rank > pair_rank):
            allowed = insert_axes(call, allowed, max(allowed.rank - pair_rank, 0), scores.rank - allowed.rank)
        weights = call.name_part("weights", masked_softmax(call, scores, replace(mask, allowed=allowed), len(axes)))

        after_dropout = apply_dropout(call, weights, self._dropout)
        value = self._projections.project_and_split(call, "value", inputs.value)
        heads = build_einsum(call, f"{score_axes},{key_axes}->{query_axes}", after_dropout, value)
        return call.apply(ops.Flatten(heads.rank - 2), heads), weights

    def _build_mask(self, call: Call, inputs: _AttentionInputs) -> AttentionMask:
        """Combine the padding masks, the sliding window and `attention_mask`, without an axis for the heads."""
        parts = self._padding_masks(call, inputs)
        if parts and inputs.query.rank > 3:
            raise TranslationError(f"its inputs have masks and {inputs.query.rank} axes, which is not implemented")
        if self._window:
            shape = (known_size(inputs.query, 1), known_size(inputs.value, 1))
            call.budget.spend("window", shape)
            reach = min(self._window, max(shape))
            parts.append(call.constant("window", np.tri(*shape, reach - 1, bool) & ~np.tri(*shape, -reach, bool)))
        if inputs.arguments["attention_mask"] is not None:
            parts.append(call.tensor(inputs.arguments["attention_mask"]))
        if parts:
            warn_if_version_guessed(call, self._era)
        return AttentionMask(masks.all_of(call, parts) if parts else None, inputs.causal, self._fully_masked(inputs))

    def _padding_masks(self, call: Call, inputs: _AttentionInputs) -> list[Tensor]:
        """Return the inputs' masks that this version of Keras obeys, each with axes for the queries and the keys."""
        arguments = inputs.arguments
        query_mask, value_mask, key_mask = (
            call.masks.get(x) if arguments[name] is None else call.tensor(arguments[name])
            for name, x in zip(_MASK_ARGUMENTS, (inputs.query, inputs.value, inputs.key), strict=True)
        )
        if self._era.version < (2, 10):
            return []
        if self._takes_masks_off:  # it ignores the argument
            query_mask = call.masks.get(inputs.query)
        if arguments["key"] is None and arguments["key_mask"] is None:
            key_mask = None
        parts = [insert_axes(call, query_mask, -1)] if query_mask else []
        return parts + [insert_axes(call, mask, 1) for mask in dict.fromkeys((value_mask, key_mask)) if mask]

    def _fully_masked(self, inputs: _AttentionInputs) -> FullyMasked:
        is_plain = inputs.query.rank == 3 and not self._dropout and not inputs.returns_weights
        keras_fuses = self._era.version >= (3, 7) and is_plain
        if keras_fuses or self._robust_masking:
            return FullyMasked.UNIFORM
        return FullyMasked.ZERO if self._era.version >= (3, 10) else FullyMasked.UNIFORM_WITH_GRADIENT
