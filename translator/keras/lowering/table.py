"""The table from Keras classes to ops, and what its entries work with.

An entry runs in two stages. The first reads the options and declares the stored arrays, so that every unsupported layer
can be reported, and weights paired with layers, before any shape is known. It returns the second, which adds the ops
for one call of the layer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar, cast

import numpy as np

from nnlib.common import Array, DType, Shape, show_shape
from nnlib.graph import Node, Op, Param, Tensor, axis_of, ops
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.config.network import Slot
from translator.keras.config.nodes import array_of
from translator.keras.files.budget import Budget
from translator.keras.files.era import Era
from translator.keras.files.weight_stores import OTHER_MODEL
from translator.keras.lowering.fresh_weights import initialize_weight
from translator.keras.lowering.options import Options
from translator.model.builder import Builder
from translator.model.param_origins import ParamOrigin


@dataclass(frozen=True, eq=False)
class StaticValue:
    """A value that is known at translation time, such as a tensor's shape. Only bare ops give and take one."""

    value: Any

    def __repr__(self) -> str:
        return f"the sizes {self.value}"


Fact = TypeVar("Fact")


@dataclass(frozen=True)
class Analysis(Generic[Fact]):
    """A forward data-flow analysis, which derives a fact for each tensor. It is incremental: each node is seen once."""

    of_source: Callable[[Tensor], Fact]
    """For an input or a parameter."""
    of_results: Callable[[Node, Callable[[Tensor], Fact], int], Sequence[Fact]]
    """Takes a node, a function that gives the facts of its operands, and its position."""

    def __call__(self, call: "Call", x: Tensor) -> Fact:
        done, known = call.facts.get(self, (0, {}))

        def fact(tensor: Tensor) -> Fact:
            if tensor not in known:
                known[tensor] = self.of_source(tensor)
            return cast(Fact, known[tensor])

        for position, node in enumerate(call.builder.nodes[done:], done):
            known.update(zip(node.results, self.of_results(node, fact, position), strict=True))
        call.facts[self] = len(call.builder.nodes), known
        return fact(x)


@dataclass
class Call:
    """What a builder works with in one call of one layer: its arguments, its weights, and the graph so far."""

    name: str
    builder: Builder
    stored: Sequence[StoredArray]
    params: dict[str, Param]
    """Kept from the layer's earlier calls."""
    warnings: list[str]
    untrainable: dict[str, str]
    """What training cannot honour, by the key with which a user ignores it."""
    budget: Budget
    facts: dict[Analysis[Any], tuple[int, dict[Tensor, Any]]]
    """For each analysis, how many nodes it has seen, and what it found."""
    training: bool | None = None
    fresh: bool = False
    """The stored arrays are not used."""
    positional: list[Any] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)
    """Both hold lists and dicts of tensors and constants. A slice is a dict of start, stop and step."""
    masks: dict[Tensor, Tensor] = field(default_factory=dict)
    """The mask of each argument that has one."""
    result_masks: Sequence[Tensor | None] = ()
    suffixes: Sequence[str] = ()
    """For the names of the results after the first."""
    recasts_weights: bool = False
    """The parameters are more than a rearrangement of the stored arrays."""
    integer_type: str | None = None
    """The source's type for integer results, such as "int32", where it is not that of the arguments."""
    integer_types: dict[Tensor, str] = field(default_factory=dict)
    """The source's type of each integer tensor so far."""
    origins: dict[Param, ParamOrigin] = field(default_factory=dict)
    """What each parameter so far was made of, unless it is a constant. A fresh one's arrays are in no file."""
    duplicates: dict[StoredArray, list[StoredArray]] = field(default_factory=dict)
    """For an array that is read, the other places at which the file has the same weight."""

    def tensor(self, argument: Any) -> Tensor:
        """Return an argument as a tensor. A constant is stored as a parameter."""
        if isinstance(argument, Tensor):
            return argument
        argument = argument.value if isinstance(argument, StaticValue) else argument
        array = argument if isinstance(argument, np.ndarray) else array_of(argument)
        if array is None:
            raise TranslationError(f"it takes a tensor, but gets {argument!r:.80}, which is not implemented")
        self.budget.spend("constant", array.shape)
        return self.builder.constant(self.name, np.asarray(argument))

    def as_floats(self, x: Tensor) -> Tensor:
        return x if x.dtype is DType.FLOAT else self.builder.convert(self.name, x, DType.FLOAT)

    def as_integers(self, x: Tensor) -> Tensor:
        return x if x.dtype is DType.INTEGER else self.builder.convert(self.name, x, DType.INTEGER)

    def name_part(self, part: str, x: Tensor) -> Tensor:
        """Name `x` as a part of this layer's work, for the scripts' readers."""
        x.name = f"{self.name}_{part}"
        return x

    def number(self, value: float, like: Tensor | None = None) -> Param:
        """Return a constant float, or an integer if `like` holds those."""
        if like and like.dtype is DType.INTEGER:
            return self.builder.constant(self.name, np.array(int(value)))
        return self.constant(f"constant_{value:g}", np.array(value, "float32"))

    def apply(self, op: Op, *operands: Tensor | None) -> Tensor:
        return self.apply_multi(op, *operands)[0]

    def apply_multi(self, op: Op, *operands: Tensor | None) -> tuple[Tensor, ...]:
        return self.builder.add(self.name, op, *operands)

    def stored_shape(self, slot: Slot) -> tuple[int, ...] | None:
        return None if self.fresh else self.stored[slot.position].shape

    def read(self, slot: Slot, shape: Shape) -> Array:
        """Read a stored array, if it has the shape that the layer expects."""
        if self.fresh:
            if None in shape:
                raise TranslationError(f"its {slot.role} would be {show_shape(shape)}. Give --input-shape")
            sizes = tuple(filter(None, shape))
            self.budget.spend(slot.role, sizes, afresh=True)
            return initialize_weight(self.name, slot.role, sizes)
        array = self.stored[slot.position]
        if array.shape != shape:
            raise TranslationError(
                f"its {slot.role} is stored with shape {array.shape}, but the layer needs {shape}. "
                "Check that the weights belong to this architecture, and any --input-shape"
            )
        return array.read()

    def param(self, slot: Slot, shape: Shape, convert: Callable[[Array], Array] = lambda array: array) -> Param:
        """Return a stored array as a parameter, after `convert`. All calls of a layer share it."""
        if slot.role not in self.params or self.stored_shape(slot) not in (shape, None):
            self.join_param(slot.role, [slot], shape, convert)
        return self.params[slot.role]

    def join_param(self, role: str, slots: Sequence[Slot], shape: Shape, convert: Callable[..., Array]) -> None:
        """Make the parameter `role` of several stored arrays, which each have `shape` and all go to `convert`."""
        value = convert(*(self.read(slot, shape) for slot in slots))
        self.params[role] = self.builder.param(self.name, role, value, slots[0].learned)
        self.origins[self.params[role]] = ParamOrigin([self._array_of(slot, shape) for slot in slots], convert)

    def _array_of(self, slot: Slot, shape: Shape) -> StoredArray:
        if not self.fresh:
            return self.stored[slot.position]
        sizes = tuple(filter(None, shape))
        return StoredArray(slot.role, sizes, "float32", 0, lambda: initialize_weight(self.name, slot.role, sizes))

    def optional_param(self, slot: Slot | None, shape: Shape) -> Param | None:
        return self.param(slot, shape) if slot else None

    def constant(self, role: str, value: Array) -> Param:
        """Return a float parameter that does not train. All calls of a layer share it."""
        if role not in self.params or self.params[role].shape != value.shape:
            self.params[role] = self.builder.param(self.name, role, value, learned=False)
        return self.params[role]


