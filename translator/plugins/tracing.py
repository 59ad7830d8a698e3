"""Traces a plug-in's function: each call of a layer function, and each operator, adds an op to the graph."""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

import nnlib
from nnlib.common import Array, DType, Shape, show_shape
from nnlib.graph import ModalOp, Op, Tensor, ops
from translator.common.errors import TranslationError
from translator.common.floats import as_attribute
from translator.model.builder import Builder
from translator.plugins import Plugin, locate_error

# A batch normalisation would need to be told how its statistics move.
OPS = {name: kind for name, kind in ops.by_name().items() if kind is not ops.BatchNorm and not kind.on_host}


def _as_op_option(value: Any) -> Any:
    """Convert an option to the hashable Python value that an op holds."""
    if isinstance(value, list | tuple):
        return tuple(map(_as_op_option, value))
    if isinstance(value, Value):
        raise TranslationError("an option is a tensor, but must be a number. Operands come first, without names")
    return value.item() if isinstance(value, np.generic) else value


class PluginLayer:
    """The `layer` that a plug-in gets, for one call. Its methods are nnlib's layer functions, without their caches."""

    def __init__(
        self,
        name: str,
        config: Mapping[str, Any],
        builder: Builder,
        training: bool | None,
        add: Callable[..., tuple[Tensor, ...]] | None = None,
    ) -> None:
        """`add` replaces the builder's own way of adding an op, for a reader that keeps records of each result."""
        self.name = name
        self.config = config
        self.weights: dict[str, Value] = {}
        self.masks: list[Value | None] = []
        self.result_mask: Value | None = None
        self._builder = builder
        self._training = training
        self._add = add or functools.partial(builder.add, name)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in OPS:
            raise AttributeError(f"there is no op {name!r}. The ops are {', '.join(sorted(OPS))}")
        return functools.partial(self._call, OPS[name])

    def _call(self, kind: type[Op], /, *operands: Any, **options: Any) -> Any:
        known = [field.name for field in dataclasses.fields(kind)]
        if unknown := [name for name in options if name not in known]:
            raise TranslationError(f"this op has no option {unknown[0]!r}; it has {known}")
        if issubclass(kind, ModalOp):
            options = {"training": self._training} | options
        op = kind(**{name: _as_op_option(value) for name, value in options.items()})
        _check_operands(op, operands)
        results = self._add(op, *(None if x is None else self._tensor(x) for x in operands))
        values = [Value(self, tensor) for tensor in results]
        return values if op.several_results else values[0]

    def _tensor(self, operand: Any) -> Tensor:
        if isinstance(operand, Value):
            return operand.tensor
        return self._builder.constant(self.name, _as_numbers(operand))


def _as_numbers(operand: Any) -> Array:
    array = np.asarray(operand)
    return array if array.dtype.kind in "bi" else np.array(operand, "float32")


def _check_operands(op: Op, operands: Sequence[Any]) -> None:
    """Raise TypeError if nnlib's layer function does not take this many operands."""
    if function := getattr(nnlib, op.name, None):
        positional = [p for p in inspect.signature(function).parameters.values() if p.kind is not p.KEYWORD_ONLY]
        inspect.Signature(positional).bind(*operands)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number)


def _make_comparison(relation: str) -> Callable[["Value", Any], "Value"]:
    def compare(x: "Value", other: Any) -> "Value":
        if not _is_number(other):
            return x.layer.compare_tensors(x, other, relation=relation)
        return x.layer.compare(x, relation=relation, value=as_attribute("a number", other))

    return compare


