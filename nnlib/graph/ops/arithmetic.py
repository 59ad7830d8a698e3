"""Element-wise functions of several tensors."""

from collections.abc import Sequence
from typing import ClassVar

from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, Layout, Op
from nnlib.graph.shape_rules import broadcast, check_aligned, count
from nnlib.graph.tensors import Tensor


def _breaks_batch_axis(operand: Tensor, meets_batch: bool) -> bool:
    """Whether broadcasting `operand` mixes samples. Only samples, or a size of 1, may lie along the batch axis."""
    if operand.batched:
        return not meets_batch
    return meets_batch and operand.shape[:1] not in ((), (1,))


class Broadcasting(Op):
    """The operands' last axes meet, as in NumPy."""

    family = Family.MERGE
    layout = Layout.BROADCAST

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [broadcast(*shapes)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        rank = max(operand.rank for operand in operands)
        return any(_breaks_batch_axis(operand, operand.rank == rank) for operand in operands)

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER


class Variadic(Broadcasting):
    """It combines any number of operands, a pair at a time."""

    operands = ("*xs",)
    needs: ClassVar[tuple[str, ...]] = ("*xs",)

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count((*result, max(len(operands) - 1, 1)))


class Add(Variadic):
    can_overflow = True
    weights: tuple[float, ...] | None = DEFAULT

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER and self.weights is None


class Multiply(Variadic):
    can_overflow = True

    def keeps(self, dtype: DType) -> bool:
        return True


class Subtract(Broadcasting):
    can_overflow = True
    operands = needs = ("a", "b")


class OnFloats(Broadcasting):
    operands = needs = ("a", "b")

    def keeps(self, dtype: DType) -> bool:
        return False


class Divide(OnFloats): ...


class RaiseTo(OnFloats): ...


class Atan2(OnFloats): ...


class Mod(Broadcasting):
    operands = needs = ("a", "b")


class FloorDivide(Broadcasting):
    operands = fixed = ("a", "b")


class Extremum(Variadic):
    needs = ("y", "*xs")

    def keeps(self, dtype: DType) -> bool:
        return True


class Maximum(Extremum): ...


class Minimum(Extremum): ...


class Aligned(Op):
    """The further operands' axes meet those of the first from `axis` on."""

    family = Family.NORMALIZATION
    layout = Layout.ALIGNED

    axis: int = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        for operand in shapes[1:]:
            check_aligned(shapes[0], operand, self.axis)
        return [shapes[0]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return any(_breaks_batch_axis(operand, self.axis % operands[0].rank == 0) for operand in operands[1:])


class Scale(Aligned):
    operands = needs = ("x", "factor", "bias")


class Shift(Aligned):
    operands = ("x", "bias")
    needs = ("bias",)


class Prelu(Op):
    family = Family.ACTIVATION
    layout = Layout.PER_SAMPLE
    operands = needs = ("x", "slope")

    def infer(self, *shapes: Shape) -> list[Shape]:
        check_aligned(shapes[0], shapes[1], 1)
        return [shapes[0]]
