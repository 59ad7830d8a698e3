"""The user's own losses, metrics, regularisers, optimizers and schedules, with Keras running the real ones."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import both, chain, formats, keras, randomize, saved, tf_keras, written_by
from tests.support.own_code import (
    BITS,
    PLUGINS,
    SAMPLES,
    binary_crossentropy,
    in_script,
    model_with_namesakes,
    weighted_crossentropy,
)
from tests.support.training import assert_trains_alike
from translator import plugin, translate

LABELS = np.arange(8) % 3


def compile_model(k, loss="mse", optimizer=None, layer=None, **options):
    model = randomize(chain(k, (4,), layer or k.layers.Dense(3, "sigmoid")))
    model.compile(optimizer or k.optimizers.SGD(0.1), loss, run_eagerly=True, **options)
    return model


def warnings_of(model, path="model.keras", **options):
    return translate(saved(model, path), "warned", force=True, target="python", **options).warnings


def subclass(base, name=None, **members):
    return in_script(type(name or base.__name__, (base,), members))


def wrapper(k):
    return k.src.losses.LossFunctionWrapper


@both
@formats
def test_an_own_activation_and_loss_train_as_in_keras(k, path):
    model = model_with_namesakes(k, metrics=["accuracy"])
    assert warnings_of(model, path, plugins=PLUGINS) == ()
    _, history = assert_trains_alike(model, SAMPLES, BITS, path, epochs=3, batch_size=5, plugins=PLUGINS)
    assert list(history) == ["loss", "accuracy"]


NAMESAKES = {
    "binary_crossentropy": lambda k: {"loss": binary_crossentropy},
    "Huber": lambda k: {"loss": subclass(k.losses.Huber)()},
    "binary_accuracy": lambda k: {"metrics": [in_script(lambda y, prediction: y, "binary_accuracy")]},
    "BinaryAccuracy": lambda k: {"weighted_metrics": [subclass(k.metrics.BinaryAccuracy)()]},
    "SGD": lambda k: {"optimizer": subclass(k.optimizers.SGD)()},
    "CosineDecay": lambda k: {"optimizer": k.optimizers.SGD(subclass(k.optimizers.schedules.CosineDecay)(0.1, 5))},
    "L2": lambda k: {"layer": k.layers.Dense(3, kernel_regularizer=subclass(k.regularizers.L2)())},
}


@both
@pytest.mark.parametrize("name", NAMESAKES)
def test_a_namesake_is_warned_of_and_still_trains(k, name):
    (warning,) = warnings_of(compile_model(k, **NAMESAKES[name](k)))
    assert_names(warning, repr(name), "custom code")
    assert np.isfinite(translated("model.keras").fit(SAMPLES, BITS)["loss"]).all()


@both
def test_hdf5_shows_a_spelling_that_is_not_keras_s(k):
    (warning,) = warnings_of(
        compile_model(k, subclass(k.losses.BinaryCrossentropy, "BinaryCrossEntropy")()), "model.h5"
    )
    assert "'BinaryCrossEntropy' is custom code" in warning


def test_an_optimizer_that_its_keras_did_not_have_is_the_user_s():
    path = written_by("2.8.0", saved(compile_model(tf_keras, optimizer=tf_keras.optimizers.AdamW())))
    assert "AdamW' is custom code" in translate(path, "out", target="python").warnings[0]
    assert warnings_of(compile_model(tf_keras, optimizer="RMSProp")) == ()


@both
@formats
def test_built_ins_get_no_warning(k, path):
    x = k.Input((4,))
    losses = ["bce", "MSE", "kl_divergence", k.losses.KLDivergence(), k.losses.Huber(), k.losses.SquaredHinge()]
    if k is keras:  # tf.keras saves its own function as it does the user's
        losses.append(k.losses.mean_absolute_error)
    model = k.Model(x, [k.layers.Dense(3, activity_regularizer="l1")(x) for _ in losses])
    metrics = [["acc", "top_k_categorical_accuracy", k.metrics.BinaryAccuracy()] for _ in losses]
    model.compile(k.optimizers.RMSprop(k.optimizers.schedules.InverseTimeDecay(0.1, 5, 0.5)), losses, metrics=metrics)
    assert warnings_of(model, path) == ()


@both
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_a_function_in_a_loss_object(k, reduction):
    model = compile_model(k, wrapper(k)(binary_crossentropy, reduction=reduction))
    (warning,) = warnings_of(model)
    assert_names(warning, "will be refused", "custom code", "def binary_crossentropy(layer, y_true, y_pred)")
    assert_trains_alike(model, SAMPLES, BITS, "model.keras", epochs=2, plugins=weighted_crossentropy)


def test_keras_s_function_in_an_object_keeps_its_options():
    loss = wrapper(keras)(keras.losses.huber, reduction="sum", delta=0.2)
    metric = keras.metrics.MeanMetricWrapper(keras.metrics.binary_accuracy, name="right", threshold=0.3)
    assert "right" in assert_trains_alike(compile_model(keras, loss, metrics=[metric]), SAMPLES, BITS, epochs=2)[1]


@both
def test_an_own_class_beside_a_built_in_loss_with_labels_and_an_own_metric(k):
    def call(self, y_true, y_pred):
        return self.power * (1 - tf.reduce_sum(tf.one_hot(tf.cast(tf.reshape(y_true, [-1]), "int32"), 3) * y_pred, -1))

    def spread(y_true, y_pred):
        return tf.sqrt(tf.nn.relu(y_pred - y_true))  # whose gradient is not finite

    missed = subclass(k.losses.Loss, "Missed", call=call, power=3, get_config=lambda self: {"power": self.power})
    plugins = [
        plugin("Missed", target_shape=())(
            lambda layer, y, p: layer.config["power"] * (1 - layer.reduce(layer.one_hot(y, depth=3) * p, kind="sum"))
        ),
        plugin("spread")(lambda layer, y, p: layer.relu(p - y) ** 0.5),
    ]
    x = k.Input((4,))
    model = randomize(k.Model(x, [k.layers.Dense(3, "softmax", name=name)(x) for name in "ab"]))
    metrics = {"a": ["accuracy"], "b": [spread]}
    model.compile("sgd", [missed(), "mse"], loss_weights=[0.5, 2.0], metrics=metrics, run_eagerly=True)
    _, history = assert_trains_alike(model, SAMPLES, [LABELS, BITS], "model.keras", epochs=2, plugins=plugins)
    assert list(history) == ["loss", "a_loss", "b_loss", "a_accuracy", "b_spread"]


def test_a_loss_of_the_whole_batch_with_free_sizes():
    def dice(y_true, y_pred):
        return 1 - 2 * tf.reduce_sum(y_true * y_pred) / tf.reduce_sum(y_true + y_pred)

    @plugin("dice")
    def defined(layer, y_true, y_pred):
        overlap, total = (layer.reduce(x, kind="sum", axis=(0, 1, 2)) for x in (y_true * y_pred, y_true + y_pred))
        return 1 - 2 * overlap / total

    model = randomize(chain(tf_keras, (None, 2), tf_keras.layers.Dense(1, "sigmoid")))
    model.compile("sgd", dice)
    x = normal((8, 3, 2))
    net, _ = assert_trains_alike(model, x, BITS[..., None], epochs=2, batch_size=3, plugins=defined)
    assert net.evaluate(x, BITS) == net.evaluate(x, BITS[..., None])  # a target is never broadcast


def test_another_loss_replaces_the_plug_in_s():
    model = model_with_namesakes(keras)
    got = translated(saved(model, "model.keras"), plugins=PLUGINS).evaluate(SAMPLES, BITS, loss="mse")
    assert_close(np.array(got["loss"]), np.mean((model(SAMPLES) - BITS) ** 2))


@both
def test_own_regularisers(k):
    def l2(w):
        return 0.1 * tf.reduce_sum(tf.reduce_sum(w, 0) ** 2)  # which tells the axes apart

    def quiet(y):
        return 0.2 * tf.reduce_sum(y**4)

    plugins = [
        plugin("l2")(lambda layer, w: 0.1 * layer.reduce(w, kind="sum", axis=0) ** 2),
        plugin("quiet")(lambda layer, y: 0.2 * y**4),
    ]
    model = compile_model(k, layer=k.layers.Dense(3, kernel_regularizer=in_script(l2), activity_regularizer=quiet))
    assert_names(" ".join(warnings_of(model)), "kernel_regularizer", '@plugin("quiet") def quiet(layer, x)')
    assert_trains_alike(model, SAMPLES, BITS, "model.keras", epochs=2, plugins=plugins)


def test_a_mistake_in_a_loss_stops_the_translation():
    faulty = plugin("binary_crossentropy")(lambda layer, y_true, y_pred: layer.lg(y_pred))
    path = saved(compile_model(keras, binary_crossentropy), "model.keras")
    assert_names(refusal(path, plugins=faulty), "'binary_crossentropy'", "line", "no op 'lg'")


@both
@formats
def test_a_regulariser_function_with_a_built_in_s_name_is_custom_code(k, path):
    l2 = in_script(lambda w: tf.reduce_sum(w**4), "l2")
    (warning,) = warnings_of(compile_model(k, layer=k.layers.Dense(3, kernel_regularizer=l2)), path)
    assert_names(warning, "'l2' is custom code", '@plugin("l2") def l2(layer, x)')


@both
@pytest.mark.parametrize(("name", "has_stub"), [("L2", True), ("Huber", True), ("CosineDecay", False), ("SGD", False)])
def test_a_namesake_with_other_options_is_refused_as_custom_code(k, name, has_stub):
    def with_option(base):
        return subclass(base, get_config=lambda self: base.get_config(self) | {"strength": 3})

    options = {
        "L2": lambda: {"layer": k.layers.Dense(3, kernel_regularizer=with_option(k.regularizers.L2)())},
        "Huber": lambda: {"loss": with_option(k.losses.Huber)()},
        "CosineDecay": lambda: {"optimizer": k.optimizers.SGD(with_option(k.optimizers.schedules.CosineDecay)(0.1, 5))},
        "SGD": lambda: {"optimizer": with_option(k.optimizers.SGD)()},
    }
    (warning,) = warnings_of(compile_model(k, **options[name]()))
    assert_names(warning, "will be refused", f"{name!r} is custom code")
    assert (f'@plugin("{name}")' in warning) == has_stub


@both
@pytest.mark.parametrize("name", ["acc", "masked_acc", "Accuracy"])
def test_the_usual_accuracy_does_not_stand_in_for_an_own_one(k, name):
    model = compile_model(k, "bce", metrics=[in_script(lambda y, prediction: y * prediction, name)])
    assert repr(name) in warnings_of(model)[0]
    want = model.evaluate(SAMPLES, BITS, verbose=0, return_dict=True)
    assert translated("model.keras").evaluate(SAMPLES, BITS) == pytest.approx({"loss": want["loss"]}, 1e-4)
