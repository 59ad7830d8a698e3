"""Groups a custom layer's stored arrays by the sub-layers that hold them, and tells what those may be.

A .keras file or a checkpoint names a sub-layer by its attribute. An .h5 file has its layer name instead, which is
mostly one that Keras made up from its class. Only a .keras file has no names for variables.
"""

import operator
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from translator.common import limits
from translator.common.stored_arrays import StoredArray
from translator.keras.config.network import KerasLayer
from translator.keras.config.origins import snake_case
from translator.keras.files.weight_stores import WeightStore
from translator.keras.lowering.table import in_ranks

AttributePath = tuple[str, ...]

RECURRENT_BY_GATES = {1: "SimpleRNN", 3: "GRU", 4: "LSTM"}
WEIGHTED = (
    "BatchNormalization", "Bidirectional", "Dense", "EinsumDense", "Embedding", "GroupNormalization",
    "LayerNormalization", "MultiHeadAttention", "PReLU", "RMSNormalization", *RECURRENT_BY_GATES.values(),
    *in_ranks("Conv{}D"), *in_ranks("Conv{}DTranspose"), *in_ranks("DepthwiseConv{}D", (1, 2)),
    *in_ranks("SeparableConv{}D", (1, 2)),
)  # fmt: skip
"""The built-in classes that always have arrays."""
CLASS_OF_STEM = {snake_case(kind): kind for kind in (*WEIGHTED, "AdditiveAttention", "Attention", "Normalization")}

# The layers inside built-in layers, in the order in which the outer ones take their arrays.
_PROJECTIONS = ("query", "key", "gate", "value", "output")
_PROJECTION = re.compile(rf"_?(?:attention_)?({'|'.join(_PROJECTIONS)})(?:_dense)?")
_DIRECTIONS = ("forward", "backward")
_CELL = re.compile(r"((lstm|gru|simple_rnn)_)?cell(_\d+)?")
_FIRST_VARIABLES = ("0", "kernel", "depthwise_kernel", "embeddings", "gamma")


def split_number(name: str) -> tuple[str, int]:
    """Split a name that Keras numbered: "dense_2" gives ("dense", 2), "dense" ("dense", 0), and "3" ("", 3)."""
    match = re.fullmatch(r"(?:(.*)[_-])?(\d{1,9})", name)
    return (match[1] or "", int(match[2])) if match else (name, 0)


@dataclass(eq=False)
class Holder:
    """The custom layer itself, whose path is empty, or a sub-layer with the arrays that it holds."""

    path: AttributePath
    arrays: list[StoredArray] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """The arrays' names, or their numbers where the file has no names."""
    kinds: Sequence[str] = ()
    """The built-in classes that it may be, the likeliest first."""

    @property
    def label(self) -> str:
        return "/".join(self.path)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [array.shape for array in self.arrays]

    @property
    def made_up_class(self) -> str | None:
        """The class after which Keras would have given it its name."""
        return CLASS_OF_STEM.get(split_number(self.path[-1])[0]) if self.path else None


@dataclass(frozen=True)
class LayerContents:
    """What a file stores for one custom layer."""

    arrays: Sequence[StoredArray]
    """In the file's order."""
    holders: Sequence[Holder]
    """Without `by_attribute`, in the order of the layer's attributes, but with frozen ones last."""
    by_attribute: bool
    is_frozen: bool = False
    """Whether all of it is frozen, so that none comes last for that reason."""

    @classmethod
    def read(cls, store: WeightStore, layer: KerasLayer, arrays: Sequence[StoredArray]) -> "LayerContents":
        innermost: dict[AttributePath, Holder] = {}
        for array in arrays:
            *steps, variable = store.path_within(layer, array).split("/", limits.NESTING)
            holder = innermost.setdefault(tuple(steps), Holder(tuple(steps)))
            holder.arrays.append(array)
            holder.variables.append(variable)
        parts: dict[tuple[AttributePath, str], list[tuple[int, Holder]]] = defaultdict(list)
        for holder in innermost.values():
            path, family, place = _find_outer_layer(holder)
            parts[path, family].append((place, holder))
        parents = {path[:depth] for path, _ in parts for depth in range(len(path))} | {()}
        holders = []
        for (path, family), own in parts.items():
            holder = Holder(path)
            for _, part in sorted(own, key=operator.itemgetter(0)):
                holder.arrays += part.arrays
                holder.variables += part.variables
            if path not in parents:
                holder.kinds = _guess_kinds(holder, family, None if store.names_attributes else holder.made_up_class)
            holders.append(holder)
        return cls(arrays, holders, store.names_attributes, not layer.trainable)

    def holder_at(self, path: AttributePath) -> Holder | None:
        return next((holder for holder in self.holders if holder.path == path), None)


