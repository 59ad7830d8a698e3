"""The normal form of a Keras model: its layers and their calls, the same for every version of Keras."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from nnlib.common import Shape
from translator.common.errors import TranslationError
from translator.keras.config.nodes import find_leaves
from translator.keras.config.origins import Origin

INPUT = "InputLayer"
ADD_LOSS = "AddLoss"
ADD_METRIC = "AddMetric"


@dataclass(eq=False)
class KerasLayer:
    name: str
    kind: str
    """The class under its current name, or a bare op such as "op add"."""
    saved_class: str
    config: dict[str, Any] = field(repr=False)
    custom: bool = False
    """The file says that this class is not Keras's own, whatever it is called."""
    nested: "Network | None" = field(default=None, repr=False)
    origin: Origin = Origin.UNSTATED
    namesakes: tuple[str, ...] = ()
    """The user's classes, of this layer or in it, that are read as Keras's classes of the same names."""
    is_opaque: bool = False
    """Its config does not tell which arrays it has, so it takes all that are stored for it and its sub-layers."""
    input_shapes: Sequence[Shape] = ()
    """Those of its first call, if the file records them."""

    @property
    def trainable(self) -> bool:
        return bool(self.config.get("trainable", True))

    @property
    def is_bare_op(self) -> bool:
        return self.kind.startswith("op ")

    def leaves(self) -> Iterable["KerasLayer"]:
        """Return the layers inside a nested model, or else this layer itself."""
        return self.nested.leaves() if self.nested else [self]


@dataclass(frozen=True)
class Slot:
    """One of a layer's stored arrays."""

    position: int
    role: str
    learned: bool
    path: str = ""
    """Where a zip keeps it, below the layer's own group."""
    checkpoint_path: str | None = None
    """Where a checkpoint keeps it, if not at `path`."""
    frozen: bool = False
    """It belongs to an inner layer that is not trainable."""


@dataclass(eq=False)
class CallSite:
    """One call of a layer, which Keras calls a node."""

    layer: KerasLayer
    positional: list[Any] = field(default_factory=list, repr=False)
    keywords: dict[str, Any] = field(default_factory=dict, repr=False)
    """Both hold lists and dicts of constants and Results."""

    @property
    def arguments(self) -> "list[Result]":
        return find_leaves(Result, [self.positional, self.keywords])


@dataclass(frozen=True)
class Result:
    """One output of one call."""

    site: CallSite
    index: int = 0


@dataclass
class Network:
    """A Sequential or functional model, at the top or nested in another."""

    layers: list[KerasLayer]
    """In the config's order, which is also that of the stored weights."""
    inputs: list[tuple[str, Result]]
    outputs: list[tuple[str, Result]]
    sequential: bool = False
    name: str = ""
    trainable: bool = True
    wrapped: KerasLayer | None = None
    """The inner layer, if this network is the expansion of a wrapper such as TimeDistributed."""
    calls: int = 1
    depth: int = 1
    """The number of calls and the depth of nesting, with all nested models inlined."""
    added: list[CallSite] = field(default_factory=list)
    """The calls that `add_loss` and `add_metric` have left in it, on which no output depends."""

    def leaves(self) -> Iterator[KerasLayer]:
        """Yield every layer that is not itself a model, depth first."""
        for layer in self.layers:
            yield from layer.leaves()


def in_running_order(results: Iterable[Result]) -> list[CallSite]:
    """Sort the calls that `results` need topologically, depth first, so that each branch stays in one piece."""
    done: dict[CallSite, None] = {}
    open_sites: set[CallSite] = set()
    stack = [(result.site, False) for result in reversed(list(results))]
    while stack:
        site, ready = stack.pop()
        if ready:
            done[site] = None
        elif site not in done:
            if site in open_sites:
                raise TranslationError(f"layer {site.layer.name!r} depends on its own result. Save the model again")
            open_sites.add(site)
            stack.append((site, True))
            stack += [(argument.site, False) for argument in reversed(site.arguments)]
    return list(done)
