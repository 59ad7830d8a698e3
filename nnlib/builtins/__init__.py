"""SystemML's built-in operators, and pooling in general, on the kernels that the layers use.

An image is a row of an (N, C * H * W) matrix, and a filter a row of (K, C * R * S). Any matrix may be one of SciPy's
sparse ones. Results are dense, and float32 unless an argument is more precise. They are CuPy arrays if an argument
is one.
"""

from nnlib.builtins.channels import bias_add, bias_multiply, channel_sums
from nnlib.builtins.convolution import conv2d, conv2d_backward_data, conv2d_backward_filter
from nnlib.builtins.pooling import avg_pool, avg_pool_backward, max_pool, max_pool_backward, pool, pool_backward

__all__ = [
    "avg_pool", "avg_pool_backward", "bias_add", "bias_multiply", "channel_sums", "conv2d", "conv2d_backward_data",
    "conv2d_backward_filter", "max_pool", "max_pool_backward", "pool", "pool_backward",
]  # fmt: skip
