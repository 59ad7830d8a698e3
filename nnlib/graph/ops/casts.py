"""Ops that change a tensor's type, or hold it to the source's."""

from nnlib.common.dtypes import DType
from nnlib.common.errors import check_choice
from nnlib.graph.op import Family
from nnlib.graph.ops.activations import Elementwise
from nnlib.layers.casts import INTEGER_TYPES


class ToFloat(Elementwise):
    any_type = ("x",)
    needs = ()
    family = Family.OTHER


class ToInteger(Elementwise):
    can_overflow = True
    fixed = any_type = ("x",)
    family = Family.OTHER

    def result_type(self, operand_type: DType) -> DType:
        return DType.INTEGER


class CheckRange(Elementwise):
    fixed = ("x",)
    family = Family.OTHER
    moves = True
    inspects_values = True

    dtype: str

    def check_attributes(self) -> None:
        check_choice("dtype", self.dtype, INTEGER_TYPES)
