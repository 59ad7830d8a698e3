"""Models with the user's own code, live and as files with a dict of custom objects, against Keras."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import nnlib
from tests.support.compare import as_list, assert_close, assert_names, normal, refusal, translated
from tests.support.keras_files import members_of, zipped
from tests.support.own_code import in_script, own_activation
from tests.support.saved_models import assert_same_function, learned_weights, randomized, saved_as
from tests.support.tutorials import classes_for
from translator import translate

X = normal((5, 4))
IMAGES = normal((4, 6, 5, 2))
slow = pytest.mark.slow
BOTH = [pytest.param(keras, id="keras3"), pytest.param(tf_keras, id="tf_keras", marks=slow)]
WAYS = [
    pytest.param(k, way, id=f"{k.__name__} {way}", marks=() if (k, way) == (keras, "keras") else slow)
    for k in (keras, tf_keras)
    for way in ("h5", "keras", "live")
]
SOME_WAYS = [way for way in WAYS if way.values in ((keras, "keras"), (tf_keras, "h5"))]


def translated_by(way, model, objects, note="These layers are read from their traces"):
    options = {"target": "python"} | ({} if way == "live" else {"custom_objects": objects})
    translation = translate(model if way == "live" else saved_as(model, f"model.{way}"), "out", force=True, **options)
    assert_names(translation.summary, note)
    return nnlib.load(translation)


def chain(k, *layers, x=X):
    return randomized(k.Sequential([k.Input(x.shape[1:], dtype=str(x.dtype)), *layers]), [x])


def assert_same(net, model, x=X):
    assert_same_function(net, lambda x: model(x, training=False), [x], learned_weights(model))


def scale_class(k):
    class Scale(k.layers.Layer):
        def build(self, shape):
            self.factor = self.add_weight(name="factor", shape=shape[-1:])

        def call(self, x):
            return x * self.factor

    return Scale


@pytest.mark.parametrize(("k", "way"), WAYS)
def test_namesakes_are_not_read_as_built_ins(k, way):
    @in_script
    class LayerNormalization(k.layers.LayerNormalization):
        def call(self, x):
            return super().call(x) + x

    swish = own_activation("swish")
    model = chain(k, k.layers.Dense(5, activation=swish), LayerNormalization(), k.layers.Dense(3, "tanh", name="head"))
    net = translated_by(way, model, {"swish": swish, "LayerNormalization": LayerNormalization})
    assert_same(net, model)
    assert "head/kernel" in net.params


def test_an_archive_tells_a_built_in_from_its_namesake():
    relu = own_activation("relu")
    model = chain(keras, keras.layers.Dense(5, "relu"), keras.layers.Dense(3, relu))
    assert_same(translated_by("keras", model, {"relu": relu}), model)


def test_a_librarys_function_under_another_name():
    model = chain(tf_keras, tf_keras.layers.Dense(5, "relu"))
    path = saved_as(model, "model.h5")
    want = tf_keras.models.load_model(path, {"relu": tf.nn.elu})(X)
    assert_close(translated(path, custom_objects={"relu": tf.nn.elu}).predict(X), want)


@pytest.mark.parametrize(("k", "way"), SOME_WAYS)
def test_training_moves_the_weights_and_statistics_as_keras_does(k, way):
    own = classes_for(k)
    frozen = own.ConvBlock(2, trainable=False)
    model = chain(k, frozen, own.ConvBlock(3), k.layers.GlobalAveragePooling2D(), k.layers.Dense(2), x=IMAGES)
    model.compile(k.optimizers.SGD(0.1), "mse")
    net = translated_by(way, model, vars(own))
    targets = normal((4, 2))
    for _ in range(2):
        model.train_on_batch(IMAGES, targets)
    net.fit(IMAGES, targets, epochs=2, batch_size=4, shuffle=False)
    assert_close(net.predict(IMAGES), model(IMAGES))


@pytest.mark.parametrize("k", BOTH)
def test_dropout_in_a_custom_layer_acts_only_in_training(k):
    class Noisy(k.layers.Layer):
        def __init__(self, rate):  # and no get_config
            super().__init__()
            self.dropout = k.layers.Dropout(rate)

        def call(self, x):
            return self.dropout(x)

    ones = np.ones((50, 40), "float32")
    net = translated(chain(k, Noisy(0.75), x=ones))
    assert_close(net.predict(ones), ones)
    (dx,), _ = net.gradients([ones], [ones], training=True)
    assert set(np.unique(dx)) == {0, 4}
    assert 0.2 < (dx > 0).mean() < 0.3


@pytest.mark.parametrize(("k", "way"), SOME_WAYS)
def test_masks_pass_through_custom_layers(k, way):
    class Tokens(k.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.embedding = k.layers.Embedding(7, 3)

        def call(self, x):
            return self.embedding(x) * 2

        def compute_mask(self, x, mask=None):
            return x != 0

    class Doubled(k.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.supports_masking = True

        def call(self, x):
            return x + x

    x = np.array([[1, 2, 0, 0], [3, 4, 5, 0]], "int32")
    inputs = k.Input((4,), dtype="int32")
    model = randomized(k.Model(inputs, k.layers.GlobalAveragePooling1D()(Doubled()(Tokens()(inputs)))), [x])
    assert_same(translated_by(way, model, {"Tokens": Tokens, "Doubled": Doubled}, "its function 'call'"), model, x)


@pytest.mark.parametrize(("k", "way"), SOME_WAYS)
def test_lambdas_and_wrappers_beside_custom_layers(k, way):
    scale = scale_class(k)
    x = normal((3, 5, 4))
    own = k.layers.TimeDistributed(scale())
    model = chain(k, k.layers.Lambda(lambda x: x[:, 1:, :3] * 2), own, k.layers.Dense(2), x=x)
    assert_same(translated_by(way, model, {"Scale": scale}), model, x)


def test_an_activation_that_is_bytecode_is_read_by_our_reader():
    scale = scale_class(keras)
    model = chain(keras, keras.layers.Dense(3, lambda x: x * x), scale())
    assert_same(translated_by("keras", model, {"Scale": scale}), model)


@pytest.mark.parametrize("k", BOTH)
def test_attention_and_bare_ops_beside_a_custom_layer(k):
    scale = scale_class(k)
    x = normal((3, 5, 4))
    inputs = k.Input((5, 4))
    model = randomized(k.Model(inputs, k.layers.MultiHeadAttention(2, 2)(scale()(inputs), inputs) + inputs), [x])
    assert_same(translated_by("keras" if k is keras else "h5", model, {"Scale": scale}), model, x)


def helper(x):
    return tf.tanh(x) * 3


def squash(x):
    return helper(x)


@pytest.mark.parametrize("k", BOTH)
def test_a_lambda_that_needs_the_users_code(k):
    model = chain(k, k.layers.Lambda(lambda x: helper(x), name="bend"), k.layers.Dense(2))
    assert_same(translated(model), model)
    assert_names(refusal(saved_as(model, "model.keras"), custom_objects={}), "helper", "layer's name 'bend'")
    translation = translate("model.keras", custom_objects={"bend": helper})
    assert_names("".join(translation.warnings), "taken to be your function 'bend'")
    assert_same(nnlib.load(translation), model)
    model = chain(k, k.layers.Lambda(squash), k.layers.Dense(2))
    assert_same(translated_by("keras", model, {"squash": squash}), model)


@pytest.mark.parametrize("k", BOTH)
def test_a_live_model_is_left_as_it_was(k):
    class Remembering(k.layers.Layer):
        def call(self, x):
            self.last = x
            self.add_loss(tf.reduce_sum(x))
            return x * 2

    model = chain(k, k.layers.Dense(2), Remembering())
    before = [set(vars(layer)) & {"call", "get_config"} for layer in model._flatten_layers()]
    losses = [float(loss) for loss in model.losses]
    call = k.layers.Layer.__call__
    translate(model, summary=True)
    assert k.layers.Layer.__call__ is call
    assert model.layers[1].last.numpy().shape == (5, 2)
    assert [set(vars(layer)) & {"call", "get_config"} for layer in model._flatten_layers()] == before
    assert [float(loss) for loss in model.losses] == losses


@pytest.mark.parametrize("k", BOTH)
def test_an_architecture_of_a_subclassed_model_needs_its_input_shape(k):
    class Net(k.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.dense = k.layers.Dense(2)

        def call(self, x):
            return self.dense(x) + x[:, :2]

    Path("model.json").write_text(json.dumps({"class_name": "Net", "config": {}, "keras_version": k.__version__}))
    model = randomized(Net(), [X])
    model.save_weights("model.weights.h5")
    options = {"weights": "model.weights.h5", "custom_objects": {"Net": Net}}
    assert_names(refusal("model.json", **options), "--input-shape")
    assert_same(translated("model.json", input_shape=[4], **options), model)
    assert_names(refusal(Net()), "Call it once")


def test_other_sizes_of_a_live_model():
    model = chain(tf_keras, scale_class(tf_keras)(), x=IMAGES)
    assert translated(model, input_shape=[3, 3, 2]).predict(IMAGES[:, :3, :3]).shape == (4, 3, 3, 2)
    assert model.input_spec[0].shape == (None, 6, 5, 2)


def test_a_frozen_nested_model_of_an_old_file_gets_its_weights_by_name():
    with zipfile.ZipFile(Path(__file__).parents[1] / "keras/old_files/2.2.4-tensorflow.zip") as archive:
        archive.extractall()
    net = translated("nested/model.json", weights="nested/weights.h5", custom_objects={})
    outputs = as_list(net.predict(*np.load("nested/inputs.npz").values()))
    for got, want in zip(outputs, np.load("nested/outputs.npz").values(), strict=True):
        assert_close(got, want)


def test_all_missing_names_are_listed_at_once():
    own = classes_for(tf_keras)
    layers = own.ConvBlock(2), scale_class(tf_keras)(), tf_keras.layers.Dense(2, own_activation("bend"))
    path = saved_as(chain(tf_keras, *layers, x=IMAGES), "model.h5")
    assert_names(refusal(path, custom_objects={}), "'ConvBlock', 'Scale', 'bend'")
    assert_names(refusal(path).splitlines()[4], "--custom-objects")


def test_a_loss_of_the_users_is_not_taken_for_its_namesake():
    mse = in_script(lambda y_true, y_pred: tf.abs(y_true - y_pred), "mean_squared_error")
    model = chain(tf_keras, tf_keras.layers.Dense(2))
    model.compile("sgd", mse)
    warnings = translate(saved_as(model, "model.h5"), custom_objects={"mean_squared_error": mse}).warnings
    assert_names("".join(warnings), "Training will be refused", "mean_squared_error")


BYTECODE = {"class_name": "__lambda__", "config": {"value": ["4w==", None, None]}}
HOSTILE_SETTINGS = {
    "a module's function": (
        {"activation": {"module": "marker", "class_name": "function", "config": "run", "registered_name": "run"}},
        "does not define 'run'",
    ),
    "a module's class": (
        {"kernel_initializer": {"module": "marker", "class_name": "Zeros", "config": {}, "registered_name": "Zeros"}},
        "does not define 'Zeros'",
    ),
    "a class of Keras that loads files": (
        {"kernel_initializer": {"module": "keras.layers", "class_name": "TFSMLayer", "config": {"filepath": "."}}},
        "does not define 'TFSMLayer'",
    ),
    "bytecode": ({"kernel_initializer": BYTECODE}, "bytecode"),
}


@pytest.mark.parametrize("case", HOSTILE_SETTINGS)
def test_the_model_file_gets_no_code_run(case, monkeypatch):
    settings, reason = HOSTILE_SETTINGS[case]
    Path("marker.py").write_text("open('ran', 'w')\n")
    monkeypatch.syspath_prepend(".")
    path = saved_as(chain(keras, keras.layers.Dense(2)), "model.keras")
    config = json.loads(zipfile.Path(path, "config.json").read_text())
    config["config"]["layers"][1]["config"] |= settings
    zipped(path, members_of(path) | {"config.json": json.dumps(config)})
    assert_names(refusal(path, custom_objects={}), reason)
    assert not Path("ran").exists()
