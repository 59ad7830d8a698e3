"""Puts layers together again as their ops are lowered, so that the scripts read a call per layer.

An idiom looks back from a new node, and returns tensors with the same values. What it skips is pruned later.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

import nnlib
from nnlib.common import DType
from nnlib.graph import ModalOp, Node, Op, Param, Tensor, ops
from translator.keras.lowering.table import Call

RESHAPES = (ops.Reshape, ops.Flatten)
_MAX_FOLDED_VALUES = 2**18


class Affine(NamedTuple):
    """A tensor as `scale * x + shift`."""

    x: Tensor
    scale: float
    shift: float


class Lookback:
    """The nodes that one trace has added so far."""

    def __init__(self, is_constant: Callable[[Tensor], bool]) -> None:
        self.is_constant = is_constant
        self._makers: dict[Tensor, Node] = {}

    def simplify(self, call: Call, node: Node) -> Sequence[Tensor]:
        """Return what stands for the results of a node that has just been added."""
        self._makers |= dict.fromkeys(node.results, node)
        for kinds, idiom in _IDIOMS:
            if isinstance(node.op, kinds) and (results := idiom(call, node, self)):
                return [results] if isinstance(results, Tensor) else results
        return node.results

    def maker(self, x: Tensor, *kinds: type[Op]) -> Node | None:
        """Return the node that made `x`, if its op is of one of these kinds."""
        node = self._makers.get(x)
        return node if node and isinstance(node.op, kinds) else None

    def below(self, x: Tensor, *kinds: type[Op]) -> Tensor:
        while node := self.maker(x, *kinds):
            x = node.present[0]
        return x

    def affine(self, x: Tensor) -> Affine:
        scale = 1.0
        shift = 0.0
        while (node := self.maker(x, ops.Rescale)) and isinstance(node.op, ops.Rescale):
            x = node.present[0]
            shift += scale * node.op.shift
            scale *= node.op.scale
        return Affine(x, scale, shift)


Idiom: TypeAlias = Callable[[Call, Node, Lookback], Tensor | Sequence[Tensor] | None]
_IDIOMS: list[tuple[tuple[type[Op], ...], Idiom]] = []


def idiom(*kinds: type[Op]) -> Callable[[Idiom], Idiom]:
    def register(function: Idiom) -> Idiom:
        _IDIOMS.append((kinds, function))
        return function

    return register


def operand_pairs(node: Node | None) -> list[tuple[Tensor, Tensor]]:
    """Return both orders of the operands of a plain sum or product of two."""
    if not node or len(node.present) != 2 or getattr(node.op, "weights", None):
        return []
    a, b = node.present
    return [(a, b), (b, a)]


def swap_first_axes(call: Call, x: Tensor) -> Tensor:
    return call.apply(ops.Transpose((1, 0, *range(2, x.rank))), x) if x.rank > 1 else x


def swap_last_axes(call: Call, x: Tensor) -> Tensor:
    return call.apply(ops.Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2)), x)


@idiom(Op)
def fold_constants(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    op = node.op
    (result, *others) = node.results
    if others or op.cache or op.several_results or isinstance(op, ModalOp) or op.is_always_random:
        return None
    if not node.present or not all(map(graph.is_constant, node.present)) or None in result.shape:
        return None
    params = [x for x in node.present if isinstance(x, Param)]
    if math.prod(filter(None, result.shape)) > max(_MAX_FOLDED_VALUES, *(x.value.size for x in params)):
        return None
    if not (function := getattr(nnlib, op.name, None)):
        return params[0] if isinstance(op, ops.StopGradient) else None
    call.budget.spend("constant", tuple(filter(None, result.shape)))
    # The tuned kernels, which would have to be compiled first, take only float32.
    values = {x: x.value if x.dtype is DType.INTEGER else x.value.astype("float64") for x in params}
    taken = inspect.signature(function).parameters
    options = {name: value for name, value in vars(op).items() if name in taken}
    value = function(*(values[x] if isinstance(x, Param) else None for x in node.operands), **options)
    return call.builder.param(call.name, "constant", np.asarray(value), learned=False, dtype=result.dtype)


# Ops that undo each other


@idiom(ops.Rescale)
def drop_neutral_rescale(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    (x,) = node.present
    return x if node.op == ops.Rescale(1, 0) and x.dtype is node.results[0].dtype else None


@idiom(ops.Transpose)
def merge_transposes(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    assert isinstance(node.op, ops.Transpose)
    (x,) = node.present
    axes = node.op.axes
    if axes == tuple(range(x.rank)):
        return x
    if (inner := graph.maker(x, ops.Transpose)) and isinstance(inner.op, ops.Transpose):
        return call.apply(ops.Transpose(tuple(inner.op.axes[axis] for axis in axes)), inner.present[0])
    product = graph.maker(x, ops.Matmul)
    if not product or axes != (*range(x.rank - 2), x.rank - 1, x.rank - 2):
        return None
    a, b = product.present
    is_transposed = product.op == ops.Matmul(True)
    if not (a.batched and b.batched and a.rank == b.rank and (is_transposed or graph.maker(b, ops.Transpose))):
        return None
    return call.apply(ops.Matmul(True), b if is_transposed else swap_last_axes(call, b), a)


@idiom(*RESHAPES)
def undo_reshapes(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    (y,) = node.results
    # With the batch left alone, the number of values settles one further free size.
    while y.shape[1:].count(None) < 2 and not (y.batched and node.op.mixes_samples(*node.present)):
        (x,) = node.present
        if x.shape == y.shape:
            return x
        if not (inner := graph.maker(x, *RESHAPES)):
            break
        node = inner
    return None


@idiom(ops.StridedSlice)
def undo_reversal(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    inner = graph.maker(node.present[0], ops.StridedSlice)
    is_reversal = isinstance(node.op, ops.StridedSlice) and node.op == ops.StridedSlice(node.op.axis, step=-1)
    return inner.present[0] if inner and is_reversal and inner.op == node.op else None


# Keras's recurrent layers put the steps first. These keep the samples there, so that a batch can still be split.


def _with_batch_first(x: Tensor, graph: Lookback) -> Tensor | None:
    swap = graph.maker(x, ops.Transpose)
    return swap.present[0] if x.batched and swap and swap.op == ops.Transpose((1, 0, *range(2, x.rank))) else None


@idiom(ops.StridedSlice, ops.Split)
def cut_steps(call: Call, node: Node, graph: Lookback) -> Sequence[Tensor] | None:
    assert isinstance(node.op, ops.StridedSlice | ops.Split)
    x = _with_batch_first(node.present[0], graph)
    if not x or node.op.axis != 0:
        return None
    return [swap_first_axes(call, part) for part in call.apply_multi(replace(node.op, axis=1), x)]


@idiom(ops.Reshape)
def squeeze_step(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    x = _with_batch_first(node.present[0], graph)
    return call.apply(ops.Reshape((), 1, 2), x) if x and node.op == ops.Reshape((), 0, 1) else None


@idiom(ops.Concat)
def stack_steps(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    expansions = [graph.maker(x, ops.Reshape) for x in node.present]
    steps = [each.present[0] for each in expansions if each and each.op == ops.Reshape((1,), 0, 0)]
    if node.op != ops.Concat(0) or len(steps) < len(expansions) or not all(x.batched and x.rank for x in steps):
        return None
    parts = [call.apply(ops.Reshape((1,), 1, 1), x) for x in steps]
    return swap_first_axes(call, call.apply(ops.Concat(1), *parts))
