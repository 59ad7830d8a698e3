"""Embeddings, recurrent layers, their wrappers and masks, against Keras 3 and tf_keras."""

import numpy as np
import pytest

import nnlib
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_formats import in_cudnn_layout
from tests.support.keras_oracle import (
    assert_matches,
    both,
    chain,
    fan_out,
    formats,
    keras,
    randomize,
    saved,
    tf_keras,
)
from tests.support.stateful import SOFT
from tests.support.training import assert_trains_alike
from translator import translate

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
# Padding at the start, in the middle, at the end, and throughout.
TOKENS = np.float32([[0, 0, 3, 1, 2], [4, 0, 0, 2, 4], [1, 2, 0, 0, 0], [0, 0, 0, 0, 0]])
PADDED = normal((4, 5, 3)) * (TOKENS > 0)[..., None]


@both
@formats
def test_recurrent_layers(k, path):
    layers, x = k.layers, k.Input((None, 3))
    kinds = [
        layers.SimpleRNN(2, "relu", return_sequences=True),
        layers.SimpleRNN(2, use_bias=False, go_backwards=True),
        layers.LSTM(2, return_sequences=True, return_state=True, go_backwards=True),
        layers.LSTM(3, "softsign", "hard_sigmoid", dropout=0.2, recurrent_dropout=0.2),
        layers.GRU(2, "elu", return_sequences=True),
        layers.GRU(2, "selu", reset_after=False, return_state=True),
        layers.RNN(layers.GRUCell(2, None, use_bias=False)),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True, return_state=True)),
        layers.Bidirectional(layers.GRU(2, go_backwards=k is tf_keras, return_sequences=True), "ave"),
        layers.Bidirectional(layers.SimpleRNN(2), None, backward_layer=layers.GRU(2, go_backwards=True)),
    ]
    assert_matches(fan_out(k, x, [layer(x) for layer in kinds]), path)


@both
@formats
def test_first_states_and_a_shared_layer(k, path):
    layers, (a, b) = k.layers, (k.Input((None, 3)) for _ in range(2))
    shared = layers.LSTM(2, return_state=True)
    _, h, c = shared(a)
    results = [shared(b, initial_state=[h, c]), layers.GRU(2, return_sequences=True)(b, initial_state=c)]
    results += [layers.Bidirectional(layers.SimpleRNN(2), "mul")(b, initial_state=[h, c]), layers.RepeatVector(3)(h)]
    assert_matches(fan_out(k, [a, b], results), path)


@both
@formats
def test_time_distributed(k, path):
    layers, x = k.layers, k.Input((3, 4, 4, 2))
    inner = k.Sequential([k.Input((4, 4, 2)), layers.Conv2D(2, 3), layers.BatchNormalization(), layers.Flatten()])
    features = layers.TimeDistributed(inner)(x)
    results = [layers.TimeDistributed(layers.Dense(2, "softmax"))(features), layers.LSTM(2)(features)]
    pooled = layers.TimeDistributed(layers.MaxPooling2D())(layers.TimeDistributed(layers.Conv2D(3, 1))(x))
    net = assert_matches(fan_out(k, x, [*results, pooled]), path)
    assert net._manifest.independent_samples


def masked_readers(layers, x, first):
    return [
        layers.LSTM(2, SOFT, return_sequences=True, return_state=True)(x),
        layers.GRU(2, SOFT, go_backwards=True, return_sequences=True)(x, initial_state=first),
        layers.SimpleRNN(2)(layers.Dense(2)(layers.Dropout(0.1)(x)), initial_state=first),
        layers.LSTM(2, SOFT, zero_output_for_mask=True)(x),
        layers.Bidirectional(layers.GRU(2, SOFT, return_sequences=True))(x),
        layers.Bidirectional(layers.LSTM(2, SOFT))(x),
        layers.GRU(2, SOFT)(layers.Conv1D(2, 1)(x)),
    ]


@both
def test_masks(k):
    x, first = k.Input((5, 3)), k.Input((2,))
    model = fan_out(k, [x, first], masked_readers(k.layers, k.layers.Masking()(x), first))
    assert_matches(model, inputs=[PADDED, normal((4, 2))])


