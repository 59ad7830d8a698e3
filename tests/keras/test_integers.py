"""Integers past 2^24, which float32 cannot hold: Keras's result to the last digit, or a refusal."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse

import nnlib
from tests.support.command import predicted
from tests.support.compare import assert_close, assert_names, translated
from tests.support.integer_cases import EXACT, LARGE, SMALL, cast, functions, model_of
from tests.support.keras_oracle import both, chain, keras, saved, tf_keras
from translator import TranslationError, plugin, translate

HUGE = np.array([[2**53 + 1, -(2**62) - 3], [-(2**62) - 5, 2**62 + 7]])


def assert_exact(net, model, x, given=None):
    got, want = net.predict(x if given is None else given), np.asarray(model(tf.constant(x)))
    assert got.dtype == ("int64" if want.dtype.kind in "iu" else "float32")
    np.testing.assert_array_equal(got, want)


@both
@pytest.mark.parametrize("function", EXACT.values(), ids=EXACT)
def test_every_digit_is_that_of_keras(k, function):
    model = model_of(k, lambda x: function(k, x))
    net = translated(saved(model, "model.keras"))
    for x in SMALL, LARGE, -LARGE:
        assert_exact(net, model, x)
    for given in LARGE.astype("float64"), LARGE.tolist(), sparse.csr_array(LARGE):
        assert_exact(net, model, LARGE, given)


@both
@pytest.mark.parametrize("name", ["mod", "floor division", "comparison", "moves", "product", "large constants"])
def test_int64_is_exact_to_its_limits_and_wraps_round_there(k, name):
    model = model_of(k, lambda x: EXACT[name](k, x))
    net = translated(saved(model, "model.keras"))
    assert_exact(net, model, HUGE)


def test_a_matrix_product_with_a_constant_is_exact():
    model = model_of(tf_keras, lambda x: tf.matmul(x, np.array([[3, 1], [-5, 7]])))
    assert_exact(translated(saved(model, "model.keras")), model, LARGE)


def test_every_way_in_keeps_the_digits_and_refuses_a_fraction():
    model = model_of(keras, lambda x: keras.layers.Embedding(10, 1, name="embedding")(x % 10))
    model.compile("sgd", "mse")
    net, y = translated(saved(model, "model.keras")), np.ones((2, 2, 1))
    Path("x.csv").write_text("".join(f"{a},{b}\n" for a, b in HUGE))
    assert_close(predicted("x.csv"), model(HUGE))
    assert np.flatnonzero(net.gradients([HUGE], [y])[1]["embedding/embeddings"]).tolist() == sorted({*(HUGE % 10).flat})
    assert_close(np.array(net.fit(HUGE, y, epochs=2)["loss"]), model.fit(HUGE, y, epochs=2, verbose=0).history["loss"])
    for call in net.predict, lambda x: net.gradients([x], [y[:1]]), lambda x: net.fit(x, y[:1]):
        for x, shown in ([[3.5, 1]], "3.5"), ([[2.0**53, 1]], "9007199254740992"), ([[np.nan, 1]], "nan"):
            with pytest.raises(ValueError, match=f"input 'ids' holds {shown}"):
                call(x)


def test_the_manifest_records_the_types():
    ids, flags, x = (keras.Input((2,), dtype=dtype, name=dtype) for dtype in ("int32", "bool", "float32"))
    outputs = [keras.ops.where(flags, x, 0.5), keras.ops.argmax(x, axis=1) + ids[:, 0], keras.ops.logical_not(flags)]
    model = keras.Model([ids, flags, x], outputs)
    net, manifest = translated(saved(model, "model.keras")), json.loads(Path("out/model.json").read_text())
    assert [spec["dtype"] for spec in manifest["inputs"].values()] == ["integer", "boolean", "float"]
    assert list(manifest["output_types"].values()) == ["integer", "boolean"]
    given = [SMALL, np.array([[0, 7], [1, 0]]), np.array([[1.0, 2.0], [4.0, 3.0]])]
    for got, want in zip(net.predict(*given), model([given[0], given[1] != 0, given[2]]), strict=True):
        np.testing.assert_array_equal(got, want)


def test_integer_constants_survive_saving_and_a_checkpoint():
    model = model_of(tf_keras, lambda x: tf_keras.layers.Dense(1)(cast((x + np.array([2**40 + 1, 3])) % 7, "float32")))
    net = translated(saved(model, "model.keras"))
    net.fit(LARGE, np.ones(1), loss="mse", optimizer="sgd", checkpoint="state")
    net.save("tuned")
    other = nnlib.load("out")
    other.load_weights("state")
    (name,) = (name for name, value in net.params.items() if value.size == 2 and value.dtype == "int64")
    assert [each.params[name].tolist() for each in (other, nnlib.load("tuned"))] == [[2**40 + 1, 3]] * 2
    with pytest.raises(ValueError, match="whole numbers"):
        net.params[name] = [0.5, 1]


WRAPPING = {
    "product": (lambda k, x: cast(x * 1000003 % 7, "float32"), "int32"),
    "merge layer": (lambda k, x: k.layers.Multiply()([x, x, x]), "int32"),
    "narrowing cast": (lambda k, x: cast(x * 1000003, "int32"), "int64"),
    "from a float": (lambda k, x: cast(cast(x, "float32") * 1000003.0, "int32"), "int64"),
    "choice of constants": (lambda k, x: functions(x).where(x > 5000, 70000, 1) * 70000, "int64"),
}


@both
@pytest.mark.parametrize(("function", "dtype"), WRAPPING.values(), ids=WRAPPING)
def test_a_result_that_int32_would_wrap_round_is_refused(k, function, dtype):
    model = model_of(k, lambda x: function(k, x), dtype)
    net = translated(saved(model, "model.keras"))
    assert_exact(net, model, np.array([[-7, 1200]], dtype))
    with pytest.raises(ValueError, match=r"int32 arithmetic reaches .* overflow"):
        net.predict([[1, 5001]])


@pytest.mark.parametrize("function", [lambda x: x[:, :1] % x[:, 1:], lambda x: x[:, :1] // x[:, 1:]])
def test_an_integer_divided_by_zero_is_refused(function):
    with pytest.raises(ValueError, match="divides an integer by zero"):
        translated(saved(model_of(keras, function), "model.keras")).predict(SMALL)


ROUNDED_THERE_TOO = {
    "cast": lambda k, x: cast(x * 1000 + 5, "float32") / 7,
    "mask": lambda k, x: cast(x > 0, "float32"),
    "dense": lambda k, x: k.layers.Dense(2)(x),
    "rescaling": lambda k, x: k.layers.Rescaling(1.0, -1e8)(x),
    "normalization": lambda k, x: k.layers.Normalization(mean=1e8, variance=1e14)(x),
    "float remainder": lambda k, x: cast(x, "float32") % 10.25,
}


@both
@pytest.mark.parametrize("function", ROUNDED_THERE_TOO.values(), ids=ROUNDED_THERE_TOO)
def test_a_large_integer_that_becomes_a_float_is_rounded(k, function):
    model = model_of(k, lambda x: function(k, x))
    net = translated(saved(model, "model.keras"))
    assert_close(net.predict(LARGE), model(tf.constant(LARGE)), 1e-6)


def test_pixels_and_indices_need_no_check_or_conversion():
    layers = keras.layers.Embedding(5, 2, mask_zero=True), keras.layers.LSTM(2)
    translated(saved(chain(keras, (3,), *layers)))
    translated(saved(model_of(keras, lambda x: x // 2, "uint8"), "model.keras"), "pixels")
    scripts = Path("out/model.py").read_text() + Path("pixels/model.py").read_text()
    assert [word for word in ("check_range", "to_float", "to_integer") if word in scripts] == []
    assert nnlib.load("pixels").predict([[255, 3]]).tolist() == [[127, 1]]


def test_pixels_given_as_integers_have_a_gradient():
    model = model_of(keras, lambda x: keras.layers.Rescaling(0.25)(x[:, 1:]), "uint8")
    (dx,), _ = translated(saved(model, "model.keras")).gradients([[[255, 3]]], [[[1.0]]])
    assert (dx.tolist(), dx.dtype) == ([[0, 0.25]], "float32")


def test_a_plug_in_computes_on_integers_as_numpy_does():
    model = model_of(keras, keras.layers.Lambda(lambda x: (x * 2654435761 + 1) % 1000 // 3, name="hash"))
    net = translated(saved(model, "model.keras"), plugins=plugin("hash")(lambda _, x: (x * 2654435761 + 1) % 1000 // 3))
    assert_exact(net, model, LARGE)


def test_verifying_compares_every_digit():
    np.save("ids.npy", LARGE)
    model = model_of(keras, lambda x: keras.layers.Embedding(10, 3)((x * 4099 + 1) % 10))
    assert max(nnlib.load(translate(saved(model, "model.keras"), "out", verify_input="ids.npy")).check().values()) == 0


def test_arithmetic_in_float64_gets_a_warning():
    model = model_of(tf_keras, lambda x: x[:, :1] - x[:, 1:], "float64")
    (warning,) = translate(saved(model), "out", target="python").warnings
    assert_names(warning, "'ids'", "float64")


def test_a_constant_that_a_double_cannot_hold_leaves_no_dml():
    result = translate(saved(model_of(tf_keras, lambda x: x + (2**53 + 1)), "model.keras"), "out")
    assert_names(result.summary, "No DML", "2^53")
    assert nnlib.load(result).predict([[0, 2]]).tolist() == [[2**53 + 1, 2**53 + 3]]


ODD = 2**24 + 1
TYPED_BY_THE_OP = {
    "boolean times a number": (keras, lambda x: keras.ops.multiply(x > 0, ODD)),
    "number minus a boolean": (keras, lambda x: keras.ops.subtract(ODD, x > 0)),
    "boolean times a float": (keras, lambda x: keras.ops.multiply(x > 0, 2.0)),
    "product of booleans": (keras, lambda x: keras.ops.prod(x > 0, axis=1)),
    "floor": (keras, keras.ops.floor),
    "ceil": (keras, keras.ops.ceil),
    "one-hot values": (tf_keras, lambda x: tf.one_hot(x % 3, 3, on_value=ODD, off_value=-ODD)),
    "choice of wide constants": (tf_keras, lambda x: tf.where(x > 0, 2**40 + 1, 2**41) * 3),
}


@pytest.mark.parametrize(("k", "function"), TYPED_BY_THE_OP.values(), ids=TYPED_BY_THE_OP)
def test_an_op_gives_integers_exactly_where_keras_does(k, function):
    model = model_of(k, function)
    assert_exact(translated(saved(model, "model.keras")), model, SMALL)


@pytest.mark.parametrize("count", [lambda x: keras.ops.sum(x > 0, axis=1), lambda x: keras.ops.argmax(x, axis=1) + 1])
def test_counts_and_positions_of_keras_3_are_int32(count):
    net = translated(saved(model_of(keras, lambda x: count(x) * 2**30), "model.keras"))
    assert net.predict([[1, 0]]).tolist() == [2**30]
    with pytest.raises(ValueError, match=r"int32 arithmetic reaches .* overflow"):
        net.predict([[1, 2]])


PIXELS = np.arange(2 * 4 * 4 * 3, dtype="uint8").reshape(2, 4, 4, 3)
PREPROCESSING = {
    "CenterCrop": (2, 2),
    "RandomBrightness": (0.1,),
    "RandomContrast": (0.1,),
    "RandomCrop": (4, 4),
    "RandomFlip": (),
    "RandomRotation": (0.1,),
    "Resizing": (2, 2, "nearest"),
}


def image_model(k, layer, dtype):
    x = k.Input(PIXELS.shape[1:], dtype=dtype)
    return k.Model(x, layer(x))


@both
@pytest.mark.parametrize("name", PREPROCESSING)
def test_preprocessing_casts_pixels_to_floats_where_keras_does(k, name):
    model = image_model(k, getattr(k.layers, name)(*PREPROCESSING[name]), "uint8")
    net = nnlib.load(translate(saved(model, "model.keras"), "out", target="python"))
    assert_exact(net, lambda x: model(x, training=False), PIXELS)


ROUNDING = {
    "GlobalAveragePooling2D": (tf_keras, {}),
    "GroupNormalization": (keras, {"groups": 1}),
    "LayerNormalization": (keras, {}),
    "RMSNormalization": (keras, {}),
    "UpSampling2D": (keras, {"interpolation": "bilinear"}),
}


@pytest.mark.parametrize("name", ROUNDING)
def test_a_layer_that_rounds_its_result_to_integers_is_refused(name):
    k, options = ROUNDING[name]
    model = image_model(k, getattr(k.layers, name)(**options), "int32")
    assert not np.any(np.asarray(model(PIXELS.astype("int32"))) % 1)
    with pytest.raises(TranslationError, match="on integers it rounds"):
        translate(saved(model, "model.keras"), "out")


@both
@pytest.mark.parametrize("name", ["Dropout", "GaussianNoise"])
def test_noise_passes_integers_unchanged_and_cannot_train_on_them(k, name):
    model = model_of(k, lambda x: k.layers.Embedding(10, 1)(getattr(k.layers, name)(0.5, name="noisy")(x) % 10))
    net = nnlib.load(translate(saved(model, "model.keras"), "out", target="python"))
    assert_exact(net, model, LARGE)
    with pytest.raises(ValueError, match="'noisy' on integers"):
        net.fit(LARGE, np.ones((1, 2, 1)), loss="mse", optimizer="sgd")
