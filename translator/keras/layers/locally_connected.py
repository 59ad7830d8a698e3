"""Lowers LocallyConnected1D and 2D: a convolution's windows, each with a kernel of its own."""

import math
from dataclasses import dataclass

import numpy as np

from nnlib.common import Array
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.layers.activations import activation_of
from translator.keras.layers.convolution import Geometry, declare_bias
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, check_spatial, in_ranks, known_size, lowers, move_axis, rank_of

Sizes = tuple[int, ...]

# The values of the option `implementation`, by how they store the kernel.
_PER_WINDOW, _FULL_MATRIX, _SPARSE_MATRIX = 1, 2, 3


@dataclass(frozen=True)
class _Connections:
    """Which cells of the input each cell of the output reads."""

    geometry: Geometry
    size: Sizes
    channels: int
    filters: int

    @property
    def _axes(self) -> list[tuple[int, int, int]]:
        return list(zip(self.size, self.geometry.window, self.geometry.stride, strict=True))

    @property
    def padding(self) -> tuple[tuple[int, int], ...]:
        """Unlike a convolution's, "same" centres the first window on the first cell, whatever the stride."""
        is_same = self.geometry.mode == "same"
        return tuple((window // 2, (window - 1) // 2) if is_same else (0, 0) for window in self.geometry.window)

    @property
    def output_size(self) -> Sizes:
        pairs = zip(self._axes, self.padding, strict=True)
        return tuple((size + sum(margins) - window) // stride + 1 for (size, window, stride), margins in pairs)

    @property
    def kernel_shape(self) -> Sizes:
        return math.prod(self.output_size), math.prod(self.geometry.window) * self.channels, self.filters

    def with_channels(self, size: Sizes, channels: int) -> Sizes:
        return (*size, channels) if self.geometry.channels_last else (channels, *size)

    def stored_shape(self, implementation: int) -> Sizes:
        if implementation == _PER_WINDOW:
            return self.kernel_shape
        if implementation == _FULL_MATRIX:
            return self.with_channels(self.size, self.channels) + self.with_channels(self.output_size, self.filters)
        return (int((self._cells_read() >= 0).sum()) * self.channels * self.filters,)

    def to_kernel(self, stored: Array, implementation: int) -> Array:
        """Return (positions, cells * channels, filters). A window's cells outside the input get zeros."""
        positions, _, filters = self.kernel_shape
        if implementation == _PER_WINDOW:
            if not self.geometry.channels_last:
                stored = stored.reshape(positions, self.channels, -1, filters).swapaxes(1, 2)
            return stored.reshape(self.kernel_shape)
        cells = self._cells_read()
        inputs = self._flat_indices(math.prod(self.size), self.channels)[cells][..., None]
        outputs = self._flat_indices(positions, filters)[:, None, None]
        inputs, outputs, inside = np.broadcast_arrays(inputs, outputs, cells[..., None, None] >= 0)
        values = np.empty(inside.sum(), stored.dtype)
        if implementation == _FULL_MATRIX:
            values[:] = stored.reshape(-1, positions * filters)[inputs[inside], outputs[inside]]
        else:  # its entries are sorted by output, and then by input
            values[np.lexsort((inputs[inside], outputs[inside]))] = stored
        kernel = np.zeros(inside.shape, stored.dtype)
        kernel[inside] = values
        return kernel.reshape(self.kernel_shape)

    def _cells_read(self) -> Array:
        """Return (positions, cells): the number of the input's cell under each cell of each window, or -1."""
        numbers = np.pad(np.arange(math.prod(self.size)).reshape(self.size), self.padding, constant_values=-1)
        windows = np.lib.stride_tricks.sliding_window_view(numbers, self.geometry.window)
        strided = windows[tuple(slice(None, None, stride) for stride in self.geometry.stride)]
        return strided.reshape(math.prod(self.output_size), -1)

    def _flat_indices(self, cells: int, channels: int) -> Array:
        """Return (cells, channels): where each value lies in a flattened sample."""
        indices = np.arange(cells * channels)
        return indices.reshape(cells, channels) if self.geometry.channels_last else indices.reshape(channels, cells).T


def _read_geometry(options: Options, implementation: int) -> Geometry:
    rank = rank_of(options)
    mode = options.choice("padding", ("valid",) if implementation == _PER_WINDOW else ("valid", "same"), "valid")
    window = options.sizes("kernel_size", rank)
    return Geometry(window, options.sizes("strides", rank, 1), (1,) * rank, mode, options.channels_last(rank))


@lowers(*in_ranks("LocallyConnected{}D", (1, 2)))
def locally_connected(options: Options) -> Build:
    implementation = options.size("implementation", _PER_WINDOW)
    if implementation > _SPARSE_MATRIX:
        raise options.refusal("implementation", "1, 2 or 3")
    geometry = _read_geometry(options, implementation)
    rank = len(geometry.window)
    filters = options.size("filters")
    kernel = options.slot("kernel")
    bias = declare_bias(options)
    activate = activation_of(options)
    penalizes_unused = implementation == _FULL_MATRIX and options.has("kernel_regularizer")

    def build(call: Call, x: Tensor) -> Tensor:
        if not geometry.channels_last:
            x = move_axis(call, check_spatial(x, rank), 1, -1)
        *size, channels = (known_size(check_spatial(x, rank), axis) for axis in range(1, rank + 2))
        links = _Connections(geometry, tuple(size), channels, filters)
        if min(links.output_size) < 1:
            raise TranslationError(f"its window {geometry.window} is larger than its input {links.size}")
        if implementation != _PER_WINDOW:
            call.budget.spend("kernel", links.kernel_shape)
            call.recasts_weights = True
        if penalizes_unused:
            call.untrainable[f"{call.name}/kernel_regularizer"] = (
                f"Layer {call.name!r} also penalises the stored weights that connect nothing, which are left out here"
            )
        positions, width, _ = links.kernel_shape

        def convert(stored: Array) -> Array:
            return links.to_kernel(stored, implementation).swapaxes(1, 2).reshape(-1, width, 1)

        weights = call.param(kernel, links.stored_shape(implementation), convert)
        patches = call.apply(ops.ExtractPatches(geometry.window, geometry.stride, links.padding), x)
        # With all windows side by side as the channels of one cell, each is a group of a convolution.
        side_by_side = call.apply(ops.Reshape((1, positions * width), 1), call.name_part("patches", patches))
        y = call.apply(ops.Conv(groups=positions, channels_last=True), side_by_side, weights)
        y = call.apply(ops.Reshape((*links.output_size, filters), 1), y)
        if not geometry.channels_last:
            y = move_axis(call, y, -1, 1)
        if bias:  # for channels first, Keras reshapes it and does not transpose it
            shape = links.with_channels(links.output_size, filters)
            biases = call.param(bias, (*links.output_size, filters), lambda stored: stored.reshape(shape))
            y = call.apply(ops.Add(), y, biases)
        return activate(call, y)

    return build