@both
def test_an_embedding_in_a_sequential_hands_on_its_mask(k):
    layers = [k.layers.Embedding(5, 3, mask_zero=True), k.layers.Dense(2), k.layers.GlobalAveragePooling1D()]
    net = assert_matches(k.Sequential([k.Input((None,)), *layers]), inputs=[TOKENS[:3]])
    assert net.gradients([TOKENS[:3]], [normal((3, 2))])[0] == [None]
    for index in 5, -1, 0.5:
        with pytest.raises(ValueError, match=f"an index is {index}, but must be a whole number from 0 to 4"):
            net.predict([[1, index]])


@both
def test_merged_masks(k):
    layers, (a, b) = k.layers, (k.Input((5, 3)) for _ in range(2))
    x, y = layers.Masking()(a), layers.Masking()(b)
    kinds = layers.Add, layers.Subtract, layers.Multiply, layers.Maximum, layers.Concatenate
    merged = [kind()([x, other]) for kind in kinds for other in (y, b)]
    merged.append(layers.Concatenate(1)([x, y]))
    if k is keras:
        merged.append(layers.Concatenate(1)([x, b]))
    results = [layers.GlobalAveragePooling1D()(each) for each in merged]
    assert_matches(fan_out(k, [a, b], results), inputs=[PADDED[:3], PADDED[[2, 0, 1], ::-1] * 2])


def test_a_mask_passes_stacked_and_distributed_layers():
    layers, x = tf_keras.layers, tf_keras.Input((2, 5))
    words = layers.TimeDistributed(layers.Embedding(5, 3, mask_zero=True))(x)
    sentences = layers.TimeDistributed(layers.GRU(2, SOFT))(words)
    stacked = layers.LSTM(2, SOFT)(
        layers.TimeDistributed(layers.Dense(2))(layers.LSTM(2, SOFT, return_sequences=True)(sentences))
    )
    assert_matches(tf_keras.Model(x, stacked), inputs=[TOKENS[[0, 3, 3, 1, 2, 0]].reshape(3, 2, 5)])


def test_the_mask_that_keras_loses_is_kept_with_a_warning():
    def stack(k):
        layers = [k.layers.Masking(), k.layers.GRU(2, return_sequences=True), k.layers.GRU(2)]
        return k.Sequential([k.Input((5, 3)), *layers])

    model, oracle = randomize(stack(keras)), stack(tf_keras)
    oracle.set_weights(model.get_weights())
    assert_names(translate(saved(model), "out").warnings[0], "loses a mask")
    assert_close(nnlib.load("out").predict(PADDED), oracle(PADDED))


@both
def test_softmax_with_a_mask(k):
    x, mask = k.Input((5,)), k.Input((5,))
    assert_matches(
        k.Model([x, mask], k.layers.Softmax()(x, mask=mask)), inputs=[normal((3, 5)), np.sign(TOKENS[:3])], whole=[1]
    )


def test_time_major():
    x = tf_keras.Input((2, 3))
    assert_matches(fan_out(tf_keras, x, [tf_keras.layers.LSTM(2, time_major=True, return_sequences=True)(x)]))


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_weights_in_the_layout_of_cudnn(kind, gates):
    model = in_cudnn_layout(kind, gates)
    assert_close(translated("model.h5").predict(x := normal((2, 4, 3))), model(x))


@both
def test_training_with_regularisers(k):
    penalties = {
        f"{role}_regularizer": k.regularizers.L2(0.05 * i) for i, role in enumerate(["kernel", "recurrent", "bias"], 1)
    }
    layers = [k.layers.Embedding(5, 3, embeddings_regularizer="l1", mask_zero=True)]
    layers += [k.layers.Bidirectional(k.layers.GRU(2, SOFT, **penalties)), k.layers.Dense(3, "softmax")]
    model = randomize(k.Sequential([k.Input((5,)), *layers]))
    model.compile(k.optimizers.SGD(0.1), "sparse_categorical_crossentropy", run_eagerly=True)
    assert_trains_alike(model, TOKENS, np.arange(4) % 3, epochs=3)


