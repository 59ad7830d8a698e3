"""The parameters of an edited script: the stored ones, and new ones whose shapes follow from their layers."""

import math
import zlib
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from nnlib.common import Array, Shape, show_shape
from nnlib.graph import Op, Param, Tensor, channels_of, count, ops
from nnlib.graph.tracing import make_param
from nnlib.training import layer_of

_START_AT_ONE = ("gamma", "moving_variance", "count", "factor")
_START_AT_ZERO = ("beta", "bias", "moving_mean", "slope")
_PADDED_WINDOW = 3


class ScriptParams:
    """Answers a script's `p[name]` while it is traced."""

    def __init__(self, stored: Mapping[str, Array], constants: Collection[str], fresh: Mapping[str, Sequence[int]]):
        """`fresh` names layers and parameters to start afresh, each with any sizes that the user gives for it."""
        self._stored = stored
        self._constants = set(constants)
        self._fresh = fresh
        self._unshaped: set[Tensor | None] = set()
        self.read: list[Param] = []
        self.new: list[Param] = []

    def find(self, name: str) -> Param:
        if name in self._stored and name not in self._fresh and layer_of(name) not in self._fresh:
            param = make_param(name, self._stored[name], learned=name not in self._constants)
        else:
            param = make_param(name, np.zeros((), "float32"))
            self._unshaped.add(param)
        self.read.append(param)
        return param

    def refit(self, op: Op, operands: Sequence[tuple[str, Tensor | None]]) -> None:
        """Give the op's new parameters their shapes and first values, or raise ValueError."""
        for role, param in operands:
            if isinstance(param, Param) and param in self._unshaped:
                shape = self._fresh.get(param.name) or self._derive_shape(op, role, param, dict(operands))
                if not shape or None in shape:
                    raise ValueError(
                        f"the shape of the new {param.name!r} is open. Give --fresh {param.name}=D1,D2,..."
                    )
                param.shape = tuple(shape)
                param.value = _initialize(param, op, role)
                param.learned = role not in op.fixed
                self._unshaped.remove(param)
                self.new.append(param)

    def _derive_shape(self, op: Op, role: str, param: Param, operands: Mapping[str, Tensor | None]) -> Shape | None:
        first = operands.get("x")
        if first is None or first in self._unshaped:
            return None
        x = first.shape
        if isinstance(op, ops.Dense | ops.Conv | ops.ConvTranspose):
            kernel = operands["kernel"]
            assert kernel
            return self._derive_kernel(op, param, x) if role == "kernel" else (_width_of(op, kernel.shape),)
        if isinstance(op, ops.Recurrent) and x[-1] and role in ("kernel", "bias"):
            return (x[-1], x[-1] // op.gates) if role == "kernel" else x[-1:]
        if isinstance(op, ops.LayerNorm):
            return tuple(x[axis] for axis in op.axes(x))
        if isinstance(op, ops.BatchNorm | ops.Aligned):
            return (1,) if role == "count" else (x[op.axis],)
        return x[1:] if isinstance(op, ops.Prelu) else None

    def _derive_kernel(self, op: ops.Dense | ops.Conv | ops.ConvTranspose, param: Param, x: Shape) -> Shape | None:
        """Take the sizes that the user gives, or else the layer's old ones, or else its input's width."""
        old = self._stored[param.name].shape if param.name in self._stored else None
        given = list(self._fresh.get(layer_of(param.name), ()))
        old_width = _width_of(op, old) if old else None
        width = given[0] if given else old_width
        window = given[1:]
        if isinstance(op, ops.Dense):
            if window:
                raise ValueError(f"--fresh gives {layer_of(param.name)!r} a window, but a dense layer has only a width")
            return (width or count(x[op.axis :]), count(x[op.axis :]))
        channels = channels_of(x, op.channels_last)
        width = width or channels
        rank = len(x) - 2
        usual_window = [_PADDED_WINDOW if op.padding else 1]
        window = window or list(old[2:] if old else usual_window)
        window = window * rank if len(window) == 1 else window
        if not (channels and width):
            return None
        if len(window) != rank or width % op.groups or channels % op.groups:
            raise ValueError(f"{width} filters of {window} in {op.groups} groups do not fit the input {show_shape(x)}")
        if isinstance(op, ops.ConvTranspose):
            return (channels, width // op.groups, *window)
        return (width, channels // op.groups, *window)


def _width_of(op: Op, kernel: Shape) -> int | None:
    return count((kernel[1], op.groups)) if isinstance(op, ops.ConvTranspose) else kernel[0]


def _initialize(param: Param, op: Op, role: str) -> Array:
    """Return what leaves a layer neutral, or for a kernel Glorot's uniform values. Its name is the seed."""
    shape = [size or 1 for size in param.shape]
    if role in _START_AT_ONE or isinstance(op, ops.Multiply | ops.Divide):
        return np.ones(shape, "float32")
    if role in _START_AT_ZERO or isinstance(op, ops.Add | ops.Subtract):
        return np.zeros(shape, "float32")
    limit = math.sqrt(6 / (sum(shape[:2]) * math.prod(shape[2:])))
    return np.random.default_rng(zlib.crc32(param.name.encode())).uniform(-limit, limit, shape).astype("float32")
