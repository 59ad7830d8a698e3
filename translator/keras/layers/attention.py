"""Attention by dot products and by sums, in one head and in several."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlib.common import show_shape
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.config.nodes import operands_of
from translator.keras.files.era import Era
from translator.keras.layers.attention_weights import FullyMasked, apply_dropout, masked_softmax
from translator.keras.layers.built_in import check_built_in, version_is_guessed
from translator.keras.layers.noise import read_rate, warn_if_always_random
from translator.keras.lowering import masks
from translator.keras.lowering.einsum import axes_without, build_einsum
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, insert_axes, known_size, lowers

_FLAGS = ("return_attention_scores", "use_causal_mask")
_MASKS = ("query_mask", "value_mask", "key_mask")


def _arguments(call: Call, *names: str) -> dict[str, Any]:
    """Return the call's arguments by name. `names` are in the order of Keras's signature, up to `training`."""
    given = dict(zip(names, call.positional, strict=False)) | call.keywords
    extras = [key for key, value in given.items() if value is not None and key not in (*names, *_FLAGS, "name")]
    if extras or len(call.positional) > len(names):
        raise TranslationError(f"a call with {', '.join(extras) or 'so many arguments'} is not implemented")
    return dict.fromkeys((*names, *_FLAGS)) | given


def _warn_if_guessed(call: Call, era: Era) -> None:
    if version_is_guessed(era):
        call.warnings.append(
            "The file does not say which Keras 3 wrote it, so masked attention is that of 3.0, and later versions give "
            "other numbers on padded sequences. Save the whole model to settle that"
        )


@lowers("MultiHeadAttention")
class MultiHead:
    def __init__(self, options: Options) -> None:
        check_built_in(options, (2, 4), "num_heads", "key_dim", "use_bias")
        options.takes_anything()
        options.ignore("query_shape", "key_shape", "value_shape", "flash_attention")
        self._era, self._rate = options.era, read_rate(options, "dropout", 0.0)
        self._heads, self._key_width = options.size("num_heads"), options.size("key_dim")
        self._value_width = options.size("value_dim", self._key_width)
        self._output_shape, self._axes = options.integers("output_shape", []), options.integers("attention_axes", [])
        self._window = options.size("sliding_window") if options.has("sliding_window") else None
        self._robust = options.flag("softmax_robust_masking", False)
        self._penalizes_activity = options.has("activity_regularizer")
        roles = ("kernel", "bias") if options.flag("use_bias", True) else ("kernel",)
        parts = ("query", "key", *["gate"] * options.flag("use_gate", False), "value", "output")
        self._slots = {part: [options.slot(f"{part}_{role}", path=f"{part}_dense") for role in roles] for part in parts}

    def __call__(self, call: Call) -> list[Tensor]:
        given = _arguments(call, "query", "value", "key", *_MASKS, "attention_mask", "return_attention_scores")
        (query,) = map(call.tensor, operands_of([given["query"]]))  # tf.keras saves a first argument in a list
        value = call.tensor(given["value"])
        key = value if given["key"] is None else call.tensor(given["key"])
        axes, causal = self._attended(query, value, key), bool(given["use_causal_mask"])
        if (causal or self._window) and axes != (1,):
            raise TranslationError(f"a causal mask or a window with attention_axes {axes} is not implemented")
        if self._penalizes_activity:
            call.untrainable[f"{call.name}/activity_regularizer"] = (
                f"Layer {call.name!r}: penalising the activity of attention's inner layers is not implemented"
            )
        fully_masked = self._fully_masked(query, bool(given["return_attention_scores"]))
        weights = None
        if query.rank == 3 and all(x.batched for x in (query, key, value)) and not given["return_attention_scores"]:
            mixed = self._attend(call, given, (query, key, value), fully_masked)
        else:
            mixed, weights = self._attend_in_steps(call, given, (query, key, value), fully_masked, axes)
        shape = self._output_shape or (known_size(query, -1),)
        output = self._projected(call, "output", mixed, (self._heads, self._value_width), shape)
        output = self._with_last_axes(call, output, shape)

        if self._era.version >= (2, 10):
            call.result_masks = [call.masks.get(query)]
        if self._era.version >= (3, 8):  # it takes the masks off its inputs, so later layers find none there
            call.masks = {x: mask for x, mask in call.masks.items() if x not in (query, value, key)}
        call.suffixes = ["weights"]
        return [output, weights] if weights and given["return_attention_scores"] else [output]

    def _attend(self, call: Call, given: dict[str, Any], inputs: Sequence[Tensor], fully_masked: FullyMasked) -> Tensor:
        """Return the heads' results side by side, from the op `attention`."""
        query, key, value = inputs
        projections = [self._to_heads(call, part, x) for part, x in zip(("query", "key", "value"), inputs, strict=True)]
        allowed = self._allowed(call, given, query, value, key)
        if allowed and allowed.batched and allowed.rank < 3:
            allowed = insert_axes(call, allowed, 0, 3 - allowed.rank)
        warn_if_always_random(call, self._rate)
        op = ops.Attention(
            heads=self._heads,
            causal=bool(given["use_causal_mask"]),
            fully_masked=fully_masked.value if allowed else FullyMasked.UNIFORM.value,
            dropout=self._rate,
            training=call.training,
        )
        return self._gate(call, call.name_part("heads", call.apply(op, *projections, allowed)), query)

    def _attend_in_steps(
        self,
        call: Call,
        given: dict[str, Any],
        inputs: Sequence[Tensor],
        fully_masked: FullyMasked,
        axes: tuple[int, ...],
    ) -> tuple[Tensor, Tensor]:
        """Return the heads' results side by side, and the weights."""
        query, key, value = inputs
        # The last two letters are the heads and their features. A capital stands for the keys' side of an axis.
        queries = string.ascii_lowercase[: query.rank + 1]
        keys = "".join(letter.upper() if axis in axes else letter for axis, letter in enumerate(queries))
        rows = "".join(queries[axis] for axis in axes)
        pairs = axes_without(queries[:-1], rows) + rows + rows.upper()

        scaled = call.apply(ops.Rescale(1 / math.sqrt(self._key_width)), self._in_heads(call, "query", query))
        scores = build_einsum(call, f"{queries},{keys}->{pairs}", scaled, self._in_heads(call, "key", key))
        allowed = self._allowed(call, given, query, value, key)
        if allowed and allowed.rank < scores.rank and (allowed.batched or allowed.rank > 2 * len(axes)):
            allowed = insert_axes(call, allowed, max(allowed.rank - 2 * len(axes), 0), scores.rank - allowed.rank)
        causal = bool(given["use_causal_mask"])
        weights = masked_softmax(call, call.name_part("scores", scores), allowed, causal, fully_masked, len(axes))
        kept = apply_dropout(call, call.name_part("weights", weights), self._rate)
        mixed = build_einsum(call, f"{pairs},{keys}->{queries}", kept, self._in_heads(call, "value", value))
        return self._gate(call, call.apply(ops.Flatten(mixed.rank - 2), mixed), query), weights

    def _gate(self, call: Call, mixed: Tensor, query: Tensor) -> Tensor:
        if "gate" not in self._slots:
            return mixed
        return call.apply(ops.Multiply(), mixed, call.apply(ops.Sigmoid(), self._to_heads(call, "gate", query)))

    def _attended(self, query: Tensor, value: Tensor, key: Tensor) -> tuple[int, ...]:
        if not 3 <= query.rank == value.rank == key.rank <= 16:
            shapes = ", ".join(show_shape(x.shape) for x in (query, value, key))
            raise TranslationError(f"its query, value and key are {shapes}, but need the same three or more axes")
        inner = tuple(range(1, query.rank - 1))
        if not set(self._axes) <= set(inner):
            raise TranslationError(f"attention_axes is {self._axes}, and only {inner} are implemented")
        return self._axes or inner

    def _head_sizes(self, part: str) -> tuple[int, int]:
        return self._heads, self._key_width if part in ("query", "key") else self._value_width

    def _to_heads(self, call: Call, part: str, x: Tensor) -> Tensor:
        """Return the heads' features side by side, on the last axis."""
        return self._projected(call, part, x, (known_size(x, -1),), self._head_sizes(part))

    def _in_heads(self, call: Call, part: str, x: Tensor) -> Tensor:
        """Return them with an axis for the heads."""
        y = self._with_last_axes(call, self._to_heads(call, part, x), self._head_sizes(part))
        return call.name_part(f"{part}_heads", y)

    def _projected(self, call: Call, part: str, x: Tensor, old: tuple[int, ...], new: tuple[int, ...]) -> Tensor:
        """Apply a dense layer whose kernel is stored with the sizes `old` and `new`, each merged into one axis here."""
        kernel, *bias = self._slots[part]
        matrix = call.param(kernel, old + new, lambda stored: stored.reshape(math.prod(old), -1).T)
        return call.name_part(
            part, call.apply(ops.Dense(), x, matrix, call.param(bias[0], new, np.ravel) if bias else None)
        )

    @staticmethod
    def _with_last_axes(call: Call, x: Tensor, sizes: tuple[int, ...]) -> Tensor:
        return call.apply(ops.Reshape(sizes, x.rank - 1), x) if len(sizes) > 1 else x

    def _allowed(self, call: Call, given: dict[str, Any], query: Tensor, value: Tensor, key: Tensor) -> Tensor | None:
        """Return what all the masks but the causal one leave, without an axis for the heads."""
        of_query, of_value, of_key = (
            call.masks.get(x) if given[name] is None else call.tensor(given[name])
            for name, x in zip(_MASKS, (query, value, key), strict=True)
        )
        if self._era.version >= (3, 8):  # it ignores the argument
            of_query = call.masks.get(query)
        if given["key"] is None and given["key_mask"] is None:
            of_key = None
        found = []
        if self._era.version >= (2, 10):
            found += [masks.beside(call, of_query)] if of_query else []
            found += [insert_axes(call, mask, 1) for mask in dict.fromkeys((of_value, of_key)) if mask]
        if found and query.rank > 3:
            raise TranslationError(f"its inputs have masks and {query.rank} axes, which is not implemented")
        if self._window:
            call.budget.spend("window", pairs := (known_size(query, 1), known_size(value, 1)))
            reach = min(self._window, max(pairs))
            found.append(call.constant("window", np.tri(*pairs, reach - 1, bool) & ~np.tri(*pairs, -reach, bool)))
        if given["attention_mask"] is not None:
            found.append(call.tensor(given["attention_mask"]))
        if not found:
            return None
        _warn_if_guessed(call, self._era)
        return masks.all_of(call, found)

    def _fully_masked(self, query: Tensor, returns_weights: bool) -> FullyMasked:
        fused = self._era.version >= (3, 7) and query.rank == 3 and not self._rate and not returns_weights
        if fused or self._robust:
            return FullyMasked.UNIFORM
        return FullyMasked.ZERO if self._era.version >= (3, 10) else FullyMasked.UNIFORM_WITH_GRADIENT


