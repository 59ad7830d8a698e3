"""Products of matrices that are both computed, as in attention."""

from nnlib.common.arrays import Array
from nnlib.common.dispatch import tunable
from nnlib.common.forking import postponing_forks


@tunable
@postponing_forks()
def multiply_matrices(a: Array, b: Array) -> Array:
    """Return a @ b, for stacks of matrices."""
    return a @ b
