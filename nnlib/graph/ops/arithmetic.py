"""Element-wise functions of several tensors."""

from dataclasses import dataclass

from nnlib.common.shapes import Shape
from nnlib.graph.core import Op, Tensor
from nnlib.graph.shape_rules import broadcast, check_aligned


def _is_off_the_batch(operand: Tensor, meets_batch: bool) -> bool:
    """Samples stay apart if only samples, or an axis of size 1, lie along the batch axis."""
    return not meets_batch if operand.batched else meets_batch and operand.shape[:1] not in ((), (1,))


class Broadcasting(Op):
    """The operands' last axes meet, as in NumPy."""

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [broadcast(*shapes)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        rank = max(operand.rank for operand in operands)
        return any(_is_off_the_batch(operand, operand.rank == rank) for operand in operands)


@dataclass(frozen=True)
class Add(Broadcasting):
    operands = needs = ("*xs",)

    weights: tuple[float, ...] | None = None


class Multiply(Broadcasting):
    operands = needs = ("*xs",)


class Subtract(Broadcasting):
    operands = needs = ("a", "b")


class Divide(Broadcasting):
    operands = needs = ("a", "b")


class Mod(Broadcasting):
    operands = needs = ("a", "b")


class Maximum(Broadcasting):
    operands = ("*xs",)
    needs = ("y", "*xs")


class Minimum(Broadcasting):
    operands = ("*xs",)
    needs = ("y", "*xs")


@dataclass(frozen=True)
class Aligned(Op):
    """The further operands' axes meet those of the first from `axis` on."""

    axis: int = 1

    def infer(self, *shapes: Shape) -> list[Shape]:
        for operand in shapes[1:]:
            check_aligned(shapes[0], operand, self.axis)
        return [shapes[0]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return any(_is_off_the_batch(operand, self.axis % operands[0].rank == 0) for operand in operands[1:])


class Scale(Aligned):
    operands = needs = ("x", "factor", "bias")


class Shift(Aligned):
    operands = ("x", "bias")
    needs = ("bias",)


class Prelu(Op):
    operands = needs = ("x", "slope")

    def infer(self, *shapes: Shape) -> list[Shape]:
        check_aligned(shapes[0], shapes[1], 1)
        return [shapes[0]]
