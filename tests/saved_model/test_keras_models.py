"""SavedModels with Keras's metadata: configs where they suffice, traces elsewhere, and what training makes of both."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as k

import nnlib
from tests.support.compare import assert_close, assert_names, normal, refusal, slow_after, translated
from tests.support.keras_oracle import chain, saved
from tests.support.saved_models import (
    assert_same_function,
    call,
    calls_in,
    learned_weights,
    randomized,
    saved_with_metadata,
)
from tests.support.tutorials import TUTORIALS, classes_for
from translator import translate

layers = k.layers
own = classes_for(k)
slow = pytest.mark.slow


def assert_saved_matches(model, inputs, training=False, **options):
    net = translated(saved_with_metadata(randomized(model, inputs)), **options)
    assert_same_function(net, lambda *xs: call(model, xs, training=training), inputs, learned_weights(model), training)
    return net


def with_all_kinds_of_weights(k, own):
    x = k.Input((5, 4))
    words = k.Input((5,), dtype="int32")
    shared = layers.Dense(4, "swish")
    steps = layers.TimeDistributed(k.Sequential([layers.Dense(4, "gelu"), layers.PReLU()]))
    y = shared(layers.Normalization()(x)) + shared(layers.Embedding(7, 4, trainable=False)(words))
    y = layers.LayerNormalization()(layers.MultiHeadAttention(2, 2)(y, steps(y)))
    y = layers.Bidirectional(layers.RNN(layers.LSTMCell(2), return_sequences=True))(layers.SeparableConv1D(3, 2)(y))
    y = layers.EinsumDense("abc,cd->abd", (None, 3), "softmax", "d")(layers.GRU(2, return_sequences=True)(y))
    return k.Model([x, words], y), [normal((2, 5, 4)), np.ones((2, 5), "int32")]


@pytest.mark.parametrize("has_traces", slow_after(1, [False, True]))
@pytest.mark.parametrize("make", slow_after(1, [TUTORIALS["transfer_learning"], with_all_kinds_of_weights]))
def test_built_in_layers_give_the_script_of_the_same_model_in_hdf5(make, has_traces):
    model, inputs = make(k, own)
    randomized(model, inputs).compile(k.optimizers.Adam(0.02), k.losses.SparseCategoricalCrossentropy(True), "accuracy")
    folders = translate(saved_with_metadata(model, save_traces=has_traces), "a"), translate(saved(model), "b")
    scripts = [(each.folder / "model.py").read_text().partition("\nimport")[2] for each in folders]
    assert scripts[0] == scripts[1]
    assert len({(each.folder / "weights.safetensors").read_bytes() for each in folders}) == 1


def with_a_block():
    block = own.ConvBlock(3, name="block")
    frozen = own.ConvBlock(2, trainable=False)
    return chain(k, (6, 5, 2), block, frozen, layers.Flatten(), layers.Dense(3, "softmax"))


class Penalized(layers.Layer):
    """It adds two terms to the loss, and one of them has a weight that the outputs do not depend on."""

    def __init__(self, term=tf.exp, **kwargs):
        super().__init__(**kwargs)
        self.term = term
        self.spread = layers.Dense(2)
        self.mean = layers.Dense(4, activity_regularizer=k.regularizers.L2(0.1))

    def call(self, x):
        self.add_loss(0.3 * tf.reduce_mean(self.term(self.spread(x))))
        return self.mean(x)


def with_added_losses():
    penalized = Penalized(activity_regularizer=k.regularizers.L1(0.05))
    return chain(k, (6, 5, 2), layers.GlobalAveragePooling2D(), penalized, layers.Dense(3, "softmax"))


class Restored(layers.Layer):
    """Wraps a SavedModel as hub.KerasLayer does."""

    def __init__(self, path):
        super().__init__()
        self.function = tf.saved_model.load(path)
        self._trainable_weights += self.function.trainable_variables
        (penalty,) = self.function.regularization_losses
        self.add_loss(lambda: penalty())

    def call(self, x, training=None):
        return self.function(x, training=bool(training))


def with_a_restored_model():
    inner = chain(k, (2,), layers.Dense(4, kernel_regularizer="l2"), layers.BatchNormalization())
    restored = Restored(saved_with_metadata(inner, "inner"))
    return chain(k, (6, 5, 2), layers.GlobalAveragePooling2D(), restored, layers.Dense(3, "softmax"))


@pytest.mark.parametrize(
    "make", slow_after(1, [with_a_block, own.Classifier, with_added_losses, with_a_restored_model])
)
def test_training_follows_keras(make):
    """Batch statistics, their moving averages, regularisers and frozen layers all show in the losses."""
    x, y = normal((4, 6, 5, 2)), np.int64([0, 1, 2, 1])
    model = randomized(make(), [x])
    model.compile(k.optimizers.SGD(0.05), "sparse_categorical_crossentropy")
    translation = translate(saved_with_metadata(model), "out", target="python")
    assert translation.warnings == ()
    net = nnlib.load(translation)
    losses = net.fit(x, y, batch_size=4, epochs=3, shuffle=False)["loss"]
    assert_close(np.array(losses), [model.train_on_batch(x, y) for _ in range(3)])
    assert_close(net.predict(x), model(x))


class Noisy(layers.Layer):
    def __init__(self, inner, training=None, **kwargs):
        super().__init__(**kwargs)
        self.inner = inner
        self.fixed = training

    def call(self, x, training=None):
        return self.inner(x, training=self.fixed or training) * 2


@slow
@pytest.mark.parametrize(("inner", "shared"), [(layers.Dropout(0.25), False), (layers.SpatialDropout1D(0.25), True)])
def test_dropout_in_a_custom_layer_is_followed(inner, shared):
    net = translated(saved_with_metadata(chain(k, (50, 200), Noisy(inner))))
    x = np.ones((4, 50, 200), "float32")
    assert_close(net.predict(x), 2 * x)
    (dx,), _ = net.gradients([x], [x], training=True)
    assert_close(np.unique(dx), [0, 2 / 0.75])
    assert (dx == 0).mean() == pytest.approx(0.25, abs=0.05)
    assert (dx == dx[:, :1]).all() == shared


@slow
def test_a_mode_that_the_code_fixes_holds_in_inference_too():
    model = chain(k, (3, 3, 2), Noisy(layers.BatchNormalization(), training=True))
    assert_saved_matches(model, [normal((4, 3, 3, 2))])
    translation = translate(saved_with_metadata(chain(k, (4,), Noisy(layers.Dropout(0.5), training=True)), "b"))
    assert_names(*translation.warnings, "predictions are random")


@slow
@pytest.mark.parametrize(
    ("make", "calls"),
    [
        (lambda: layers.LSTM(2, dropout=0.25), ["dropout", "dense", "lstm"]),
        (lambda: layers.SimpleRNN(2, dropout=0.25), ["dropout", "dense", "rnn"]),
        (lambda: layers.GRU(2, dropout=0.25, recurrent_dropout=0.5), ["dropout", "dense", "gru"]),
        (lambda: layers.LSTM(2, dropout=0.25, recurrent_dropout=0.5), ["dropout", "dense", "lstm"]),
    ],
)
def test_dropout_of_a_traced_recurrent_layer_is_followed(make, calls):
    inner = make()
    model = chain(k, (None, 200), Noisy(inner))
    x = normal((8, 3, 200)) / 20
    net = assert_saved_matches(model, [x])
    assert calls_in() == [*calls, "rescale"]
    (dx,), _ = net.gradients([x], [np.ones((8, 2), "float32")], training=True)
    assert (dx[:, -1] == 0).mean() == pytest.approx(0.25, abs=0.05)
    assert ("dropout=0.5" in Path("out/model.py").read_text()) == bool(inner.recurrent_dropout)


@slow
def test_a_dropout_mask_that_is_used_twice_is_drawn_once():
    class Twice(layers.Layer):
        def call(self, x, training=None):
            mask = tf.nn.dropout(tf.ones_like(x), 0.5) if training else tf.ones_like(x)
            return x * mask + tf.nn.relu(x) * mask

    x = np.ones((4, 50), "float32")
    (dx,), _ = translated(saved_with_metadata(chain(k, (50,), Twice()))).gradients([x], [x], training=True)
    assert_close(np.unique(dx), [0, 4])


@slow
def test_dropout_that_no_cell_has_leaves_a_free_length_working():
    class Forgetful(layers.SimpleRNNCell):
        def call(self, x, states, training=None):
            h, _ = super().call(x, states)
            h = tf.nn.dropout(h, 0.5) if training else h
            return h, [h]

    model = chain(k, (None, 3), Noisy(layers.RNN(Forgetful(2))))
    assert_saved_matches(model, [normal((2, 4, 3))])
    assert_names(*translate("saved", "again").warnings, "trains as it predicts")


@slow
def test_dropout_and_loops_are_recognised_in_mixed_precision():
    inner = k.Sequential([layers.Dropout(0.1, dtype="mixed_float16"), layers.LSTM(2, dtype="mixed_float16")])
    model = chain(k, (None, 3), Noisy(inner))
    x = normal((2, 4, 3))
    translation = translate(saved_with_metadata(model), "out", target="python")
    (warning,) = translation.warnings
    assert_names(warning, "float16")
    assert calls_in() == ["dropout", "dense", "lstm", "rescale"]
    assert_close(nnlib.load(translation).predict(x), model(x), tolerance=5e-3)  # float16 has three digits


@slow
def test_what_else_training_does_is_warned_of():
    model = chain(k, (4,), Noisy(layers.GaussianNoise(1.0, name="jitter")))
    assert_names(*translate(saved_with_metadata(model)).warnings, "jitter", "trains as it predicts")


@slow
def test_an_added_loss_that_cannot_be_read_stops_only_training():
    model = chain(k, (4,), Penalized(tf.math.lgamma))
    assert_names(*translate(saved_with_metadata(model)).warnings, "Training will be refused", "add_loss", "Lgamma")


class MaskingEmbedding(layers.Layer):
    """Its mask is in no trace of a layer."""

    def __init__(self):
        super().__init__()
        self.table = layers.Embedding(5, 3)

    def call(self, x):
        return self.table(x)

    def compute_mask(self, x, mask=None):
        return tf.not_equal(x, 0)


class PassingMasks(layers.Layer):
    def __init__(self):
        super().__init__()
        self.supports_masking = True

    def call(self, x):
        return x + 1


@slow
@pytest.mark.parametrize(
    "make", [lambda: [MaskingEmbedding()], lambda: [layers.Embedding(5, 3, mask_zero=True), PassingMasks()]]
)
def test_a_mask_of_a_custom_layer_reaches_the_built_in_ones(make):
    reading = layers.LSTM(2, return_sequences=True), layers.GlobalAveragePooling1D()
    model = k.Sequential([k.Input((4,), dtype="int32"), *make(), *reading])
    assert_saved_matches(model, [np.int32([[1, 2, 0, 0], [0, 3, 0, 4]])])


@slow
def test_a_layer_is_read_by_the_trace_for_each_of_its_calls():
    class Shifted(layers.Layer):
        def call(self, x, by=1.0):
            return x * x.shape[-1] + by

    shifted = Shifted()
    a, b = k.Input((2,)), k.Input((3,))
    model = k.Model([a, b], [shifted(a), shifted(b), shifted(a, by=5.0)])
    assert_saved_matches(model, [normal((2, 2)), normal((2, 3))])


@slow
def test_own_functions_and_namesakes_are_read_from_their_traces():
    class Attention(layers.Layer):
        def call(self, x):
            return x * tf.nn.softmax(x, 1)

    def swish(x):
        return x * tf.sigmoid(1.5 * x)

    factor = 3.0
    steps = layers.TimeDistributed(layers.Lambda(lambda x: x[:, ::-1] * factor))
    model = chain(
        k, (3, 4), layers.Dense(3, tf.sin), Attention(), steps, layers.Dense(2, swish), layers.Dense(2, "gelu")
    )
    assert_saved_matches(model, [normal((2, 3, 4))])


@slow
def test_a_namesake_with_the_config_of_a_built_in_layer_is_read_from_its_trace():
    class Dense(layers.Dense):
        def call(self, inputs):
            return self.activation(inputs @ (self.kernel * 0.5) + self.bias)

    class Conv1D(layers.Conv1D):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(inputs, kernel - tf.reduce_mean(kernel))

    class LayerNormalization(layers.LayerNormalization):
        def call(self, x):
            return super().call(x) + x

    class Add(layers.Layer):
        def call(self, inputs):
            return inputs[0] + 0.1 * inputs[1]

    x = k.Input((3, 4))
    y = Add()([x, LayerNormalization()(Conv1D(4, 1)(x))])
    assert_saved_matches(k.Model(x, Dense(2, "tanh")(layers.Flatten()(y))), [normal((2, 3, 4))])


@slow
def test_a_subclassed_model_keeps_its_dict_order_and_can_be_cut():
    class TwoHeads(k.Model):
        def __init__(self):
            super().__init__()
            self.body = k.Sequential([layers.Dense(4, "relu"), layers.Dense(3)], name="body")
            self.head = layers.Dense(2, name="head")

        def call(self, inputs):
            features = self.body(inputs["b"] - 2 * inputs["a"])
            return {"scores": self.head(features), "features": tf.tanh(features)}

    model = TwoHeads()
    a, b = normal((2, 5)), normal((2, 5), 1)
    want = model({"b": b, "a": a})
    net = translated(saved_with_metadata(model))
    assert (list(net.inputs), list(net.outputs)) == (["a", "b"], ["features", "scores"])
    assert_close(net.predict(a, b)[1], want["scores"])
    assert_close(translated("saved", outputs=["body"]).predict(a, b), model.body(b - 2 * a))
    assert calls_in() == ["rescale", "subtract", "dense", "relu", "dense"]
    assert_names(refusal("saved", outputs=["bodi"]), "bodi", "body")
    assert_names(refusal("saved", skip_weights=["head"]), "--skip-weights", "trace")


@slow
def test_a_variable_that_two_layers_share_is_never_trained_apart():
    class TiedDecoder(layers.Layer):
        def __init__(self, encoder):
            super().__init__()
            self.encoder = encoder

        def call(self, x):
            return tf.matmul(x, self.encoder.kernel, transpose_b=True)

    encoder = layers.Dense(2, use_bias=False)
    model = chain(k, (4,), encoder, TiedDecoder(encoder))
    net = assert_saved_matches(model, [normal((2, 4))])
    assert len(net.params) == 1


@slow
def test_without_traces_a_custom_layer_is_refused_by_name():
    model = chain(k, (6, 5, 2), own.ConvBlock(3, name="block"))
    assert_names(refusal(saved_with_metadata(model, save_traces=False)), "'block'", "ConvBlock", "--plugin")
