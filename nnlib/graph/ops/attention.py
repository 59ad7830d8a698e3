"""Attention, between the dense layers on its inputs and on its result."""

from collections.abc import Sequence

from nnlib.common.errors import check_choice
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, ModalOp
from nnlib.graph.shape_rules import broadcast, count, unify
from nnlib.layers.dot_attention import FULLY_MASKED


class Attention(ModalOp, kw_only=True):
    operands = ("query", "key", "value", "mask")
    fixed = labels = any_type = ("mask",)
    needs = ("query", "key", "value", "weights")
    cache = "weights"
    family = Family.SEQUENCE

    heads: int = DEFAULT
    scale: float | None = DEFAULT
    causal: bool = DEFAULT
    fully_masked: str = DEFAULT
    dropout: float = DEFAULT

    def check_attributes(self) -> None:
        check_choice("fully_masked", self.fully_masked, FULLY_MASKED)

    def infer(self, *shapes: Shape) -> list[Shape]:
        query, key, value, *mask = shapes
        if any(len(x) != 3 or not x[2] or self.heads < 1 or x[2] % self.heads for x in (query, key, value)):
            shown = ", ".join(map(show_shape, (query, key, value)))
            raise ValueError(
                f"its query, key and value are {shown}, but must be (N, steps, {self.heads} heads * width)"
            )
        unify(query[::2], key[::2])
        unify(key[:2], value[:2])
        if mask:
            scores = self.workspace(*shapes)
            pairs = scores if len(mask[0]) == 4 else (scores[0], *scores[2:])
            unify(broadcast(mask[0], pairs), pairs)
        return [(*query[:2], value[2])]

    @property
    def is_always_random(self) -> bool:
        return bool(self.dropout and self.training)

    def workspace(self, *shapes: Shape) -> Shape:
        """Return the scores' shape."""
        query, key = shapes[:2]
        return (query[0], self.heads, query[1], key[1])

    def multiply_adds(self, operands: Sequence[Shape], result: Shape) -> int | None:
        query, key, value = operands[:3]
        return count((*query[:2], key[1], (key[2] or 0) + (value[2] or 0)))

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count(self.workspace(*operands))
