"""The table from Caffe layer types to ops, and what its entries work with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, cast

from nnlib.graph import Op, Param, Tensor, ops
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.lowering.parameters import Parameters, ParamRequest
from translator.caffe.net.crop_alignment import CropAlignment
from translator.common.errors import TranslationError
from translator.model.builder import Builder

Sizes: TypeAlias = tuple[int, ...]


@dataclass
class NetContext:
    """What the layers of one graph share while it is built."""

    parameters: Parameters
    batch: int
    """The batch size that the net declares."""
    alignment: CropAlignment
    stateful: bool = False
    """Whether recurrent layers carry their states from call to call."""
    builder: Builder = field(default_factory=Builder)
    declared_shapes: dict[Tensor, Sizes] = field(default_factory=dict)
    """Each tensor's shape at the declared batch, with which Caffe sizes parameters and checks layers. In the graph,
    the batch axis is free."""


@dataclass(frozen=True)
class LayerCall:
    """One layer being lowered. A lowering reads its settings here, and adds ops and parameters through it."""

    layer: CaffeLayer
    occurrence: int
    """Tells apart the layers with blobs that have one name in a phase, counting from 1."""
    context: NetContext
    blobs: list[Param] = field(default_factory=list)
    """The parameters that it has asked for."""

    @property
    def spec(self) -> Message:
        return self.layer.spec

    @property
    def training(self) -> bool | None:
        """The mode that the layer's own `phase` fixes; None if it follows the net's."""
        phase = self.layer.own_phase
        return None if phase is None else phase == "TRAIN"

    def sizes(self, tensor: Tensor) -> Sizes:
        """Return a tensor's shape at the declared batch size."""
        return self.context.declared_shapes.get(tensor) or cast(Sizes, tensor.shape)

    def apply_multi(self, op: Op, *operands: Tensor | None) -> tuple[Tensor, ...]:
        """Add an op to the graph, and return all its results."""
        shapes = op.infer(*(self.sizes(operand) for operand in operands if operand))
        results = self.context.builder.add(self.layer.name, op, *operands)
        self.context.declared_shapes.update(zip(results, cast(list[Sizes], shapes), strict=True))
        return results

    def apply(self, op: Op, *operands: Tensor | None) -> Tensor:
        """Add an op to the graph, and return its first result."""
        return self.apply_multi(op, *operands)[0]

    def rescale(self, x: Tensor, scale: float = 1.0, shift: float = 0.0) -> Tensor:
        """Return `scale * x + shift`, without an op if that is `x`."""
        return x if (scale, shift) == (1, 0) else self.apply(ops.Rescale(scale, shift), x)

    def request_params(self, *requests: ParamRequest | None) -> list[Tensor | None]:
        """Return a parameter for each request, and None for each None. Ask once, in the order of Caffe's blobs."""
        present = [request for request in requests if request]
        self.blobs[:] = self.context.parameters.get_or_create(self.layer, self.occurrence, present)
        params = iter(self.blobs)
        return [self._reshape_shared(next(params), request.shape) if request else None for request in requests]

    def _reshape_shared(self, param: Tensor, shape: Sizes) -> Tensor:
        """Reshape a parameter that is shared, in PERMISSIVE mode, with a layer that gave it another shape."""
        return param if param.shape == shape else self.apply(ops.Reshape(shape, start=0), param)


Lower: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
"""Takes the LayerCall and the bottoms, and returns the tops."""

TABLE: dict[str, Lower] = {}


def lowers(*kinds: str) -> Callable[[Lower], Lower]:
    """Register the decorated function as the lowering of the layer types `kinds`."""

    def register(lower: Lower) -> Lower:
        TABLE.update(dict.fromkeys(kinds, lower))
        return lower

    return register


def check_image(x: Tensor) -> None:
    if x.rank != 4:
        raise TranslationError(f"its bottom has {x.rank} axes, and it takes four. Check the input shape")


def axes_from(start: int, x: Tensor) -> int | tuple[int, ...]:
    """Return the axes of `x` from `start` to the last, as `ops.Reduce` takes them."""
    if start >= x.rank:
        raise ValueError(f"it works on the axes from {start} on, but its bottom has {x.rank}")
    return start if start == x.rank - 1 else tuple(range(start, x.rank))
