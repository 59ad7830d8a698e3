"""Per-sample normalisation, image preprocessing, the applications' own layers and 16-bit files, in both Kerases."""

import importlib

import numpy as np
import pytest
import tensorflow as tf

from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import (
    assert_matches,
    both,
    chain,
    formats,
    keras,
    randomize,
    saved,
    tf_keras,
    written_by,
)
from translator import translate

IMAGE = (7, 10, 4)
FIRST = {"data_format": "channels_first"}

NORMS = [
    ("LayerNormalization", {}),
    ("LayerNormalization", {"axis": (3, 1), "epsilon": 0.3}),
    ("LayerNormalization", {"axis": 1, "scale": False}),
    ("LayerNormalization", {"axis": (-3, -2, -1), "center": False}),
    ("GroupNormalization", {"groups": 2}),
    ("GroupNormalization", {"groups": -1, "center": False, "scale": False}),
    ("GroupNormalization", {"groups": 5, "axis": 2, "epsilon": 0.3}),
    ("UnitNormalization", {}),
    ("UnitNormalization", {"axis": (1, 3)}),
]
NORMS_OF_KERAS_3 = [
    ("LayerNormalization", {"rms_scaling": True}),
    ("RMSNormalization", {}),
    ("RMSNormalization", {"axis": (2, 3), "epsilon": 0.3}),
]
FRAMES = [
    ("Resizing", {"height": 4, "width": 13}),
    ("Resizing", {"height": 12, "width": 3, "interpolation": "nearest"}),
    ("Resizing", {"height": 5, "width": 4, "crop_to_aspect_ratio": True}),
    ("Resizing", {"height": 2, "width": 9, "crop_to_aspect_ratio": True, "interpolation": "nearest"}),
    ("CenterCrop", {"height": 4, "width": 5}),
    ("CenterCrop", {"height": 9, "width": 6}),
    ("RandomCrop", {"height": 7, "width": 10}),
]
FRAMES_OF_KERAS_3 = [
    ("Resizing", {"height": 6, "width": 5, "pad_to_aspect_ratio": True}),
    ("Resizing", {"height": 3, "width": 8, "pad_to_aspect_ratio": True, "fill_value": 2.0}),
    ("Resizing", {"height": 5, "width": 4, "crop_to_aspect_ratio": True, **FIRST}),
    ("CenterCrop", {"height": 5, "width": 3, **FIRST}),
]


def side_by_side(k, shape, rows):
    x = k.Input(shape)
    return k.Model(x, [getattr(k.layers, kind)(**options)(x) for kind, options in rows])


def application_class(k, module, name):
    return getattr(importlib.import_module(f"{k.__name__}.src.applications.{module}"), name)


def warnings_for(path):
    return " ".join(translate(path, "told", target="python").warnings)


@both
@pytest.mark.filterwarnings("ignore:You passed `rms_scaling")
def test_norms(k):
    assert_matches(side_by_side(k, IMAGE, NORMS + NORMS_OF_KERAS_3 if k is keras else NORMS))


@both
def test_norms_and_resizing_of_free_size(k):
    assert_matches(side_by_side(k, (None, None, 4), [NORMS[0], NORMS[4], NORMS[7], FRAMES[0]]), "model.keras")


@both
def test_unit_norm_of_tiny_vectors(k):
    model, x = chain(k, (4,), k.layers.UnitNormalization()), normal((2, 4)) * 1e-8
    assert_close(translated(saved(model)).predict(x), model(x))


@both
def test_frames(k):
    assert_matches(side_by_side(k, IMAGE, FRAMES + FRAMES_OF_KERAS_3 if k is keras else FRAMES))


@both
def test_random_crop_in_inference(k):
    model, x = chain(k, IMAGE, k.layers.RandomCrop(5, 4)), normal((2, *IMAGE))
    assert_close(translated(saved(model)).predict(x), model(x, training=False))


@pytest.mark.parametrize(
    ("k", "version", "formula"),
    [
        (tf_keras, "2.6.0", lambda x: tf.image.resize(x, (5, 7))[:, :, 1:5]),
        (keras, "3.5.0", lambda x: tf.image.resize(x[:, :, 2:7], (5, 4))),
        (keras, "3.7.0", lambda x: x[:, :5, 2:6]),
    ],
    ids=["2.6", "3.5", "3.7"],
)
def test_random_crop_of_earlier_versions(k, version, formula):
    path, x = written_by(version, saved(chain(k, IMAGE, k.layers.RandomCrop(5, 4)))), normal((2, *IMAGE))
    assert_close(translated(path).predict(x), formula(x))


