"""Stateful recurrent layers, whose states a Net carries from batch to batch, against Keras 3 and tf_keras."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import nnlib
from nnlib.engines.python.script_loading import run_script
from tests.support.command import command, failure, predicted
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import both, keras, randomize, saved, tf_keras, written_by
from tests.support.stateful import LETTERS, SOFT, X, Y, behind_a_lookup, in_batches, regressor, with_first_state
from tests.support.training import assert_trains_alike
from translator import translate

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A file, and what Keras gives for X."""
    model = regressor(keras)
    return saved(model, tmp_path_factory.mktemp("stateful") / "model.keras"), in_batches(model, X)[0]


def assorted(k):
    layers = k.layers
    x = k.Input(batch_shape=(2, 3, 2))
    masked = layers.Masking()(x)
    nested = k.Sequential([k.Input(batch_shape=(2, 3, 2)), layers.SimpleRNN(2, stateful=True)])
    outputs = [
        layers.LSTM(2, SOFT, stateful=True, return_state=True, go_backwards=True)(x),
        layers.GRU(2, SOFT, stateful=True)(masked),
        layers.LSTM(2, SOFT, stateful=True, return_sequences=True)(masked),
        layers.Bidirectional(layers.LSTM(2, SOFT, stateful=True, return_sequences=True))(masked),
        nested(x),
    ]
    return randomize(k.Model(x, tf.nest.flatten(outputs)))


@pytest.mark.parametrize(
    ("k", "path"),
    [
        (keras, "model.keras"),
        (tf_keras, "model.h5"),
        pytest.param(keras, "model.h5", marks=slow),
        pytest.param(tf_keras, "model.keras", marks=slow),
        pytest.param(tf_keras, "saved_model", marks=slow),
    ],
)
def test_layers_start_as_keras_loads_them_and_carry_their_states(k, path):
    x = X.copy()
    x[2, 0] = x[3] = x[4, 2] = 0  # padding at the start, throughout, and at the end
    model = assorted(k)
    model(X[:2])
    net = translated(saved(model, path))
    want = in_batches(k.models.load_model(path, compile=False), x)
    for first, rest, y in zip(net.predict(x[:2]), net.predict(x[2:]), want, strict=True):
        assert_close(np.concatenate([first, rest]), y)
    if k is tf_keras:
        model.reset_states()
        net.reset_states()
        assert_close(net.predict(x)[0], in_batches(model, x)[0])


def test_the_script_is_pure_and_the_net_hides_its_states(source):
    path, want = source
    net = translated(path)
    assert (list(net.inputs), list(net.outputs)) == (["x"], ["y"])
    script = run_script(Path("out/model.py"))
    _, *states = script.predict(net.params, X[:2], *(np.zeros((2, n), "float32") for n in (3, 3, 2)))
    for _ in range(2):
        assert_close(script.predict(net.params, X[2:4], *states)[0], want[2:4])


def test_resetting_and_other_numbers_of_streams(source):
    path, want = source
    net = translated(path)
    net.predict(X)
    net.reset_states()
    assert_close(net.predict(X), want)
    net.reset_states(batch_size=1)
    assert_close(net.predict(X[1::2]), want[1::2])


def test_a_copy_has_states_of_its_own(source):
    path, want = source
    net = translated(path)
    net.predict(X[:2])
    for each in copy.copy(net), pickle.loads(pickle.dumps(net)), net:
        assert_close(each.predict(X[2:]), want[2:])


def test_threads_take_turns(source):
    net = translated(source[0])
    alone = copy.copy(net)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(net.predict, [X[:2]] * 12))
    assert_close(np.sort(np.concatenate(results), None), np.sort(alone.predict(np.tile(X[:2], (12, 1, 1))), None))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda net: net.predict(X[:3]), ["holds 3 samples", "multiple of 2", "reset_states(batch_size=3)"]),
        (lambda net: net.gradients([X], [Y]), ["batch size is 6", "batch of 2"]),
        (lambda net: net.evaluate(X, Y, batch_size=3), ["batch size is 3", "batch of 2"]),
        (lambda net: net.fit(X[:5], Y[:5]), ["training data holds 5", "stateful"]),
        (lambda net: net.fit(X, Y, validation_data=(X[:1], Y[:1])), ["validation data holds 1 sample,"]),
        (lambda net: net.reset_states(0), ["batch_size"]),
    ],
)
def test_a_batch_that_does_not_fit_is_refused_and_leaves_the_states(source, call, words):
    path, want = source
    net = translated(path)
    net.predict(X[:2])
    with pytest.raises(ValueError, match="batch") as caught:
        call(net)
    assert_names(str(caught.value), *words)
    assert_close(net.predict(X[2:]), want[2:])


