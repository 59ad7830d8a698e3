"""Convolution of images in compressed rows. The caller has checked the rows, and that all shapes agree."""

import math
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.copying import contiguous, transpose_matrices
from nnlib.engines.cpu.tuned.tasks import cache_plan
from nnlib.engines.cpu.tuned.windows import Sweeps, input_sizes, output_sizes, plan_gather, window_links
from nnlib.reference import sparse as reference


@cache_plan
def _tables(sweeps: Sweeps, filters: int) -> tuple[object, ...]:
    tables = plan_gather(1, [axis.reversed() for axis in window_links(sweeps, filters)], filters).tables
    return *tables, math.prod(sweep.window for sweep in sweeps) * filters


def _run_sparse_kernel(images: Any, weights: Array, dense: Array, to_weights: bool, sweeps: Sweeps) -> None:
    stored = map(np.ascontiguousarray, (images.indptr, images.indices, images.data), ("int64", "int64", "float32"))
    sizes = *_tables(sweeps, dense.shape[-1]), weights[0].size
    run("sparse_convolution", len(dense), *stored, weights, dense, to_weights, *sizes)


@implements(reference.forward, "cpu")
def forward(kernel: Array, images: Any, sweeps: Sweeps) -> Array:
    y = memory.empty((images.shape[0], *output_sizes(sweeps), len(kernel)))
    _run_sparse_kernel(images, transpose_matrices(contiguous(kernel).reshape(1, len(kernel), -1)), y, False, sweeps)
    return y


@implements(reference.backward_kernel, "cpu")
def backward_kernel(dy: Array, images: Any, sweeps: Sweeps) -> Array:
    depth = images.shape[1] // math.prod(input_sizes(sweeps)) * math.prod(sweep.window for sweep in sweeps)
    by_sample = memory.empty((len(dy), depth, dy.shape[-1]))
    _run_sparse_kernel(images, by_sample, contiguous(dy), True, sweeps)
    return by_sample.sum(axis=0).T
