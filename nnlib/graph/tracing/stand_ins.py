"""What `forward` gets in place of arrays while it is traced."""

from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import numpy as np

from nnlib.graph import ops
from nnlib.graph.core import Node
from nnlib.graph.op import Op
from nnlib.graph.tensors import Tensor

_REFLECTED = {np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__", np.divide: "__rtruediv__"}


class Recorder(Protocol):
    def apply(self, op: Op, *operands: object) -> Any: ...

    def refuse(self, reason: str) -> NoReturn: ...


def _refusing(action: str) -> Callable[..., NoReturn]:
    def refuse(stand_in: "Sealed", *arguments: object, **keywords: object) -> NoReturn:
        stand_in._recorder.refuse(f"it {action}")

    return refuse


class Sealed:
    """A value that only nnlib's layers may look into: a tensor, or for a node what its backward pass reads."""

    __slots__ = ("_recorder", "_value")

    def __init__(self, recorder: Recorder, value: Tensor | Node) -> None:
        self._recorder = recorder
        self._value = value

    def __getattr__(self, name: str) -> NoReturn:
        self._recorder.refuse("it hands a tensor to NumPy" if name.startswith("__") else f"it reads a tensor's .{name}")

    __array__ = __array_ufunc__ = __array_function__ = _refusing("hands a tensor to NumPy")
    __getitem__ = __setitem__ = __iter__ = __len__ = _refusing("indexes a tensor")
    __bool__ = __float__ = __int__ = __index__ = _refusing("reads a tensor's value")
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refusing("compares tensors with an operator")
    __matmul__ = __rmatmul__ = __rpow__ = _refusing("uses an operator of NumPy's")
    # As written, these would also change the array under its other names.
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refusing("changes a tensor in place")


def value_of(stand_in: Sealed) -> Tensor | Node:
    return stand_in._value


class StandIn(Sealed):
    """A tensor. Python's arithmetic on it, with another or with a number, is traced as the layer that does the same."""

    __slots__ = ()

    def _combine(self, other: object, op: Op, with_number: Callable[[float], Op]) -> Any:
        if isinstance(other, int | float | np.number):
            return self._recorder.apply(with_number(other.item() if isinstance(other, np.number) else other), self)
        return self._recorder.apply(op, self, other)

    def __add__(self, other: object) -> Any:
        return self._combine(other, ops.Add(), lambda number: ops.Rescale(shift=number))

    def __sub__(self, other: object) -> Any:
        return self._combine(other, ops.Subtract(), lambda number: ops.Rescale(shift=-number))

    def __rsub__(self, other: object) -> Any:
        return -self + other

    def __mul__(self, other: object) -> Any:
        return self._combine(other, ops.Multiply(), ops.Rescale)

    def __truediv__(self, other: object) -> Any:
        return self._combine(other, ops.Divide(), lambda number: ops.Rescale(1 / number))

    def __rtruediv__(self, other: object) -> Any:
        return self**-1 * other

    def __pow__(self, other: object) -> Any:
        return self._combine(other, ops.RaiseTo(), ops.Power)

    def __abs__(self) -> Any:
        return self._recorder.apply(ops.Absolute(), self)

    def __neg__(self) -> Any:
        return self * -1

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """One of NumPy's numbers, such as np.sqrt(2), calls this where Python's would call `__rmul__`."""
        if ufunc not in _REFLECTED or not isinstance(operands[0], np.number) or options:
            self._recorder.refuse("it hands a tensor to NumPy")
        return getattr(self, _REFLECTED[ufunc])(operands[0])

    __radd__ = __add__
    __rmul__ = __mul__
