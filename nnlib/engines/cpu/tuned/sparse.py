"""Convolution of images in compressed rows. The caller has checked the rows, and that all shapes agree."""

import math
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.copying import contiguous, transposed
from nnlib.engines.cpu.tuned.tasks import remembered
from nnlib.engines.cpu.tuned.windows import Sweeps, counts, gathering, sizes, window_links
from nnlib.reference import sparse as reference


@remembered
def _tables(sweeps: Sweeps, filters: int) -> tuple[object, ...]:
    tables = gathering(1, [axis.reversed() for axis in window_links(sweeps, filters)], filters).tables
    return *tables, math.prod(sweep.window for sweep in sweeps) * filters


def _visit(images: Any, weights: Array, dense: Array, to_weights: bool, sweeps: Sweeps) -> None:
    stored = map(np.ascontiguousarray, (images.indptr, images.indices, images.data), ("int64", "int64", "float32"))
    sizes = *_tables(sweeps, dense.shape[-1]), weights[0].size
    run("sparse_convolution", len(dense), *stored, weights, dense, to_weights, *sizes)


@implements(reference.forward, "cpu")
def forward(kernel: Array, images: Any, sweeps: Sweeps) -> Array:
    y = memory.empty((images.shape[0], *counts(sweeps), len(kernel)))
    _visit(images, transposed(contiguous(kernel).reshape(1, len(kernel), -1)), y, False, sweeps)
    return y


@implements(reference.backward_kernel, "cpu")
def backward_kernel(dy: Array, images: Any, sweeps: Sweeps) -> Array:
    depth = images.shape[1] // math.prod(sizes(sweeps)) * math.prod(sweep.window for sweep in sweeps)
    by_sample = memory.empty((len(dy), depth, dy.shape[-1]))
    _visit(images, by_sample, contiguous(dy), True, sweeps)
    return by_sample.sum(axis=0).T
