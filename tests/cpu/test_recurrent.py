"""Whole recurrent layers against their steps in NumPy, in float64. test_library.py runs this on the other builds."""

import numpy as np
import pytest

import nnlib
from nnlib.common.dispatch import Mode, using
from tests.support.compare import assert_close, normal
from tests.support.kernel_cases import WIDTHS, Draw

GATES = {"rnn": 1, "gru": 3, "lstm": 4}


def draw_layer(name, seed):
    """Return the arrays, the options, and a gradient for each result."""
    draw = Draw(seed)
    samples, length, units = draw.one_of([1, 2, 7, 15, 130]), draw.up_to(6), draw.one_of(WIDTHS)
    options = {
        "activation": draw.one_of(["tanh", "tanh", "relu"]),
        "dropout": draw.one_of([0, 0.3]),
        **{flag: draw.one_of([False, True]) for flag in ("backwards", "time_first")},
    }
    steps = (length, samples) if options["time_first"] else (samples, length)
    columns, states = GATES[name] * units, 2 if name == "lstm" else 1
    arrays = [draw.data(*steps, columns), draw.weights(columns, units) / (2 * units**0.5)]
    if name != "rnn":
        options |= {"gate": draw.one_of(["sigmoid", "hard_sigmoid"]), "slope": draw.one_of([0.2, 1 / 6])}
    if name == "gru":
        options["reset_after"] = draw.one_of([False, True])
        arrays.append(draw.maybe(draw.weights(columns)))
    arrays += [draw.maybe(draw.data(samples, units)) for _ in range(states)]
    arrays += [draw.maybe(np.float32(draw.weights(*steps) > -0.5)) for _ in ("mask", "carry")]
    douts = [draw.maybe(draw.data(*steps, units)), *(draw.maybe(draw.data(samples, units)) for _ in range(states))]
    return arrays, options, douts


def run_both_passes(name, arrays, options, douts, dtype, mode=Mode.TUNED):
    def cast(values):
        return [None if x is None else x.astype(dtype, copy=False) for x in values]

    with using(mode):
        *results, steps = getattr(nnlib, name)(*cast(arrays), **options, training=True, rng=np.random.default_rng(0))
    return [*results, *getattr(nnlib, f"{name}_backward")(cast(douts), steps)], steps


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
