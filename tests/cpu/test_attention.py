"""Attention in blocks, as `predict` runs it on long sequences."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

import nnlib
from nnlib.common.dispatch import Mode, using
from tests.support.compare import assert_close, normal

HEADS, WIDTH = 2, 8


def attend_directly(query, key, value, allowed):
    q, k, v = (x.astype("float64").reshape(*x.shape[:2], HEADS, -1) for x in (query, key, value))
    scores = np.einsum("nqhd,nkhd->nhqk", q, k, optimize=True) / WIDTH**0.5
    weights = softmax(np.where(allowed, scores, -1e30), -1)
    return np.einsum("nhqk,nkhd->nqhd", weights, v, optimize=True).reshape(*query.shape[:2], -1)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masked", ["", "k", "nk", "nqk", "nhqk", "qk"])
@pytest.mark.parametrize(("samples", "queries", "keys"), [(2, 700, 500), (70, 60, 90)])
def test_blocks_give_the_whole_result(samples, queries, keys, masked, causal):
    query, key, value = (normal((samples, n, HEADS * WIDTH), seed) for seed, n in enumerate([queries, keys, keys]))
    shape = [size if axis in masked else 1 for axis, size in zip("nhqk", (samples, HEADS, queries, keys), strict=True)]
    allowed = normal(shape, 3) > -1 if masked else np.ones(shape, bool)
    mask = np.float32(allowed if "h" in masked else allowed[:, 0]) if masked else None
    with using(Mode.PREDICTING):
        y, _ = nnlib.attention(query, key, value, mask, heads=HEADS, causal=causal)
    assert_close(y, attend_directly(query, key, value, allowed & (np.tri(queries, keys, dtype=bool) | (not causal))))


def test_the_weights_are_still_there_for_a_script_that_reads_them():
    x = normal((1, 600, HEADS * WIDTH))
    with using(Mode.PREDICTING):
        _, deferred = nnlib.attention(x, x, x, heads=HEADS)
    _, weights = nnlib.attention(x, x, x, heads=HEADS)
    np.testing.assert_array_equal(deferred.probabilities, weights.probabilities)
    np.testing.assert_array_equal(*(nnlib.attention_backward(x, x, x, x, w, heads=HEADS) for w in (deferred, weights)))


def test_the_scores_of_a_long_sequence_are_never_held_at_once():
    x = normal((1, 3000, WIDTH)).astype("float64")  # which NumPy allocates, where it can be traced
    tracemalloc.start()
    with using(Mode.PREDICTING):
        nnlib.attention(x, x, x, causal=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2 * 8 / 2
