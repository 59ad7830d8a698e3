"""Symbolic sizes.

A model that reshapes by tf.shape needs to know which free sizes are the same, or in what ratio. The ops' own shape
rules tell: they are run on a few sets of unrelated trial sizes, and a free size is what it comes to in each.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnlib.graph import Node, Tensor, ops
from translator.keras.lowering.table import Analysis, Call

_TRIALS = range(24)
"""So many that a size's parity is not the same in all by chance."""


class SizeFormula(NamedTuple):
    """How to compute a free size at run time: `lower` takes a Call and the operands, as numbers and tensors."""

    lower: Callable[..., Tensor]
    operands: tuple[Any, ...]
    depth: int


@dataclass(frozen=True)
class FreeSize:
    """A size that is known only at run time, represented by its value in each trial."""

    trials: tuple[Any, ...]
    source: tuple[Tensor, int] | None = field(default=None, compare=False)
    """A tensor and its axis that have this size."""
    formula: SizeFormula | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return "None"


Size: TypeAlias = int | FreeSize


def _draw_free_size(seed: str) -> FreeSize:
    """Return a free size that is unrelated to all those of other seeds."""
    draw = random.Random(seed)
    return FreeSize(tuple(draw.randrange(2**10, 2**17) for _ in _TRIALS))


_BATCH = _draw_free_size("batch")


def _in_trial(value: Any, trial: int) -> Any:
    return value.trials[trial] if isinstance(value, FreeSize) else value


def map_sizes(function: Callable[..., Any], *numbers: Any) -> Any:
    """Apply `function` to numbers of which some may be free sizes. It must have no threshold, as `max` has."""
    if not any(isinstance(number, FreeSize) for number in numbers):
        return function(*numbers)
    trials = tuple(function(*(_in_trial(number, trial) for number in numbers)) for trial in _TRIALS)
    return FreeSize(trials) if len(set(trials)) > 1 else trials[0]


def to_object_array(constant: Any) -> Any:
    """Convert nested lists, which may hold free sizes, to an array."""
    return np.array(constant, object)


def to_lists(array: Any) -> Any:
    return to_object_array(array).tolist()


def number_types(constant: Any) -> set[type]:
    """Return the types of the numbers in nested lists. A free size has that of its trials."""
    return {type(_in_trial(number, 0)) for number in to_object_array(constant).flat}


def product_of(sizes: Sequence[Size]) -> Any:
    return map_sizes(lambda *numbers: int(np.prod(to_object_array(numbers))), *sizes)


def exact_ratio(whole: Size, part: Size) -> Any:
    """Return whole / part, or None unless that always divides."""
    return map_sizes(lambda a, b: a // b, whole, part) if map_sizes(lambda a, b: a % b, whole, part) == 0 else None


def _sizes_of_source(x: Tensor) -> list[Size]:
    return [size or (_draw_free_size(f"{x.name} {axis}") if axis else _BATCH) for axis, size in enumerate(x.shape)]


def _sizes_of_results(node: Node, sizes: Callable[[Tensor], list[Size]], position: int) -> list[list[Size]]:
    inferred = _infer_free_sizes(node, list(map(sizes, node.present)))
    return [
        [
            size or inferred.get((index, axis)) or _draw_free_size(f"{position} {index} {axis}")
            for axis, size in enumerate(result.shape)
        ]
        for index, result in enumerate(node.results)
    ]


_sizes = Analysis(_sizes_of_source, _sizes_of_results)


def sizes_of(call: Call, x: Tensor) -> list[Size]:
    """Return the shape of `x`, with a FreeSize for each free axis."""
    sizes = enumerate(_sizes(call, x))
    return [FreeSize(size.trials, (x, axis)) if isinstance(size, FreeSize) else size for axis, size in sizes]


def assign_size(call: Call, x: Tensor, axis: int, size: Size) -> Tensor:
    """Record the size of a new tensor's free axis, which its op's shape rule cannot tell."""
    _sizes(call, x)[axis] = size
    return x


def find_axis(call: Call, size: FreeSize) -> tuple[Tensor, int] | None:
    """Return a tensor and its axis that have this size."""
    if size.source or not isinstance(size.trials[0], int):
        return size.source
    _, known = call.facts.get(_sizes, (0, {}))
    return next(((x, sizes.index(size)) for x, sizes in known.items() if size in sizes), None)


def _infer_free_sizes(node: Node, operands: list[list[Size]]) -> dict[tuple[int, int], FreeSize]:
    """Return the results' free sizes that follow from the operands' sizes, by result and axis."""
    inferred: dict[tuple[int, int], FreeSize] = {}
    if not any(None in result.shape for result in node.results):
        return inferred
    batched = [sizes for x, sizes in zip(node.present, operands, strict=True) if x.batched]
    batch_sizes = [sizes[0] for sizes in batched if sizes and isinstance(sizes[0], FreeSize)]
    if (
        batch_sizes
        and node.results[0].batched
        and not isinstance(node.op, ops.FoldSteps | ops.UnfoldSteps)
        and not node.op.mixes_samples(*node.present)
    ):
        inferred = {(index, 0): batch_sizes[0] for index in range(len(node.results))}
        if not any(None in result.shape[1:] for result in node.results):
            return inferred
    try:
        trials = [node.op.infer(*(tuple(_in_trial(n, t) for n in sizes) for sizes in operands)) for t in _TRIALS]
    except ValueError:  # the op ties free sizes together
        return inferred
    for index, shapes in enumerate(zip(*trials, strict=True)):
        columns = enumerate(zip(*shapes, strict=True))
        # A free size that is the same in all trials has met a limit, as in x[:, :10], and stays unknown.
        inferred |= {(index, axis): FreeSize(n) for axis, n in columns if len(set(n)) > 1 and None not in n}
    return inferred