class Value:
    """A symbolic tensor. Operators broadcast as in NumPy."""

    __array_ufunc__ = None  # so that array * value comes here

    def __init__(self, layer: PluginLayer, tensor: Tensor) -> None:
        self.layer = layer
        self.tensor = tensor

    @property
    def shape(self) -> Shape:
        """The sizes of its axes, with None for a free size."""
        return self.tensor.shape

    @property
    def T(self) -> "Value":
        return self.layer.transpose(self, axes=tuple(reversed(range(len(self.shape)))))

    def _as_floats(self) -> "Value":
        return self.layer.to_float(self) if self.tensor.dtype is DType.INTEGER else self

    def _rescale(self, scale: Any, shift: Any) -> "Value":
        """Return `scale * self + shift`. As in NumPy, integers stay integers only with other integers."""
        are_integers = all(isinstance(number, int | np.integer) for number in (scale, shift))
        x = self if are_integers else self._as_floats()
        return self.layer.rescale(x, scale=as_attribute("a number", scale), shift=as_attribute("a number", shift))

    def __add__(self, other: Any) -> "Value":
        return self._rescale(1, other) if _is_number(other) else self.layer.add(self, other)

    def __mul__(self, other: Any) -> "Value":
        return self._rescale(other, 0) if _is_number(other) else self.layer.multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> "Value":
        return self._rescale(1, -other) if _is_number(other) else self.layer.subtract(self, other)

    def __rsub__(self, other: Any) -> "Value":
        return self._rescale(-1, other) if _is_number(other) else self.layer.subtract(other, self)

    def __truediv__(self, other: Any) -> "Value":
        return self._rescale(1 / other, 0) if _is_number(other) else self.layer.divide(self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self.layer.divide(other, self)

    def __floordiv__(self, other: Any) -> "Value":
        return self.layer.floor_divide(self, other)

    def __mod__(self, other: Any) -> "Value":
        return self.layer.mod(self, other)

    def __pow__(self, exponent: float) -> "Value":
        return self.layer.power(self._as_floats(), exponent=exponent)

    def __neg__(self) -> "Value":
        return self._rescale(-1, 0)

    def __abs__(self) -> "Value":
        return self.layer.absolute(self)

    def __matmul__(self, other: Any) -> "Value":
        other = Value(self.layer, self.layer._tensor(other))
        if len(other.shape) < 2:
            raise TranslationError("@ takes a matrix on its right. Give the vector a second axis, as in v[:, None]")
        if len(other.shape) == 2 and not other.tensor.batched:
            return self.layer.dense(self, other.T)
        return self.layer.matmul(self, other)

    __lt__, __le__, __gt__, __ge__ = map(_make_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_make_comparison, ("==", "!="))  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> "Value":
        parts = key if isinstance(key, tuple) else (key,)
        x = self
        axis = 0
        for position, part in enumerate(parts):
            if part is ...:
                axis = len(x.shape) - sum(later is not None for later in parts[position + 1 :])
            elif part is None:
                x = x.layer.reshape(x, shape=(1,), start=axis, stop=axis)
                axis += 1
            elif isinstance(part, slice):
                if part != slice(None):
                    x = x.layer.strided_slice(x, axis=axis, start=part.start, stop=part.stop, step=part.step or 1)
                axis += 1
            else:
                x = x.layer.strided_slice(x, axis=axis, start=operator.index(part), stop=part + 1 or None)
                x = x.layer.reshape(x, shape=(), start=axis, stop=axis + 1)
        return x

    def _refuse_evaluation(self, *_: object, **__: object) -> NoReturn:
        raise TranslationError("a tensor has no numbers yet. Use the layer's ops, and layer.where in place of an if")

    __bool__ = __float__ = __iter__ = __array__ = _refuse_evaluation

    def __repr__(self) -> str:
        return f"<tensor {show_shape(self.shape)}>"


def trace_layer(
    plugin: Plugin, layer: PluginLayer, inputs: Sequence[Tensor], keywords: Mapping[str, Any]
) -> list[Tensor]:
    """Run the user's function, and return its results."""
    named = {key: Value(layer, value) if isinstance(value, Tensor) else value for key, value in keywords.items()}
    try:
        result = plugin.function(layer, *(Value(layer, x) for x in inputs), **named)
        results = result if isinstance(result, list | tuple) else [result]
        # Only a weight's regulariser has no input that depends on the samples.
        needs_samples = any(x.batched for x in inputs) or not inputs
        if not results or not all(isinstance(y, Value) and (y.tensor.batched or not needs_samples) for y in results):
            raise TranslationError(
                f"the plug-in returns {result!r:.80}, but must return what its ops make of its input"
            )
        if not isinstance(layer.result_mask, Value | None):
            raise TranslationError(f"result_mask is {layer.result_mask!r:.80}, but must be a tensor")
    except Exception as error:
        raise locate_error(error, inspect.getfile(plugin.function)) from error
    return [y.tensor for y in results]


def trace_function(plugin: Plugin, layer: PluginLayer, inputs: Sequence[Tensor]) -> Tensor:
    """Trace a plug-in that stands for an activation, a loss, a metric or a regulariser."""
    if plugin.weights:
        raise TranslationError(f"the plug-in {plugin.name!r} stands for a function, which cannot have weights")
    result, *others = trace_layer(plugin, layer, inputs, {})
    if others:
        raise TranslationError(f"the plug-in {plugin.name!r} returns {1 + len(others)} tensors, but must return one")
    return result
