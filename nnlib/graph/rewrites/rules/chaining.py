"""Element-wise layers in one pass: as a chain, or as the end of the product before them.

These rules run after all others, on what those have left. A chain does its layers' arithmetic in their order.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from nnlib import layers
from nnlib.common.dtypes import DType
from nnlib.graph import ops
from nnlib.graph.core import Node
from nnlib.graph.op import Op
from nnlib.graph.rewrites.rewriter import Match, Rule
from nnlib.graph.tensors import Param, Tensor
from nnlib.layers.chains import Application, Expression, as_formula
from nnlib.reference.formula_tracing import trace_formula

_MOST_CALLS = 24
_MOST_OPERANDS = 8
_ARITHMETIC = ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Maximum, ops.Minimum
_FUNCTIONS = [kind for kind in ops.Elementwise.__subclasses__() if not kind.inspects_values]
_LINKS = *_FUNCTIONS, *_ARITHMETIC, ops.Scale, ops.Shift, ops.Prelu, ops.Chain

_Operand = tuple[Tensor, int]
"""With the count of unit axes that align it."""


@dataclass(frozen=True)
class _Link:
    """A node as an expression of its operands."""

    expression: Expression
    operands: list[_Operand]

    def after(self, first: "_Link", result: Tensor) -> "_Link":
        """Return the chain in which `first` computes the operand `result`."""
        operands = list(dict.fromkeys([*first.operands, *(each for each in self.operands if each[0] is not result)]))
        inner = _substitute(first.expression, dict(enumerate(map(operands.index, first.operands))))
        places = {i: inner if each[0] is result else operands.index(each) for i, each in enumerate(self.operands)}
        return _Link(_substitute(self.expression, places), operands)


def _substitute(expression: Expression, places: Mapping[int, Expression]) -> Expression:
    if isinstance(expression, int):
        return places[expression]
    return expression._replace(arguments=tuple(_substitute(argument, places) for argument in expression.arguments))


def _count_calls(expression: Expression) -> int:
    return 0 if isinstance(expression, int) else 1 + sum(map(_count_calls, expression.arguments))


@functools.lru_cache(1024)
def _apply_op(op: Op, arity: int) -> Application | None:
    """Return None for a function that has no vector form."""
    call = Application(getattr(layers, op.name), tuple(range(arity)), tuple(op.keywords(op.name).items()))
    return call if trace_formula(as_formula(call), arity) else None


def _scale_and_shift(x: Expression, factor: int, has_bias: bool) -> Application:
    product = Application(layers.multiply, (x, factor))
    return Application(layers.add, (product, factor + 1)) if has_bias else product


def _align(x: Tensor, axis: int, *others: Tensor) -> list[_Operand]:
    return [(x, 0), *((other, x.rank - axis % x.rank - other.rank) for other in others)]


def _as_link(node: Node) -> _Link | None:
    if len(node.operands) > _MOST_OPERANDS:
        return None
    op = node.op
    x, *others = node.present
    if any(tensor.dtype is not DType.FLOAT for tensor in (*node.present, *node.results)):
        return None
    match op:
        case ops.Chain():
            return _Link(op.expression, list(zip(node.present, op.unit_axes, strict=True)))
        case ops.Scale():
            return _Link(_scale_and_shift(0, 1, len(others) > 1), _align(x, op.axis, *others))
        case ops.Shift():
            return _Link(Application(layers.add, (0, 1)), _align(x, op.axis, *others))
        case ops.Prelu():
            return _Link(Application(layers.activations.scale_unless_positive, (0, 0, 1)), _align(x, 1, *others))
    call = _apply_op(op, len(node.present))
    return call and _Link(call, [(tensor, 0) for tensor in node.present])


def _has_one_reader(match: Match) -> bool:
    return match.context.use_counts[match.first.results[0]] == 1


class PrecomputeBatchNorm(Rule):
    """(x - mean) * gain + beta, where the gain is computed once for the stored statistics."""

    name = "precompute batch norm"
    second = (ops.BatchNorm,)

    def matches(self, match: Match) -> bool:
        op = match.second.op
        x, *stored = match.second.present
        assert isinstance(op, ops.BatchNorm)
        is_stored = all(isinstance(tensor, Param) and tensor.rank == 1 for tensor in stored)
        return is_stored and not op.training and x.dtype is DType.FLOAT

    def build(self, match: Match) -> list[Node]:
        node = match.second
        assert isinstance(node.op, ops.BatchNorm)
        x, mean, variance, gamma, beta, count = (tensor for _, tensor in node.named_operands())
        assert x
        assert mean
        vectors = Tensor(mean.name, mean.shape, False), Tensor(f"{node.layer}/gain", mean.shape, False)
        folding = replace(
            node, op=ops.FoldStatistics(node.op.epsilon), operands=(mean, variance, gamma, count), results=vectors
        )
        tensors, unit_axes = zip(*_align(x, node.op.axis, *vectors, *filter(None, [beta])), strict=True)
        expression = _scale_and_shift(Application(layers.subtract, (0, 1)), 2, beta is not None)
        return [folding, match.merge_nodes(ops.Chain(expression, unit_axes), *tensors)]


class ChainElementwise(Rule):
    name = "chain element-wise layers"
    first = second = _LINKS

    def _join(self, match: Match) -> _Link | None:
        first = _as_link(match.first)
        second = _as_link(match.second)
        result = match.first.results[0]
        if not (first and second) or any(tensor is result and count for tensor, count in second.operands):
            return None
        return second.after(first, result)

    def matches(self, match: Match) -> bool:
        # What is broadcast afterwards would be computed again for each of its copies.
        is_as_large = match.first.results[0].shape == match.second.results[0].shape
        link = self._join(match) if is_as_large and _has_one_reader(match) else None
        if link is None:
            return False
        return _count_calls(link.expression) <= _MOST_CALLS and len(link.operands) <= _MOST_OPERANDS

    def build(self, match: Match) -> list[Node]:
        link = self._join(match)
        assert link
        tensors, unit_axes = zip(*link.operands, strict=True)
        return [match.merge_nodes(ops.Chain(link.expression, unit_axes), *tensors)]


class FuseActivation(Rule):
    name = "fuse an activation"
    first = ops.Conv, ops.Dense, ops.FusedConv, ops.FusedDense, ops.ActivatedConv, ops.ActivatedDense
    second = _LINKS

    def _join(self, match: Match) -> Expression | None:
        op = match.first.op
        link = _as_link(match.second)
        if link is None or link.operands != [(match.first.results[0], 0)]:
            return None
        so_far = op.expression if isinstance(op, ops.Activated) else 0
        if isinstance(op, ops.Fused) and op.relu:
            so_far = Application(layers.relu, (0,), (("slope", op.slope), ("ceiling", op.ceiling)))
        return _substitute(link.expression, {0: so_far})

    def matches(self, match: Match) -> bool:
        expression = self._join(match) if _has_one_reader(match) else None
        return expression is not None and _count_calls(expression) <= _MOST_CALLS

    def build(self, match: Match) -> list[Node]:
        product = match.first.op
        plain, activated = (
            (ops.Conv, ops.ActivatedConv) if isinstance(product, ops.Conv) else (ops.Dense, ops.ActivatedDense)
        )
        attributes = {field.name: getattr(product, field.name) for field in fields(plain)}
        expression = self._join(match)
        assert expression is not None
        return [match.merge_nodes(activated(**attributes, expression=expression), *match.first.operands)]
