"""Long and wide networks translate in work linear in their layers, and give the right numbers."""

import itertools
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nnlib
import translator
from nnlib.storage.manifest import Manifest
from tests.support.compare import as_list, assert_close
from tests.support.long_networks import SHAPES, SUFFIXES, WIDTH, network
from translator import translate

PRODUCT = tuple(str(Path(package.__file__).parent) for package in (nnlib, translator))
CASES = [(shape, source) for shape in SHAPES for source in SUFFIXES]
# What follows a reader is the same for both, so `make test` takes the sources in turn.
IN_TURN = [pytest.param(*case, marks=pytest.mark.slow if i % 4 in (1, 2) else ()) for i, case in enumerate(CASES)]


def work(shape, source, count):
    """Return how many of the product's lines a translation runs, and how many words it writes."""
    path = network(shape, count).saved(source)
    lines = itertools.count()
    tracer = sys.gettrace()

    def counting(*_):
        next(lines)
        return counting

    sys.settrace(lambda frame, *_: counting if frame.f_code.co_filename.startswith(PRODUCT) else None)
    try:
        folder = translate(path, f"out{count}").folder
    finally:
        sys.settrace(tracer)
    texts = [*folder.glob("model.*"), *folder.glob("dml/*.dml")]
    return next(lines), sum(len(text.read_bytes().split()) for text in texts)


@pytest.mark.parametrize(("shape", "source"), IN_TURN)
def test_work_is_linear(shape, source):
    """A line or a word for each pair of layers would make the second step 24 * 24 larger than the first."""
    work(shape, source, 4)  # fills the caches
    small, middle, large = np.array([work(shape, source, count) for count in (12, 36, 60)])
    assert max((large - middle) - (middle - small)) < 24 * 24 / 4


def assert_runs(shape, source, count, target):
    """Without a ReLU at its kink the networks are linear nearby, so a difference in float64 is the gradient."""
    made = network(shape, count)
    rng = np.random.default_rng(0)
    net = nnlib.load(translate(made.saved(source), "out", target=target))
    xs, directions = rng.uniform(0.999, 1.001, (2, len(made.inputs), 3, WIDTH))
    want = made.results(xs)

    def pixels(arrays):
        return [x[:, None, None] if source == "keras" else x[..., None, None] for x in arrays]

    for got, y in zip(as_list(net.predict(*pixels(xs))), pixels(want), strict=True):
        assert_close(got, y)
    douts = [rng.uniform(0.5, 1, y.shape) for y in want]
    dinputs, grads = net.gradients(pixels(xs), pixels(douts))
    ahead, behind = (sum(map(np.vdot, made.results(xs + step * directions), douts)) for step in (1e-9, -1e-9))
    assert sum(map(np.vdot, dinputs, pixels(directions))) == pytest.approx((ahead - behind) / 2e-9, 1e-4)
    assert len(grads) == 2 * sum(layer.kind == "conv" for layer in made.layers)
    assert Path("out/dml/train.dml").exists() == (target == "all")


@pytest.mark.parametrize(("shape", "source"), IN_TURN)
def test_the_numbers(shape, source):
    assert_runs(shape, source, 12, "python")


def test_deeper_than_python_recurses():
    assert_runs("residual blocks", "caffe", 1200, "all")


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "source"), CASES)
def test_five_thousand_layers(shape, source):
    # The runtime takes each factor's gradient from all the others.
    assert_runs(shape, source, 500 if shape == "wide product" else 5000, "all")


def test_the_parameters_that_some_of_many_outputs_depend_on():
    translate(network("an exit at every layer", 8).saved("caffe"), "out", target="python")
    fitting = Manifest.read(Path("out/model.json")).fitting
    earlier = replace(fitting, feeds={}, branches={"conv00004/bias": ("relu00005", "relu00007")})
    assert {name.partition("/")[0] for name in fitting.feeding({"relu00003"})} == {"conv00000", "conv00002"}
    assert ["conv00004/bias" in earlier.feeding({head}) for head in fitting.heads] == [False, False, True, True]
