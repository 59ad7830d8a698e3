"""train.dml, with the CPU engine as its oracle."""

import itertools
import logging
import re
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib import Optimizer, Schedule
from nnlib.dml.spelling import column, scalar
from nnlib.training.choices import keywords
from nnlib.training.optimizers import RULES, Gradient
from tests.support import loss_cases
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal
from tests.support.dml import assert_same_training, executors_that_worked, java, run, two_executors
from tests.support.keras_oracle import keras, tf_keras
from tests.support.names import AWKWARD_NAMES, net_named
from tests.support.training import IMAGES, LABELS, ONE_HOT, classifier, dense, small_network, solver
from translator import translate

X = normal((10, 4))


def test_every_loss_and_accuracy():
    """An output for each, so that one run has them all."""
    options = {"loss": loss_cases.LOSSES, "optimizer": "momentum", "batch_size": 4, "validation_split": 0.3}
    assert_same_training(translate(net_file(loss_cases.NET), "out"), X, loss_cases.TARGETS, **options)


def test_every_rule_and_schedule():
    optimizers = [
        Optimizer("nesterov"),
        Optimizer("adagrad", epsilon=0.1, epsilon_inside=False),
        Optimizer("rmsprop", epsilon=0.1, momentum=0.5, centered=True),
        Optimizer("rmsprop"),
        Optimizer("adadelta", epsilon=0.1),
        Optimizer("adam", epsilon=0.1, beta_2=0.5, amsgrad=True),
        Optimizer("adamax", epsilon=0.1, beta_2=0.5),
        Optimizer("nadam", epsilon=0.1, beta_2=0.5, schedule_decay=0.5),
        Optimizer("lion", beta_1=0.2, beta_2=0.5),
        Optimizer("ftrl", power=-0.4, l1=0.1, l2=0.2, l2_shrinkage=0.3, beta=0.4),
    ]
    schedules = [
        Schedule("constant"),
        Schedule("exponential", gamma=0.5, every=2, staircase=True),
        Schedule("inverse", gamma=0.5, power=0.7, every=2),
        Schedule("piecewise", starts=[1, 3], factors=[1, 0.2, 0.4]),
        Schedule("polynomial", steps=3, power=2, end=0.1, cycle=True),
        Schedule("cosine", steps=2, end=0.1, warmup_steps=2, warmup_start=0.3),
        Schedule("logistic", gamma=-0.5, middle=2),
    ]

    def spell_options(choice):
        values = map(choice.get, keywords(choice.function))
        return "".join(f", {column(v) if isinstance(v, tuple) else scalar(v)}" for v in values)

    lines, want = [], []
    for optimizer in optimizers:
        slots = (np.zeros(()),) * RULES[optimizer.kind].slots
        lines.append(f"S = matrix(0, {len(slots)}, 1)")
        for step, g in enumerate([2.0, -1.0, 0.1], 1):
            gradient = Gradient(np.array(g), param=np.array(0.7))
            change, slots = optimizer.function(gradient, slots, 0.3, step, **optimizer.own_options)
            further = dict.fromkeys(["adam", "adamax", "nadam"], f", {step}") | {"ftrl": ", as.matrix(0.7)"}
            arguments = f"as.matrix({g}), S, as.matrix(0.3){further.get(optimizer.kind, '')}"
            lines += [f"[u, S] = {optimizer.kind}_update({arguments}{spell_options(optimizer)})", 'print("=" + sum(u))']
            lines.append("while (FALSE) {}")
            want.append(change)
    for schedule, step in itertools.product(schedules, range(6)):
        call = f"{schedule.kind}_schedule({step}{spell_options(schedule)})"
        lines += [f"f = {call}", 'print("=" + f)', "while (FALSE) {}"]
        want.append(schedule.function(step, **schedule.options))
    np.testing.assert_allclose(list(map(float, re.findall("^=(.*)", run("\n".join(lines)), re.MULTILINE))), want, 1e-12)


def test_ftrl_with_weight_decay_and_losses_as_metrics():
    model = small_network(keras, "sigmoid")
    model.compile(keras.optimizers.Ftrl(0.05, weight_decay=0.1), "binary_focal_crossentropy", metrics=["mae", "msle"])
    net, oracle = assert_same_training(translate(model, "out"), IMAGES, ONE_HOT, batch_size=4, freeze="conv")
    assert net.evaluate(IMAGES, ONE_HOT, batch_size=3) == pytest.approx(oracle.evaluate(IMAGES, ONE_HOT), 1e-4)


def tagger(mask_zero=False, **options):
    layers = [keras.layers.Embedding(5, 4, mask_zero=mask_zero), keras.layers.Dense(3, name="tags", **options)]
    return keras.Sequential([keras.Input((3,)), *layers])


