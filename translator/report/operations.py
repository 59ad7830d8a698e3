"""How much arithmetic an op does."""

import math
from collections.abc import Iterable, Sequence

from nnlib.common import geometry
from nnlib.common.shapes import Shape
from nnlib.graph import ops
from nnlib.graph.core import Op
from nnlib.graph.ops.losses import LossOp
from nnlib.graph.ops.recurrent import Recurrent
from nnlib.graph.ops.spatial import GlobalPool, Pool
from nnlib.graph.shape_rules import count

MOVES = (
    ops.Concat | ops.Crop | ops.CropLike | ops.Embedding | ops.Flatten | ops.FoldSteps | ops.Pad | ops.Reshape
    | ops.Split | ops.StopGradient | ops.StridedSlice | ops.Tile | ops.Transpose | ops.UnfoldSteps | ops.Unpool
)  # fmt: skip


def total(counts: Iterable[int | None]) -> int | None:
    """Add up counts, of which None is an unknown one."""
    known = list(counts)
    return None if None in known else sum(filter(None, known))


def multiply_adds(op: Op, operands: Sequence[Shape], result: Shape) -> int | None:
    """Count those of matrix products and convolutions. Padding counts like any other cell."""
    match op:
        case ops.Dense() | ops.Conv():
            return count((*result, *operands[1][1:]))
        case ops.ConvTranspose():  # each cell of the input is spread over one window
            return count((*operands[0], *operands[1][1:]))
        case Recurrent():
            return count((*operands[0][:2], *operands[1]))
        case ops.Dot(axes=(first, second)):
            return count((*result, operands[0][first] or operands[1][second]))
        case ops.Matmul():
            return count((*result, operands[0][-1] or operands[1][-1 if op.transpose_b else -2]))
    return 0


def other_operations(op: Op, operands: Sequence[Shape], result: Shape) -> int | None:
    """Count one for each value that an op gives, or that it pools or reduces, however dear its function is."""
    if isinstance(op, MOVES) or type(op) is ops.Upsample:
        return 0
    match op:
        case ops.Noise():
            return count(result) if op.training else 0
        case ops.Dense() | ops.Conv() | ops.ConvTranspose() | ops.Dot() | ops.Matmul():
            return 0  # a sum starts from its bias
        case Pool():
            return count((*result, math.prod(geometry.per_axis("window", op.window, len(result) - 2))))
        case GlobalPool() | ops.Reduce() | ops.TopK() | LossOp() | Recurrent():
            return count(operands[0])
        case ops.Detect():
            return count(operands[1])
        case ops.Add() | ops.Multiply() | ops.Maximum() | ops.Minimum():
            return count((*result, max(len(operands) - 1, 1)))
    return count(result)
