"""The offset that a Crop finds for itself in the fork behind HED and the first FCNs.

That fork has no `crop_param`. It follows both bottoms back, through each layer's first bottom, to their common
ancestor, and cuts so that the cells which are centred on one place of the ancestor coincide. It never rounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

from nnlib.common.geometry import PerAxis, per_axis
from nnlib.graph import ops
from nnlib.graph.core import Node
from nnlib.graph.ops.spatial import GlobalPool, Pool
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.net.wiring import Blob, Wiring
from translator.common.errors import TranslationError

_KEEP_THE_GRID = (
    *("AbsVal", "BNLL", "Concat", "Dropout", "Eltwise", "Exp", "Log", "LRN", "MVN", "Power", "PReLU", "ReLU"),
    *("Sigmoid", "Slice", "Softmax", "Split", "TanH", "Threshold"),
    # These are younger than the fork, but its Crop has been merged into later versions of Caffe.
    *("BatchNorm", "Bias", "BN", "Clip", "ELU", "Normalize", "ReLU6", "Scale", "ShuffleChannel", "Swish"),
)
_STATE_IT = "Give this layer an offset in crop_param"


@dataclass(frozen=True)
class _Axis:
    """A coordinate map: cell i is centred on `start + step * i`."""

    step: Fraction = Fraction(1)
    start: Fraction = Fraction(0)

    def then(self, later: "_Axis") -> "_Axis":
        return _Axis(self.step * later.step, self.start + self.step * later.start)

    def inverse(self) -> "_Axis":
        return _Axis(1 / self.step, -self.start / self.step)


@dataclass(frozen=True)
class _Grid:
    """Where a blob's rows and columns lie in the earliest blob that it can be followed back to."""

    origin: Blob
    axes: tuple[_Axis, ...] = (_Axis(), _Axis())


def lacks_offset(layer: CaffeLayer) -> bool:
    return layer.spec.type == "Crop" and not layer.plugin and not layer.spec.HasField("crop_param")


class Alignment:
    """Follows the layers of one graph as they are built."""

    def __init__(self, wiring: Wiring) -> None:
        self.found: dict[CaffeLayer, tuple[int, ...]] = {}
        """The offsets of each Crop that states none and that the fork could align."""
        self._wiring = wiring
        self._grids: dict[Blob, _Grid] = {}

    def offsets(self, crop: CaffeLayer) -> tuple[int, ...]:
        """Return those of the height and the width, or refuse as the fork does."""
        x, like = map(self._grid, self._wiring.bottoms(crop))
        if x.origin != like.origin:
            raise TranslationError(
                f"it cannot be aligned: by strides and paddings, its bottoms lead back to {x.origin.name!r} and "
                f"{like.origin.name!r}, and not to one blob. {_STATE_IT}"
            )
        maps = [own.inverse().then(wanted) for own, wanted in zip(x.axes, like.axes, strict=True)]
        if any(axis.step != 1 for axis in maps):
            raise TranslationError(f"it cannot be aligned: its bottoms are not at one scale. {_STATE_IT}")
        if any(axis.start < 0 or axis.start.denominator != 1 for axis in maps):
            raise TranslationError(
                f"it cannot be aligned: the offset would be negative or a fraction of a cell. {_STATE_IT}"
            )
        return tuple(int(axis.start) for axis in maps)

    def follow(self, layer: CaffeLayer, nodes: Sequence[Node]) -> None:
        """Place the tops of a layer that has become `nodes`."""
        if (maps := self._maps(layer, nodes)) is None:
            return
        bottom = self._grid(self._wiring.bottoms(layer)[0])
        grid = _Grid(bottom.origin, tuple(map(_Axis.then, bottom.axes, maps)))
        self._grids |= {Blob(layer, index): grid for index in range(len(layer.spec.top))}

    def _grid(self, blob: Blob) -> _Grid:
        return self._grids.get(blob) or _Grid(blob)

    def _maps(self, layer: CaffeLayer, nodes: Sequence[Node]) -> list[_Axis] | None:
        """Return where the top's cells lie in the first bottom, if that is known."""
        spec = layer.spec
        if not layer.plugin and (node := next(filter(_moves_cells, nodes), None)):
            return self._aligned(layer) if lacks_offset(layer) else _maps_of(node)
        works_in_place = bool(spec.bottom) and spec.top[:1] == spec.bottom[:1]  # the fork steps over such a layer
        if works_in_place or (spec.type in _KEEP_THE_GRID and not layer.plugin):
            return [_Axis(), _Axis()]
        return None

    def _aligned(self, crop: CaffeLayer) -> list[_Axis] | None:
        """Later Crops build on the fork's reading of this one, whichever reading is translated."""
        try:
            self.found[crop] = self.offsets(crop)
        except TranslationError:
            return None
        return [_Axis(start=Fraction(offset)) for offset in self.found[crop]]


def _moves_cells(node: Node) -> bool:
    kinds = ops.Conv | ops.ConvTranspose | Pool | GlobalPool | ops.CropLike
    return isinstance(node.op, kinds) and node.results[0].rank == 4


def _maps_of(node: Node) -> list[_Axis]:
    op, shapes = node.op, [cast(tuple[int, ...], operand.shape) for operand in node.present]
    match op:
        case ops.Conv():
            return _windows(shapes[1][2:], op.stride, cast(PerAxis, op.padding), op.dilation)
        case ops.ConvTranspose():
            windows = _windows(shapes[1][2:], op.stride, cast(PerAxis, op.padding), op.dilation)
            return [axis.inverse() for axis in windows]
        case Pool():
            return _windows(op.window, op.stride, cast(PerAxis, op.padding))
        case ops.CropLike():
            offsets = [0] * op.axis + list(per_axis("offset", op.offset, 4 - op.axis))
            return [_Axis(start=Fraction(offset)) for offset in offsets[2:]]
    return _windows(shapes[0][2:])  # global pooling


def _windows(window: PerAxis, stride: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1) -> list[_Axis]:
    """A window's result lies at its centre."""
    settings = (per_axis("a window's setting", value, 2) for value in (window, stride, padding, dilation))
    return [
        _Axis(Fraction(step), Fraction(spacing * (size - 1), 2) - pad)
        for size, step, pad, spacing in zip(*settings, strict=True)
    ]
