"""A traced and rewritten `forward` as a list of calls, which is kept for as long as the script stays the same."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

from nnlib import layers
from nnlib.common.arrays import Array
from nnlib.common.params import until_changed
from nnlib.graph import Graph, Node, Tensor, ops, rewrites
from nnlib.graph.tracing.rebinding import find_plain_globals, is_nnlib
from nnlib.graph.tracing.tracer import MisfitError, UntraceableError, dtype_of, make_param, trace

Values = dict[Tensor | None, Any]


class _LayerCall(NamedTuple):
    function: str
    keywords: dict[str, Any]
    operands: Sequence[Tensor | None]
    results: Sequence[Tensor]
    returns_several: bool
    last_uses: Sequence[Tensor]


class InferenceProgram:
    def __init__(self, graph: Graph, library: ModuleType) -> None:
        """The layer functions are looked up in `library` on each call, as a script does."""
        self._functions = vars(library)
        self._inputs = list(graph.inputs.values())
        self._outputs = list(graph.outputs.values())
        self._params = [*graph.params, *(y for y in self._outputs if y not in graph.makers and y not in self._inputs)]
        for param in self._params:
            vars(param).pop("value", None)  # or the program would keep the first weights alive
        folds = [node for node in graph.nodes if isinstance(node.op, ops.Fold)]
        others = [node for node in graph.nodes if not isinstance(node.op, ops.Fold)]
        self._folding = _list_steps(folds, [*self._outputs, *(x for node in others for x in node.present)])
        self._steps = _list_steps(others, self._outputs)
        self._weights = until_changed(self._fold_weights)

    def run(self, p: Mapping[str, Array], inputs: Sequence[Array]) -> list[Array]:
        values: Values = self._weights(p) | dict(zip(self._inputs, inputs, strict=True))
        self._run_steps(self._steps, values)
        return [values[y] for y in self._outputs]

    def _fold_weights(self, p: Mapping[str, Array]) -> Values:
        values: Values = {None: None} | {param: p[param.name] for param in self._params}
        self._run_steps(self._folding, values)
        return values

    def _run_steps(self, steps: Sequence[_LayerCall], values: Values) -> None:
        functions, read = self._functions, values.__getitem__
        for name, keywords, operands, results, returns_several, last_uses in steps:
            if returns_several:
                values.update(zip(results, functions[name](*map(read, operands), **keywords), strict=False))
            else:
                values[results[0]] = functions[name](*map(read, operands), **keywords)
            for tensor in last_uses:
                del values[tensor]


def _list_steps(nodes: Sequence[Node], kept: Sequence[Tensor]) -> list[_LayerCall]:
    still_needed = set(kept)
    steps = []
    for node in reversed(nodes):
        op = node.op
        last_uses = {*node.present, *node.results} - still_needed
        still_needed |= last_uses
        returns_several = bool(op.cache or op.several_results)
        steps.append(
            _LayerCall(op.name, op.keywords(op.name), node.operands, node.results, returns_several, [*last_uses])
        )
    return steps[::-1]


@dataclass
class _Programs:
    """Those of one `forward`, by its inputs' ranks and types, since no rewrite relies on their sizes."""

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
        tensors = {str(i): Tensor(str(i), x.shape, dtype=dtype_of(x)) for i, x in enumerate(inputs)}
        try:
            graph = trace(forward, tensors, lambda name: make_param(name, p[name])).graph
        except MisfitError:
            return None  # the layer itself will say what is wrong
        except UntraceableError:
            programs.by_inputs[key] = None
        else:
            library = next(filter(is_nnlib, forward.__globals__.values()), layers)
            rules = rewrites.PYTHON if fuse else rewrites.UNFUSED
            programs.by_inputs[key] = InferenceProgram(rewrites.for_inference(graph, rules)[0], library)
    return programs.by_inputs[key]
