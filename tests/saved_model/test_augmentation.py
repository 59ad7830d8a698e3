"""Augmentations that were exported while switched on, against the first call of the loaded SavedModel."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import nnlib
from tests.support.compare import assert_close, assert_names, normal, slow_after
from tests.support.verifying import verified
from translator import translate

SHAPE = (8, 9, 3)
IMAGES = np.random.default_rng(0).uniform(0, 255, (6, *SHAPE)).astype("float32")
layers = keras.layers

SEEDED = {
    "rotation": lambda: layers.RandomRotation(0.2, seed=1),
    "zoom": lambda: layers.RandomZoom(0.2, 0.3, "constant", fill_value=7.0, seed=2),
    "crop": lambda: layers.RandomCrop(5, 6, seed=3),
    "flip": lambda: layers.RandomFlip(seed=4),
    "translation": lambda: layers.RandomTranslation(0.4, 0.3, "wrap", "nearest", seed=5),
    "shear": lambda: layers.RandomShear(0.2, 0.3, fill_mode="nearest", seed=6),
    "contrast": lambda: layers.RandomContrast(0.3, seed=7),
    "brightness": lambda: layers.RandomBrightness(0.3, seed=2**40),
    "color_degeneration": lambda: layers.RandomColorDegeneration(0.5, seed=9),
    "color_jitter": lambda: layers.RandomColorJitter(brightness_factor=0.2, contrast_factor=0.2, seed=10),
    "gaussian_blur": lambda: layers.RandomGaussianBlur(0.9, seed=11),
    "grayscale": lambda: layers.RandomGrayscale(0.5, seed=12),
    "invert": lambda: layers.RandomInvert((0.5, 0.5), seed=13),
    "sharpness": lambda: layers.RandomSharpness(0.5, seed=14),
}
LEFT_OUT = {
    "hue": lambda: layers.RandomHue(0.5),
    "saturation": lambda: layers.RandomSaturation(0.5),
    "erasing": lambda: layers.RandomErasing(0.5),
    "perspective": lambda: layers.RandomPerspective(0.5),
    "elastic_transform": lambda: layers.RandomElasticTransform(),
    "posterization": lambda: layers.RandomPosterization(4),
}


def first_call(*stack, shape=(None, *SHAPE)):
    """Export the layers switched on, and return what the export gives first."""

    def augment(x):
        for layer in stack:
            x = layer(x, training=True)
        return x

    augment(tf.constant(IMAGES))
    archive = keras.export.ExportArchive()
    for layer in dict.fromkeys(stack):
        archive.track(layer)
    archive.add_endpoint("serve", augment, [tf.TensorSpec(shape)])
    archive.write_out("saved", verbose=False)
    loaded = tf.saved_model.load("saved")
    return loaded.serve(IMAGES).numpy()


def translate_export():
    """Return the net, and the warnings as one text."""
    result = translate("saved", "out", target="python")
    return nnlib.load(result), " ".join(result.warnings)


@pytest.mark.parametrize("kind", slow_after(3, SEEDED))
def test_every_prediction_is_the_sources_first(kind):
    want = first_call(SEEDED[kind]())
    net, warnings = translate_export()
    assert not np.array_equal(want, IMAGES)
    for _ in range(2):
        assert_close(net.predict(IMAGES), want)
    assert_names(warnings, f"random_{kind}", "predictions are random", "first call after loading", "training=False")


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(None, None, None, 3), IMAGES.shape])
def test_free_and_fixed_sizes(shape):
    want = first_call(SEEDED["flip"](), SEEDED["rotation"](), shape=shape)
    assert_close(translate_export()[0].predict(IMAGES), want)


def test_a_shared_layer_draws_anew_in_its_second_call():
    flip = SEEDED["flip"]()
    want = first_call(flip, SEEDED["contrast"](), flip)
    assert_close(translate_export()[0].predict(IMAGES), want)


def test_each_piece_of_a_large_batch_gets_the_first_draws(monkeypatch):
    want = first_call(SEEDED["rotation"]())
    monkeypatch.setattr("nnlib.engines.cpu.device.Cpu.batch_size", lambda *_: 3)
    got = translate_export()[0].predict(np.concatenate([IMAGES[:3], IMAGES[:3]]))
    assert_close(got, np.concatenate([want[:3], want[:3]]))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "words"), [("flip", "gradient"), ("zoom", "only approximates")])
def test_verify_compares_with_the_first_call(kind, words):
    first_call(SEEDED["contrast"](), SEEDED[kind]())
    verdict = verified("saved")
    assert_names(verdict, "Verified", words)
    assert ("no gradients" in verdict) == (kind == "zoom")


@pytest.mark.parametrize("kind", slow_after(1, LEFT_OUT))
def test_one_that_cannot_be_lowered_is_left_out(kind):
    first_call(LEFT_OUT[kind]())
    net, warnings = translate_export()
    assert_close(net.predict(IMAGES), IMAGES, 0)
    assert_names(warnings, f"random_{kind}", "leaves that layer out")


def test_one_whose_seeds_are_not_saved_is_left_out():
    class Unseeded(layers.Layer):
        def call(self, x, training=None):
            return x + tf.random.uniform(tf.shape(x))

    first_call(Unseeded(name="random_brightness"))
    net, warnings = translate_export()
    assert_close(net.predict(IMAGES), IMAGES, 0)
    assert_names(warnings, "random_brightness", "leaves that layer out")


def test_one_whose_draws_have_a_free_size_is_left_out():
    class PerPixel(layers.Layer):
        def __init__(self):
            super().__init__(name="random_brightness")
            self.generator = keras.random.SeedGenerator(1)

        def call(self, x, training=None):
            return x + keras.random.uniform(keras.ops.shape(x), seed=self.generator)

    first_call(PerPixel(), shape=(None, None, None, 3))
    net, warnings = translate_export()
    assert_close(net.predict(IMAGES), IMAGES, 0)
    assert_names(warnings, "random_brightness", "leaves that layer out")
    assert "first call" not in warnings


def test_other_seeded_draws_stay_random():
    first_call(layers.GaussianNoise(1.0, seed=1), layers.Dropout(0.5, seed=2))
    net, _ = translate_export()
    assert not np.array_equal(net.predict(IMAGES) == 0, net.predict(IMAGES) == 0)


@pytest.mark.slow
def test_one_in_a_training_trace_is_left_out():
    class Augmenting(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.rotate = tf_keras.layers.RandomRotation(0.2)

        def call(self, x, training=None):
            return 2 * self.rotate(x, training=training)

    model = Augmenting()
    model(IMAGES)
    model.save("saved", save_format="tf")
    net, warnings = translate_export()
    (dx,), _ = net.gradients([IMAGES], [normal(IMAGES.shape)], training=True)
    assert_close(dx, 2 * normal(IMAGES.shape))
    assert_names(warnings, "random_rotation", "Training does not augment")
