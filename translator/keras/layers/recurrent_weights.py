"""Reads a recurrent layer's stored arrays, whose layout differs between versions of Keras and cuDNN."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnlib.common import Array
from nnlib.graph import Param, ops
from translator.keras.config.network import Slot
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Call

_ROLES = ("kernel", "recurrent_kernel", "bias")
# Keras 1 stores an LSTM's candidate before its forget gate.
_KERAS_1_ORDER = {4: (0, 2, 1, 3), 3: (0, 1, 2), 1: (0,)}


@dataclass(frozen=True)
class RecurrentWeights:
    op: ops.Recurrent
    units: int
    prefix: str
    slots: Mapping[str, Sequence[Slot]]
    """For each role one array, or one per gate."""

    @classmethod
    def declare(
        cls, options: Options, outer: Options, op: ops.Recurrent, prefix: str, path: str, per_gate: bool
    ) -> Self:
        """Declare the arrays as slots of `outer`, the layer that stores them. `per_gate` gives each gate its own."""
        roles = _ROLES if options.flag("use_bias", True) else _ROLES[:2]
        if per_gate:
            stored = [[outer.slot(prefix + role, path=path) for role in roles] for _ in range(op.gates)]
            groups = [stored[gate] for gate in _KERAS_1_ORDER[op.gates]]
        else:
            groups = [[outer.slot(prefix + role, path=path) for role in roles]]
        slots = {role: [group[index] for group in groups] for index, role in enumerate(roles)}
        return cls(op, options.size("units"), prefix, slots)

    def params(self, call: Call, width: int) -> list[Param | None]:
        """Return the dense layer's kernel and bias, the recurrent kernel, and for a GRU the recurrent bias."""
        units = self.units
        rows = self.op.gates * self.units
        has_two_biases = isinstance(self.op, ops.Gru) and self.op.reset_after
        # cuDNN's layout shows in a bias of twice the length. Keras also loads that into its plain layers.
        is_cudnn = "bias" in self.slots and call.stored_shape(self.slots["bias"][0]) == (2 * rows,)
        is_cudnn &= has_two_biases or isinstance(self.op, ops.Lstm)

        def kernel(role: str, columns: int) -> Param:
            def from_cudnn(stored: Array) -> Array:
                return np.vstack([part.reshape(units, columns) for part in np.hsplit(stored, self.op.gates)])

            return self._param(call, role, role, (columns, rows), from_cudnn if is_cudnn else np.transpose)

        bias = recurrent_bias = None
        if "bias" in self.slots and has_two_biases:
            shape = (2 * rows,) if is_cudnn else (2, rows)
            bias = self._param(call, "bias", "bias", shape, lambda both: both.reshape(2, rows)[0])
            recurrent_bias = self._param(call, "recurrent_bias", "bias", shape, lambda both: both.reshape(2, rows)[1])
        elif "bias" in self.slots:
            shape = (2 * rows,) if is_cudnn else (rows,)
            bias = self._param(call, "bias", "bias", shape, lambda stored: stored.reshape(-1, rows).sum(0))
        if is_cudnn and not has_two_biases:
            reason = f"Layer {call.name!r} has cuDNN's two biases, which both take each step. Here their sum takes one"
            call.untrainable[f"{call.name}/{self.prefix}bias"] = reason
        recurrent_kernel = kernel("recurrent_kernel", units)
        params = [kernel("kernel", width), bias, recurrent_kernel]
        return [*params, recurrent_bias] if isinstance(self.op, ops.Gru) else params

    def _param(
        self, call: Call, role: str, source: str, shape: tuple[int, ...], convert: Callable[[Array], Array]
    ) -> Param:
        """Return the parameter `role`, made of the arrays that are stored as `source`, joined over the gates."""
        slots = self.slots[source]
        part = (*shape[:-1], shape[-1] // len(slots))
        if self.prefix + role not in call.params or call.stored_shape(slots[0]) not in (part, None):
            value = convert(np.concatenate([call.read(slot, part) for slot in slots], axis=-1))
            call.params[self.prefix + role] = call.builder.param(call.name, self.prefix + role, value)
        return call.params[self.prefix + role]
