"""Keras's random image augmentations in training, against both Kerases."""

import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import nnlib
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.editing import edit
from tests.support.keras_oracle import both, chain, each_format_once, keras, randomize, saved, tf_keras, written_by
from tests.support.verifying import verified
from translator import sync, translate
from translator.keras import reader
from translator.request import Request

SHAPE = (7, 10, 3)
IMAGES = np.random.default_rng(0).uniform(0, 255, (4, *SHAPE)).astype("float32")
LABELS = np.arange(len(IMAGES)) % 2
FIRST = {"data_format": "channels_first"}

# A range of one value fixes the draw.
FIXED = [
    *(("RandomRotation", [(0.13, 0.13), mode]) for mode in ("reflect", "wrap", "nearest")),
    ("RandomRotation", [(-0.31, -0.31), "constant", "nearest", None, 9.0]),
    ("RandomZoom", [(0.7, 0.7)]),
    ("RandomZoom", [(-0.3, -0.3), (0.9, 0.9), "constant", "bilinear", None, -5.0]),
    ("RandomTranslation", [(0.23, 0.23), (-0.87, -0.87)]),
    ("RandomTranslation", [(-0.4, -0.4), (0.13, 0.13), "wrap", "nearest"]),
    ("RandomBrightness", [(0.3, 0.3)]),
    ("RandomBrightness", [(-0.2, -0.2), (200, 10)]),
]
RANDOM = [
    *(("RandomFlip", [mode]) for mode in ("horizontal", "vertical", "horizontal_and_vertical")),
    ("RandomRotation", [0.1]),
    ("RandomRotation", [(0.05, 0.3)]),
    ("RandomZoom", [0.4]),
    ("RandomZoom", [(-0.5, 0.1), 0.2]),
    ("RandomTranslation", [0.2, (0.0, 0.3)]),
    ("RandomBrightness", [0.2]),
]


def side_by_side(k, cases, shape=SHAPE, **options):
    x = k.Input(shape)
    return k.Model(x, [getattr(k.layers, kind)(*arguments, **options)(x) for kind, arguments in cases])


def in_training(path):
    """Return a function from images and a seed to the outputs of the translation."""
    params = dict(translated(path).params)
    forward = runpy.run_path("out/model.py")["forward"]
    return lambda x, seed=0: forward(params, x, training=True, rng=np.random.default_rng(seed))[0]


def warnings_of(path):
    return " ".join(reader.read(Request(Path(path))).warnings)


def ramp(count):
    """Equal images, whose pixels tell where they came from."""
    rows, columns = np.indices(SHAPE[:2])
    image = np.stack([90 + 10 * rows, 80 + 10 * columns, 100 + rows * columns], axis=-1)
    return np.tile(image.astype("float32"), (count, 1, 1, 1))


def count_distinct(images):
    return len(np.unique(images, axis=0))


def tutorial(k, crop=()):
    """The transfer-learning tutorial's model, in small."""
    layers = k.layers
    augment = k.Sequential([*crop, layers.RandomFlip("horizontal"), layers.RandomRotation(0.2)], name="augment")
    x = k.Input(SHAPE)
    y = layers.Conv2D(3, 2)(layers.Rescaling(1 / 127.5, -1)(augment(x)))
    model = k.Model(x, layers.Dense(2, activation="softmax")(layers.GlobalMaxPooling2D()(y)))
    model.compile("sgd", "sparse_categorical_crossentropy")
    return randomize(model)


@each_format_once
def test_fixed_draws_give_what_keras_does(k, path):
    # Keras 3 fails to write a RandomBrightness to HDF5.
    cases = [case for case in FIXED if (k, path, case[0]) != (keras, "model.h5", "RandomBrightness")]
    model = side_by_side(k, cases)
    for case, got, want in zip(
        cases, in_training(saved(model, path))(IMAGES), model(IMAGES, training=True), strict=True
    ):
        assert_close(got, want, what=str(case))


def test_channels_first():
    x = IMAGES.transpose(0, 3, 1, 2)
    model = side_by_side(keras, [*FIXED, ("RandomContrast", [(-0.6, 0.6), (20, 240)])], x.shape[1:], **FIRST)
    for got, want in zip(in_training(saved(model, "model.keras"))(x), model(x, training=True), strict=True):
        assert_close(got, want)


