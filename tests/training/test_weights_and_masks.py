"""Weights for samples and classes, and losses on a masked output, beside Keras."""

import numpy as np
import pytest

import nnlib
from tests.support.command import command
from tests.support.compare import assert_close, normal, translated
from tests.support.keras_oracle import both, chain, formats, keras, randomize, saved, tf_keras, written_by
from tests.support.training import IMAGES, LABELS, ONE_HOT, assert_trains_alike, compile_model, small_network

BY_SAMPLE = np.array([1, 0, 2.5, 1, 0.5, 3, 0, 1, 1, 2], "float32")
BY_STEP = np.outer(BY_SAMPLE, [1, 0.5, 0, 2]).astype("float32")
BY_CLASS = {0: 0.5, 1: 1.0, 2: 3.0}
TOKENS = (np.arange(40).reshape(10, 4) % 5 + 1) * (np.arange(4) <= np.arange(10)[:, None] % 4)
TAGS = np.arange(40).reshape(10, 4) % 7 % 3
STEPS, VALUES = normal((10, 4, 2)), normal((10, 4, 3), 1)
SPARSE = "sparse_categorical_crossentropy"


def tagger(k, *hidden, activation="softmax"):
    layers = [k.layers.Embedding(6, 3, mask_zero=True), *hidden, k.layers.Dense(3, activation, name="tags")]
    return randomize(chain(k, (4,), *layers))


@both
@pytest.mark.parametrize(("loss", "y"), [(SPARSE, LABELS), ("categorical_crossentropy", ONE_HOT), ("mse", ONE_HOT)])
@pytest.mark.parametrize(
    "weights", [{"sample_weight": BY_SAMPLE}, {"class_weight": BY_CLASS}], ids=["samples", "classes"]
)
def test_weights(k, loss, y, weights):
    model = compile_model(small_network(k), loss, metrics=["accuracy"])
    assert_trains_alike(model, IMAGES, y, epochs=4, batch_size=3, validation_split=0.2, **weights)


@both
def test_class_weights_of_a_single_score(k):
    model = compile_model(small_network(k, "sigmoid", 1), "binary_crossentropy", weighted_metrics=["accuracy"])
    assert_trains_alike(model, IMAGES, LABELS[:, None] % 2, "model.keras", class_weight={0: 1.0, 1: 4.0})


@pytest.mark.parametrize(
    ("k", "reduction"),
    [(k, each) for k in (keras, tf_keras) for each in ("sum_over_batch_size", "sum")]
    + [(keras, "mean_with_sample_weight"), (keras, "none")],
)
@pytest.mark.parametrize(
    ("kind", "options", "y"), [("Huber", {}, VALUES), ("SparseCategoricalCrossentropy", {"ignore_class": 1}, TAGS)]
)
def test_weights_for_steps_under_each_reduction(k, reduction, kind, options, y):
    model = randomize(chain(k, (4, 2), k.layers.Dense(3, "softmax")))
    model = compile_model(model, getattr(k.losses, kind)(reduction=reduction, **options))
    assert_trains_alike(
        model, STEPS, y, "model.keras", sample_weight=BY_STEP, validation_data=(STEPS, y, BY_STEP[::-1])
    )


@both
def test_weights_for_each_output(k):
    x = k.Input((4, 2))
    model = compile_model(randomize(k.Model(x, [k.layers.Dense(3, name=name)(x) for name in "ab"])), ["mse", "mae"])
    net = translated(saved(model, "model.keras"))
    want = model.evaluate(STEPS, [VALUES, VALUES], sample_weight=[BY_STEP, np.ones((10, 4))], verbose=0)[0]
    for weights in [BY_STEP, None], {"a": BY_STEP}:
        assert net.evaluate(STEPS, [VALUES, VALUES], sample_weight=weights)["loss"] == pytest.approx(want, 1e-5)
    assert_trains_alike(model, STEPS, [VALUES, VALUES], "model.keras", sample_weight=[BY_STEP, 1 + BY_STEP[::-1]])


@both
@formats
@pytest.mark.parametrize("weights", [None, BY_STEP], ids=["plain", "weighted"])
def test_a_masked_output(k, path, weights):
    model = compile_model(tagger(k), SPARSE, metrics=["accuracy"])
    assert_trains_alike(model, TOKENS, TAGS, path, epochs=5, batch_size=4, sample_weight=weights, validation_split=0.2)


