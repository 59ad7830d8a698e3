"""Ops that turn text and numbers into indices and counts. They run on the host, and pass no gradient."""

from collections.abc import Sequence

from nnlib.common.dtypes import DType
from nnlib.common.errors import check_choice
from nnlib.common.shapes import Shape, show_shape
from nnlib.common.vocabulary import Vocabulary
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Op
from nnlib.graph.shape_rules import unify
from nnlib.graph.tensors import Tensor
from nnlib.layers.text import SPLITS


class HostOp(Op):
    fixed = any_type = ("x",)
    on_host = True

    def result_type(self, operand_type: DType) -> DType:
        return DType.INTEGER


class TextOp(HostOp):
    def result_type(self, operand_type: DType) -> DType:
        return DType.STRING


class StandardizeText(TextOp):
    lower: bool = DEFAULT
    strip_punctuation: bool = DEFAULT
    unicode: bool = DEFAULT


class ReplaceText(TextOp):
    pattern: str
    replacement: str = DEFAULT


class JoinText(TextOp):
    operands = fixed = any_type = ("*xs",)

    around: Sequence[str]

    def infer(self, *shapes: Shape) -> list[Shape]:
        if len(self.around) != len(shapes) + 1 or not shapes:
            raise ValueError(f"it joins {len(shapes)} texts with {len(self.around)} strings around them")
        return [unify(*shapes)]


class TokenIndices(HostOp):
    vocabulary: Vocabulary
    split: str = DEFAULT
    separator: str = DEFAULT
    ngrams: Sequence[int] = DEFAULT
    length: int | None = DEFAULT
    ragged: bool = DEFAULT

    def check_attributes(self) -> None:
        check_choice("split", self.split, SPLITS)
        if min(self.ngrams, default=0) < 1 or (self.length is not None and self.length < 1):
            raise ValueError(f"ngrams is {self.ngrams} and length is {self.length}, but all must be at least 1")

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [(*shapes[0], self.length)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.length is None and not self.ragged  # the longest text decides how far the others are padded


class Lookup(HostOp):
    vocabulary: Vocabulary


class InverseLookup(HostOp):
    vocabulary: Vocabulary

    def result_type(self, operand_type: DType) -> DType:
        return DType.STRING if isinstance(self.vocabulary.oov_token, str) else DType.INTEGER


class HashBuckets(HostOp):
    bins: int
    salt: Sequence[int] | None = DEFAULT
    mask: str | int | None = DEFAULT

    def check_attributes(self) -> None:
        _check_bins(self.bins)


class HashCross(HostOp):
    operands = fixed = any_type = ("*xs",)

    bins: int

    def check_attributes(self) -> None:
        _check_bins(self.bins)

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [unify(*shapes)]


def _check_bins(bins: int) -> None:
    if not 0 < bins < 2**63:
        raise ValueError(f"it has {bins} bins, but must have from 1 to 2^63 - 1")


class Bucketize(HostOp):
    boundaries: Sequence[float]

    def check_attributes(self) -> None:
        if list(self.boundaries) != sorted(self.boundaries):
            raise ValueError(f"its boundaries {self.boundaries!r:.80} must rise")


class CountIndices(HostOp):
    depth: int
    binary: bool = DEFAULT
    strict: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        if len(x) != 2 or self.depth < 1:
            raise ValueError(f"it counts {self.depth} indices in the rows of a matrix, but gets {show_shape(x)}")
        return [(x[0], self.depth)]

    def result_type(self, operand_type: DType) -> DType:
        return DType.FLOAT
