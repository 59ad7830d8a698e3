"""Ops that decide between values. True is 1 and false 0."""

from nnlib.common.dtypes import DType
from nnlib.common.errors import check_choice
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Op
from nnlib.graph.ops.activations import Elementwise
from nnlib.graph.ops.arithmetic import Broadcasting
from nnlib.graph.tensors import Tensor
from nnlib.layers.conditions import RELATIONS, ROUNDINGS


class Compare(Elementwise):
    fixed = labels = any_type = ("x",)

    relation: str
    value: float = DEFAULT

    def check_attributes(self) -> None:
        check_choice("relation", self.relation, RELATIONS)

    def result_type(self, operand_type: DType) -> DType:
        return DType.BOOLEAN


class CompareTensors(Broadcasting):
    operands = fixed = ("a", "b")

    relation: str

    def check_attributes(self) -> None:
        check_choice("relation", self.relation, RELATIONS)

    def result_type(self, operand_type: DType) -> DType:
        return DType.BOOLEAN


class Rounded(Elementwise):
    fixed = ("x",)

    way: str

    def check_attributes(self) -> None:
        check_choice("way", self.way, ROUNDINGS)

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER


class Where(Broadcasting):
    operands = needs = ("condition", "a", "b")
    fixed = labels = any_type = ("condition",)

    def keeps(self, dtype: DType) -> bool:
        return True


class Causal(Op):
    needs = ()

    fill: float = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        if len(shapes[0]) < 2:
            raise ValueError(f"the input {show_shape(shapes[0])} must have two axes or more")
        return [shapes[0]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return operands[0].rank == 2