@both
@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "sum"])
def test_a_masked_regression_and_its_metrics(k, reduction):
    model = randomize(chain(k, (4, 2), k.layers.Masking(), k.layers.Dense(3)))
    metrics = ["mae", k.metrics.RootMeanSquaredError()]
    model = compile_model(model, k.losses.MeanSquaredError(reduction), metrics=metrics)
    assert_trains_alike(model, STEPS * (TOKENS > 0)[..., None], VALUES, "model.keras", epochs=4, batch_size=4)


@pytest.mark.parametrize("path", ["model.h5", pytest.param("saved_model", marks=pytest.mark.slow)])
def test_a_mask_behind_a_recurrent_layer(path):
    recurrent = tf_keras.layers.Bidirectional(tf_keras.layers.GRU(2, return_sequences=True))
    model = compile_model(tagger(tf_keras, recurrent), SPARSE, metrics=["accuracy"])
    assert_trains_alike(model, TOKENS, TAGS, path, epochs=5, batch_size=6)


@pytest.mark.parametrize("version", ["2.2.4", "2.3.1", "2.4.0", "2.9.0", "2.11.0"])
def test_what_each_version_divides_by(version):
    model = compile_model(tagger(tf_keras, activation=None), "mse")
    terms = ((model.predict(TOKENS, verbose=0) - VALUES) ** 2).mean(-1) * BY_STEP * (TOKENS > 0)
    unmasked = (TOKENS > 0).sum()
    divisors = {"2.2.4": unmasked * (BY_STEP != 0).mean(), "2.11.0": unmasked}
    got = translated(written_by(version, saved(model))).evaluate(TOKENS, VALUES, sample_weight=BY_STEP)
    assert got["loss"] == pytest.approx(terms.sum() / divisors.get(version, TOKENS.size), 1e-5)


def test_ignore_drops_the_mask():
    model = compile_model(tagger(keras, activation=None), "mse")
    got = translated(saved(model)).evaluate(TOKENS, VALUES, ignore="tags_masked_loss")
    assert got["loss"] == pytest.approx(((model.predict(TOKENS, verbose=0) - VALUES) ** 2).mean(), 1e-5)


def test_weights_for_an_output_without_a_last_axis_are_refused():
    model = compile_model(chain(keras, (3,), keras.layers.Dense(1), keras.layers.Reshape(())), "mse")
    with pytest.raises(ValueError, match=r"an output of \(N, 1\)"):
        translated(saved(model)).fit(ONE_HOT, LABELS, sample_weight=BY_SAMPLE)


def test_the_flag_for_class_weights():
    net = translated(saved(compile_model(small_network(keras), SPARSE)))
    np.save("x.npy", IMAGES)
    np.save("y.npy", LABELS)
    assert command("train", "x.npy", "y.npy", "--class-weight", "0=0.5, 2=3").exit_code == 0
    net.fit(IMAGES, LABELS, sample_weight=np.array([0.5, 1, 3])[LABELS])
    assert_close(nnlib.load("out").predict(IMAGES), net.predict(IMAGES), 1e-6)
    assert "CLASS=WEIGHT" in command("train", "x.npy", "y.npy", "--class-weight", "0.5,3").output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": BY_SAMPLE[:7]}, "sample_weight of 'head' holds 7"),
        ({"sample_weight": BY_SAMPLE * np.nan}, "sample_weight"),
        ({"sample_weight": BY_STEP}, r"the weight has shape \(10, 4\)"),
        ({"sample_weight": 2}, "not a single number"),
        ({"sample_weight": {"tail": BY_SAMPLE}}, "tail"),
        ({"class_weight": [1, 2, 3]}, "must be a dict"),
        ({"class_weight": {3: 1}}, "not a class from 0 to 2"),
        ({"class_weight": {"cat": 1}}, "'cat'"),
        ({"class_weight": {0: -1}}, "at least 0"),
    ],
)
def test_bad_weights(options, message):
    with pytest.raises(ValueError, match=message):
        translated(saved(compile_model(small_network(keras), SPARSE))).fit(IMAGES, LABELS, **options)
