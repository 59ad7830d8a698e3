"""Dropping nodes that change nothing. Only attributes and ranks can show that: a script may be run at other sizes."""

from nnlib.common import geometry
from nnlib.common.dtypes import DType
from nnlib.graph import ops
from nnlib.graph.rewrites.rewriter import Kinds, Match, Rule
from nnlib.graph.tensors import Tensor


class DropTrainingOnly(Rule):
    name = "drop an identity"
    second: Kinds = (ops.StopGradient, *(kind for kind in ops.by_name().values() if issubclass(kind, ops.Noise)))

    def declines(self, match: Match) -> str | None:
        return "the source keeps it random in inference" if match.first.op.is_always_random else None

    def build(self, match: Match) -> Tensor:
        return match.first.present[-1]  # which for a random crop may be its fallback


class DropIdentity(DropTrainingOnly):
    second = (
        *(ops.Rescale, ops.ToFloat, ops.Transpose, ops.Flatten, ops.Concat),
        *(ops.Pad, ops.Crop, ops.Upsample, ops.MaxPool, ops.AvgPool),
    )

    def matches(self, match: Match) -> bool:
        rank = match.first.present[0].rank

        def is_everywhere(value: int, setting: geometry.Padding) -> bool:
            if isinstance(setting, str):
                return False
            return set(geometry.margin_pairs("", setting, rank - 2)) == {(value, value)}

        match match.first.op:
            case ops.Transpose(axes=axes):
                return axes == tuple(range(rank))
            case ops.Flatten(start=start, stop=stop):
                return len(range(rank)[start:stop]) == 1
            case ops.ToFloat():  # booleans are held as floats
                return match.first.present[0].dtype is not DType.INTEGER
            case ops.Concat():
                return len(match.first.present) == 1
            case ops.Pad(padding=margins) | ops.Crop(cropping=margins):
                return is_everywhere(0, margins)
            case ops.Upsample(factor=factor):
                return is_everywhere(1, factor)
            case ops.Pool(window=window, stride=stride, padding=padding):
                is_unpadded = padding == "same" or is_everywhere(0, padding)
                return is_everywhere(1, window) and is_everywhere(1, stride) and is_unpadded
        return match.first.op == ops.Rescale()
