"""A traced and rewritten `forward` as a list of calls, which is kept for as long as the script stays the same."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from numpy import ndarray

from nnlib import layers
from nnlib.common.arrays import Array, is_on_gpu
from nnlib.common.dispatch import Mode, mode
from nnlib.common.forking import postponing_forks
from nnlib.common.params import until_changed
from nnlib.common.start_up import postponing_collection
from nnlib.engines.python.cuda_graphs import CudaGraphs
from nnlib.engines.python.layer_calls import Values, list_calls, run_calls
from nnlib.engines.python.replays import Replays
from nnlib.graph import Graph, Tensor, ops, rewrites
from nnlib.graph.tracing.rebinding import find_plain_globals, is_nnlib
from nnlib.graph.tracing.tracer import MisfitError, UntraceableError, dtype_of, make_param, trace

_PREDICTING = Mode.PREDICTING


class InferenceProgram:
    def __init__(self, graph: Graph, library: ModuleType) -> None:
        self._inputs = list(graph.inputs.values())
        self._outputs = list(graph.outputs.values())
        self._params = [*graph.params, *(y for y in self._outputs if y not in graph.makers and y not in self._inputs)]
        for param in self._params:
            vars(param).pop("value", None)  # or the program would keep the first weights alive
        folds = [node for node in graph.nodes if isinstance(node.op, ops.Fold)]
        others = [node for node in graph.nodes if not isinstance(node.op, ops.Fold)]
        needed = [*self._outputs, *(x for node in others for x in node.present)]
        self._folding = list_calls(folds, needed, vars(library))
        self._weight_tensors = {None, *self._params, *(y for node in folds for y in node.results)}
        self._calls = list_calls(others, [*self._outputs, *filter(None, self._weight_tensors)], vars(library))
        self._kernels = {node.operands[1] for node in others if isinstance(node.op, ops.Conv | ops.Dense)}
        self._weights = until_changed(self._fold_weights)

    def run(self, p: Mapping[str, Array], inputs: Sequence[Array]) -> list[Array]:
        values: Values = self._weights(p).copy()
        values.update(zip(self._inputs, inputs, strict=True))
        if mode.get() is _PREDICTING and all([type(x) is ndarray for x in inputs]):  # noqa: C419, since a list is faster
            values[Replays].run(values, (*[x.shape for x in inputs], *[x.strides for x in inputs]))
        elif mode.get() is _PREDICTING and any(map(is_on_gpu, inputs)):
            values[CudaGraphs].run(values, tuple([x.shape for x in inputs]))
        else:
            run_calls(self._calls, values)
        return [values[y] for y in self._outputs]

    def _fold_weights(self, p: Mapping[str, Array]) -> Values:
        """The tapes and graphs are kept with the weights, whose addresses they hold."""
        values: Values = {None: None} | {param: p[param.name] for param in self._params}
        run_calls(self._folding, values)
        values |= {kernel: _arrange_on_gpu(values[kernel]) for kernel in self._kernels if is_on_gpu(values.get(kernel))}
        return values | {kind: kind(self._calls, self._weight_tensors) for kind in (Replays, CudaGraphs)}


def _arrange_on_gpu(kernel: Array) -> Array:
    from nnlib.engines.gpu.tuned.convolution import arrange_kernel

    return arrange_kernel(kernel)


@dataclass
class _Programs:
    """The programs of one `forward`, by its inputs' ranks and types, since no rewrite relies on their sizes."""

    plain_globals: dict[str, Any] | None
    by_inputs: dict[object, InferenceProgram | None] = field(default_factory=dict)

    def is_current(self, namespace: Mapping[str, Any]) -> bool:
        """Whether no constant or function that `forward` reads has been assigned since."""
        known = self.plain_globals or {}
        return all(map(operator.is_, known.values(), map(namespace.get, known)))


def find_program(
    forward: Callable[..., Any], p: Mapping[str, Array], inputs: Sequence[Array], fuse: bool
) -> InferenceProgram | None:
    """Return the program for inputs of these ranks and types, or None if `forward` must run as written."""
    programs: _Programs | None = getattr(forward, "_programs", None)
    if programs is None or not programs.is_current(forward.__globals__):
        programs = _Programs(find_plain_globals(forward))
        if programs.plain_globals is None:
            return None
        vars(forward)["_programs"] = programs
    key = fuse, *[(x.ndim, x.dtype.kind) for x in inputs]
    if key not in programs.by_inputs:
        try:
            programs.by_inputs[key] = _make_program(forward, p, inputs, fuse)
        except MisfitError:
            return None  # the layer itself will say what is wrong
        except UntraceableError:
            programs.by_inputs[key] = None
    return programs.by_inputs[key]


@postponing_forks()  # or a child would start with its collector off
@postponing_collection()
def _make_program(
    forward: Callable[..., Any], p: Mapping[str, Array], inputs: Sequence[Array], fuse: bool
) -> InferenceProgram:
    tensors = {str(i): Tensor(str(i), x.shape, dtype=dtype_of(x)) for i, x in enumerate(inputs)}
    graph = trace(forward, tensors, lambda name: make_param(name, p[name])).graph
    library = next(filter(is_nnlib, forward.__globals__.values()), layers)
    return InferenceProgram(rewrites.for_python(graph, fuse)[0], library)
