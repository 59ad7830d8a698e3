"""Assembling a graph from a model file, within the limits on its size."""

import contextlib
import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnlib.common import Array, DType, Shape, Vocabulary, show_shape
from nnlib.graph import Graph, GraphBuilder, Node, Op, Param, StateInput, Tensor, UniqueNames, ops
from translator.common import limits
from translator.common.errors import TranslationError


class Builder(GraphBuilder):
    """A GraphBuilder that also makes parameters, and raises TranslationError for wrong shapes and excessive sizes."""

    def __init__(self) -> None:
        super().__init__()
        self._param_names = UniqueNames()
        self.vocabulary_names = UniqueNames()
        self.vocabularies: dict[Hashable, Vocabulary] = {}
        """By what they were made from, so that all calls of a layer share one."""
        self._cuts = 0
        self.states: dict[StateInput, Tensor] = {}
        """What each state is in the next call."""
        self._simplify: Callable[[Node], Sequence[Tensor]] | None = None

    @contextlib.contextmanager
    def simplifying(self, simplify: Callable[[Node], Sequence[Tensor]]) -> Iterator[None]:
        """Show each node that is added meanwhile to `simplify`, and let what that returns stand for its results."""
        self._simplify = simplify
        try:
            yield
        finally:
            self._simplify = None

    def param(self, layer: str, role: str, value: Array, learned: bool = True, dtype: DType = DType.FLOAT) -> Param:
        name = self._param_names.take(f"{layer}/{role}")
        if re.search("[\ud800-\udfff]", name):
            raise TranslationError(f"the weight's name {name!r} is not valid Unicode. Rename the layer in the source")
        return Param(name, value.shape, dtype=dtype, value=np.require(value, dtype.storage, "C"), learned=learned)

    def rename_param(self, param: Param, layer: str, role: str) -> None:
        param.name = self._param_names.take(f"{layer}/{role}")

    def constant(self, layer: str, value: Array) -> Param:
        """Store a constant in the type that its numbers are written in."""
        dtype = {"b": DType.BOOLEAN, "i": DType.INTEGER}.get(value.dtype.kind, DType.FLOAT)
        return self.param(layer, "constant", value, learned=False, dtype=dtype)

    def read_state(self, layer: str, role: str, shape: Shape) -> StateInput:
        """Return a further input, for a state that `write_states` hands from call to call."""
        return StateInput(f"{layer}_{role}_prev", shape, layer=layer)

    def write_states(self, first: Sequence[Tensor | None], last: Sequence[Tensor]) -> None:
        """Hand each of the states `last` to the model's next call, if its `first` is from `read_state`."""
        for state, value in zip(first, last, strict=False):
            if isinstance(state, StateInput):
                (self.states[state],) = self.add(state.layer, ops.StopGradient(), value)
                self.states[state].name = f"{state.name.removesuffix('_prev')}_next"

    def convert(self, layer: str, x: Tensor, dtype: DType) -> Tensor:
        """Convert `x` to `dtype`.

        A constant is converted at once. The copy takes over its name, since most originals are then not needed.
        """
        if not isinstance(x, Param) or x.learned:
            return super().convert(layer, x, dtype)
        converted = replace(x, dtype=dtype, value=x.value.astype(dtype.storage))
        x.name = self._param_names.take(f"{x.name}_{x.dtype}")
        return converted

    def add(self, layer: str, op: Op, *operands: Tensor | None) -> tuple[Tensor, ...]:
        try:
            for operand in filter(None, operands):
                _check_size("its input", operand.shape)
            self._count_cuts(op)
            results = super().add(layer, op, *operands)
            for result in results:
                _check_size("its result", result.shape)
        except ValueError as error:
            raise TranslationError(f"{error}. Check the layer's settings and the input shape") from error
        return tuple(self._simplify(self.nodes[-1])) if self._simplify else results

    def _count_cuts(self, op: Op) -> None:
        if isinstance(op, ops.Split):  # the one op whose number of results a file can choose
            self._cuts += op.parts - 1
            if self._cuts > limits.LAYERS:
                raise ValueError(
                    f"it splits its input into {op.parts:,} parts, but a model may make {limits.LAYERS:,} cuts in all"
                )

    def _find_read_states(self, outputs: Iterable[Tensor]) -> dict[StateInput, Tensor]:
        """Return the states that the outputs depend on, in this call or in a later one."""
        makers = {y: node for node in self.nodes for y in node.results} if self.states else {}
        pending = list(outputs)
        needed = set(pending)
        while pending:
            x = pending.pop()
            earlier = set(makers[x].present if x in makers else ())
            if isinstance(x, StateInput):
                earlier.add(self.states[x])
            pending += earlier - needed
            needed |= earlier
        return {state: value for state, value in self.states.items() if state in needed}

    def finish(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Graph:
        """Return the graph, with any states after the inputs and after the outputs."""
        names = UniqueNames(*inputs, *outputs)
        for state, value in self._find_read_states(outputs.values()).items():
            state.output = names.take(value.name)
            inputs = inputs | {names.take(state.name): state}
            outputs = outputs | {state.output: value}
        try:
            for name, tensor in inputs.items():
                _check_size(f"the input {name!r}", tensor.shape)
        except ValueError as error:
            raise TranslationError(f"{error}. Check its shape") from error
        return super().finish(inputs, outputs)


def _check_size(subject: str, shape: Shape) -> None:
    """Raise ValueError for a tensor with too many axes or values. A free size, such as the batch, counts as 1."""
    if len(shape) > limits.AXES:
        raise ValueError(f"{subject} has {len(shape):,} axes, but the limit is {limits.AXES}")
    if math.prod(filter(None, shape)) > limits.TENSOR_VALUES:
        raise ValueError(f"{subject} is {show_shape(shape)}, but the limit is {limits.TENSOR_VALUES:,} values a sample")
