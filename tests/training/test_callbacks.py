"""What happens after an epoch: early stopping, the best weights, plateaus, a user's function, and the plot."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import nnlib
from nnlib.training.plot import render_history
from nnlib.training.tallies import TALLIES
from tests.support.caffe_oracle import data, net_file
from tests.support.command import command
from tests.support.compare import are_equal, assert_close, normal, translated
from tests.support.keras_oracle import both, keras, saved
from tests.support.training import IMAGES, LABELS, classifier, compile_model, dense, small_network, solver

X = normal((10, 4))
HELD_OUT = X + normal((10, 4), 1), LABELS
RULES = [nnlib.KeepBest(), nnlib.ReduceLROnPlateau(patience=2, factor=0.5), nnlib.EarlyStopping(patience=6)]


@pytest.fixture
def net():
    classifier()
    return translated(solver())


@both
def test_a_run_stops_slows_and_keeps_as_in_keras(k):
    model = compile_model(small_network(k), "sparse_categorical_crossentropy", k.optimizers.SGD(0.3, momentum=0.5))
    net = translated(saved(model, "model.keras"))
    options = {"epochs": 30, "batch_size": 10, "shuffle": False, "validation_data": (IMAGES[::-1], LABELS)}
    got = net.fit(IMAGES, LABELS, **options, callbacks=RULES)
    theirs = [
        k.callbacks.ReduceLROnPlateau(patience=2, factor=0.5),
        k.callbacks.EarlyStopping(patience=6, restore_best_weights=True),
    ]
    want = model.fit(IMAGES, LABELS, **options, callbacks=theirs, verbose=0).history
    assert len(got["loss"]) < 30
    assert len(set(got["learning_rate"])) > 2
    assert_close(np.array(got["val_loss"]), want["val_loss"])
    assert_close(np.array(got["learning_rate"]), want.get("lr") or want["learning_rate"])
    for name, final in translated(saved(model, "final.keras"), "final").params.items():
        assert_close(net.params[name], final, 1e-4, name)


@pytest.mark.parametrize("seed", range(40))
def test_the_rules_decide_as_kerass_on_any_curve(seed):
    rng = np.random.default_rng(seed)
    shared = {"monitor": "value", "mode": rng.choice(["min", "max"]), "min_delta": rng.choice([0, 1.5])}
    shared["patience"] = int(rng.integers(4))
    plateau = {"factor": 0.5, "cooldown": int(rng.integers(4))}
    model = keras.Sequential()
    model.compile(keras.optimizers.SGD(1.0))
    model.stop_training = False
    theirs = keras.callbacks.CallbackList(
        [keras.callbacks.EarlyStopping(**shared), keras.callbacks.ReduceLROnPlateau(**shared, **plateau)], model=model
    )
    theirs.on_train_begin()
    history = []
    rate = 1
    for epoch, value in enumerate(rng.integers(-2, 3, 20).cumsum()):
        history.append({"value": float(value)})
        theirs.on_epoch_end(epoch, dict(history[-1]))
        rate *= 0.5 if nnlib.ReduceLROnPlateau(**shared, **plateau)._is_due(history) else 1
        assert rate == float(model.optimizer.learning_rate)
        assert nnlib.EarlyStopping(**shared)._stops(history) == model.stop_training
        model.stop_training = False


def test_a_resumed_run_decides_the_same(net):
    options = {"validation_data": HELD_OUT, "callbacks": RULES}
    whole = net.fit(X, LABELS, epochs=50, **options)
    assert 7 < len(whole["loss"]) < 50
    for epochs in len(whole["loss"]) - 2, 50, 50:
        resumed = nnlib.load("out")
        history = resumed.fit(X, LABELS, epochs=epochs, **options, checkpoint="state", resume=True)
        resumed.save()
    assert history == whole
    assert are_equal(net.params, resumed.params)
    assert net.evaluate(*HELD_OUT)["loss"] == min(whole["val_loss"])


def test_a_run_resumes_at_another_rate_with_its_optimizers_state():
    model = compile_model(small_network(keras), "sparse_categorical_crossentropy", keras.optimizers.Adam(0.01))
    options = {"batch_size": 10, "shuffle": False}
    translated(saved(model, "model.keras")).fit(IMAGES, LABELS, epochs=3, **options, checkpoint="state")
    with pytest.warns(UserWarning, match="goes on at a learning rate of 0.1, in place of that of 0.01"):
        got = nnlib.load("out").fit(
            IMAGES, LABELS, epochs=7, **options, learning_rate=0.1, checkpoint="state", resume=True
        )
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 if epoch < 3 else 0.1)
    want = model.fit(IMAGES, LABELS, epochs=7, **options, callbacks=[schedule], verbose=0).history
    assert_close(np.array(got["loss"]), want["loss"])


def test_a_function_sees_the_net_changes_it_and_stops_it(net):
    seen = []

    def watch(epoch, logs):
        seen.append((epoch, logs["val_loss"] == net.evaluate(*HELD_OUT, batch_size=10)["loss"]))
        net.params["fc/kernel"] = 0 * net.params["fc/kernel"]
        net.params["fc/bias"] = 0 * net.params["fc/bias"]
        return epoch == 2

    history = net.fit(X, LABELS, epochs=9, batch_size=10, validation_data=HELD_OUT, callbacks=[watch])
    assert seen == [(0, True), (1, True), (2, True)]
    assert history["loss"][1:] == pytest.approx([np.log(3)] * 2)


def test_the_next_run_starts_at_the_full_rate(net):
    slowing = nnlib.ReduceLROnPlateau(patience=0, min_delta=9)
    for _ in range(2):
        assert net.fit(X, LABELS, epochs=3, callbacks=slowing)["learning_rate"] == pytest.approx([0.1, 0.1, 0.01])


def test_an_accuracy_is_best_at_its_highest(net):
    history = net.fit(X, LABELS, epochs=20, validation_data=HELD_OUT, callbacks=nnlib.KeepBest("val_accuracy"))
    assert net.evaluate(*HELD_OUT)["accuracy"] == max(history["val_accuracy"]) > min(history["val_accuracy"])


@pytest.mark.parametrize("kind", [*TALLIES, "binary_accuracy", "categorical_accuracy", "mae"])
def test_each_metric_is_best_where_the_answers_are_right(kind):
    net = translated(net_file(data("x", 1, 2), dense("fc", "x", 2)))
    right = np.eye(2)
    wrong = 1 - right

    def answer_rightly_in_the_second_epoch(epoch, logs):
        net.params["fc/kernel"] = right if epoch == 0 else wrong

    net.params["fc/kernel"] = wrong
    loss, y = ("sparse_categorical_crossentropy", [0, 1]) if kind == "mean_iou" else ("mse", right)
    callbacks = [nnlib.KeepBest(kind), answer_rightly_in_the_second_epoch]
    net.fit(right, y, epochs=3, loss=loss, metrics=kind, optimizer="sgd", learning_rate=0, callbacks=callbacks)
    np.testing.assert_array_equal(net.params["fc/kernel"], right)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (
            nnlib.KeepBest("val_loss"),
            r"monitors 'val_loss', but .* \['loss', 'accuracy'\], since there is no validation",
        ),
        (keras.callbacks.EarlyStopping(), "must be a function"),
        (nnlib.KeepBest, "must be a function"),
    ],
)
def test_a_wrong_callback_is_refused_before_the_first_step(net, callback, message):
    with pytest.raises(ValueError, match=message):
        net.fit(X, LABELS, callbacks=[callback], checkpoint="state")
    assert not Path("state").exists()


def test_the_flags_do_what_the_callbacks_do(net):
    for name, array in {"x": X, "y": LABELS, "vx": HELD_OUT[0]}.items():
        np.save(name, array)
    history = net.fit(X, LABELS, epochs=50, validation_data=HELD_OUT, callbacks=RULES)
    flags = "--epochs 50 --early-stopping 6 --reduce-on-plateau 2,0.5 --keep-best -o new --plot new/history.html"
    output = command(
        "train", "x.npy", "y.npy", "--validation", "vx.npy", "--validation", "y.npy", *flags.split()
    ).output
    assert "Stopped early" in output
    assert f"Kept the weights of the best epoch: Epoch {np.argmin(history['val_loss']) + 1}/50" in output
    assert are_equal(net.params, nnlib.load("new").params)
    assert Path("new/history.html").read_text().count("<svg") == 3


@pytest.mark.parametrize("values", [[3.0, 1.0, 2.0], [5.0], [0.0, 0.0], [1e-7, float("nan"), 3e-7], [-2e6, 1e6]])
def test_the_plot_is_to_scale_and_keeps_names_as_text(values):
    name = "</b><script>&"
    page = render_history(name, "epoch", range(1, len(values) + 1), [{name: value} for value in values])
    assert not re.search("<script|http|src=", page)
    figure = ElementTree.fromstring(re.search("<figure>.*</figure>", page)[0])
    assert figure.find("figcaption/b").text == name
    ticks = [float(text.text) for text in figure.iter("text") if text.get("text-anchor") == "end"]
    heights = [-float(line.get("y1")) for line in figure.iter("line")]
    drawn = np.interp([-float(dot.get("cy")) for dot in figure.iter("circle")], heights, ticks)
    assert_close(drawn, [value for value in values if value == value], 2e-3, floor=1e-12)