def test_gradients_start_from_the_states_and_leave_them(source):
    model = keras.models.load_model(source[0], compile=False)
    net = translated(source[0])
    model(X[:2])
    net.predict(X[:2])
    x = tf.constant(X[2:4])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model(x)
    (dx,), _ = net.gradients([X[2:4]], [Y[:2]])
    assert_close(dx, tape.gradient(y, x, tf.constant(Y[:2])))
    assert_close(net.predict(X[2:4]), y)


@pytest.mark.parametrize("k", [tf_keras, pytest.param(keras, marks=slow)])
def test_training_carries_the_states_through_epochs_and_validation(k):
    model = regressor(k)
    net, _ = assert_trains_alike(model, X, Y, "model.keras", epochs=2, batch_size=2, validation_data=(X[:4], Y[:4]))
    assert net.evaluate(X, Y)["loss"] == pytest.approx(model.evaluate(X, Y, batch_size=2, verbose=0), 1e-4)
    assert_close(net.predict(X[:2]), model(X[:2]))


def test_a_resumed_run_has_the_states_and_no_run_shuffles(source):
    whole = translated(source[0])
    want = whole.fit(X, Y, epochs=2, shuffle=False)
    nnlib.load("out").fit(X, Y, epochs=1, checkpoint="run")
    resumed = nnlib.load("out")
    assert resumed.fit(X, Y, epochs=2, checkpoint="run", resume=True) == want
    assert_close(resumed.predict(X), whole.predict(X))


def test_the_commands(source):
    path, want = source
    net = translated(path)
    for name, array in {"x": X, "y": Y, "odd": X[1::2]}.items():
        np.save(name, array)
    assert_close(predicted("x.npy"), want)
    assert_names(failure("odd.npy"), "odd.npy", "multiple of 2", "--streams")
    assert_close(predicted("odd.npy", "--streams", "1"), want[1::2])
    result = command("train", "x.npy", "y.npy", "-o", "trained")
    assert result.exit_code == 0, result.output
    net.fit(X, Y)
    assert_close(nnlib.load("trained").params["lstm/kernel"], net.params["lstm/kernel"])


def test_summary_and_report(source):
    assert "gru" in translate(source[0], summary=True).summary
    assert "lstm_h_prev (N, 3)" in translate(source[0], "out", report=True).summary


def test_time_first():
    x = tf_keras.Input(batch_shape=(3, 2, 2))
    model = randomize(tf_keras.Model(x, tf_keras.layers.GRU(2, SOFT, stateful=True, time_major=True)(x)))
    net = translated(saved(model))
    for steps in normal((2, 3, 2, 2)):
        assert_close(net.predict(steps), model(steps))


def shared(k):
    """Each call continues the one before."""
    x = k.Input(batch_shape=(2, 3, 2))
    layer = k.layers.GRU(2, SOFT, stateful=True, return_sequences=True, name="twice")
    model = randomize(k.Model(x, k.layers.Dense(1)(k.layers.Flatten()(layer(k.layers.Dense(2, name="mid")(layer(x)))))))
    model.compile(k.optimizers.SGD(0.1), "mse", run_eagerly=True)
    return model


@both
@pytest.mark.parametrize("build", [with_first_state, shared])
def test_first_states_and_shared_layers(k, build):
    model = build(k)
    assert_close(translated(saved(model, "model.keras")).predict(X), in_batches(model, X)[0])


@slow
@both
@pytest.mark.parametrize("build", [with_first_state, shared])
def test_first_states_and_shared_layers_train(k, build):
    assert_trains_alike(build(k), X, Y, "model.keras", epochs=2, batch_size=2)


