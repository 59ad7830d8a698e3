"""Seeded random recurrent layers, of the kinds that the engines have kernels for."""

import numpy as np

import nnlib
from nnlib.common.dispatch import Mode, using
from tests.support.kernel_cases import WIDTHS, Draw

GATES = {"rnn": 1, "gru": 3, "lstm": 4}


def draw_layer(name, seed):
    """Return the arrays, the options, and a gradient for each result."""
    draw = Draw(seed)
    samples = draw.one_of([1, 2, 7, 15, 130])
    length = draw.up_to(6)
    units = draw.one_of(WIDTHS)
    options = {
        "activation": draw.one_of(["tanh", "tanh", "relu"]),
        "dropout": draw.one_of([0, 0.3]),
        **{flag: draw.one_of([False, True]) for flag in ("backwards", "time_first")},
    }
    steps = (length, samples) if options["time_first"] else (samples, length)
    columns = GATES[name] * units
    states = 2 if name == "lstm" else 1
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