def _find_outer_layer(holder: Holder) -> tuple[AttributePath, str, int]:
    """Return the built-in layer that a holder is a part of, as its path and its family, and the part's place in it.

    Attention's projections are told from a user's dense layers of the same names by their axis for the heads.
    """
    path = holder.path
    if len(path) > 1 and _CELL.fullmatch(path[-1]):
        direction = path[-2].partition("_")[0]
        if len(path) > 2 and direction in _DIRECTIONS:
            return path[:-2], "Bidirectional", _DIRECTIONS.index(direction)
        return path[:-1], "RNN", 0
    projection = _PROJECTION.fullmatch(path[-1]) if len(path) > 1 else None
    if projection and len(holder.shapes[0]) > 2:
        return path[:-1], "MultiHeadAttention", _PROJECTIONS.index(projection[1])
    return path, "", 0


def _guess_kinds(holder: Holder, family: str, named_class: str | None) -> Sequence[str]:
    shapes = holder.shapes
    ranks = [len(shape) for shape in shapes]
    if family == "RNN":
        kind = recurrent_kind(shapes)
        return [kind] if kind else []
    if family or named_class:
        return [named_class or family]
    if holder.variables[0].lstrip("_") not in _FIRST_VARIABLES:
        return []
    if ranks in ([1, 1], [1, 1, 1, 1]) and len(set(shapes)) == 1:
        return ["LayerNormalization", "GroupNormalization"] if len(ranks) == 2 else ["BatchNormalization"]
    if ranks == [2]:
        return {"0": ["Embedding", "Dense"], "kernel": ["Dense"]}.get(holder.variables[0].lstrip("_"), ["Embedding"])
    if ranks == [2, 1]:
        return ["Dense"] if shapes[0][1:] == shapes[1] else []
    spatial = f"{ranks[0] - 2}D"
    if ranks[1:] in ([], [1]):
        kinds = [f"Conv{spatial}", f"Conv{spatial}Transpose", f"DepthwiseConv{spatial}"]
    else:
        kinds = [f"SeparableConv{spatial}"] if ranks[1:] in ([ranks[0]], [ranks[0], 1]) else []
    return [kind for kind in kinds if kind in WEIGHTED]


def recurrent_kind(shapes: Sequence[tuple[int, ...]]) -> str | None:
    """Tell a recurrent layer's class by its number of gates, which its recurrent kernel shows."""
    if len(shapes) < 2 or len(shapes[1]) != 2 or not shapes[1][0]:
        return None
    return RECURRENT_BY_GATES.get(shapes[1][1] // shapes[1][0])


def in_creation_order(holders: list[Holder]) -> list[Holder]:
    """Sort the siblings of each class by the numbers in their made-up names."""
    siblings = defaultdict(list)
    for position, holder in enumerate(holders):
        if holder.made_up_class:
            siblings[holder.path[:-1], holder.made_up_class].append(position)
    ordered = list(holders)
    for positions in siblings.values():
        by_number = sorted((holders[i] for i in positions), key=lambda holder: split_number(holder.path[-1]))
        for position, holder in zip(positions, by_number, strict=True):
            ordered[position] = holder
    return ordered
