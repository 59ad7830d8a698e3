"""A loss or metric, wired to the tensors that it reads."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnlib.common.arrays import Array, namespace
from nnlib.layers.activations import sigmoid, sigmoid_backward
from nnlib.layers.distributions import softmax, softmax_backward
from nnlib.storage.manifest import Head
from nnlib.training.choices import Criterion, Loss, Metric, keywords

# The activation whose logits a measure can take in its place.
_FUSES = {
    "categorical_crossentropy": "softmax",
    "sparse_categorical_crossentropy": "softmax",
    "binary_crossentropy": "sigmoid",
    "accuracy": "softmax",
    "overall_accuracy": "softmax",
    "categorical_accuracy": "softmax",
}
_ACCURACY = {
    "categorical_crossentropy": "categorical_accuracy",
    "sparse_categorical_crossentropy": "accuracy",
    "binary_crossentropy": "binary_accuracy",
    "negative_log_likelihood": "accuracy",
    "class_hinge": "accuracy",
}


@dataclass(frozen=True)
class Operand:
    name: str
    head: Head | None = None
    """None for a target that the caller gives. Its activation, if any, is still to be applied."""

    def value(self, heads: Mapping[str, Array], targets: Mapping[str, Array]) -> Array:
        if self.head is None:
            return targets[self.name]
        if self.head.activation == "softmax":
            return softmax(heads[self.name], axis=self.head.axis)
        return sigmoid(heads[self.name]) if self.head.activation else heads[self.name]

    def to_head(self, gradient: Array, value: Array) -> Array:
        assert self.head
        if self.head.activation == "softmax":
            return softmax_backward(gradient, value, axis=self.head.axis)
        return sigmoid_backward(gradient, value) if self.head.activation else gradient


@dataclass(frozen=True)
class Term:
    name: str
    measure: Criterion
    """With `axis` and `from_logits` settled."""
    operands: tuple[Operand, ...]

    @property
    def roles(self) -> list[str]:
        return _roles(self.measure)

    @property
    def weight(self) -> float:
        return self.measure.get("weight") or 0

    @property
    def given(self) -> Operand | None:
        return None if self.operands[-1].head else self.operands[-1]

    def options(self, backward: bool) -> dict[str, Any]:
        """Return the options that are set, for the measure's function or for its backward one."""
        options = self.measure.own_options
        if options.get("reduction") == "none":
            options["reduction"] = "sum" if backward else "full"
        return options

    def mean_axes(self, backward: bool) -> tuple[int, ...]:
        """Return the axes by whose sizes that function's result is still to be divided."""
        reduction = self.options(backward).get("reduction", self.measure.get("reduction"))
        return () if reduction in ("mean", "full") else self.measure.get("mean_axes") or ()


def _roles(measure: Criterion) -> list[str]:
    return [name for name in inspect.signature(measure.function).parameters if name not in keywords(measure.function)]


def for_each_output(measures: Sequence[Criterion], outputs: Sequence[str]) -> list[Any]:
    return [m.changed(of=name) for m in measures for name in ([m.get("of")] if m.get("of") else outputs)]


def usual_metrics(losses: Sequence[Loss], heads: Mapping[str, Head]) -> list[Metric]:
    metrics = []
    for loss in (loss for loss in losses if loss.kind in _ACCURACY):
        options = {name: loss.get(name) for name in ("of", "target")}
        if loss.kind == "binary_crossentropy":
            options["threshold"] = 0 if loss.get("from_logits") and not loss.get("before_activation") else None
        elif "axis" in keywords(loss.function):
            options |= {name: loss.options.get(name) for name in ("axis", "ignore_label")}
        elif set(heads[loss.get("of")].shape[2:]) <= {1}:
            options["axis"] = 1
        else:  # its classes lie along several axes
            continue
        metrics.append(Metric(_ACCURACY[loss.kind], **options))
    return metrics


def wired(measures: Sequence[Criterion], heads: Mapping[str, Head], suffix: str) -> list[Term]:
    terms: dict[str, Term] = {}
    for measure in measures:
        judged = [measure.get("of")] if isinstance(measure.get("of"), str) else list(measure.get("of"))
        if unknown := [name for name in judged if name not in heads]:
            raise ValueError(f"a {suffix} is of {unknown[0]!r}, but the tensors that one can judge are {list(heads)}")
        operands = [Operand(name, heads[name]) for name in judged]
        measure, operands[0] = _settled(measure, operands[0])
        if len(_roles(measure)) > 1:
            target = measure.get("target")
            operands.append(Operand(target, heads.get(target)) if target else Operand(judged[0]))
        if len(operands) != len(_roles(measure)):
            raise ValueError(f"{measure.kind} takes {_roles(measure)}, but `of` names {judged}")
        name = measure.get("name") or (suffix if len(measures) == 1 else f"{judged[0]}_{suffix}")
        while name in terms:
            name += "_"
        terms[name] = Term(name, measure, tuple(operands))
    return list(terms.values())


def _settled(measure: Criterion, operand: Operand) -> tuple[Criterion, Operand]:
    """Follow the output's softmax or sigmoid, and take its logits, wherever the options leave that open."""
    head = operand.head
    assert head
    rank = len(head.shape)
    if "axis" in keywords(measure.function):
        measure = measure.changed(axis=measure.options.get("axis", head.axis))
        if not -rank < measure.get("axis") < rank or measure.get("axis") == 0:
            raise ValueError(f"axis is {measure.get('axis')}, but {operand.name!r} has {rank - 1} after the batch")
    if not all(-rank <= axis < rank for axis in measure.get("mean_axes") or ()):
        raise ValueError(f"mean_axes is {list(measure.get('mean_axes'))}, but {operand.name!r} has {rank} axes")
    if measure.get("before_activation"):
        return measure, replace(operand, head=replace(head, activation=None))
    along_it = head.activation != "softmax" or (measure.get("axis") or 0) % rank == head.axis % rank
    if head.activation and _FUSES.get(measure.kind) == head.activation and along_it:
        if isinstance(measure, Metric):
            return measure, replace(operand, head=replace(head, activation=None))
        if "from_logits" not in measure.options:
            return measure.changed(from_logits=True), replace(operand, head=replace(head, activation=None))
    return measure, operand


def _cells(x: Array, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def judge(
    terms: Sequence[Term], heads: Mapping[str, Array], targets: Mapping[str, Array], backward: bool
) -> tuple[dict[str, float], dict[str, Array]]:
    """Return each term's value and, with `backward`, the gradient of their weighted sum for each head."""
    values = {}
    dheads = {name: namespace(head).zeros_like(head) for name, head in heads.items()} if backward else {}
    for term in terms:
        arrays = [operand.value(heads, targets) for operand in term.operands]
        try:
            value = float(term.measure.function(*arrays, **term.options(backward=False)))
        except ValueError as error:
            raise ValueError(f"in the {term.measure.kind} of {term.operands[0].name!r}, {error}") from error
        values[term.name] = value / _cells(arrays[0], term.mean_axes(backward=False))
        if backward and isinstance(term.measure, Loss):
            taken = keywords(term.measure.backward)
            options = {name: option for name, option in term.options(backward=True).items() if name in taken}
            dout = term.weight / _cells(arrays[0], term.mean_axes(backward=True))
            result = term.measure.backward(dout, *arrays, **options)
            gradients = result if isinstance(result, tuple) else [result]
            for operand, array, gradient in zip(term.operands, arrays, gradients, strict=False):
                if operand.head:
                    dheads[operand.name] += operand.to_head(gradient, array)
    return values, dheads
