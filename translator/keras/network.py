"""The normal form of a Keras model, whatever its era."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nnlib.arrays import Array

INPUT = "InputLayer"


@dataclass(eq=False)
class Layer:
    name: str
    kind: str
    """The class under its current name, or a bare op such as "op add"."""
    saved_class: str
    config: dict[str, Any]
    custom: bool = False
    """The file says that this class is not Keras's own, whatever it is called."""
    nested: "Network | None" = None

    @property
    def trainable(self) -> bool:
        return bool(self.config.get("trainable", True))


@dataclass(eq=False)
class Use:
    """One call of a layer."""

    layer: Layer
    arguments: "list[Result | Array]" = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    use: Use
    index: int = 0


@dataclass
class Network:
    layers: list[Layer]
    """In the config's order, which is also that of the stored weights."""
    inputs: list[tuple[str, Result]]
    outputs: list[tuple[str, Result]]
    sequential: bool = False
    trainable: bool = True

    def leaves(self) -> Iterator[Layer]:
        """Yield every layer that is not itself a model, depth first."""
        for layer in self.layers:
            yield from layer.nested.leaves() if layer.nested else [layer]
