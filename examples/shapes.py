"""The toy data of the demo: 16 x 16 drawings of three shapes, under heavy noise."""

import numpy as np

from nnlib.common.arrays import Array

NAMES = ("ring", "square", "cross")
SIZE = 16


def drawings(count: int, seed: int) -> tuple[Array, Array, Array]:
    """Return clean images (count, 16, 16), their noisy copies, and their indices in NAMES."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % len(NAMES)
    rows, columns = abs(np.indices((SIZE, SIZE))[:, None] - rng.integers(6, 10, (2, count, 1, 1)))
    radius = rng.integers(4, 6, (count, 1, 1))
    reach = np.maximum(rows, columns)
    ring, square = abs(np.hypot(rows, columns) - radius) < 0.6, reach == radius
    cross = (np.minimum(rows, columns) == 0) & (reach <= radius)
    clean = np.choose(labels[:, None, None], [ring, square, cross]).astype("float32")
    return clean, clean + rng.normal(0, 0.4, clean.shape).astype("float32"), labels
