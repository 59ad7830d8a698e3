"""Computing a Crop's offset from strides and paddings, as the fork behind HED and the first FCNs does.

That fork has no `crop_param`. It follows both bottoms back, through each layer's first bottom, to their common
ancestor, and cuts so that the cells which are centred on one place of the ancestor coincide. It never rounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

from nnlib.common import PerAxis, per_axis
from nnlib.graph import Node, ops
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.net.wiring import Blob, Wiring, tops_of
from translator.common.errors import TranslationError

_POINTWISE_TYPES = (
    *("AbsVal", "BNLL", "Concat", "Dropout", "Eltwise", "Exp", "Log", "LRN", "MVN", "Power", "PReLU", "ReLU"),
    *("Sigmoid", "Slice", "Softmax", "Split", "TanH", "Threshold"),
    # These are younger than the fork, but its Crop has been merged into later versions of Caffe.
    *("BatchNorm", "Bias", "BN", "Clip", "ELU", "Normalize", "ReLU6", "Scale", "ShuffleChannel", "Swish"),
)
_ADVICE = "Give this layer an offset in crop_param"


@dataclass(frozen=True)
class _CoordMap:
    """A coordinate map: cell i is centred on `start + step * i`."""

    step: Fraction = Fraction(1)
    start: Fraction = Fraction(0)

    def compose(self, later: "_CoordMap") -> "_CoordMap":
        return _CoordMap(self.step * later.step, self.start + self.step * later.start)

    def inverse(self) -> "_CoordMap":
        return _CoordMap(1 / self.step, -self.start / self.step)


@dataclass(frozen=True)
class _Grid:
    """Where a blob's rows and columns lie in the earliest blob that it can be followed back to."""

    origin: Blob
    axes: tuple[_CoordMap, ...] = (_CoordMap(), _CoordMap())


def lacks_offset(layer: CaffeLayer) -> bool:
    return layer.spec.type == "Crop" and not layer.plugin and not layer.spec.HasField("crop_param")


class CropAlignment:
    """Tracks each blob's coordinate map while one graph is built."""

    def __init__(self, wiring: Wiring) -> None:
        self.offsets: dict[CaffeLayer, tuple[int, ...]] = {}
        """The offsets of each Crop that states none and that the fork could align."""
        self._wiring = wiring
        self._grids: dict[Blob, _Grid] = {}

    def compute_offsets(self, crop: CaffeLayer) -> tuple[int, ...]:
        """Return a Crop's offsets along the height and the width, or refuse as the fork does."""
        x, like = map(self._grid_of, self._wiring.bottoms_of(crop))
        if x.origin != like.origin:
            raise TranslationError(
                f"it cannot be aligned: by strides and paddings, its bottoms lead back to {x.origin.name!r} and "
                f"{like.origin.name!r}, and not to one blob. {_ADVICE}"
            )
        maps = [own.inverse().compose(wanted) for own, wanted in zip(x.axes, like.axes, strict=True)]
        if any(axis.step != 1 for axis in maps):
            raise TranslationError(f"it cannot be aligned: its bottoms are not at one scale. {_ADVICE}")
        if any(axis.start < 0 or axis.start.denominator != 1 for axis in maps):
            raise TranslationError(
                f"it cannot be aligned: the offset would be negative or a fraction of a cell. {_ADVICE}"
            )
        return tuple(int(axis.start) for axis in maps)

    def track_layer(self, layer: CaffeLayer, nodes: Sequence[Node]) -> None:
        """Record the coordinate maps of the tops of a layer that was lowered to `nodes`."""
        maps = self._layer_maps(layer, nodes)
        if maps is None:
            return
        bottom = self._grid_of(self._wiring.bottoms_of(layer)[0])
        grid = _Grid(bottom.origin, tuple(map(_CoordMap.compose, bottom.axes, maps)))
        self._grids |= dict.fromkeys(tops_of(layer), grid)

    def _grid_of(self, blob: Blob) -> _Grid:
        return self._grids.get(blob) or _Grid(blob)

    def _layer_maps(self, layer: CaffeLayer, nodes: Sequence[Node]) -> list[_CoordMap] | None:
        """Return where the top's cells lie in the first bottom, if that is known."""
        spec = layer.spec
        node = next(filter(_moves_cells, nodes), None)
        if node and not layer.plugin:
            return self._align_crop(layer) if lacks_offset(layer) else _node_maps(node)
        works_in_place = bool(spec.bottom) and spec.top[:1] == spec.bottom[:1]  # the fork steps over such a layer
        if works_in_place or (spec.type in _POINTWISE_TYPES and not layer.plugin):
            return [_CoordMap(), _CoordMap()]
        return None

    def _align_crop(self, crop: CaffeLayer) -> list[_CoordMap] | None:
        """Record a Crop's aligned offsets, and return its maps.

        Later Crops build on these offsets, even where this one is translated with the offset 0.
        """
        try:
            self.offsets[crop] = self.compute_offsets(crop)
        except TranslationError:
            return None
        return [_CoordMap(start=Fraction(offset)) for offset in self.offsets[crop]]


def _moves_cells(node: Node) -> bool:
    kinds = ops.Conv | ops.ConvTranspose | ops.Pool | ops.GlobalPool | ops.CropLike
    return isinstance(node.op, kinds) and node.results[0].rank == 4


def _node_maps(node: Node) -> list[_CoordMap]:
    op = node.op
    shapes = [cast(tuple[int, ...], operand.shape) for operand in node.present]
    match op:
        case ops.Conv():
            return _window_maps(shapes[1][2:], op.stride, cast(PerAxis, op.padding), op.dilation)
        case ops.ConvTranspose():
            windows = _window_maps(shapes[1][2:], op.stride, cast(PerAxis, op.padding), op.dilation)
            return [axis.inverse() for axis in windows]
        case ops.Pool():
            return _window_maps(op.window, op.stride, cast(PerAxis, op.padding))
        case ops.CropLike():
            offsets = [0] * op.axis + list(per_axis("offset", op.offset, 4 - op.axis))
            return [_CoordMap(start=Fraction(offset)) for offset in offsets[2:]]
    return _window_maps(shapes[0][2:])  # global pooling


def _window_maps(window: PerAxis, stride: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1) -> list[_CoordMap]:
    """Return the maps of a sliding window, whose result lies at its centre."""
    settings = (per_axis("a window's setting", value, 2) for value in (window, stride, padding, dilation))
    return [
        _CoordMap(Fraction(step), Fraction(spacing * (size - 1), 2) - pad)
        for size, step, pad, spacing in zip(*settings, strict=True)
    ]
