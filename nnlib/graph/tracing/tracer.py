"""Running a script's `forward` on stand-ins, and recording each call of a layer function as a node."""

import contextlib
import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any, NoReturn, TypeAlias

from nnlib import layers
from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType, is_integer, is_text
from nnlib.common.named_tensors import Tensors, attribute_name
from nnlib.graph import ops
from nnlib.graph.builder import GraphBuilder
from nnlib.graph.core import Graph, Node, Scope
from nnlib.graph.op import Op
from nnlib.graph.tensors import Param, Tensor
from nnlib.graph.tracing.rebinding import rebind
from nnlib.graph.tracing.stand_ins import Sealed, StandIn, value_of

PASSES = ("forward", "train_forward", "loss_forward", "test_loss_forward")
"""The functions of a script that state a whole network. Any other that they call is a block."""

Key: TypeAlias = Tensor | Node
"""What `t` can hold: a tensor, or for a node the further result that only its backward pass reads."""
Refit: TypeAlias = Callable[[Op, Sequence[tuple[str, Tensor | None]]], None]
"""Sees each op and its named operands before they are checked, and may give parameters their shapes."""


class UntraceableError(Exception):
    """A script does something that the graph cannot express. The message names the line."""


class MisfitError(UntraceableError):
    """A layer does not fit its operands, or a parameter is missing. With other arrays, tracing might work."""


class ScriptFaultError(UntraceableError):
    """The script raised an error of its own, as for a mistyped name."""


@dataclass(frozen=True)
class ScriptTrace:
    graph: Graph
    keys: Mapping[Key, str]
    """The name in `t` of all that is kept there."""
    lines: Mapping[Node, int]

    @property
    def output_keys(self) -> tuple[str, ...]:
        """Each output's attribute of `t`, or an empty string."""
        return tuple(attribute_name(self.keys.get(y, "")) for y in self.graph.outputs.values())


def dtype_of(array: Array) -> DType:
    if is_text(array):
        return DType.STRING
    return DType.INTEGER if is_integer(array) else DType.FLOAT


def make_param(name: str, value: Array, learned: bool = True) -> Param:
    return Param(name, value.shape, dtype=dtype_of(value), value=value, learned=learned)


def trace(
    forward: Callable[..., Any],
    inputs: Mapping[str, Tensor],
    find_param: Callable[[str], Param],
    *,
    training: bool = False,
    frozen: Container[str] = (),
    refit: Refit | None = None,
) -> ScriptTrace:
    """Return what `forward` computes, or raise UntraceableError. The outputs are named by their positions.

    A node's scopes are the calls of the script's functions that it lies in. Its layer is named after its key in `t`.
    """
    return _trace(forward, lambda copy: copy, inputs, find_param, refit, {"training": training, "frozen": frozen})


def _trace(
    function: Callable[..., Any],
    as_pass: Callable[[Callable[..., Any]], Callable[..., Any]],
    inputs: Mapping[str, Tensor],
    find_param: Callable[[str], Param],
    refit: Refit | None,
    modes: Mapping[str, object],
) -> ScriptTrace:
    tracer = _Tracer(function.__code__.co_filename, find_param, refit)
    recorders = {name: functools.partial(tracer.call_layer, kind) for name, kind in ops.by_name().items()}
    traced = as_pass(rebind(function, recorders | {"Tensors": tracer.make_tensors}, tracer.scope_calls))
    stand_ins = [StandIn(tracer, x) for x in inputs.values()]
    try:
        outputs, t = traced(_Params(tracer), *stand_ins, rng=None, **modes)
        tensors = {str(position): tracer.tensor_of(y) for position, y in enumerate(outputs)}
    except Exception as error:  # whatever the user's own code makes of a stand-in
        raise tracer.failure or ScriptFaultError(tracer.locate(f"{type(error).__name__}: {error}", error)) from error
    if tracer.failure:  # which that code has caught
        raise tracer.failure
    graph = tracer.builder.finish(dict(inputs), tensors)
    return ScriptTrace(graph, tracer.name_after(t, graph), tracer.lines)


def trace_function(function: Callable[..., Any], inputs: Mapping[str, Tensor]) -> Graph:
    """Return what a function of tensors alone computes, or raise UntraceableError. Its result is the output "0"."""

    def as_pass(copy: Callable[..., Any]) -> Callable[..., Any]:
        return lambda p, *tensors, **modes: ([copy(*tensors)], None)

    no_params: dict[str, Param] = {}
    return _trace(function, as_pass, inputs, no_params.__getitem__, None, {}).graph


@functools.cache
def _count_optional(function: str) -> int:
    return len(inspect.unwrap(getattr(layers, function)).__defaults__ or ())


class _Params:
    def __init__(self, tracer: "_Tracer") -> None:
        self._tracer = tracer

    def __getitem__(self, name: str) -> StandIn:
        return self._tracer.read_param(name)

    def __getattr__(self, name: str) -> NoReturn:
        self._tracer.refuse("it uses `p` otherwise than as p[name]")

    def __iter__(self) -> NoReturn:
        self.__getattr__("__iter__")


