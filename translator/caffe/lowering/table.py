"""The table from Caffe layer types to ops, and what its entries work with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, cast

from nnlib.graph import ops
from nnlib.graph.core import Op, Param, Tensor
from nnlib.graph.shape_rules import axis_of
from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.lowering.parameters import Parameters, Wanted
from translator.caffe.net.crop_alignment import Alignment
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal
from translator.model.builder import Builder

Sizes: TypeAlias = tuple[int, ...]


@dataclass
class NetContext:
    """The graph being built. Its batch axis is free, but Caffe sizes parameters and checks layers with the declared
    batch, so each tensor's shape at that batch is kept too."""

    parameters: Parameters
    batch: int
    alignment: Alignment
    builder: Builder = field(default_factory=Builder)
    declared: dict[Tensor, Sizes] = field(default_factory=dict)


@dataclass(frozen=True)
class LayerCall:
    layer: CaffeLayer
    occurrence: int
    context: NetContext
    blobs: list[Param] = field(default_factory=list)
    """The parameters that it has asked for."""

    @property
    def spec(self) -> Message:
        return self.layer.spec

    @property
    def training(self) -> bool | None:
        """A layer's own `phase` overrides the net's."""
        return schema.enum_name(self.spec, "phase") == "TRAIN" if self.spec.HasField("phase") else None

    def sizes(self, tensor: Tensor) -> Sizes:
        return self.context.declared.get(tensor) or cast(Sizes, tensor.shape)

    def apply_for_all(self, op: Op, *operands: Tensor | None) -> tuple[Tensor, ...]:
        shapes = op.infer(*(self.sizes(operand) for operand in operands if operand))
        results = self.context.builder.add(self.layer.name, op, *operands)
        self.context.declared.update(zip(results, cast(list[Sizes], shapes), strict=True))
        return results

    def apply(self, op: Op, *operands: Tensor | None) -> Tensor:
        return self.apply_for_all(op, *operands)[0]

    def rescaled(self, x: Tensor, scale: float = 1.0, shift: float = 0.0) -> Tensor:
        return x if (scale, shift) == (1, 0) else self.apply(ops.Rescale(scale, shift), x)

    def params(self, *wanted: Wanted | None) -> list[Tensor | None]:
        """Return the layer's blobs, in order; None stays None."""
        present = list(filter(None, wanted))
        self.blobs[:] = self.context.parameters.of(self.layer, self.occurrence, present)
        params = iter(self.blobs)
        return [self._shaped(next(params), entry.shape) if entry else None for entry in wanted]

    def _shaped(self, param: Tensor, shape: Sizes) -> Tensor:
        return param if param.shape == shape else self.apply(ops.Reshape(shape, start=0), param)


Lower: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
"""Takes the Call and the bottoms, and returns the tops."""

TABLE: dict[str, Lower] = {}


def lowers(*kinds: str) -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        TABLE.update(dict.fromkeys(kinds, lower))
        return lower

    return register


def number(settings: Message, name: str) -> float:
    return shortest_decimal(name, getattr(settings, name))


def positive(settings: Message, name: str) -> int:
    if (value := getattr(settings, name)) < 1:
        raise TranslationError(f"{name} is {value if settings.HasField(name) else 'missing'}. Set it to at least 1")
    return value


def axis_in(x: Tensor, settings: Message, old_name: str | None = None) -> int:
    if old_name and settings.HasField(old_name):
        if settings.HasField("axis"):
            raise TranslationError(f"it sets both axis and {old_name}. Keep one")
        return axis_of(x.shape, getattr(settings, old_name))
    return axis_of(x.shape, settings.axis)


def check_image(x: Tensor) -> None:
    if x.rank != 4:
        raise TranslationError(f"its bottom has {x.rank} axes, and it takes four. Check the input shape")
