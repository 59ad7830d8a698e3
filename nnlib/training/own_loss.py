"""A user's own loss: a plain function of nnlib's layers, which is traced to find its gradient."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NoReturn

from nnlib import layers
from nnlib.common.arrays import Array, ArrayShape, namespace
from nnlib.common.shapes import show_shape
from nnlib.graph import Graph, Node, Tensor
from nnlib.graph.ops.arithmetic import Broadcasting
from nnlib.graph.tracing import UntraceableError, trace_function
from nnlib.layers.loss_terms import reduce_terms, reduction_divisor, reshape_target

_NAMES_OF_A_TARGET = ("target", "labels", "y_true")
_NAMES_OF_AN_OUTPUT = ("output", "prediction", "y_pred")

Values = dict[Tensor | Node | None, Any]
"""Arrays by their tensors, and by a node the further result that its backward pass reads."""


class TracedLoss:
    """`function(y_true, y_pred)` gives the terms, of any shape. The methods are as a built-in loss's functions."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType) or str(function.__module__).startswith(("keras.", "tf_keras.")):
            raise ValueError(f"a loss is {function!r}, but must be a name, or a plain function of nnlib's layers")
        names = list(inspect.signature(function).parameters)
        if len(names) < 2:
            raise ValueError(f"the loss {function.__name__} must take (y_true, y_pred), but takes {names}")
        self._function = function
        self._takes_target_last = names[1] in _NAMES_OF_A_TARGET or names[0] in _NAMES_OF_AN_OUTPUT
        self._graph_for = functools.lru_cache(32)(self._trace)

    def _trace(self, output: ArrayShape, target: ArrayShape) -> Graph:
        inputs = {"y_true": Tensor("y_true", (None, *target)), "y_pred": Tensor("y_pred", (None, *output))}
        if self._takes_target_last:
            inputs = dict(reversed(inputs.items()))
        try:
            graph = trace_function(self._function, inputs)
        except UntraceableError as error:
            self._refuse(f"{error}. A loss can use nnlib's layers, numbers, abs, and + - * / and **")
        if graph.outputs["0"] not in _find_dependents(graph):
            self._refuse("its result has no gradient with respect to the output")
        for node in graph.nodes:
            shapes = {x.shape for x in node.present if x.shape[:1] == (None,)}
            if isinstance(node.op, Broadcasting) and len(set(map(len, shapes))) > 1:
                listed = " and ".join(map(show_shape, sorted(shapes, key=len)))
                self._refuse(f"{node.op.name} would mix up the samples of {listed}. Give both as many axes")
        return graph

    def _refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"the function {self._function.__name__} cannot be a loss: {reason}") from None

    def _run(self, x: Array, target: Array) -> tuple[Graph, Values]:
        if target.size == x.size:  # or (N,) and (N, 1) would broadcast to (N, N)
            target = reshape_target(target, x.shape)
        graph = self._graph_for(x.shape[1:], target.shape[1:])
        values: Values = {graph.inputs["y_pred"]: x, graph.inputs["y_true"]: target, None: None}
        for node in graph.nodes:
            op = node.op
            results = getattr(layers, op.name)(*map(values.get, node.operands), **op.keywords(op.name))
            values |= zip([*node.results, node], results if op.cache or op.several_results else [results], strict=False)
        return graph, values

    def forward(self, x: Array, target: Array, *, reduction: str = "mean") -> Array:
        graph, values = self._run(x, target)
        return reduce_terms(namespace(x).atleast_1d(values[graph.outputs["0"]]), reduction)

    def backward(self, dout: Array | float, x: Array, target: Array, *, reduction: str = "mean") -> Array:
        """`dout` is a number, or has one for each term."""
        xp = namespace(x)
        graph, values = self._run(x, target)
        terms = xp.atleast_1d(values[graph.outputs["0"]])
        seed = xp.ones_like(terms) * (dout / reduction_divisor(reduction, terms))
        gradients: Values = {graph.outputs["0"]: seed.reshape(values[graph.outputs["0"]].shape)}
        dependents = _find_dependents(graph)
        for node in reversed(graph.nodes):
            if any(y in gradients and y in dependents for y in node.results):
                for operand, term in zip(node.differentiable, _run_backward(node, values, gradients), strict=False):
                    if operand in dependents:
                        gradients[operand] = gradients[operand] + term if operand in gradients else term
        return gradients[graph.inputs["y_pred"]]


def _find_dependents(graph: Graph) -> set[Tensor]:
    """Return the tensors through which a gradient reaches the output that the loss judges."""
    dependents = {graph.inputs["y_pred"]}
    for node in graph.nodes:
        if node.passes_gradients and dependents.intersection(node.differentiable):
            dependents.update(node.results)
    return dependents


def _run_backward(node: Node, values: Values, gradients: Values) -> Sequence[Array]:
    op = node.op
    needed = [values[key] for _, key in node.backward_operands()]
    douts = [gradients.get(y) for y in node.results]
    function = op.backward_function
    result = getattr(layers, function)(douts if op.several_results else douts[0], *needed, **op.keywords(function))
    return result if isinstance(result, tuple | list) else [result]
