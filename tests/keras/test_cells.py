"""ConvLSTM, stacked cells and the activations in a cell, against Keras 3 and tf_keras."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.compare import assert_close, assert_names, normal, refusal, slow_after, translated
from tests.support.keras_oracle import (
    assert_matches,
    assert_predicts_alike,
    both,
    chain,
    each_format_once,
    fan_out,
    inputs_for,
    keras,
    randomize,
    saved,
    tf_keras,
)
from tests.support.rare_models import convolutional, convolutional_with_channels_first, stacked
from tests.support.saved_models import exported, saved_with_metadata
from tests.support.training import assert_trains_alike
from translator.keras.layers.activations import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
LIVE = np.float32([[0, 1, 1], [1, 0, 1], [1, 1, 0], [0, 0, 0]])
CLIPS = normal((4, 3, 3, 4, 2))


@each_format_once
def test_conv_lstm(k, path):
    assert assert_matches(convolutional(k), path)._manifest.independent_samples


@pytest.mark.slow
def test_conv_lstm_with_channels_first():
    assert_matches(convolutional_with_channels_first())


@pytest.mark.slow
def test_conv_lstm_on_images_of_any_size():
    assert_matches(chain(tf_keras, (None, None, None, 2), tf_keras.layers.ConvLSTM2D(2, 3, strides=2)))


@pytest.mark.parametrize("k", slow_after(1, [keras, tf_keras]), ids=["keras3", "tf_keras"])
def test_conv_lstm_under_masks(k):
    layers, x, live = k.layers, k.Input(CLIPS.shape[1:]), k.Input((3,))
    by_position = layers.Masking()(x)
    results = [
        layers.ConvLSTM2D(2, 3, padding="same", return_sequences=True, return_state=True)(by_position),
        layers.ConvLSTM2D(1, 2, go_backwards=True)(x, mask=live),
        layers.Bidirectional(layers.ConvLSTM2D(1, 2, return_sequences=True))(x, mask=live),
    ]
    holed = CLIPS * (normal(CLIPS.shape[:-1], 1) > 0)[..., None]
    assert_matches(fan_out(k, [x, live], results), inputs=[holed, LIVE], whole=[1])


def test_conv_lstm_drops_the_same_cells_at_every_step():
    model = chain(keras, (4, 5, 3), keras.layers.ConvLSTM1D(2, 1, dropout=0.5, return_sequences=True))
    x = normal((20, 4, 5, 3))
    (dx,), _ = translated(saved(model)).gradients([x], [np.ones((20, 4, 5, 2))], training=True, seed=0)
    dropped = dx == 0
    assert (dropped == dropped[:, :1]).all()
    assert dropped.mean() == pytest.approx(0.5, abs=0.1)


@each_format_once
def test_stacked_cells(k, path):
    assert_matches(stacked(k), path, inputs=[normal((4, 3, 2)) * LIVE[..., None]])


@pytest.mark.slow
@both
@pytest.mark.parametrize("is_nested", [False, True])
def test_frozen_and_regularised_cells_train_as_in_keras(k, is_nested):
    """HDF5 lists a frozen cell's arrays last."""
    layers = k.layers
    cells = [layers.SimpleRNNCell(2, trainable=False), layers.SimpleRNNCell(2, recurrent_regularizer="l2")]
    body = [layers.ConvLSTM1D(2, 3, recurrent_regularizer="l1", return_sequences=True), layers.Reshape((2, 2))]
    body += [layers.RNN(cells), layers.Dense(2)]
    model = randomize(chain(k, (2, 3, 1), *([chain(k, (2, 3, 1), *body)] if is_nested else body)))
    model.compile(k.optimizers.SGD(0.1), "mse", run_eagerly=True)
    assert_trains_alike(model, normal((4, 2, 3, 1)), normal((4, 2)), epochs=2)


