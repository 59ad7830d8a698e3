"""Lowering nodes to the steps of a DML script: library calls and formulas. The files of ops/ hold each op's rule.

A tensor is a matrix with a row for each entry of its first axis. So a reshape is only another view of the same matrix,
until a step needs other rows.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from nnlib.common import DType, Shape
from nnlib.dml import library, operand_name
from nnlib.graph import ModalOp, Node, Op, Tensor, shortened
from translator.common.errors import TranslationError

_MARGINS = ("before", "after")


@dataclass(frozen=True)
class Expression:
    """A DML expression, in which each {} stands for one of the tensors."""

    text: str
    tensors: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class Counted:
    """A DML expression with a number that counts layers, for which {} stands. A block adds to that of its first."""

    text: str
    word: str
    """What a block calls its parameter."""
    number: int


@dataclass(frozen=True)
class AnyShape:
    """An argument whose elements a function reads in row order, so that its matrix needs no reshaping."""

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


def fixed_sizes(shape: Shape) -> tuple[int, ...]:
    """Tell the type checker that no size is free, which `lower_graph` has checked."""
    return cast(tuple[int, ...], shape)


def count_elements(shape: Shape) -> int:
    return math.prod(fixed_sizes(shape))


def columns_of(tensor: Tensor) -> int:
    return count_elements(tensor.shape[1:])


def size_argument(x: Tensor, axis: int) -> int | Expression:
    """Return the size of an axis. Only the first can be free, and that is the number of rows."""
    return x.shape[axis] or Expression("nrow({})", (x,))


def check_not_batch_axis(axis: int, x: Tensor) -> None:
    if axis % x.rank == 0:
        raise TranslationError("its axis is the batch, which DML cannot express. Cut the network with --outputs")


class DmlLowering:
    """Collects the steps of one graph."""

    node: Node

    def __init__(self, modes: Mapping[str, Counted]) -> None:
        self._modes = modes
        self.steps: list[Node] = []
        self._storage: dict[Tensor, Tensor] = {}
        self._streams = 0
        self.transposes: dict[tuple[Tensor, Shape], tuple[Tensor, Sequence[int]]] = {}
        """For the storage and the shape of a transpose's result, its operand and its axes."""

    def storage_of(self, tensor: Tensor) -> Tensor:
        """Return the input, parameter or step result whose matrix holds the elements of `tensor`."""
        return self._storage.get(tensor, tensor)

    def view(self, tensor: Tensor, shape: Shape) -> Tensor:
        """Return `tensor` with another shape, at no cost."""
        result = Tensor(tensor.name, shape, tensor.batched, tensor.dtype)
        self._storage[result] = self.storage_of(tensor)
        return result

    def as_matrix(self, tensor: Tensor) -> Tensor:
        """As `storage_of`, but append a reshape if that matrix has other rows than `tensor`."""
        storage = self.storage_of(tensor)
        if columns_of(storage) != columns_of(tensor):
            storage = self._storage[tensor] = self.call("reshape", tensor.shape, X=storage, columns=columns_of(tensor))
        return storage

    def call(self, routine: str, result: Shape | None = None, /, **arguments: object) -> Tensor:
        """Append a call, whose result has the shape of the node's unless one is given. None leaves an argument out."""
        return self._append(routine, (self._new_result(routine, result),), arguments)[0]

    def call_several(self, routine: str, /, **arguments: object) -> list[Tensor]:
        """Append a call that gives all of the node's results."""
        return list(self._append(routine, self.node.results, arguments))

    def _append(self, routine: str, results: tuple[Tensor, ...], arguments: dict[str, object]) -> tuple[Tensor, ...]:
        given = {name: self._resolve_argument(name, value) for name, value in arguments.items() if value is not None}
        operands = [value for value in given.values() if isinstance(value, Tensor)]
        operands += [tensor for value in given.values() if isinstance(value, Expression) for tensor in value.tensors]
        node = self.node
        self.steps.append(
            LibraryCall(node.op, tuple(operands), results, node.layer, routine, given, scopes=node.scopes)
        )
        return results

    def formula(self, text: str, gradients: Sequence[str], *operands: Tensor) -> Tensor:
        """Append a `Formula`, whose result has the shape of the node's."""
        matrices = tuple(map(self.as_matrix, operands))
        y = self._new_result(self.node.op.name, None)
        node = self.node
        self.steps.append(Formula(node.op, matrices, (y,), node.layer, text, gradients, scopes=node.scopes))
        return y

    def training_argument(self, op: ModalOp, layer: str = "") -> object:
        """Return the mode that the source fixes for `op`, or else the script's expression for it."""
        return self._modes.get(layer, Expression("training")) if op.training is None else op.training

    def new_random_stream(self) -> Mapping[str, object]:
        """Return the arguments that give a call random numbers of its own."""
        self._streams += 1
        return {"seed": Expression("seed"), "stream": Counted("{}", "stream", self._streams)}

    def add(self, node: Node) -> None:
        """Lower `node`, and name its last steps' results after its own."""
        self.node = node
        first_step = len(self.steps)
        values = lower(node.op, self, *node.operands)
        if node.results[0].dtype is DType.INTEGER and node.op.can_overflow:
            values = self.call("check_exact", X=values)
        if not isinstance(values, list):
            values = [values]
        new_results = {step.results[0] for step in self.steps[first_step:]}
        for result, value in zip(node.results, values, strict=True):
            storage = self._storage[result] = self.storage_of(value)
            if storage in new_results:
                storage.name = result.name
                if columns_of(storage) == columns_of(result):
                    storage.shape = result.shape

    def finish(self, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the matrices of the graph's outputs. A step that one still needs lies in no block."""
        if self.steps:
            self.node = replace(self.node, scopes=())
        return {name: self.as_matrix(tensor) for name, tensor in outputs.items()}

    def _resolve_argument(self, name: str, value: object) -> object:
        if isinstance(value, AnyShape):
            return self.storage_of(value.tensor)
        if isinstance(value, Expression):
            return Expression(value.text, tuple(map(self.as_matrix, value.tensors)))
        if isinstance(value, tuple) and len(value) == 1:
            # SystemDS cannot make a matrix of a list with one entry, so put an idle axis in front.
            return (0 if name in _MARGINS else 1, *value)
        return self.as_matrix(value) if isinstance(value, Tensor) else value

    def _new_result(self, step: str, shape: Shape | None) -> Tensor:
        final = self.node.results[0]
        name = f"{shortened(self.node.layer)}_{step}"
        return Tensor(name, final.shape if shape is None else shape, final.batched, final.dtype)


@functools.singledispatch
def lower(op: Op, dml: DmlLowering, *operands: Any) -> Tensor | list[Tensor]:
    """Append the steps for `op` to `dml`, and return its results.

    By default this calls the library function of the op's name. That may take the operands (x as X), the attributes,
    and as `shape` the sizes of a sample of the first operand. The files of ops/ register the ops that need more.
    """
    tensors = {operand_name(name): tensor for name, tensor in dml.node.named_operands()}
    return dml.call(op.name, **tensors, **vars(op), shape=operands[0].shape[1:])


def has_dml_form(op: Op) -> bool:
    return lower.dispatch(type(op)) is not lower.dispatch(object) or f"{op.name}_forward" in library.functions()