TOKENS, SCORES = np.arange(30).reshape(10, 3) % 5, np.eye(3)[np.arange(30).reshape(10, 3) % 7 % 3]


@pytest.mark.parametrize(
    ("layers", "options", "lacking"),
    [
        ({"mask_zero": True}, {}, "the mask of 'tags'"),
        ({"kernel_constraint": "max_norm"}, {}, "the constraint on 'tags/kernel'"),
        ({}, {"class_weight": {0: 2}}, "sample_weight or class_weight"),
        ({}, {"validation_data": (TOKENS, SCORES, np.ones(10))}, "sample_weight or class_weight"),
        ({}, {"loss": nnlib.Loss("dice", axes=[0, 1])}, "the loss dice along these axes"),
        ({}, {"loss": lambda y_true, y_pred: abs(y_true - y_pred)}, "the loss <lambda>"),
        ({}, {"metrics": nnlib.Metric("dice", axes=[0, 1])}, "the metric 'dice'.*metrics="),
        ({}, {"metrics": "auc", "iter_size": 2}, "the metric 'auc' with an iter_size"),
    ],
)
def test_what_dml_lacks_is_refused_by_name(layers, options, lacking):
    net = nnlib.load(translate(tagger(**layers), "out"), "systemds")
    with pytest.raises(ValueError, match=f"DML does not implement {lacking}"):
        net.fit(TOKENS, SCORES, **{"loss": "mse", "optimizer": "sgd"} | options)


def test_the_script_of_a_set_up_that_dml_lacks_says_so_and_ignore_lets_it_train():
    model = tagger(mask_zero=True)
    model.compile("adam", "mse")
    folder = translate(model, "out")
    assert "DML does not implement the mask of 'tags'" in Path("out/dml/train.dml").read_text()
    assert_same_training(folder, TOKENS, SCORES, ignore="tags_masked_loss")


def test_a_keras_set_up_over_two_calls():
    model = small_network(tf_keras)
    schedule = tf_keras.optimizers.schedules.CosineDecay(0.05, 9)
    model.compile(tf_keras.optimizers.AdamW(schedule, 0.1, epsilon=0.01, clipnorm=0.3), "categorical_crossentropy")
    net, oracle = assert_same_training(translate(model, "out"), IMAGES, ONE_HOT, calls=2, batch_size=4, iter_size=2)
    assert net.evaluate(IMAGES, ONE_HOT, batch_size=3) == pytest.approx(oracle.evaluate(IMAGES, ONE_HOT), 1e-4)


@pytest.mark.slow
def test_a_sequence_model_on_threads():
    layers = keras.layers
    steps = [layers.Embedding(5, 4, mask_zero=True), layers.TimeDistributed(layers.LayerNormalization())]
    model = keras.Sequential(
        [keras.Input((3,)), *steps, layers.Bidirectional(layers.GRU(2)), layers.Dense(3, "softmax")]
    )
    options = {"loss": "sparse_categorical_crossentropy", "optimizer": "momentum", "batch_size": 4, "epochs": 2}
    assert_same_training(
        translate(model, "out"), np.arange(30).reshape(10, 3) % 5, LABELS, settings={"tasks": 2}, **options
    )


def test_a_batch_is_not_split_under_a_loss_that_names_its_axis_from_the_end():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "sigmoid")])
    options = {"loss": nnlib.Loss("dice", axes=[-2, -1]), "optimizer": "sgd"}
    assert_same_training(translate(model, "out"), X, ONE_HOT, settings={"tasks": 3}, **options)


def test_overrides_freezing_and_threads():
    options = {
        "loss": "sparse_categorical_crossentropy",
        "optimizer": Optimizer("sgd", clip_value=0.1),
        "freeze": "norm",
    }
    assert_same_training(translate(small_network(keras), "out"), IMAGES, LABELS, settings={"tasks": 3}, **options)


def test_a_caffe_set_up_with_targets_of_every_kind():
    side = dense("side", "h", 4, "include { phase: TRAIN } param { lr_mult: 0 } param { lr_mult: 2 decay_mult: 0 }")
    parts = [
        data("y", 5, 4),
        layer("AbsVal", "include { phase: TRAIN }", "y", "positive"),
        layer("BatchNorm", "", "h", "h", "norm"),
        side,
    ]
    parts += [layer("EuclideanLoss", "include { phase: TRAIN }", f"side {t}", f"to_{t}") for t in ("x", "positive")]
    classifier(*parts)
    rules = "base_lr: 0.05 lr_policy: 'poly' power: 1 max_iter: 5 momentum: 0.9 weight_decay: 0.1 clip_gradients: 2"
    targets = {"label": LABELS, "y": normal((10, 4), 1)}
    assert_same_training(
        translate(solver(rules), "out"), X, targets, epochs=None, batch_size=4, validation_data=(X, targets)
    )


