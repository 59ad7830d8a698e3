"""Local response normalisation, on (N, ...spatial, C) arrays."""

from nnlib.common import geometry
from nnlib.common.arrays import Array
from nnlib.common.dispatch import tunable
from nnlib.reference import pooling


def neighbourhood_mean(x: Array, size: int, within_channel: bool) -> Array:
    """Average over a zero-padded window. The window is symmetric, so this is also its own transpose."""
    if size % 2 == 0:
        raise ValueError(f"the neighbourhood's size is {size}, but must be odd")
    if within_channel:
        return pooling.sums(x, geometry.sweeps(x.shape[1:-1], size, 1, "same")) / size ** (x.ndim - 2)
    sweeps = geometry.sweeps(x.shape[1:], (*(1 for _ in x.shape[2:]), size), 1, "same")
    return pooling.sums(x[..., None], sweeps)[..., 0] / size


@tunable
def normalize(x: Array, size: int, alpha: float, beta: float, k: float, within_channel: bool) -> Array:
    return x * (k + alpha * neighbourhood_mean(x * x, size, within_channel)) ** -beta
