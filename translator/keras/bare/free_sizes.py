"""Symbolic sizes, and constant folding on them.

A model that reshapes by tf.shape needs to know which free sizes are the same, or in what ratio. The ops' own shape
rules tell: they are run on a few sets of unrelated trial sizes, and a free size is what it comes to in each.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from nnlib.graph import Node, Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.lowering.table import Analysis, Call

_TRIALS = range(8)
_MAX_FOLDED_VALUES = 4096


@dataclass(frozen=True)
class FreeSize:
    """A size that is known only at run time, represented by its value in each trial."""

    trials: tuple[Any, ...]
    source: tuple[Tensor, int] | None = field(default=None, compare=False)
    """A tensor and its axis that have this size."""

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
    trials = tuple(function(*(_in_trial(number, trial) for number in numbers)) for trial in _TRIALS)
    return FreeSize(trials) if len(set(trials)) > 1 else trials[0]


def fold_constants(function: Callable[..., Any], *constants: Any) -> Any:
    """Apply `function` element-wise to constants that broadcast: exactly on integers, and otherwise in float32."""

    def in_float32(*numbers: Any) -> Any:
        if all(isinstance(number, int) for number in numbers):
            # A float overflows at once, where a power of integers would grow for ever.
            if abs(function(*map(float, numbers))) > 2**63:
                raise OverflowError("the result has more than 64 bits")
            return function(*numbers)
        return np.asarray(function(*map(np.float32, numbers))).item()

    arrays = [to_object_array(constant) for constant in constants]
    check_foldable(math.prod(np.broadcast_shapes(*(array.shape for array in arrays))))
    elementwise = np.frompyfunc(lambda *numbers: map_sizes(in_float32, *numbers), len(arrays), 1)
    return to_lists(elementwise(*arrays))


def check_foldable(count: int) -> None:
    """Limit the size of folded constants, which could otherwise double from op to op."""
    if count > _MAX_FOLDED_VALUES:
        raise TranslationError(
            f"it works on {count:,} sizes and constants, and the limit is {_MAX_FOLDED_VALUES:,}. Rebuild the model "
            "with the result as one constant"
        )


def to_object_array(constant: Any) -> Any:
    """Convert nested lists, which may hold free sizes, to an array."""
    return np.array(constant, object)


def to_lists(array: Any) -> Any:
    return to_object_array(array).tolist()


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


def _infer_free_sizes(node: Node, operands: list[list[Size]]) -> dict[tuple[int, int], FreeSize]:
    """Return the results' free sizes that follow from the operands' sizes, by result and axis."""
    inferred: dict[tuple[int, int], FreeSize] = {}
    batch_sizes = [sizes[0] for sizes in operands if sizes and isinstance(sizes[0], FreeSize)]
    if (
        batch_sizes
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
        # A free size that is the same in all trials has met a limit, as in x[:, :10], and stays unknown.
        inferred |= {(index, axis): FreeSize(n) for axis, n in enumerate(zip(*shapes, strict=True)) if len(set(n)) > 1}
    return inferred