def test_what_depends_on_an_unknown_order_or_version_is_refused():
    x = tf_keras.Input(batch_shape=(2, 3, 2))
    layer = tf_keras.layers.SimpleRNN(2, stateful=True, name="twice")
    parallel = tf_keras.Model(x, [layer(x), layer(tf_keras.layers.Dense(2)(x))])
    assert_names(refusal(saved(parallel)), "'twice'", "2 times", "parallel")
    path = saved(shared(tf_keras))
    assert_names(refusal(path, outputs=["mid"]), "'twice'", "--outputs")
    assert_names(refusal(written_by("2.2.4", path)), "'twice'", "Keras 2.2.4")
    assert_names(refusal(written_by("2.2.4-tf", saved(with_first_state(tf_keras)))), "initial_state", "TensorFlow 2.1")


def test_a_bidirectional_layer_of_late_standalone_keras_carries_nothing():
    """As Keras 2.2.4 and 2.3.1 predict. Keras 2.0.8 carries the states."""
    inner = tf_keras.layers.SimpleRNN(2, stateful=True)
    model = randomize(tf_keras.Sequential([tf_keras.layers.Bidirectional(inner, batch_input_shape=(2, 3, 2))]))
    path = saved(model)
    first, second = np.split(in_batches(model, np.tile(X[:2], (2, 1, 1)))[0], 2)
    for version, want, warnings in ("2.0.8", second, 0), ("2.2.4", first, 2), ("2.2.4-tf", second, 1):
        translation = translate(written_by(version, path), "out", force=True, target="python")
        assert sum("carrie" in warning for warning in translation.warnings) == warnings
        assert_close(nnlib.load(translation).predict(np.tile(X[:2], (2, 1, 1)))[2:], want)


def test_padding_in_old_keras_is_refused():
    layers = [tf_keras.layers.Masking(batch_input_shape=(2, 3, 2)), tf_keras.layers.SimpleRNN(2, stateful=True)]
    assert_names(refusal(written_by("2.2.4", saved(tf_keras.Sequential(layers)))), "padding", "carried state")


def test_recorded_outputs_verify_and_check_leaves_the_states(source):
    path, want = source
    np.save("x", X)
    np.save("y", want)
    net = translated(path, verify_input="x.npy", verify_output="y.npy")
    net.predict(X[:2])
    assert list(net.check()) == ["y"]
    assert_close(net.predict(X[2:]), want[2:])


@slow
@pytest.mark.parametrize(("k", "path"), [(keras, "model.keras"), (tf_keras, "saved_model")])
def test_verify(k, path):
    model = regressor(k)
    model(X[:2])
    translation = translate(saved(model, path), "out", verify=True)
    assert "gradients agree" in translation.verification
    nnlib.load(translation).check()


def test_an_output_that_is_a_state_is_the_callers_own():
    model = randomize(keras.Sequential([keras.Input(batch_shape=(2, 3, 2)), keras.layers.SimpleRNN(2, stateful=True)]))
    net = translated(saved(model, "model.keras"))
    net.predict(X[:2]).fill(9)
    assert_close(net.predict(X[2:]), in_batches(model, X)[0][2:])


def test_behind_a_lookup():
    model = behind_a_lookup(keras)
    assert_close(translated(saved(model, "model.keras")).predict(LETTERS), in_batches(model, tf.constant(LETTERS))[0])


@pytest.mark.parametrize("kind", ["GRU", pytest.param("LSTM", marks=slow)])
def test_large_layers_whose_kernels_are_packed_once(kind):
    layer = getattr(keras.layers, kind)(128, stateful=True, name="rnn")
    model = keras.Sequential([keras.Input(batch_shape=(2, 3, 2)), layer])
    net = translated(saved(model, "model.keras"))
    assert_close(net.predict(X), in_batches(model, X)[0])
    layer.cell.recurrent_kernel.assign(-layer.cell.recurrent_kernel)
    net.params["rnn/recurrent_kernel"] = -net.params["rnn/recurrent_kernel"]
    assert_close(net.predict(X), in_batches(model, X)[0])