@both
def test_augmentation_is_the_identity_in_inference_and_names_what_training_lacks(k):
    needed = {"Zoom": [0.2], "Translation": [0.2, 0.2], "Hue": [0.2], "Posterization": [4], "Flip": []}
    needed |= {name: [] for name in ("Shear", "ColorJitter")}
    kinds = {kind: needed.get(kind[6:], [0.2]) for kind in dir(k.layers) if kind.startswith("Random")}
    kinds |= {kind: [] for kind in ("AugMix", "CutMix", "MixUp", "Mosaic", "RandAugment", "Solarization") if k is keras}
    del kinds["RandomCrop"]
    model = chain(k, (6, 8, 3), *(getattr(k.layers, kind)(*arguments) for kind, arguments in kinds.items()))
    path, x = saved(model, "model.keras"), normal((4, 6, 8, 3))
    assert_close(translated(path).predict(x), model(x, training=False))
    trained = {f"Random{kind}" for kind in ("Brightness", "Contrast", "Flip", "Rotation", "Translation", "Zoom")}
    warnings = warnings_for(path)
    assert_names(warnings, "does not augment", *kinds.keys() - trained)
    assert not any(kind in warnings for kind in trained)


@both
def test_refusals(k):
    x = k.Input(IMAGE)
    other = (k.layers.RandomHue if k is keras else k.layers.RandomWidth)(0.2, name="other")
    assert_names(refusal(saved(k.Model(x, other(x, training=True)))), "other", "training")
    assert_names(refusal(saved(chain(k, IMAGE, k.layers.Resizing(3, 3, "bicubic")))), "interpolation", "bicubic")
    assert_names(refusal(saved(chain(k, (None, None, 3), k.layers.CenterCrop(3, 3)))), "CenterCrop", "--input-shape")


def test_resizing_rounds_only_integers():
    x, resize = keras.Input(IMAGE, dtype="uint8"), keras.layers.Resizing(3, 4, name="shrink")
    pixels = np.arange(280).reshape(1, *IMAGE) % 251
    for before in keras.layers.Cropping2D(1), keras.layers.Rescaling(0.5):
        model = keras.Model(x, resize(before(x)))
        assert_close(translated(saved(model)).predict(pixels), model(pixels))


def application_block(k, prefix="convnext_tiny_stage_0_block_1", branch="block35_1_conv"):
    x = k.Input(IMAGE)
    y = application_class(k, "convnext", "LayerScale")(1e-6, 4, name=f"{prefix}_layer_scale")(x)
    y = application_class(k, "convnext", "StochasticDepth")(0.25, name=f"{prefix}_stochastic_depth")(y)
    y = k.layers.Conv2D(4, 1, name=branch)(y)
    return k.Model(x, application_class(k, "inception_resnet_v2", "CustomScaleLayer")(0.17)([x, y]))


@both
@formats
def test_layers_of_the_applications(k, path):
    assert_matches(application_block(k), path)


def test_layers_that_only_share_a_class_name_with_them_are_refused():
    assert_names(refusal(saved(application_block(keras, prefix="mine"))), "LayerScale", "StochasticDepth", "own class")
    assert_names(refusal(saved(application_block(keras, branch="mine"))), "CustomScaleLayer", "own class")


def test_stochastic_depth_drops_whole_samples_in_training():
    layer = application_class(keras, "convnext", "StochasticDepth")(0.75, name="a_stage_0_block_0_stochastic_depth")
    ones = np.ones((1000, 2, 3), "float32")
    (got,), _ = translated(saved(chain(keras, (2, 3), layer))).gradients([ones], [ones], training=True)
    assert set(got.ravel()) == set(np.ravel(layer(ones, training=True)))
    assert not np.ptp(got, axis=(1, 2)).any()
    assert got.mean() == pytest.approx(1, abs=0.25)


@both
@pytest.mark.parametrize(("policy", "path"), [("float16", "model.h5"), ("mixed_float16", "model.keras")])
def test_16_bit_files_are_computed_in_float32(k, policy, path):
    def network(dtype):
        x = k.Input((5, 4))
        y = k.layers.LayerNormalization(dtype=dtype)(k.layers.Dense(6, "tanh", dtype=dtype)(x))
        return k.Model(x, k.layers.MultiHeadAttention(2, 3, dtype=dtype)(y, y))

    narrow, wide, x = network(policy), network("float32"), normal((2, 5, 4))
    narrow.set_weights(randomize(wide).get_weights())
    wide.set_weights(narrow.get_weights())
    got = translated(saved(narrow, path)).predict(x)
    assert got.dtype == "float32"
    assert_close(got, wide(x), 1e-5)
    assert_close(got, np.asarray(narrow(x), "float32"), 1e-2)
    assert_names(warnings_for(path), policy, "float32")
