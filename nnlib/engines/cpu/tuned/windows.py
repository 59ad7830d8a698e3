"""The tables that the kernels of `nnlib.engines.cpu.kernels.windows` gather by."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.geometry import Sweep
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import CACHE_LINE, MAX_VECTOR_WIDTH
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.epilogues import NO_EPILOGUE
from nnlib.engines.cpu.tuned.tasks import ceil_div, grid_offsets, make_table, split_into_tasks, strides_of
from nnlib.reference.pointwise import NO_RELU, ReluParams

Sweeps = tuple[Sweep, ...]


def input_sizes(sweeps: Sweeps) -> tuple[int, ...]:
    return tuple(sweep.size for sweep in sweeps)


def output_sizes(sweeps: Sweeps) -> tuple[int, ...]:
    return tuple(sweep.count for sweep in sweeps)


class Links(NamedTuple):
    """Along one axis, result cell targets[i] reads cell sources[i]. weights[i] is its weight, or where that lies."""

    target_count: int
    source_count: int
    targets: Array
    sources: Array
    weights: Array

    def reversed(self) -> "Links":
        return Links(self.source_count, self.target_count, self.sources, self.targets, self.weights)


def window_links(sweeps: Sweeps, tap_size: int = 0) -> list[Links]:
    """Return the links of the windows along each axis. The weights are offsets in a kernel (...window, tap_size)."""
    result = []
    for sweep, stride in zip(sweeps, strides_of([*(s.window for s in sweeps), tap_size]), strict=False):
        positions, taps = np.divmod(np.arange(sweep.count * sweep.window), sweep.window)
        cells = grid_offsets([sweep.count, sweep.window], [sweep.stride, sweep.dilation]) - sweep.before
        inside = (cells >= 0) & (cells < sweep.size)
        result.append(Links(sweep.count, sweep.size, positions[inside], cells[inside], taps[inside] * stride))
    return result


class GatherPlan(NamedTuple):
    shape: tuple[int, ...]
    """Of the result."""
    tables: tuple[object, ...]
    """The kernels' arguments from `starts` to `sample_size`."""
    pixels: int
    weights: Array | None
    """Where the links have weights, and not places."""
    tasks: int
    arguments: tuple[object, ...]
    """Those of a kernel that gathers, from `starts` on."""


def _group_into_quads(starts: Array, sources: Array, weights: Array) -> Array:
    """Group the columns, whose lists begin at `starts`, by what they read relative to their first entry."""
    lengths = np.diff(starts)
    columns = np.repeat(np.arange(len(lengths)), lengths)
    entries = np.arange(starts[0], starts[-1])
    firsts = np.append(sources, 0)[starts[:-1]] * (lengths > 0)
    patterns = np.full((len(lengths), max(lengths.max(), 1), 2), -np.inf)
    patterns[columns, entries - starts[columns]] = np.stack([sources[entries] - firsts[columns], weights[entries]], 1)
    kinds = np.unique(patterns.reshape(len(lengths), -1).view(f"V{patterns[0].nbytes}")[:, 0], return_inverse=True)[1]
    column_groups = (np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1))
    quads = np.concatenate([np.pad(group, (0, -len(group) % 4), "edge") for group in column_groups]).reshape(-1, 4)
    quads = quads[np.argsort(quads[:, 0])]
    return np.concatenate([quads, firsts[quads] - firsts[quads[:, :1]]], axis=1).astype("int64", order="C")


def plan_gather(samples: int, axes: Sequence[Links], channels: int, weighted: bool = False) -> GatherPlan:
    """Build the tables for a gather kernel. All axes but the last are merged into lines."""
    combine = np.multiply if weighted else np.add

    def combine_axes(a: Links, b: Links) -> Links:
        targets = np.add.outer(a.targets * b.target_count, b.targets).ravel()
        sources = np.add.outer(a.sources * b.source_count, b.sources).ravel()
        weights = combine.outer(a.weights, b.weights).ravel()
        return Links(a.target_count * b.target_count, a.source_count * b.source_count, targets, sources, weights)

    origin = np.zeros(1, "int64")
    neutral_weight = np.array([1 if weighted else 0], "int64")
    lines = functools.reduce(combine_axes, axes[:-1], Links(1, 1, origin, origin, neutral_weight))
    columns = axes[-1]
    targets = np.concatenate([lines.targets, columns.targets + lines.target_count])
    sources = np.concatenate([lines.sources * columns.source_count, columns.sources]) * channels
    order = np.argsort(targets, kind="stable")
    weights = np.concatenate([lines.weights, columns.weights])[order]
    starts = np.searchsorted(targets[order], np.arange(lines.target_count + columns.target_count + 1)).astype("int64")
    taps = make_table(sources[order], np.arange(len(order)) if weighted else weights)
    sample_size = lines.source_count * columns.source_count * channels
    shape = (samples, *(axis.target_count for axis in axes), channels)
    tables = starts, taps, lines.target_count, columns.target_count, channels, sample_size
    quads = _group_into_quads(starts[lines.target_count :], sources[order], weights)
    items = samples * lines.target_count * len(quads)
    tasks, per_task = split_into_tasks(items, 8 * max(channels, MAX_VECTOR_WIDTH))
    values = weights.astype("float32") if weighted else None
    # The input is prefetched at the pace at which the result is written.
    steps_per_sample = lines.target_count * len(quads) * ceil_div(channels, MAX_VECTOR_WIDTH)
    prefetch_count = ceil_div(sample_size // CACHE_LINE, steps_per_sample)
    arguments = *tables, quads, len(quads), sample_size // lines.source_count, prefetch_count, items, per_task
    return GatherPlan(shape, tables, math.prod(shape[:-1]), values, tasks, arguments)


def gather(
    kernel: str,
    x: Array,
    plan: GatherPlan,
    weights: Array | None,
    bias: Array | None = None,
    activation: ReluParams = NO_RELU,
) -> Array:
    y = memory.empty(plan.shape)
    run(kernel, plan.tasks, contiguous(x), y, weights, bias, *activation, NO_EPILOGUE.formula, *plan.arguments)
    return y