@pytest.mark.parametrize(
    ("hidden", "options"),
    [([], {}), pytest.param([layer("BatchNorm", "", "h", "h", "norm")], {"iter_size": 2}, marks=pytest.mark.slow)],
)
def test_data_parallel_training_on_two_executors_matches_one_node(hidden, options, caplog):
    """A batch is split where that is exact. Otherwise each executor gets whole batches."""
    classifier(*hidden)
    translate(solver(), "out")
    options = {"epochs": 2, "batch_size": 5, "seed": 3} | options
    alone, spread = nnlib.load("out", "systemds"), nnlib.load("out", "spark", **two_executors(), tasks=3)
    want = alone.fit(X, LABELS, **options)
    with caplog.at_level(logging.INFO, "nnlib"):
        got = spread.fit(X, LABELS, **options)
    np.testing.assert_allclose(got["loss"], want["loss"], 1e-12)
    for name, value in alone.params.items():
        assert_close(spread.params[name], value, 1e-6)
    assert re.search(rf"ParFor-ESP +[\d.]+ +{2 if hidden else 4}\n", caplog.text)
    assert executors_that_worked() == {"0", "1"}


def test_plain_java_trains_and_its_weights_load_back():
    classifier()
    net, oracle = (nnlib.load(translate(solver(), "my model", force=True)) for _ in range(2))
    np.savetxt("x.csv", X, delimiter=",")
    np.savetxt("y.csv", LABELS)
    script, files = "my model/dml/train.dml", {"weights": "my model/dml/weights", "X": "x.csv", "Y": "y.csv"}
    assert (
        "done" in java(script, **files, trained="new weights", epochs=3, shuffle="FALSE", history="h.csv").splitlines()
    )
    want = oracle.fit(X, LABELS, epochs=3, shuffle=False)
    assert_close(np.loadtxt("h.csv", delimiter=",").T, list(want.values()))
    net.load_weights("new weights")
    assert_close(net.predict(X), oracle.predict(X))
    java("my model/dml/predict.dml", weights="new weights", X="x.csv", Y="scores.csv")
    assert_close(np.loadtxt("scores.csv", delimiter=","), oracle.predict(X))
    np.savetxt("y.csv", LABELS + 1)
    assert "from 0 to 2" in java(script, **files, trained="never")
    assert not Path("never").exists()


def test_an_edited_script_runs_unless_the_set_up_is_changed_twice():
    classifier()
    script = translate(solver(), "out").folder / "dml/train.dml"
    script.write_text(script.read_text().replace("$learning_rate, 0.1", "$learning_rate, 0.02"))
    want = nnlib.load("out").fit(X, LABELS, shuffle=False, learning_rate=0.02)
    assert_close(np.array(nnlib.load("out", "systemds").fit(X, LABELS, shuffle=False)["loss"]), want["loss"])
    with pytest.raises(nnlib.EngineError, match="was edited"):
        nnlib.load("out", "systemds").fit(X, LABELS, optimizer="adam")


@pytest.mark.slow
def test_resuming_with_shuffling_and_dropout():
    classifier(layer("Dropout", "", "h", "h", "drop"))
    whole, broken = (nnlib.load(translate(solver(), "out", force=True), "systemds") for _ in range(2))
    want = whole.fit(X, LABELS, epochs=2, checkpoint="whole")
    nnlib.load("out", "systemds").fit(X, LABELS, epochs=1, checkpoint="broken")
    assert broken.fit(X, LABELS, epochs=2, checkpoint="broken", resume=True) == want
    assert all(np.array_equal(broken.params[name], value) for name, value in whole.params.items())


def test_a_loss_that_is_not_finite_stops_where_the_cpu_does():
    translate(
        net_file(data("x", 1, 4), layer("InnerProduct", "inner_product_param { num_output: 4 bias_term: false }")),
        "out",
    )
    nets, steps = [nnlib.load("out", engine) for engine in ("systemds", "cpu")], []
    for net in nets:
        with pytest.raises(FloatingPointError) as caught:
            net.fit(X, X, epochs=50, loss="mse", optimizer="sgd", learning_rate=1e4)
        steps.append(re.search(r"step (\d+)", str(caught.value))[1])
    assert steps[0] == steps[1]
    assert_close(nets[0].params["y/kernel"], nets[1].params["y/kernel"])


def test_names_stay_text():
    folder = translate(net_named([*AWKWARD_NAMES, "W", "M", "T", "dH", "batch", "result", "flat", "judge"]), "out")
    assert_same_training(
        folder, np.ones((2, 1)), [np.zeros((2, 1))] * (len(AWKWARD_NAMES) + 7), loss="mse", optimizer="sgd"
    )
