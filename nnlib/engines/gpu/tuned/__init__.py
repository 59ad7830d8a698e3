"""The GPU's versions of the reference kernels, for CuPy arrays.

A kernel reads wherever it is told to, so each first checks all shapes, and returns NotImplemented if one differs.
"""

# Importing them registers their kernels.
from nnlib.engines.gpu.tuned import (  # noqa: F401
    channels,
    convolution,
    formulas,
    optimizer_step,
    pointwise,
    pooling,
    products,
    recurrent,
    sampling,
    upsampling,
)
