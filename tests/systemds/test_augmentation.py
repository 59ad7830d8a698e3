"""Random augmentations in DML, against the CPU engine. SystemDS has its own random numbers."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import nnlib
from nnlib.graph import ops
from tests.support.compare import assert_names, normal, refusal
from tests.support.dml import assert_matches_cpu, assert_same_training, differing, gradient_errors, load_rows
from tests.support.keras_oracle import chain, keras, randomize, saved, tf_keras
from tests.support.op_table import IMAGE, LAST, row
from translator import translate


@pytest.mark.slow
def test_fixed_draws():
    kinds = [
        ops.RandomRotation((33.0, 33.0), **LAST),
        ops.RandomZoom((1.3, 1.3), (0.6, 0.6), fill_mode="constant", fill_value=1.5),
        ops.RandomTranslation((0.23, 0.23), (-0.4, -0.4), nearest=True, fill_mode="wrap"),
        ops.RandomCrop((5, 3), center_if_tight=True),
        ops.RandomContrast((1.4, 1.4), (-2.0, 3.0), **LAST),
        ops.RandomBrightness((0.5, 0.5), (-2.0, 3.0)),
    ]
    net, oracle, inputs = load_rows([row(replace(op, training=True), IMAGE) for op in kinds])
    want = oracle.predict(*inputs)
    assert differing(net.outputs, net.predict(*inputs), want) == {}
    assert gradient_errors(net, oracle, inputs, [normal(y.shape) for y in want], training=True) == {}


@pytest.mark.slow
def test_the_draws_are_distributed_as_on_the_cpu():
    kinds = [
        *map(ops.RandomFlip, ("horizontal", "vertical", "each", "both")),
        ops.RandomRotation((-20.0, 50.0)),
        ops.RandomZoom((0.6, 1.2)),
        ops.RandomZoom((0.6, 1.2), (0.9, 1.4)),
        ops.RandomTranslation((-0.2, 0.1), (0.0, 0.3)),
        ops.RandomCrop((3, 4)),
        ops.RandomContrast((0.5, 1.2)),
        ops.RandomBrightness((-1.0, 2.0)),
    ]
    shared = [ops.RandomCrop((3, 4), shared=True), ops.RandomContrast((0.5, 1.2), shared=True)]
    net, oracle, _ = load_rows([row(replace(op, training=True), (2, 5, 6)) for op in kinds + shared])
    inputs = [np.tile(np.indices((5, 6), "float32"), (3000, 1, 1, 1))] * len(net.inputs)
    results = net.predict(*inputs)
    for op, *pair in zip(kinds, results, oracle.predict(*inputs), strict=False):
        got, want = (np.round(y[:, :, 1, 1] @ [[1, 0, 1, 1], [0, 1, 1, -1]], 3) for y in pair)
        assert stats.ks_2samp(got, want, method="asymp").statistic.max() < 0.08, op
    assert not any(np.ptp(y, axis=0).any() for y in results[len(kinds) :])


@pytest.mark.slow
@pytest.mark.parametrize(("k", "engine"), [(keras, "systemds"), (tf_keras, "systemds"), (keras, "spark")])
def test_training(k, engine):
    layers = k.layers
    # tf_keras's crop is fixed by its size. That of Keras 3 takes the centre here, and nothing in inference.
    crop = layers.RandomCrop(6, 5 if k is keras else 8)
    augment = k.Sequential([crop, layers.RandomRotation((0.1, 0.1)), layers.RandomBrightness((0.1, 0.1), (-1, 1))])
    body = layers.Conv2D(3, 2, use_bias=False), layers.BatchNormalization(), layers.GlobalMaxPooling2D()
    model = chain(k, (6, 8, 2), augment, *body, layers.Dense(2))
    model.compile("sgd", "mse")
    translate(saved(randomize(model), "model.keras"), "out")
    for training in False, True:
        assert_matches_cpu("out", training=training)
    x, y = normal((8, 6, 8, 2)), normal((8, 2))
    assert_same_training("out", x, y, engine, batch_size=4, validation_data=(x, y))


@pytest.mark.slow
def test_a_resumed_run_is_the_same():
    layers = tf_keras.layers
    model = chain(tf_keras, (6, 8, 2), layers.RandomCrop(4, 4), layers.RandomFlip(), layers.Flatten(), layers.Dense(2))
    model.compile("sgd", "mse")
    translate(saved(model), "out")

    def train(**options):
        net = nnlib.load("out", "systemds")
        net.fit(normal((8, 6, 8, 2)), normal((8, 2)), batch_size=4, shuffle=False, **options)
        return np.concatenate([value.ravel() for value in net.params.values()])

    unbroken = train(epochs=2)
    assert not np.allclose(train(epochs=2, seed=1), unbroken, atol=1e-3)
    train(epochs=1, checkpoint="state")
    assert train(epochs=2, checkpoint="state", resume=True) == pytest.approx(unbroken, abs=1e-6)


def test_a_size_that_depends_on_the_mode_is_named():
    head = keras.layers.Flatten(), keras.layers.Dense(2, name="head")
    path = saved(chain(keras, (6, 8, 2), keras.layers.RandomCrop(4, 4, name="cut"), *head))
    assert_names(refusal(path, target="dml"), "only in training", "'head'", "inference")
