"""The CPU's versions of the reference kernels. They check shapes, plan tasks and run the kernels.

A plan depends on shapes alone and is cached. No sum's order depends on the threads, so results repeat exactly.
"""

# Importing them registers their kernels.
from nnlib.engines.cpu.tuned import (  # noqa: F401
    channels,
    convolution,
    copying,
    formulas,
    local_response,
    optimizer_step,
    photographs,
    pointwise,
    pooling,
    products,
    recurrent,
    reductions,
    sparse,
    upsampling,
    warping,
)