class _Tracer:
    def __init__(self, filename: str, find_param: Callable[[str], Param], refit: Refit | None) -> None:
        self.builder = GraphBuilder()
        self.lines: dict[Node, int] = {}
        self.failure: UntraceableError | None = None
        self._filename = filename
        self._find_param = functools.cache(find_param)
        self._refit = refit
        self._spellings: dict[str, str] = {}

    def refuse(self, reason: str, kind: type[UntraceableError] = UntraceableError) -> NoReturn:
        self.failure = self.failure or kind(self.locate(reason))
        raise self.failure

    def locate(self, reason: str, error: Exception | None = None) -> str:
        frames = traceback.extract_tb(error.__traceback__) if error else []
        line = next((frame.lineno for frame in frames[::-1] if frame.filename == self._filename), self._current_line())
        return f"line {line}: {reason}" if line else reason

    def _current_line(self) -> int:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_filename != self._filename:
            frame = frame.f_back
        return frame.f_lineno if frame else 0

    def scope_calls(self, function: FunctionType) -> Callable[..., Any]:
        def call_in_scope(*arguments: Any, **keywords: Any) -> Any:
            with self.builder.within(Scope(function.__name__, function.__name__)):
                return function(*arguments, **keywords)

        return call_in_scope if function.__name__ not in PASSES and function.__name__.isidentifier() else function

    def make_tensors(self, **inputs: object) -> Tensors:
        """Return a `t` that notes how each name is spelled, since the parameters' names are spelled alike."""
        spellings = self._spellings

        class NotingTensors(Tensors):
            def __setitem__(self, name: str, value: Any) -> None:
                spellings[attribute_name(name)] = name
                super().__setitem__(name, value)

            def __getattr__(self, name: str) -> NoReturn:
                raise AttributeError(f"`t` has no {name!r} yet")

        return NotingTensors(**inputs)

    def read_param(self, name: str) -> StandIn:
        try:
            return StandIn(self, self._find_param(name))
        except KeyError:
            self.refuse(f"there is no parameter {name!r}", MisfitError)

    def tensor_of(self, value: object) -> Tensor:
        tensor = value_of(value) if isinstance(value, StandIn) else None
        if not isinstance(tensor, Tensor):
            self.refuse(f"it has a {type(value).__name__} where a layer's result or a parameter belongs")
        return tensor

    def call_layer(self, kind: type[Op], /, *operands: object, **keywords: Any) -> Any:
        if keywords.pop("rng", None) is not None:
            self.refuse("it gives a layer a generator of its own")
        if not kind.operands[0].startswith("*"):
            operands += tuple(keywords.pop(name, None) for name in kind.operands[len(operands) :])
            required = kind.operands[: len(kind.operands) - _count_optional(kind.name)]
            if missing := [name for name, x in zip(required, operands, strict=False) if x is None]:
                self.refuse(f"{kind.name} lacks its {missing[0]}", MisfitError)
            while operands and operands[-1] is None:
                operands = operands[:-1]
        if "training" in kind.__dataclass_fields__:
            keywords["training"] = bool(keywords.get("training"))
        with self._refusing_misfits(kind.name):
            op = kind(**{name: self._as_attribute(value) for name, value in keywords.items()})
        return self.apply(op, *operands)

    def _as_attribute(self, value: Any) -> object:
        if isinstance(value, list | tuple):
            return tuple(map(self._as_attribute, value))
        if isinstance(value, Sealed):
            self.refuse("it gives a layer a tensor as an option")
        return value.item() if getattr(value, "shape", None) == () else value

    def apply(self, op: Op, *operands: object) -> Any:
        """Add a node, and return stand-ins for what the op's layer function returns."""
        tensors = [None if operand is None else self.tensor_of(operand) for operand in operands]
        nodes_before = len(self.builder.nodes)
        with self._refusing_misfits(op.name):
            if self._refit:
                self._refit(op, op.named(tensors))
            results = [StandIn(self, y) for y in self.builder.add("", op, *tensors)]
        node = self.builder.nodes[-1]
        if len(self.builder.nodes) > nodes_before + 1 or list(node.operands) != tensors:
            self.refuse(f"{op.name} would have to convert integers or floats. Call to_float or to_integer first")
        self.lines[node] = self._current_line()
        returned = [*results, Sealed(self, node)] if op.cache else results
        return tuple(returned) if op.cache or op.several_results else returned[0]

    @contextlib.contextmanager
    def _refusing_misfits(self, function: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, IndexError) as error:
            self.refuse(f"in {function}, {error}", MisfitError)

    def name_after(self, t: object, graph: Graph) -> dict[Key, str]:
        """Name the graph's tensors and layers after their keys in `t`, and return those."""
        keys: dict[Key, str] = {}
        for name, value in getattr(t, "__dict__", {}).items():
            if isinstance(value, Sealed) and not isinstance(value_of(value), Param):
                keys.setdefault(value_of(value), self._spellings.get(name, name))
        for node in graph.nodes:
            for y in node.results:
                y.name = keys.get(y, node.op.name)
            node.layer = node.results[0].name.removesuffix(f"_{node.op.name}")
        return keys
