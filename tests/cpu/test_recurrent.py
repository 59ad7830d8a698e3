"""Whole recurrent layers against their steps in NumPy, in float64. test_library.py runs this on the other builds."""

import numpy as np
import pytest

import nnlib
from nnlib.common.dispatch import Mode, using
from tests.support.compare import assert_close, normal
from tests.support.recurrent_cases import GATES, draw_layer, run_both_passes


@pytest.mark.parametrize("mode", [Mode.TUNED, Mode.PREDICTING])
@pytest.mark.parametrize("name", GATES)
def test_a_whole_layer_equals_its_steps(name, mode):
    for seed in range(40):
        layer = draw_layer(name, seed)
        given = [None if x is None else x.copy() for x in (*layer[0], *layer[2])]
        got, steps = run_both_passes(name, *layer, "float32", mode)
        assert not steps.caches
        assert (steps.records is None) == (mode is Mode.PREDICTING)
        np.testing.assert_equal([*layer[0], *layer[2]], given)
        for ours, exact in zip(got, run_both_passes(name, *layer, "float64")[0], strict=True):
            assert (ours is None) == (exact is None)
            if ours is not None:
                assert_close(ours, exact, 1e-5, f"seed {seed}", floor=1)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("name", GATES)
@np.errstate(invalid="ignore")
def test_a_value_that_is_not_finite_reaches_what_it_reaches_in_numpy(name, poison):
    for seed in range(20):
        arrays, options, _ = draw_layer(name, seed)
        arrays[0].flat[seed % arrays[0].size] = poison
        got = getattr(nnlib, name)(*arrays, **options)[0]
        with using(Mode.REFERENCE):
            np.testing.assert_allclose(got, getattr(nnlib, name)(*arrays, **options)[0], 1e-4, 1e-4)


def test_a_sample_gets_the_same_bits_in_any_task():
    x, kernel = normal((200, 9, 80)), normal((80, 20), 1) / 5
    np.testing.assert_array_equal(nnlib.lstm(x, kernel)[0][101:104], nnlib.lstm(x[101:104], kernel)[0])


def test_a_gradient_in_float64_gets_the_steps_again():
    x, kernel, dh = normal((3, 4, 15)), normal((15, 5), 1) / 3, normal((3, 5), 2)
    _, _, steps = nnlib.gru(x, kernel)
    assert_close(nnlib.gru_backward([None, dh.astype("float64")], steps)[0], nnlib.gru_backward([None, dh], steps)[0])
