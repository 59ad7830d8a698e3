"""Joining the detections of several batches. Each is (1, 1, D, 7), as `nnlib.detect` gives them."""

from collections.abc import Sequence

from nnlib.common.arrays import Array, namespace


def join_detections(parts: Sequence[tuple[int, Array]]) -> Array:
    """Return what one batch of all the samples would give. Each part comes with the number of its first sample."""
    xp = namespace(parts[0][1])
    tables = [xp.concatenate([y[0, 0, :, :1] + first, y[0, 0, :, 1:]], axis=1) for first, y in parts]
    # A batch without detections gives rows of the class -1, which stay only if every batch does.
    found = [table for table in tables if table[0, 1] >= 0]
    return xp.concatenate(found or tables)[None, None]