def is_constant_role(role: str) -> bool:
    """Whether a parameter is a constant that the lowering has added, and so stands for no array of Keras's."""
    return role.startswith(("constant_", "window"))


Build: TypeAlias = Callable[..., Any]
"""Takes the Call and the layer's inputs, and returns its result or a list of several."""
Prepare: TypeAlias = Callable[[Options], Build]

TABLE: dict[str, Prepare] = {}


def lowers(*kinds: str) -> Callable[[Prepare], Prepare]:
    """Register a function in TABLE as the lowering of these layer classes."""

    def register(prepare: Prepare) -> Prepare:
        TABLE.update(dict.fromkeys(kinds, prepare))
        return prepare

    return register


def in_ranks(pattern: str, ranks: Sequence[int] = (1, 2, 3)) -> list[str]:
    """Fill in each rank: "Conv{}D" gives Conv1D, Conv2D and Conv3D."""
    return [pattern.format(rank) for rank in ranks]


def rank_of(options: Options) -> int:
    """Return the number of spatial axes in a layer's class name, such as the 2 of Conv2D."""
    return next(int(character) for character in options.kind if character.isdigit())


@dataclass(frozen=True)
class SingleOp:
    """A builder of one op on one input, which must have `rank` spatial axes if that is given."""

    op: Op
    rank: int | None = None

    def __call__(self, call: Call, x: Tensor) -> Tensor:
        return call.apply(self.op, x if self.rank is None else check_spatial(x, self.rank))


def identity(call: Call, x: Tensor) -> Tensor:
    return x


def move_axis(call: Call, x: Tensor, source: int, destination: int) -> Tensor:
    """Transpose as np.moveaxis does."""
    axes = list(range(x.rank))
    axes.insert(destination % x.rank, axes.pop(source))
    return call.apply(ops.Transpose(tuple(axes)), x)


def insert_axes(call: Call, x: Tensor, axis: int, count: int = 1) -> Tensor:
    """Insert `count` axes of size 1 at `axis`. As in np.expand_dims, -1 puts them last."""
    if not count:
        return x
    if axis < 0:
        axis += x.rank + 1
    return call.apply(ops.Reshape((1,) * count, axis, None if axis == x.rank else axis), x)


def check_spatial(x: Tensor, rank: int) -> Tensor:
    """Check that `x` has `rank` spatial axes, and return it."""
    if x.rank != rank + 2:
        raise TranslationError(
            f"it takes {rank + 2} axes, but its input is {show_shape(x.shape)}. Check the input shape"
        )
    return x


def refuse_integers(x: Tensor, era: Era) -> None:
    """Refuse an integer input to a layer that computes fractions, which this Keras rounds back to integers."""
    if x.dtype is DType.INTEGER:
        raise TranslationError(
            f"on integers it rounds its result in {era.label}, which is not implemented. Cast to float32 first"
        )


def array_count_error(call: Call, slots: Sequence[Slot]) -> TranslationError:
    roles = [slot.role for slot in slots]
    return TranslationError(f"it needs the arrays {roles}, but {len(call.stored)} are stored for it. {OTHER_MODEL}")


def known_size(x: Tensor, axis: int) -> int:
    """Return the size of an axis, and refuse a free one."""
    size = x.shape[axis_of(x.shape, axis)]
    if size is None:
        raise TranslationError(f"it needs the size of axis {axis} of {show_shape(x.shape)}. Give it with --input-shape")
    return size
