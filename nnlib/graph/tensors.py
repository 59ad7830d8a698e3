"""The values that flow through a graph."""

from dataclasses import dataclass

from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape


@dataclass(eq=False)
class Tensor:
    name: str
    """What the source calls it. Not unique, and not yet an identifier."""
    shape: Shape
    batched: bool = True
    """Whether it depends on the samples, and so has them on its first axis."""
    dtype: DType = DType.FLOAT

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(eq=False, kw_only=True)
class StateInput(Tensor):
    """An input that takes what one of the graph's outputs was in the call before."""

    layer: str
    output: str = ""
    saved: Array | None = None
    """Its value in the first call, if the source restores one."""


@dataclass(eq=False, kw_only=True)
class Param(Tensor):
    """A stored array, named <source layer>/<role>. Ops take it like any other operand."""

    value: Array
    learned: bool = True
    batched: bool = False