@pytest.mark.slow
def test_a_saved_model_with_the_experimental_names():
    x = tf_keras.Input(SHAPE)
    names = tf_keras.layers.experimental.preprocessing
    inner = tf_keras.Sequential([names.RandomRotation((0.1, 0.1)), names.RandomZoom((0.3, 0.3))])
    model = tf_keras.Model(x, names.RandomTranslation((0.2, 0.2), (0.1, 0.1))(inner(x)))
    model.save("saved", save_format="tf")
    assert_close(in_training("saved")(IMAGES)[0], model(IMAGES, training=True))


@both
def test_the_draws_are_distributed_as_in_keras(k):
    k.utils.set_random_seed(0)
    contrasts = [("RandomContrast", [0.5]), ("RandomContrast", [(0.2, 0.4)])]
    cases = RANDOM + contrasts if k is keras else RANDOM
    model, x = side_by_side(k, cases), ramp(3000)
    for case, *pair in zip(cases, in_training(saved(model, "model.keras"))(x), model(x, training=True), strict=True):
        # The row and the column that one pixel came from, and two mixtures that show whether those are independent.
        got, want = (np.round(np.asarray(y)[:, 1, 2, :2] @ [[1, 0, 1, 1], [0, 1, 1, -1]], 2) for y in pair)
        assert stats.ks_2samp(got, want, method="asymp").statistic.max() < 0.06, case


@both
@pytest.mark.parametrize("size", [(5, 8), (7, 7)])
def test_a_crop_takes_the_windows_that_keras_does(k, size):
    k.utils.set_random_seed(0)
    layer, x = k.layers.RandomCrop(*size), ramp(2)
    run = in_training(saved(chain(k, SHAPE, layer)))
    got = np.stack([run(x, seed)[0] for seed in range(80)])
    want = np.stack([layer(x, training=True) for _ in range(80)])
    assert np.array_equal(np.unique(got, axis=0), np.unique(want, axis=0))


def test_the_contrast_of_tf_keras():
    layer = tf_keras.layers.RandomContrast((0.2, 0.9))
    run = in_training(saved(chain(tf_keras, SHAPE, layer)))
    gains = [np.ptp(run(ramp(1), seed)[0][..., 0]) / 60 for seed in range(400)]
    assert stats.kstest(gains, stats.uniform(0.8, 1.1).cdf).statistic < 0.08
    for seed in range(3):
        assert_close(run(IMAGES, seed)[0], np.clip(tf.image.adjust_contrast(IMAGES, float(gains[seed])), 0, 255))


@pytest.mark.parametrize(
    ("k", "version", "flips", "crops", "contrasts", "clips"),
    [
        (tf_keras, "2.8.0", 4, 1, 1, False),
        (tf_keras, "2.9.0", 4, 1, 100, True),
        (tf_keras, "2.11.0", 4, 9, 100, True),
        (tf_keras, "2.12.0", 4, 1, 1, True),
        (keras, "3.5.0", 4, 1, 1, True),
        (keras, "3.6.0", 2, 1, 100, True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_version_draws_as_it_did(k, version, flips, crops, contrasts, clips):
    cases = [("RandomFlip", []), ("RandomCrop", [5, 8]), ("RandomContrast", [0.9])]
    run = in_training(written_by(version, saved(side_by_side(k, cases))))
    assert list(map(count_distinct, run(ramp(100)))) == [flips, crops, contrasts]
    assert (run(IMAGES + 300)[2].max() == 255) == clips


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("RandomFlip", []),
        ("RandomCrop", [6, 9]),
        ("RandomContrast", [(-0.7, 0.7)]),
        ("RandomBrightness", [(0.3, 0.3)]),
        # TensorFlow's gradient of a warp is exact only for such a shift.
        ("RandomTranslation", [(0.23, 0.23), (-0.17, -0.17), "constant"]),
    ],
)
def test_input_gradients(kind, arguments):
    layer, x = getattr(keras.layers, kind)(*arguments), tf.constant(IMAGES[:1])
    run = in_training(saved(chain(keras, SHAPE, layer), "model.keras"))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, training=True)
    script, dout = runpy.run_path("out/model.py"), normal(y.shape)
    seed = next(seed for seed in range(50) if np.allclose(run(x.numpy(), seed)[0], y, atol=0.01))
    _, tensors = script["forward"]({}, x.numpy(), training=True, rng=np.random.default_rng(seed))
    (dx,), _ = script["backward"]({}, tensors, dout)
    assert_close(dx, tape.gradient(y, x, tf.constant(dout)))