@both
def test_a_tagger(k):
    """Behind the wrapper, Keras clips the probabilities."""
    model = randomize(chain(k, (5, 3), k.layers.TimeDistributed(k.layers.Dense(3, "softmax"), name="tags")))
    model.compile("sgd", "sparse_categorical_crossentropy")
    x, y = 40 * normal((4, 5, 3)), TOKENS % 3
    assert translated(saved(model, "model.keras")).evaluate(x, y)["loss"] == pytest.approx(
        model.evaluate(x, y, verbose=0), 1e-4
    )
    longer = saved(k.Model(model.inputs, k.layers.TimeDistributed(k.layers.Flatten(), name="flat")(model.outputs[0])))
    net = translated(longer, outputs=["tags", "flat"], skip_weights={"tags": 7})
    assert list(net.outputs.values()) == [(None, 5, 7)] * 2


@both
def test_the_flags_of_inner_layers(k):
    layers = k.layers
    cell = layers.RNN(layers.SimpleRNNCell(2, trainable=False), return_sequences=True)
    model = randomize(
        chain(k, (5, 3), cell, layers.Bidirectional(layers.SimpleRNN(2), trainable=False), layers.Dense(1))
    )
    model.compile("sgd", "mse", run_eagerly=True)
    assert_trains_alike(model, PADDED, np.arange(4.0), epochs=1)


def test_a_mask_of_characters_does_not_reach_the_words_in_keras_3():
    layers = keras.layers
    model = chain(
        keras, (2, 5), layers.Embedding(5, 2, mask_zero=True), layers.TimeDistributed(layers.Flatten()), layers.GRU(2)
    )
    assert_matches(model, inputs=[TOKENS.reshape(2, 2, 5)])


def test_results_that_would_be_lost_are_refused():
    both_ways = keras.layers.Bidirectional(keras.layers.SimpleRNN(2), None, name="both")
    assert "gives 2 tensors" in refusal(saved(keras.Sequential([x := keras.Input((5, 3)), both_ways])))
    assert "gives 2 tensors" in refusal(saved(keras.Model(x, keras.layers.Add()(list(both_ways(x))))), outputs=["both"])


def test_the_encoder_can_be_cut_out():
    x = keras.Input((5, 3))
    _, h, c = keras.layers.LSTM(2, return_state=True, name="encoder")(x)
    path = saved(randomize(keras.Model(x, keras.layers.LSTM(2)(x, initial_state=[h, c]))))
    states = translated(path, outputs=["encoder:2", "encoder:1"]).predict(PADDED)
    assert_close(np.array(states), keras.Model(x, [c, h])(PADDED))
    assert "has no output 3" in refusal(path, outputs=["encoder:3"])


def test_a_wrapper_that_is_not_implemented_can_be_cut_off():
    layers, x = tf_keras.layers, tf_keras.Input((5, 3))
    features = layers.Dense(2, name="features")(x)
    path = saved(tf_keras.Model(x, layers.TimeDistributed(layers.Add())([features, features])))
    assert "TimeDistributed with several inputs" in refusal(path)
    assert translated(path, outputs=["features"]).outputs == {"features": (None, 5, 2)}


def test_an_activity_regulariser_in_a_wrapper_is_not_trained_on():
    dense = keras.layers.Dense(3, activity_regularizer="l2")
    net = translated(saved(chain(keras, (5, 3), keras.layers.TimeDistributed(dense, name="steps"))))
    with pytest.raises(ValueError, match="steps/activity_regularizer"):
        net.evaluate(PADDED, PADDED, loss="mse")


def test_dropout_hides_the_same_cells_at_every_step():
    model = chain(keras, (6, 40), keras.layers.SimpleRNN(40, None, False, dropout=0.5, return_sequences=True))
    model.set_weights([np.eye(40), np.zeros((40, 40))])
    ones = np.ones((50, 6, 40))
    (dx,), _ = translated(saved(model)).gradients([ones], [ones], training=True, seed=0)
    assert (set(dx.flat), np.ptp(dx, axis=1).max(), dx.mean()) == ({0, 2}, 0, pytest.approx(1, abs=0.1))


def test_a_batch_of_long_sequences_is_split_by_its_widest_step(monkeypatch):
    net = translated(saved(chain(keras, (None,), keras.layers.Embedding(5, 2), keras.layers.LSTM(25))))
    sizes, lstm = [], nnlib.lstm
    monkeypatch.setattr(nnlib, "lstm", lambda x, *rest: sizes.append(x.shape) or lstm(x, *rest))
    monkeypatch.setattr(nnlib.engines.cpu.device, "_MOST_BUDGET", 2 * 5 * 100)
    net.predict(TOKENS)
    assert sizes == [(2, 5, 100)] * 2
