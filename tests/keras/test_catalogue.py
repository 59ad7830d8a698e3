"""Every class of keras.layers and tf_keras.layers is read or has its reason. The least used, against Keras."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.support.compare import as_list, assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import assert_matches, both, chain, formats, keras, randomize, saved, tf_keras
from tests.support.rare_models import auto_contrast, mel_spectrograms, pooled, stft_spectrograms, ternary
from tests.support.saved_models import saved_with_metadata
from translator.keras.layers import TABLE, unread

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


def test_each_class_is_read_or_listed_with_its_reason():
    experimental = tf_keras.layers.experimental
    modules = keras.layers, tf_keras.layers, experimental, experimental.preprocessing
    classes = [each for module in modules for _, each in inspect.getmembers(module, inspect.isclass)]
    names = {each.__name__ for each in classes if issubclass(each, keras.layers.Layer | tf_keras.layers.Layer)}
    page = (Path(__file__).parents[2] / "docs/layers.md").read_text("utf-8").partition("## Caffe")[0]
    read, not_read = (
        {name for row in re.findall(r"\| ([^|]+) \|\n", part) for name in row.split(", ")} - {"Classes"}
        for part in page.split("are not read:")
    )
    assert names - read == not_read == unread.REASONS.keys()
    assert not not_read & TABLE.keys()


def test_a_refusal_gives_the_reason():
    model = chain(keras, (8, 8, 1), keras.layers.ContrastLimitedAdaptiveHistogramEqualization(name="clahe"))
    assert_names(refusal(saved(model, "model.keras")), "'clahe'", "histogram of each tile")


def assert_predicts_alike(model, path, x):
    net = translated(path)
    for got, want in zip(as_list(net.predict(x)), as_list(model.predict_on_batch(x)), strict=True):
        assert_close(got, want)
    return net


def test_adaptive_pooling():
    assert_matches(pooled(), "model.keras")


@pytest.fixture
def legacy_keras(monkeypatch):
    """tf_keras's SpectralNormalization takes tf.keras for itself."""
    monkeypatch.setattr(tf.compat.v2, "keras", tf_keras)


def spectrally_normalized(k):
    layers = k.layers
    wrap = layers.SpectralNormalization
    frozen = wrap(layers.Dense(3))
    inner = chain(k, (3, 2), wrap(layers.Dense(3)), frozen, wrap(layers.Dense(3, use_bias=False)))
    frozen.trainable = False
    last = wrap(layers.Dense(3))
    model = chain(k, (4, 3), wrap(layers.Conv1D(2, 2, activation="tanh")), inner, last)
    last.trainable = False
    return randomize(model)


@pytest.mark.slow
@both
@formats
def test_spectral_normalization_predicts_and_refuses_to_train(k, path, legacy_keras):
    model, x = spectrally_normalized(k), normal((2, 4, 3))
    net = assert_predicts_alike(model, saved(model, path), x)
    with pytest.raises(ValueError, match="normalises its kernel"):
        net.fit(x, normal((2, 3, 3)), loss="mse")


@formats
def test_pipeline(path):
    layers = keras.layers
    steps = [layers.Rescaling(2.0), layers.RandomFlip(), layers.Equalization(), layers.Dense(2), layers.AutoContrast()]
    model = randomize(chain(keras, (4, 4, 3), layers.Pipeline(steps), layers.Dense(2)))
    assert_predicts_alike(model, saved(model, path), normal((2, 4, 4, 3)))


def test_auto_contrast():
    model = auto_contrast()
    assert_matches(model)
    one_flat_channel = normal((2, 3, 4, 2)) * np.float32([1, 0]) + 0.5
    assert_predicts_alike(model, saved(model), one_flat_channel)


@formats
def test_reversible_embedding(path):
    tokens = keras.Input((3,))
    results = []
    for options in {"mask_zero": True}, {"tie_weights": False, "logit_soft_cap": 0.5}:
        table = keras.layers.ReversibleEmbedding(5, 2, **options)
        results.append(table(keras.layers.GlobalAveragePooling1D()(table(tokens)), reverse=True))
    assert_matches(keras.Model(tokens, results), path, inputs=[np.float32([[1, 4, 0], [0, 2, 2]])])


@formats
def test_ternary_dense(path):
    assert_matches(ternary(), path)


@pytest.mark.slow
@formats
@pytest.mark.parametrize("trainable", [False, True])
def test_random_fourier_features(path, trainable):
    layer = tf_keras.layers.experimental.RandomFourierFeatures(4, scale=2.0, trainable=trainable)
    assert_matches(chain(tf_keras, (3,), layer, tf_keras.layers.Dense(2)), path)


def test_mel_spectrogram():
    assert_matches(mel_spectrograms(None), "model.keras", inputs=[normal((2, 50))])


@pytest.mark.slow
def test_stft_spectrogram():
    assert_matches(stft_spectrograms(), "model.keras")


@pytest.mark.slow
def test_saved_models_with_configs(legacy_keras):
    features = chain(tf_keras, (4, 3), tf_keras.layers.Flatten(), tf_keras.layers.experimental.RandomFourierFeatures(2))
    x = tf_keras.Input((4, 3))
    model = tf_keras.Model(x, [spectrally_normalized(tf_keras)(x), features(x)])
    assert_predicts_alike(model, saved_with_metadata(model, save_traces=False), normal((2, 4, 3)))


@pytest.mark.slow
def test_spectral_normalization_in_a_checkpoint():
    model, x = spectrally_normalized(keras), normal((2, 4, 3))
    checkpoint = tf.train.Checkpoint(model).write("checkpoint/weights")
    assert_close(translated(saved(randomize(spectrally_normalized(keras), 1)), weights=checkpoint).predict(x), model(x))