@pytest.mark.slow
@both
def test_stateful_conv_lstm_and_stack(k):
    layers, x = k.layers, k.Input(batch_shape=(2, 3, 3, 4, 2))
    layout = "channels_first" if k is keras else "channels_last"
    y = layers.ConvLSTM2D(2, 2, data_format=layout, stateful=True, return_sequences=True)(x)
    stack = layers.RNN([layers.LSTMCell(2), layers.GRUCell(3)], stateful=True)
    model = randomize(k.Model(x, stack(layers.Reshape((3, -1))(y))))
    net = translated(saved(model))
    for batch in CLIPS[:2], CLIPS[2:]:
        assert_close(net.predict(batch), model(batch))


def test_the_usual_activations_need_no_length():
    layers, x = keras.layers, keras.Input((None, 2))
    kinds = [
        layers.LSTM(2, "gelu", "swish"),
        layers.GRU(2, "leaky_relu", "mish"),
        layers.LSTM(2, "tanh", "exponential"),
    ]
    kinds.append(layers.SimpleRNN(2, layers.LeakyReLU(0.1)))
    assert_matches(fan_out(keras, x, [layer(x) for layer in kinds]), inputs=[normal((2, 3, 2)) / 4])


@pytest.mark.parametrize(
    "names",
    [
        ["softmax", "relu6"],
        pytest.param([name for name in FUNCTIONS if name not in ("exp", "glu")], marks=pytest.mark.slow, id="all"),
    ],
)
def test_any_activation_in_a_cell(names):
    layers, x = keras.layers, keras.Input((2, 2))
    results = [layers.LSTM(3, name, return_sequences=True)(x) for name in names]
    results += [layers.GRU(3, recurrent_activation=name)(x) for name in names]
    results.append(layers.LSTM(2, layers.LeakyReLU(0.1), "hard_sigmoid")(x))
    assert_matches(fan_out(keras, x, results), inputs=[normal((2, 2, 2)) / 2])


class OwnCell(tf_keras.layers.SimpleRNNCell):
    pass


@pytest.mark.parametrize(
    ("shape", "layers", "words"),
    [
        ((None, 2), lambda L: [L.LSTM(2, "softmax")], ["unrolled", "--input-shape"]),
        ((3, 2), lambda L: [L.SimpleRNN(2, L.PReLU())], ["activation", "without weights"]),
        ((3, 2), lambda L: [L.RNN([L.GRUCell(2), OwnCell(2)])], ["RNN with a OwnCell"]),
        ((3, 1, 4), lambda L: [L.Masking(), L.ConvLSTM1D(1, 1, data_format="channels_first")], ["its mask must"]),
    ],
)
def test_refusals(shape, layers, words):
    assert_names(refusal(saved(chain(tf_keras, shape, *layers(tf_keras.layers)))), *words)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "traces"), [(convolutional, False), (stacked, False), (stacked, True)])
def test_saved_models_with_configs(make, traces):
    model = randomize(make(tf_keras))
    assert_predicts_alike(model, saved_with_metadata(model, save_traces=traces), inputs_for(model))


@pytest.mark.slow
def test_stacked_cells_in_a_checkpoint():
    """Keras 3 leaves their weights out of one."""
    model = randomize(stacked(tf_keras))
    checkpoint = tf.train.Checkpoint(model).write("checkpoint/weights")
    assert_predicts_alike(model, saved(stacked(tf_keras)), inputs_for(model), weights=checkpoint)


@pytest.mark.slow
def test_an_export_is_unrolled():
    layers, x = keras.layers, keras.Input((2, 3, 3, 1))
    y = layers.ConvLSTM2D(2, 3, padding="same", return_sequences=True)(x)
    model = randomize(
        keras.Model([x], [y, layers.RNN([layers.LSTMCell(2), layers.GRUCell(2)])(layers.Reshape((2, 18))(y))])
    )
    inputs = inputs_for(model)
    assert_predicts_alike(model, exported(model, inputs), inputs)