@lowers("Attention", "AdditiveAttention")
def attention(options: Options) -> Build:
    check_built_in(options, (2, 2), "use_scale")
    options.takes_anything()
    era, rate, always_causal = options.era, read_rate(options, "dropout", 0.0), options.flag("causal", False)
    mode = options.choice("score_mode", ("dot", "concat"), "dot") if options.kind == "Attention" else "additive"
    scale = options.slot("scale") if options.flag("use_scale", False) else None
    score_weight = options.slot("concat_score_weight") if mode == "concat" else None
    fully_masked = FullyMasked.ZERO if era.version >= (3, 16) else FullyMasked.UNIFORM_WITH_GRADIENT

    def scored(call: Call, query: Tensor, key: Tensor) -> Tensor:
        def times(x: Tensor, factor: Tensor | None) -> Tensor:
            return call.apply(ops.Multiply(), x, factor) if factor else x

        if mode == "dot":
            return times(build_einsum(call, "...qd,...kd->...qk", query, key), call.optional_param(scale, ()))
        sums = call.apply(ops.Add(), insert_axes(call, query, query.rank - 1), insert_axes(call, key, key.rank - 2))
        if mode == "concat":
            terms = call.apply(ops.Tanh(), times(sums, call.optional_param(scale, ())))
        else:
            terms = times(call.apply(ops.Tanh(), sums), call.optional_param(scale, sums.shape[-1:]))
        return times(call.apply(ops.Reduce(kind="sum"), terms), call.optional_param(score_weight, ()))

    def build(call: Call) -> list[Tensor]:
        given = _arguments(call, "inputs", "mask")
        if not isinstance(given["inputs"], list) or len(given["inputs"]) not in (2, 3):
            raise TranslationError("it takes a list of a query, a value and perhaps a key. Save the model again")
        query, value, *key = map(call.tensor, given["inputs"])
        if min(x.rank for x in (query, value, *key)) < 3:
            raise TranslationError("without an axis of steps it attends across the batch, which is not implemented")
        of_query, of_value = call.masks.get(query), call.masks.get(value)
        call.result_masks = [of_query]
        if given["mask"]:
            if not isinstance(given["mask"], list):
                raise TranslationError("its mask must be a list, for the query and the value. Save the model again")
            of_query, of_value = (None if mask is None else call.tensor(mask) for mask in given["mask"][:2])
            call.result_masks = [of_query] if era.tf_keras else call.result_masks
        if of_value:
            _warn_if_guessed(call, era)
        keys = key[0] if key else value
        allowed = insert_axes(call, of_value, of_value.rank - 1) if of_value else None
        causal = always_causal or bool(given["use_causal_mask"])
        are_sequences = all(x.batched and x.rank == 3 and x.shape[-1] for x in (query, keys, value))
        if mode == "dot" and are_sequences and not given["return_attention_scores"]:
            factor = call.optional_param(scale, ())
            query = call.apply(ops.Multiply(), query, factor) if factor else query
            warn_if_always_random(call, rate)
            op = ops.Attention(
                scale=1.0,
                causal=causal,
                fully_masked=fully_masked.value if allowed else FullyMasked.UNIFORM.value,
                dropout=rate,
                training=call.training,
            )
            output = call.apply(op, query, keys, value, allowed)
            return [masks.zero_masked_steps(call, output, of_query) if of_query else output]
        scores = call.name_part("scores", scored(call, query, keys))
        weights = apply_dropout(
            call, call.name_part("weights", masked_softmax(call, scores, allowed, causal, fully_masked)), rate
        )
        output = build_einsum(call, "...qk,...kd->...qd", weights, value)
        output = masks.zero_masked_steps(call, output, of_query) if of_query else output
        call.suffixes = ["weights"]
        return [output, weights] if given["return_attention_scores"] else [output]

    return build
