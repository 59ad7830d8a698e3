"""Moving values without changing them."""

from nnlib.arrays import Array, namespace
from nnlib.dispatch import tunable


@tunable
def contiguous(x: Array) -> Array:
    """Return `x` itself if it is in row-major order already."""
    return namespace(x).ascontiguousarray(x)
