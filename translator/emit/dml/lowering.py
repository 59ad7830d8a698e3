"""The steps of a DML script, and what the table in ops/ makes them with.

A tensor is a matrix with a row for each entry of its first axis. So a reshape is only another view of the same matrix,
until a step needs other rows.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from nnlib.common import DType, Shape
from nnlib.dml import library, operand_name
from nnlib.graph import ModalOp, Node, Op, Tensor, shortened

_MARGINS = ("before", "after")


@dataclass(frozen=True)
class Code:
    """A DML expression, in which each {} stands for one of the tensors."""

    text: str
    tensors: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class Cells:
    """An argument of which a function reads only the cells in order, whatever the rows."""

    tensor: Tensor


@dataclass(eq=False)
class LibraryCall(Node):
    """A call of <routine>_forward. Without <routine>_backward, no gradient flows through it."""

    routine: str
    arguments: dict[str, object]

    @property
    def forward(self) -> library.DmlFunction:
        return library.functions()[f"{self.routine}_forward"]

    @property
    def backward(self) -> library.DmlFunction | None:
        return library.functions().get(f"{self.routine}_backward")

    @property
    def differentiable(self) -> list[Tensor | None]:
        gradients = self.backward.results if self.backward else []
        return [cast(Tensor | None, self.arguments.get(name.removeprefix("d"))) for name in gradients]


@dataclass(eq=False)
class Formula(Node):
    """Plain arithmetic, in which {0}, {1} and so on stand for the operands."""

    text: str
    gradients: Sequence[str]
    """One per operand, from {dout} and the result {y}; or none at all."""

    @property
    def differentiable(self) -> list[Tensor | None]:
        return list(self.operands[: len(self.gradients)])


def sizes(shape: Shape) -> tuple[int, ...]:
    return cast(tuple[int, ...], shape)


def cells(shape: Shape) -> int:
    return math.prod(sizes(shape))


def columns(tensor: Tensor) -> int:
    return cells(tensor.shape[1:])


class DmlLowering:
    """Collects the steps of one graph."""

    node: Node

    def __init__(self, modes: Mapping[str, str]) -> None:
        self._modes = modes
        self.steps: list[Node] = []
        self._matrices: dict[Tensor, Tensor] = {}
        self._streams = 0
        self.transposes: dict[tuple[Tensor, Shape], tuple[Tensor, Sequence[int]]] = {}
        """For the holder and the shape of a transpose's result, its operand and its axes."""

    def holder(self, tensor: Tensor) -> Tensor:
        """Return the tensor that some step gives, with the cells of `tensor`."""
        return self._matrices.get(tensor, tensor)

    def view(self, tensor: Tensor, shape: Shape) -> Tensor:
        result = Tensor(tensor.name, shape, tensor.batched, tensor.dtype)
        self._matrices[result] = self.holder(tensor)
        return result

    def matrix(self, tensor: Tensor) -> Tensor:
        """As `holder`, but with the rows of `tensor` too."""
        holder = self.holder(tensor)
        if columns(holder) != columns(tensor):
            holder = self._matrices[tensor] = self.call("reshape", tensor.shape, X=holder, columns=columns(tensor))
        return holder

    def call(self, routine: str, result: Shape | None = None, /, **arguments: object) -> Tensor:
        """Append a call, whose result has the shape of the node's unless one is given. None leaves an argument out."""
        return self._append(routine, (self._result(routine, result),), arguments)[0]

    def call_several(self, routine: str, /, **arguments: object) -> list[Tensor]:
        """Append a call that gives all of the node's results."""
        return list(self._append(routine, self.node.results, arguments))

    def _append(self, routine: str, results: tuple[Tensor, ...], arguments: dict[str, object]) -> tuple[Tensor, ...]:
        given = {name: self._resolved(name, value) for name, value in arguments.items() if value is not None}
        operands = [value for value in given.values() if isinstance(value, Tensor)]
        operands += [tensor for value in given.values() if isinstance(value, Code) for tensor in value.tensors]
        self.steps.append(LibraryCall(self.node.op, tuple(operands), results, self.node.layer, routine, given))
        return results

    def formula(self, text: str, gradients: Sequence[str], *operands: Tensor) -> Tensor:
        matrices, y = tuple(map(self.matrix, operands)), self._result(self.node.op.name, None)
        self.steps.append(Formula(self.node.op, matrices, (y,), self.node.layer, text, gradients))
        return y

    def mode(self, op: ModalOp, layer: str = "") -> object:
        return Code(self._modes.get(layer, "training")) if op.training is None else op.training

    def randomness(self) -> Mapping[str, object]:
        self._streams += 1
        return {"seed": Code("seed"), "stream": self._streams}

    def add(self, node: Node) -> None:
        self.node, before = node, len(self.steps)
        made = lower(node.op, self, *node.operands)
        if node.results[0].dtype is DType.INTEGER and node.op.can_overflow:
            made = self.call("check_exact", X=made)
        new = {step.results[0] for step in self.steps[before:]}
        for result, value in zip(node.results, made if isinstance(made, list) else [made], strict=True):
            holder = self._matrices[result] = self.holder(value)
            if holder in new:
                holder.name = result.name
                holder.shape = result.shape if columns(holder) == columns(result) else holder.shape

    def _resolved(self, name: str, value: object) -> object:
        if isinstance(value, Cells):
            return self.holder(value.tensor)
        if isinstance(value, Code):
            return Code(value.text, tuple(map(self.matrix, value.tensors)))
        if isinstance(value, tuple) and len(value) == 1:
            # SystemDS cannot make a matrix of a list with one entry, so put an idle axis in front.
            return (0 if name in _MARGINS else 1, *value)
        return self.matrix(value) if isinstance(value, Tensor) else value

    def _result(self, step: str, shape: Shape | None) -> Tensor:
        final = self.node.results[0]
        name = f"{shortened(self.node.layer)}_{step}"
        return Tensor(name, final.shape if shape is None else shape, final.batched, final.dtype)


@functools.singledispatch
def lower(op: Op, to: DmlLowering, *operands: Any) -> Tensor | list[Tensor]:
    """Append the steps for `op` to `to`, and return its results.

    The files of ops/ register the ops that need more than this: a call of the library function of the op's name. That
    may take the operands (x as X), the attributes, and as `shape` the sizes of a sample of the first operand.
    """
    tensors = {operand_name(name): tensor for name, tensor in to.node.named_operands()}
    return to.call(op.name, **tensors, **vars(op), shape=operands[0].shape[1:])


def has_dml_form(op: Op) -> bool:
    return lower.dispatch(type(op)) is not lower.dispatch(object) or f"{op.name}_forward" in library.functions()
