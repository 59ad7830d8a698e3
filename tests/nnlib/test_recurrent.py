"""The recurrent layers keep their caches only where a gradient may follow."""

import numpy as np
import pytest

import nnlib
from nnlib.common.dispatch import Mode, using
from tests.support.compare import assert_close, normal


@pytest.mark.parametrize(("name", "gates", "results"), [("rnn", 1, 2), ("gru", 3, 2), ("lstm", 4, 3)])
def test_predict_keeps_no_caches_and_can_still_differentiate(name, gates, results):
    forward, backward = getattr(nnlib, name), getattr(nnlib, f"{name}_backward")
    x, kernel = normal((2, 5, gates * 3)), normal((gates * 3, 3))
    douts = [normal((2, 5, 3)), *[None] * (results - 1)]
    options = {"dropout": 0.5, "training": True}
    expected = backward(douts, forward(x, kernel, rng=np.random.default_rng(0), **options)[-1])
    with using(Mode.PREDICTING):
        steps = forward(x, kernel, rng=np.random.default_rng(0), **options)[-1]
        assert steps.caches == []
        dx, dkernel, *_ = backward(douts, steps)
    assert_close(dx, expected[0])
    assert_close(dkernel, expected[1])