@both
def test_a_call_can_fix_the_mode_and_freezing_does_not(k):
    x = k.Input(SHAPE)
    on, off, frozen = (k.Sequential([k.layers.RandomBrightness((0.2, 0.2))]) for _ in range(3))
    frozen.trainable = False
    model = k.Model(x, [on(x, training=True), off(x, training=False), frozen(x)])
    path = saved(model, "model.keras")
    for got, want in zip(in_training(path)(IMAGES), model(IMAGES, training=True), strict=True):
        assert_close(got, want)
    for got, want in zip(nnlib.load("out").predict(IMAGES), model(IMAGES, training=False), strict=True):
        assert_close(got, want)
    assert_names(warnings_of(path), "training=True", "random")


def test_layers_after_a_crop_that_only_training_does_follow_its_size():
    layers = keras.layers
    model = chain(keras, SHAPE, layers.RandomCrop(7, 6), layers.Resizing(*SHAPE[:2]))
    assert_close(in_training(saved(model))(IMAGES)[0], model(IMAGES, training=True))
    assert_close(nnlib.load("out").predict(IMAGES), model(IMAGES, training=False))


@pytest.mark.parametrize("behind", [lambda: keras.layers.CenterCrop(4, 4), lambda: keras.layers.Conv2D(2, 1)])
def test_such_a_crop_is_left_out_where_the_size_is_needed(behind):
    model = chain(keras, SHAPE, keras.layers.RandomCrop(5, 6, name="cut"), behind())
    assert_names(warnings_of(saved(model)), "does not augment in layer 'cut'", "needs the size")
    assert_close(translated(saved(model)).predict(IMAGES), model(IMAGES, training=False))


def test_a_model_whose_outputs_do_not_follow_the_crop_is_read_once(monkeypatch):
    read_model = mock.Mock(wraps=reader.read_model)
    monkeypatch.setattr(reader, "read_model", read_model)
    assert "not augment" not in warnings_of(saved(tutorial(keras, [keras.layers.RandomCrop(6, 8)])))
    assert read_model.call_count == 1


def test_a_crop_of_a_free_size_names_images_that_are_too_small():
    run = in_training(saved(chain(keras, (None, None, 3), keras.layers.RandomCrop(8, 8))))
    assert_close(nnlib.load("out").predict(IMAGES), IMAGES)
    with pytest.raises(ValueError, match="random_crop cannot cut 8 x 8"):
        run(IMAGES)


@pytest.mark.parametrize(
    ("version", "shape", "dtype", "layer", "reason"),
    [
        ("3.16.0", (7, 10), "float32", lambda: keras.layers.RandomFlip(), "3 axes"),
        ("3.16.0", SHAPE, "uint8", lambda: keras.layers.RandomContrast(0.2), "integers"),
        ("3.16.0", SHAPE, "float32", lambda: keras.layers.RandomCrop(8, 8), "smaller than the crop"),
        ("3.7.0", SHAPE, "float32", lambda: keras.layers.RandomRotation(0.1, **FIRST), "channels first"),
    ],
)
def test_what_training_leaves_out_is_named(version, shape, dtype, layer, reason):
    x, layer = keras.Input(shape, dtype=dtype), layer()
    assert_names(warnings_of(written_by(version, saved(keras.Model(x, layer(x))))), "not augment", layer.name, reason)


def test_layers_that_keras_draws_alike_are_named():
    model = side_by_side(keras, [("RandomFlip", [])] * 2, seed=1)
    assert_names(warnings_of(saved(model)), "one seed", *(layer.name for layer in model.layers[1:]))


@both
def test_a_seed_fixes_the_run_and_a_resumed_one_is_the_same(k, monkeypatch):
    model = tutorial(k, [k.layers.RandomCrop(6, 8)])
    assert_close(translated(saved(model)).predict(IMAGES), model(IMAGES, training=False))
    monkeypatch.delattr(nnlib, "random_warp_backward")  # which nothing that trains needs

    def train(**options):
        net = nnlib.load("out")
        net.fit(IMAGES, LABELS, batch_size=2, shuffle=False, **options)
        return np.concatenate([value.ravel() for value in net.params.values()])

    unbroken = train(epochs=3, seed=1)
    assert not np.array_equal(train(epochs=3, seed=2), unbroken)
    train(epochs=1, seed=1, checkpoint="state")
    assert np.array_equal(train(epochs=3, seed=1, checkpoint="state", resume=True), unbroken)


@pytest.mark.slow
@both
def test_verifying_the_report_and_sync(k):
    path = saved(tutorial(k, [k.layers.RandomCrop(6, 8)]), "model.keras")
    verified(path)
    translate(path, "out", force=True, report=True)
    edit(("degrees=(-72.0, 72.0)", "degrees=(-10.0, 10.0)"))
    sync("out")
    assert "list(-10.0, 10.0)" in Path("out/dml/train.dml").read_text()
