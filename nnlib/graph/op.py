"""What an op declares about itself. The readers, rewrites, emitters and reports derive all that they know from it."""

from collections.abc import Collection, Sequence
from enum import Enum, StrEnum, auto
from typing import ClassVar, Self

from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape
from nnlib.graph.attributes import Attributes
from nnlib.graph.shape_rules import count
from nnlib.graph.tensors import Tensor

Order = tuple[int, ...]
"""A tensor's layout: for each axis as it is held, which of the source's axes it is."""


class Family(StrEnum):
    """The sort of work that an op does. Of a layer's several ops, the one that comes first here decides."""

    INPUT = "input"
    SEQUENCE = "sequence"
    CONVOLUTION = "convolution"
    DENSE = "dense"
    POOLING = "pooling"
    NORMALIZATION = "normalization"
    MERGE = "merge"
    ACTIVATION = "activation"
    SHAPE = "shape"
    OTHER = "other"


class Layout(Enum):
    """How an op can run on tensors whose axes are held in another order than the source's."""

    PERMUTED = auto()
    """As the op that `permuted` returns, if there is one. Operands of a lower rank stay as they are."""
    SPATIAL = auto()
    """With its channels first or last, as its attribute `channels_last` says."""
    BROADCAST = auto()
    """In any order, once all operands have the same rank."""
    ALIGNED = auto()
    """Likewise, but the further operands' axes meet those of the first from its attribute `axis` on."""
    PER_SAMPLE = auto()
    """Likewise, but the second operand's axes meet those of one sample."""
    CHANNEL_PRODUCT = auto()
    """With its channels first, as a convolution with a window of one cell."""


class Op(Attributes):
    """What a node computes. The fields are the attributes; the class variables and methods say the rest."""

    operands: ClassVar[tuple[str, ...]] = ("x",)
    """Named as in the layer function. Those after the required ones may be None; ("*xs",) is any number of them."""
    fixed: ClassVar[tuple[str, ...]] = ()
    """The operands that get no gradient."""
    labels: ClassVar[tuple[str, ...]] = ()
    """Those of them that hold labels, indices or a condition."""
    any_type: ClassVar[tuple[str, ...]] = ()
    """The operands that are taken as they are, and have no say in the result's type."""
    images: ClassVar[tuple[str, ...]] = ()
    """For a spatial op, the operands after the first that share its layout."""
    several_results: ClassVar[bool] = False
    on_host: ClassVar[bool] = False
    """It runs on the host on every engine, and DML starts behind it."""
    inspects_values: ClassVar[bool] = False
    """Its Python code acts on the values of floats, though kernels or views give its results."""
    only_in_predict: ClassVar[bool] = False
    """Only a rewrite makes it, and it has no backward pass."""

    needs: ClassVar[tuple[str, ...]] = ("x",)
    """What the backward pass reads: operands, the result "y", and the cache."""
    cache: ClassVar[str | None] = None
    """The name of a further result, which only the backward pass reads."""
    backward_of: ClassVar[str | None] = None
    """The op whose backward function this one shares."""
    kinked_at_zero: ClassVar[bool] = False
    """Its slope jumps at 0, so that rounding there changes the gradient."""

    family: ClassVar[Family] = Family.OTHER
    layout: ClassVar[Layout] = Layout.PERMUTED
    moves: ClassVar[bool] = False
    """It only copies values, so it costs no arithmetic and keeps any type."""
    takes_text: ClassVar[bool] = False
    """It moves strings as well."""
    can_overflow: ClassVar[bool] = False
    """An integer result can be larger than its operands."""

    def named(self, operands: Sequence[Tensor | None]) -> list[tuple[str, Tensor | None]]:
        """Pair each operand's name with its tensor, or with None if that is left out."""
        if self.operands[0].startswith("*"):
            return [(self.operands[0], operand) for operand in operands]
        absent = [None] * (len(self.operands) - len(operands))
        return list(zip(self.operands, [*operands, *absent], strict=True))

    def infer(self, *shapes: Shape) -> list[Shape]:
        """Return the results' shapes from those of the operands present, or raise ValueError."""
        return [shapes[0]]

    def keeps(self, dtype: DType) -> bool:
        """Whether it computes on integers or booleans in their own type. If not, they become floats first."""
        return self.moves

    def operand_type(self, given: Collection[DType]) -> DType:
        """Return the type that it computes in, from those of its operands."""
        if DType.FLOAT in given or not given:
            return DType.FLOAT
        widest = DType.INTEGER if DType.INTEGER in given else DType.BOOLEAN
        return widest if self.keeps(widest) else DType.FLOAT

    def result_type(self, operand_type: DType) -> DType:
        return operand_type

    @property
    def backward_function(self) -> str:
        """The name in nnlib of its backward function, if it has one."""
        return f"{self.backward_of or self.name}_backward"

    @property
    def is_always_random(self) -> bool:
        """Whether it draws random numbers even in inference."""
        return False

    def is_batched(self, *operands: Tensor) -> bool:
        """Whether the results depend on the samples. The size of any axis but their first does not."""
        return any(operand.batched for operand in operands)

    def mixes_samples(self, *operands: Tensor) -> bool:
        """Whether one sample's result can depend on the other samples, or on their number."""
        return False

    def rows_per_sample(self, rows: int, *operands: Tensor) -> int:
        """Return how many entries of the result's first axis a sample has, if it has `rows` in the operands."""
        return rows

    def permuted(self, order: Order) -> Self | None:
        """Return the op that does the same to tensors held in `order`, if there is one."""
        return None

    def workspace(self, *shapes: Shape) -> Shape | None:
        """Return the shape of an intermediate array that can be larger than its operands and results."""
        return None

    def multiply_adds(self, operands: Sequence[Shape], result: Shape) -> int | None:
        """Count those of matrix products and convolutions, padding included. None is an unknown number."""
        return 0

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        """Count one for each value that it gives, or that it pools or reduces, whatever its function costs."""
        return 0 if self.moves else count(result)


class ModalOp(Op, kw_only=True):
    """An op that behaves differently in training."""

    training: bool | None = None
    """The mode that the source fixes for this layer; None follows the run."""


def permuted_axis(axis: int, order: Order) -> int:
    """Return where one of the source's axes lies in a tensor that is held in `order`."""
    return order.index(axis % len(order))
