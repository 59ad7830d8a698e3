"""Reads a recurrent layer's stored arrays, whose layout differs between versions of Keras and cuDNN."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnlib.common import Array
from nnlib.graph import Param, Tensor, ops
from translator.keras.config.network import Slot
from translator.keras.layers.convolution import Geometry
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Call, known_size

_ROLES = ("kernel", "recurrent_kernel", "bias")
# Keras 1 stores an LSTM's candidate before its forget gate.
_KERAS_1_ORDER = {4: (0, 2, 1, 3), 3: (0, 1, 2), 1: (0,)}


@dataclass(frozen=True)
class Place:
    """Where a cell's arrays are stored."""

    owner: Options
    """The outermost layer, whose slots they are."""
    prefix: str
    """That of their roles."""
    path: str
    checkpoint_path: str | None = None

    def in_stack(self, number: int, name: str) -> "Place":
        """Return the place of one of stacked cells. A zip has it by `name`, and a checkpoint by its number."""
        return Place(
            self.owner, f"{self.prefix}cell_{number}_", f"{self.path}/cells/{name}", f"{self.path}/cells/{number}"
        )


def declare_slots(options: Options, place: Place, parts: int) -> dict[str, list[Slot]]:
    """Declare a cell's arrays, each of which is stored whole or in one part for each gate. Return them by role."""
    roles = _ROLES if options.flag("use_bias", True) else _ROLES[:2]
    frozen = not options.flag("trainable", True)

    def declare(role: str) -> Slot:
        return place.owner.slot(
            place.prefix + role, path=place.path, checkpoint_path=place.checkpoint_path, frozen=frozen
        )

    stored = [{role: declare(role) for role in roles} for _ in range(parts)]
    return {role: [stored[part][role] for part in _KERAS_1_ORDER[parts]] for role in roles}


@dataclass(frozen=True)
class RecurrentWeights:
    op: ops.Stepwise
    units: int
    prefix: str
    slots: Mapping[str, Sequence[Slot]]
    """For each role one array, or one per gate."""

    @property
    def input_rank(self) -> int:
        return 3

    def project(self, call: Call, x: Tensor) -> tuple[Tensor, list[Param | None]]:
        """Apply the input's kernel and bias to all steps. Return the result, and the weights of the recurrent op."""
        kernel, bias, *recurrent_weights = self._params(call, known_size(x, -1))
        return call.apply(ops.Dense(), x, kernel, bias), recurrent_weights

    def _params(self, call: Call, width: int) -> list[Param | None]:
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
            if is_cudnn:  # half to each, as Keras converts it
                call.origins[bias] = replace(call.origins[bias], restore=lambda total: np.tile(total / 2, 2))
        if is_cudnn and not has_two_biases:
            reason = f"Layer {call.name!r} has cuDNN's two biases, which both take each step. Here their sum takes one"
            call.untrainable[f"{call.name}/{self.prefix}bias"] = reason
        recurrent_kernel = kernel("recurrent_kernel", units)
        params = [kernel("kernel", width), bias, recurrent_kernel]
        return [*params, recurrent_bias] if isinstance(self.op, ops.Gru) else params

    def _param(
        self,
        call: Call,
        role: str,
        source: str,
        shape: tuple[int, ...],
        convert: Callable[[Array], Array],
        axis: int = -1,
    ) -> Param:
        """Return the parameter `role`, made of the arrays that are stored as `source`. The gates lie along `axis`."""
        slots = self.slots[source]
        sizes = list(shape)
        sizes[axis] //= len(slots)
        part = tuple(sizes)
        if self.prefix + role not in call.params or call.stored_shape(slots[0]) not in (part, None):
            call.join_param(self.prefix + role, slots, part, lambda *parts: convert(np.concatenate(parts, axis)))
        return call.params[self.prefix + role]


@dataclass(frozen=True)
class ConvLstmWeights(RecurrentWeights):
    """Its `units` are filters, and its input has the channels last."""

    geometry: Geometry

    @property
    def input_rank(self) -> int:
        return len(self.geometry.window) + 3

    def project(self, call: Call, x: Tensor) -> tuple[Tensor, list[Param | None]]:
        kernel = self._kernel(call, "kernel", known_size(x, -1))
        recurrent_kernel = self._kernel(call, "recurrent_kernel", self.units)
        bias = self._param(call, "bias", "bias", (4 * self.units,), np.asarray) if "bias" in self.slots else None
        steps = call.name_part(f"{self.prefix}steps", call.apply(ops.FoldSteps(), x))
        y = call.apply(replace(self.geometry, channels_last=True).conv(groups=1), steps, kernel, bias)
        return call.name_part(f"{self.prefix}gates", call.apply(ops.UnfoldSteps(), y, x)), [recurrent_kernel]

    def _kernel(self, call: Call, role: str, channels: int) -> Param:
        geometry = self.geometry
        rows = 4 * self.units
        if geometry.keras1_kernels and not geometry.channels_last:
            return self._param(call, role, role, (rows, channels, *geometry.window), geometry.flip_if_theano, axis=0)

        def convert(stored: Array) -> Array:
            return geometry.flip_if_theano(np.moveaxis(stored, (-1, -2), (0, 1)))

        return self._param(call, role, role, (*geometry.window, channels, rows), convert)
