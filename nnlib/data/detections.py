"""Joining the outputs of several batches of a single-shot detector into what one batch would give."""

from collections.abc import Callable, Sequence

from nnlib.common.arrays import Array, namespace
from nnlib.storage.manifest import Manifest

Parts = Sequence[tuple[int, Array]]
"""For each batch, the number of its first sample and its output."""
Joiner = Callable[[Parts], Array]


def find_joiners(manifest: Manifest) -> dict[str, Joiner]:
    """Return how to join each output that has no row for each sample."""
    return dict.fromkeys(manifest.detections, _join_detections) | dict.fromkeys(manifest.priors, _join_priors)


def _join_priors(parts: Parts) -> Array:
    first = parts[0][1]
    if any(y.shape != first.shape or (y != first).any() for _, y in parts[1:]):
        raise ValueError("the images differ in size, and so do their priors. Give them one size with --resize")
    return first


def _join_detections(parts: Parts) -> Array:
    """Each part is (1, 1, D, 7), as `nnlib.detect` gives it."""
    xp = namespace(parts[0][1])
    tables = [xp.concatenate([y[0, 0, :, :1] + first, y[0, 0, :, 1:]], axis=1) for first, y in parts]
    # A batch without detections gives rows of the class -1, which stay only if every batch does.
    found = [table for table in tables if table[0, 1] >= 0]
    return xp.concatenate(found or tables)[None, None]
