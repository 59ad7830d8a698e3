"""Lowers Attention (Luong) and AdditiveAttention (Bahdanau), which have one head and no projections."""

from typing import Any

from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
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
from translator.keras.lowering.einsum import build_einsum
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Call, insert_axes, lowers


@lowers("Attention", "AdditiveAttention")
class SingleHeadAttention:
    def __init__(self, options: Options) -> None:
        check_built_in(options, (2, 2), "use_scale")
        options.takes_anything()
        self._era = options.era
        self._dropout = read_rate(options, "dropout", 0.0)
        self._always_causal = options.flag("causal", False)
        self._score_mode = "additive"
        if options.kind == "Attention":
            self._score_mode = options.choice("score_mode", ("dot", "concat"), "dot")
        self._scale = options.slot("scale") if options.flag("use_scale", False) else None
        self._score_weight = options.slot("concat_score_weight") if self._score_mode == "concat" else None

    def __call__(self, call: Call) -> list[Tensor]:
        arguments = bind_arguments(call, "inputs", "mask")
        query, key, value = _read_inputs(call, arguments["inputs"])
        query_mask, value_mask = self._read_masks(call, arguments["mask"], query, value)
        mask = AttentionMask(
            allowed=insert_axes(call, value_mask, -2) if value_mask else None,
            causal=self._always_causal or bool(arguments["use_causal_mask"]),
            fully_masked=FullyMasked.ZERO if self._era.version >= (3, 16) else FullyMasked.UNIFORM_WITH_GRADIENT,
        )

        are_sequences = all(x.batched and x.rank == 3 and x.shape[-1] for x in (query, key, value))
        further_results = []
        if self._score_mode == "dot" and are_sequences and not arguments["return_attention_scores"]:
            query = _multiply(call, query, call.optional_param(self._scale, ()))
            output = fused_attention(call, query, key, value, mask, self._dropout, scale=1.0)
        else:
            scores = call.name_part("scores", self._compute_scores(call, query, key))
            weights = call.name_part("weights", masked_softmax(call, scores, mask))
            weights = apply_dropout(call, weights, self._dropout)
            output = build_einsum(call, "...qk,...kd->...qd", weights, value)
            if arguments["return_attention_scores"]:
                further_results = [weights]

        if query_mask:
            output = masks.zero_masked_steps(call, output, query_mask)
        call.suffixes = ["weights"]
        return [output, *further_results]

    def _read_masks(self, call: Call, given: Any, query: Tensor, value: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Return the masks of the query and of the value, and set the result's. `given` is the `mask` argument."""
        query_mask = call.masks.get(query)
        value_mask = call.masks.get(value)
        call.result_masks = [query_mask]
        if given:
            if not isinstance(given, list):
                raise TranslationError("its mask must be a list, for the query and the value. Save the model again")
            query_mask, value_mask = (None if mask is None else call.tensor(mask) for mask in given[:2])
            if self._era.tf_keras:
                call.result_masks = [query_mask]
        if value_mask:
            warn_if_version_guessed(call, self._era)
        return query_mask, value_mask

    def _compute_scores(self, call: Call, query: Tensor, key: Tensor) -> Tensor:
        if self._score_mode == "dot":
            products = build_einsum(call, "...qd,...kd->...qk", query, key)
            return _multiply(call, products, call.optional_param(self._scale, ()))
        sums = call.apply(ops.Add(), insert_axes(call, query, -2), insert_axes(call, key, -3))
        if self._score_mode == "concat":
            terms = call.apply(ops.Tanh(), _multiply(call, sums, call.optional_param(self._scale, ())))
        else:
            terms = _multiply(call, call.apply(ops.Tanh(), sums), call.optional_param(self._scale, sums.shape[-1:]))
        scores = call.apply(ops.Reduce(kind="sum"), terms)
        return _multiply(call, scores, call.optional_param(self._score_weight, ()))


def _read_inputs(call: Call, inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Return the query, the key and the value. Keras lists the key last, and it defaults to the value."""
    if not isinstance(inputs, list) or len(inputs) not in (2, 3):
        raise TranslationError("it takes a list of a query, a value and perhaps a key. Save the model again")
    tensors = [call.tensor(x) for x in inputs]
    if min(x.rank for x in tensors) < 3:
        raise TranslationError("without an axis of steps it attends across the batch, which is not implemented")
    return tensors[0], tensors[-1], tensors[1]


def _multiply(call: Call, x: Tensor, factor: Tensor | None) -> Tensor:
    return call.apply(ops.Multiply(), x, factor) if factor else x
