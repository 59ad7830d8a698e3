"""Binds losses and metrics to the tensors that they read."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnlib.common.arrays import Array
from nnlib.common.shapes import Shape
from nnlib.layers.activations import sigmoid, sigmoid_backward
from nnlib.layers.distributions import softmax, softmax_backward
from nnlib.storage.manifest import Head
from nnlib.training.choices import Criterion, keywords

# For each kind of criterion, the activation that it can skip by reading the logits.
_FUSIBLE_ACTIVATIONS = {
    "categorical_crossentropy": "softmax",
    "sparse_categorical_crossentropy": "softmax",
    "weighted_crossentropy": "softmax",
    "binary_crossentropy": "sigmoid",
    "binary_focal_crossentropy": "sigmoid",
    "accuracy": "softmax",
    "overall_accuracy": "softmax",
    "categorical_accuracy": "softmax",
}


@dataclass(frozen=True)
class Operand:
    """One argument of a criterion: a head of the network, or a target that the caller gives."""

    name: str
    head: Head | None = None
    """None for a target. The head's activation, if it has one, is still to be applied."""

    def forward(self, heads: Mapping[str, Array], targets: Mapping[str, Array]) -> Array:
        if self.head is None:
            return targets[self.name]
        if self.head.activation == "softmax":
            return softmax(heads[self.name], axis=self.head.axis)
        return sigmoid(heads[self.name]) if self.head.activation else heads[self.name]

    def backward(self, gradient: Array, value: Array) -> Array:
        """Return the head's gradient, from that of the `value` which `forward` gave."""
        assert self.head
        if self.head.activation == "softmax":
            return softmax_backward(gradient, value, axis=self.head.axis)
        return sigmoid_backward(gradient, value) if self.head.activation else gradient


@dataclass(frozen=True)
class BoundCriterion:
    """A loss or metric with its operands, and the name that it is reported under."""

    name: str
    criterion: Criterion
    """Its `axis` and `from_logits` are resolved, and its `axes` count from the front."""
    operands: tuple[Operand, ...]
    mask: str | None = None
    """The head that is 0 at the steps which do not count."""
    mean_over: str = "unmasked"
    """As in the set-up, or "weights"."""

    @property
    def subject(self) -> str:
        """The name of the target, or of the output that is judged. Weights and masks go by it."""
        return str(self.criterion.get("target") or self.operands[0].name)

    @property
    def argument_names(self) -> list[str]:
        return _argument_names(self.criterion.function)

    @property
    def weight(self) -> float:
        return self.criterion.get("weight") or 0

    @property
    def external_target(self) -> Operand | None:
        """The target that the caller gives, if the criterion takes one."""
        return None if self.operands[-1].head else self.operands[-1]

    def options(self, backward: bool = False) -> dict[str, Any]:
        """Return the options that are set, for the criterion's function or for its backward one."""
        options = self.criterion.own_options
        if options.get("reduction") == "none":
            options["reduction"] = "sum" if backward else "full"
        return options

    def reduction(self, backward: bool = False) -> str | None:
        """Return the reduction that the criterion's function, or its backward one, applies, if it has that option."""
        return self.options(backward).get("reduction", self.criterion.get("reduction"))

    def mean_axes(self, backward: bool = False) -> tuple[int, ...]:
        """Return the axes by whose sizes the function's result is still to be divided."""
        if self.reduction(backward) in ("mean", "full"):
            return ()
        return self.criterion.get("mean_axes") or ()


@functools.lru_cache  # each batch of a data set is checked
def _argument_names(function: Callable[..., Any]) -> list[str]:
    options = keywords(function)
    return [name for name in inspect.signature(function).parameters if name not in (*options, "weight")]


def target_shape(term: BoundCriterion) -> tuple[Shape, int | None]:
    """Return the shape of a term's target, and for labels the number of classes, if it is known."""
    assert term.operands[0].head
    shape = term.operands[0].head.shape
    axis = term.criterion.get("axis")
    if term.argument_names[-1] == "target":
        return shape, None
    if term.argument_names[-1] == "similar":
        return (None,), 2
    if term.argument_names[-1] == "transcripts":
        return (None, None), None
    if axis is None:  # one label names a cell of the flattened sample
        classes = None if None in shape[1:] else math.prod(filter(None, shape[1:]))
        return (None,), classes
    return (*shape[:axis], *shape[axis % len(shape) + 1 :]), shape[axis]


def expand_over_outputs(criteria: Sequence[Criterion], outputs: Sequence[str]) -> list[Any]:
    """Replace each criterion that has no `of` by one for each output."""
    expanded: list[Criterion] = []
    for criterion in criteria:
        names = [criterion.get("of")] if criterion.get("of") else outputs
        expanded += [criterion.changed(of=name) for name in names]
    return expanded


def bind_criteria(criteria: Sequence[Criterion], heads: Mapping[str, Head], suffix: str) -> list[BoundCriterion]:
    """Find each criterion's operands, check that they fit, and give it a unique name, by default ending in `suffix`."""
    bound: dict[str, BoundCriterion] = {}
    for criterion in criteria:
        of = criterion.get("of")
        head_names = [of] if isinstance(of, str) else list(of)
        if unknown := [name for name in head_names if name not in heads]:
            raise ValueError(f"a {suffix} is of {unknown[0]!r}, but the tensors that one can judge are {list(heads)}")
        operands = [Operand(name, heads[name]) for name in head_names]
        criterion, operands[0] = _resolve_options(criterion, operands[0])
        arguments = _argument_names(criterion.function)
        if len(arguments) > 1:
            target = criterion.get("target")
            operands.append(Operand(target, heads.get(target)) if target else Operand(head_names[0]))
        if len(operands) != len(arguments):
            raise ValueError(f"{criterion.kind} takes {arguments}, but `of` names {head_names}")
        default_name = suffix if len(criteria) == 1 else f"{head_names[0]}_{suffix}"
        name = criterion.get("name") or default_name
        while name in bound:
            name += "_"
        bound[name] = BoundCriterion(name, criterion, tuple(operands))
    return list(bound.values())


def _resolve_options(criterion: Criterion, operand: Operand) -> tuple[Criterion, Operand]:
    """Take the axis of the head's softmax, and read its logits, wherever the options leave that open."""
    head = operand.head
    assert head
    rank = len(head.shape)
    if "axis" in keywords(criterion.function):
        criterion = criterion.changed(axis=criterion.options.get("axis", head.axis))
        axis = criterion.get("axis")
        if not -rank < axis < rank or axis == 0:
            raise ValueError(f"axis is {axis}, but {operand.name!r} has {rank - 1} after the batch")
    for name in "mean_axes", "axes":
        given = list(criterion.get(name) or ())
        if not all(-rank <= axis < rank for axis in given):
            raise ValueError(f"{name} is {given}, but {operand.name!r} has {rank} axes")
    if axes := criterion.get("axes"):
        criterion = criterion.changed(axes=[axis % rank for axis in axes])

    logits = replace(operand, head=replace(head, activation=None))
    if criterion.get("before_activation"):
        return criterion, logits
    axes_agree = head.activation != "softmax" or (criterion.get("axis") or 0) % rank == head.axis % rank
    if head.activation and _FUSIBLE_ACTIVATIONS.get(criterion.kind) == head.activation and axes_agree:
        if "from_logits" not in keywords(criterion.function):
            return criterion, logits
        if "from_logits" not in criterion.options:
            return criterion.changed(from_logits=True), logits
    return criterion, operand
