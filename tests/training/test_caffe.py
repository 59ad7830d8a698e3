"""Solvers against their published formulas in float64, loss layers against TensorFlow, and the shapes of real nets."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import nnlib
from tests.support.caffe_oracle import data, layer, net_file, weights_file
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.training import LABELS, classifier, dense, solver
from translator import translate

X = normal((10, 4))
Y = normal((10, 2), 1)
POLICIES = {
    "'fixed'": lambda t: 1,
    "'step' gamma: 0.5 stepsize: 3": lambda t: 0.5 ** (t // 3),
    "'exp' gamma: 0.8": lambda t: 0.8**t,
    "'inv' gamma: 0.3 power: 0.75": lambda t: (1 + 0.3 * t) ** -0.75,
    "'multistep' gamma: 0.5 stepvalue: 2 stepvalue: 7": lambda t: 0.5 ** ((t >= 2) + (t >= 7)),
    "'poly' power: 2": lambda t: (1 - t / 10) ** 2,
    "'sigmoid' gamma: -0.7 stepsize: 4": lambda t: 1 / (1 + np.exp(0.7 * (t - 4))),
}


def caffe_step(kind, g, rate, h, v, n):
    """Return the update and both histories, with momentum 0.8, delta 0.01, and 0.7 for the second decay."""
    match kind:
        case "SGD" | "Nesterov":
            new = 0.8 * h + rate * g
            return new if kind == "SGD" else 1.8 * new - 0.8 * h, new, v
        case "AdaGrad" | "RMSProp":
            h = h + g**2 if kind == "AdaGrad" else 0.7 * h + 0.3 * g**2
            return rate * g / (np.sqrt(h) + 0.01), h, v
        case "AdaDelta":
            h = 0.8 * h + 0.2 * g**2
            s = g * np.sqrt((v + 0.01) / (h + 0.01))
            return rate * s, h, 0.8 * v + 0.2 * s**2
    h, v = 0.8 * h + 0.2 * g, 0.7 * v + 0.3 * g**2
    return rate * np.sqrt(1 - 0.7**n) / (1 - 0.8**n) * h / (np.sqrt(v) + 0.01), h, v


@pytest.mark.parametrize(
    ("kind", "policy", "norm"),
    list(zip(["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam", "SGD"], POLICIES, "2121221", strict=True)),
)
def test_solver(kind, policy, norm):
    multipliers = "param { decay_mult: 2 } param { lr_mult: 2 decay_mult: 0 }"
    loss = layer("EuclideanLoss", "loss_weight: 0.5", "fc y", "loss")
    net_file(data("x", 5, 4), data("y", 5, 2), dense("fc", "x", 2, multipliers), loss)
    text = f"type: '{kind}' base_lr: 0.1 lr_policy: {policy} max_iter: 10 iter_size: 2 clip_gradients: 1.5 delta: 0.01"
    text += f" weight_decay: 0.05 regularization_type: 'L{norm}' rms_decay: 0.7 momentum2: 0.7"
    net = translated(solver(text + ("" if kind in ("AdaGrad", "RMSProp") else " momentum: 0.8")))
    w = np.column_stack([net.params["fc/kernel"], net.params["fc/bias"]]).astype(float)
    rates = np.array([1, 1, 1, 1, 2])
    decays = np.array([2, 2, 2, 2, 0])
    inputs = np.column_stack([X, np.ones(10)])
    h = 0
    v = 0
    losses = []
    for t in range(10):
        errors = inputs @ w.T - Y
        losses.append(0.5 * (errors**2).sum() / (2 * 5) / 2)
        g = 0.5 * errors.T @ inputs / 5
        g = g * min(1, 1.5 / np.linalg.norm(g)) / 2 + 0.05 * decays * (w if norm == "2" else np.sign(w))
        change, h, v = caffe_step(kind, g, 0.1 * POLICIES[policy](t) * rates, h, v, t + 1)
        w -= change
    assert_close(np.array(net.fit(X, Y, shuffle=False)["loss"]), losses, 1e-5)
    assert_close(np.column_stack([net.params["fc/kernel"], net.params["fc/bias"]]), w, 1e-5)


def softmax_terms(x, labels):
    terms = tf.nn.sparse_softmax_cross_entropy_with_logits(labels.astype(int), tf.transpose(x, (0, 2, 1)))
    return terms * (labels != 1)


def signs(labels):
    return np.eye(3, dtype="float32")[labels.astype(int)] * 2 - 1


PIXELS = np.array([[0, 1], [2, 2], [1, 0], [0, 2]], "float32")
CLASSES = np.array([0, 2, 1, 2], "float32")
BITS = (normal((4, 3), 2) > 0).astype("float32")
IGNORING = "loss_param {{ ignore_label: 1 {} }}".format


@pytest.mark.parametrize(
    ("kind", "settings", "shape", "target", "oracle"),
    [
        ("SoftmaxWithLoss", IGNORING(""), (3, 2), PIXELS, lambda x, y: softmax_terms(x, y) / 6),
        ("SoftmaxWithLoss", IGNORING("normalization: FULL"), (3, 2), PIXELS, lambda x, y: softmax_terms(x, y) / 8),
        ("SoftmaxWithLoss", IGNORING("normalize: false"), (3, 2), PIXELS, lambda x, y: softmax_terms(x, y) / 4),
        ("SoftmaxWithLoss", IGNORING("normalization: NONE"), (3, 2), PIXELS, softmax_terms),
        ("SigmoidCrossEntropyLoss", "", (3,), BITS, lambda x, y: tf.nn.sigmoid_cross_entropy_with_logits(y, x) / 4),
        ("EuclideanLoss", "", (3,), BITS, lambda x, y: (x - y) ** 2 / 8),
        ("HingeLoss", "", (3,), CLASSES, lambda x, y: tf.nn.relu(1 - signs(y) * x) / 4),
        (
            "HingeLoss",
            "hinge_loss_param { norm: L2 }",
            (3,),
            CLASSES,
            lambda x, y: tf.nn.relu(1 - signs(y) * x) ** 2 / 4,
        ),
        ("MultinomialLogisticLoss", "", (3,), CLASSES, lambda x, y: -tf.math.log(x) * (signs(y) > 0) / 4),
    ],
)
def test_a_loss_layer_as_an_output(kind, settings, shape, target, oracle):
    parts = data("x", 4, *shape), data("y", *target.shape), layer(kind, settings, "x y", "loss")
    net = translated(net_file(*parts), outputs=["loss"])
    x = tf.Variable(abs(normal((4, *shape))) + 0.1)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(oracle(x, target))
    assert_close(net.predict(x, target), loss)
    (dx, dy), _ = net.gradients([x, target], [np.float32(0.5)])
    assert_close(dx, 0.5 * tape.gradient(loss, x))
    assert (dy is None) == (kind != "EuclideanLoss")


def test_the_loss_of_a_hopeless_sample_is_capped_as_caffe_reports_it():
    parts = data("x", 1, 2), data("y", 1), layer("SoftmaxWithLoss", "", "x y", "loss")
    assert translated(net_file(*parts), outputs=["loss"]).predict([[500, 0]], [1]) == pytest.approx(87.3365)


def test_a_siamese_net():
    towers = [dense(f"f{side}", side, 2, "param { name: 'w' } param { name: 'b' }") for side in "ab"]
    loss = layer("ContrastiveLoss", "contrastive_loss_param { margin: 3 }", "fa fb same", "loss")
    net_file(data("pair", 10, 8), data("same", 10), layer("Slice", "", "pair", "a b"), *towers, loss)
    net = translated(solver("base_lr: 0.1 lr_policy: 'fixed'"))
    pairs = normal((10, 8))
    same = np.arange(10) % 2
    w = tf.Variable(net.params["fa/kernel"])
    with tf.GradientTape() as tape:
        distance = tf.norm((pairs[:, :4] - pairs[:, 4:]) @ tf.transpose(w), axis=1)
        want = tf.reduce_sum(tf.where(same == 1, distance, tf.nn.relu(3 - distance)) ** 2) / 20
    assert net.fit(pairs, same)["loss"] == pytest.approx([float(want)])
    assert_close(net.params["fa/kernel"], w - 0.1 * tape.gradient(want, w))


def test_batch_norm_keeps_sums_for_each_pass_whatever_its_lr_mult():
    norm = layer(
        "BatchNorm", "param { lr_mult: 0 } " * 3 + "batch_norm_param { moving_average_fraction: 0.9 }", "x", "n"
    )
    net_file(data("x", 5, 4), data("y", 5, 2), norm, dense("fc", "n", 2), layer("EuclideanLoss", "", "fc y", "loss"))
    net = translated(solver("base_lr: 0.1 lr_policy: 'fixed' iter_size: 2 weight_decay: 0.5"))
    net.fit(X, Y, shuffle=False)
    assert_close(net.params["n/count"], [1.9])
    assert_close(net.params["n/moving_mean"], 0.9 * X[:5].mean(0) + X[5:].mean(0))
    assert_close(net.params["n/moving_variance"], 0.9 * X[:5].var(0, ddof=1) + X[5:].var(0, ddof=1))


def data_layer(rule):
    return layer(
        "MemoryData",
        f"include {{ {rule} }} memory_data_param {{ batch_size: 5 channels: 4 height: 1 width: 1 }}",
        "",
        "x label",
        "data",
    )


def test_each_phase_has_its_own_losses_and_layers():
    in_training = "include { phase: TRAIN }"
    in_test = "include { phase: TEST }"
    parts = [data_layer("phase: TRAIN"), dense("fc", "x", 3), dense("side", "x", 3, in_training)]
    parts += [layer("SoftmaxWithLoss", f"{in_training} loss_weight: 0.3", "side label", "side_loss")]
    parts += [layer("SoftmaxWithLoss", "", "fc label", "loss"), layer("Sigmoid", in_test, "fc", "shown")]
    parts += [layer("Accuracy", f"{in_test} accuracy_param {{ top_k: {k} }}", "fc label", f"top{k}") for k in (1, 2)]
    net_file(*parts)
    net = translated(solver())
    x = X[..., None, None]
    assert (list(net.inputs), list(net.outputs)) == (["x"], ["fc_prob", "shown"])
    chances = net.predict(x)[0]
    rank = (chances > chances[range(10), LABELS][:, None]).sum(1)
    loss = -np.log(chances[range(10), LABELS]).mean()
    assert net.evaluate(x, LABELS) == pytest.approx(
        {"loss": loss, "top1": (rank < 1).mean(), "top2": (rank < 2).mean()}
    )
    before = net.params["side/kernel"]
    first = {k: v[0] for k, v in net.fit(x, LABELS, batch_size=10).items()}
    assert first["fc_prob_loss"] == pytest.approx(loss)
    assert first["loss"] == pytest.approx(loss + 0.3 * first["side_loss"])
    assert not np.array_equal(before, net.params["side/kernel"])


def test_an_autoencoder_whose_test_data_needs_a_stage():
    parts = [data_layer("phase: TRAIN"), data_layer("phase: TEST stage: 'a'"), layer("Flatten", "", "x", "flat")]
    parts += [dense("code", "x", 2), dense("out", "code", 4), layer("SigmoidCrossEntropyLoss", "", "out flat", "loss")]
    net_file(*parts, layer("Sigmoid", "", "out", "image"), layer("EuclideanLoss", "loss_weight: 0", "image flat", "l2"))
    result = translate(solver("base_lr: 0.1 lr_policy: 'fixed' test_state { stage: 'a' } max_iter: 5"), "out")
    assert "the stages ['a']" in result.summary
    net = nnlib.load(result)
    x = (X[..., None, None] > 0).astype("float32")
    with pytest.raises(ValueError, match="own targets"):
        net.fit(x, x)
    error = ((net.predict(x)[0] - x[..., 0, 0]) ** 2).sum() / 20
    assert net.evaluate(x)["image_loss"] == pytest.approx(error)
    history = net.fit(x)
    assert history["loss"] == history["out_loss"] == sorted(history["loss"], reverse=True)
    assert len(history["loss"]) == 3  # five steps, two to an epoch


def test_a_target_that_passes_through_layers_and_a_weight_on_any_top():
    parts = [data("x", 10, 4), data("y", 10, 2), layer("Power", "power_param { scale: 3 }", "y", "scaled")]
    net_file(*parts, dense("fc", "x", 2, "loss_weight: 0.01"), layer("EuclideanLoss", "", "fc scaled", "loss"))
    net = translated(solver())
    y = net.predict(X)
    assert list(net.inputs) == ["x"]
    assert net.fit(X, Y)["loss"] == pytest.approx([((y - 3 * Y) ** 2).sum() / 20 + 0.01 * y.sum()])


def test_the_spellings_of_systemml():
    """A bottom that names a layer, and a loss without its labels."""
    net_file(
        data_layer("phase: TRAIN"), dense("fc", "data", 3), layer("SoftmaxWithLoss", "", "fc", "loss"), path="net.proto"
    )
    net = translated(solver(net="net.proto", path="solver.proto"))
    first, *_, last = net.fit(X[..., None, None], LABELS, epochs=9)["loss"]
    assert last < first


def test_where_the_net_comes_from():
    want = translated(classifier(), solver=solver(net="absent.prototxt")).fit(X, LABELS)
    assert_names(refusal("solver.prototxt"), "absent.prototxt", "--solver")
    text = Path("net.prototxt").read_text()
    rules = "base_lr: 0.1 lr_policy: 'fixed' momentum: 0.9"
    Path("project/models").mkdir(parents=True)
    Path("net.prototxt").rename("project/net.prototxt")
    for named in (
        "net: 'net.prototxt'",
        f"net_param {{ {text} }}",
        "train_net: '../net.prototxt' test_net: 'net.prototxt'",
    ):
        path = solver(f"\ufeff# café\r\n{named}\r\n{rules}", None, "project/models/solver.prototxt")
        assert translated(path).fit(X, LABELS) == want


@pytest.mark.parametrize(
    ("rules", "word", "override"),
    [
        ("base_lr: 0.1 lr_policy: 'plateau'", "plateau", {"schedule": "constant"}),
        ("base_lr: 0.1 lr_policy: 'step' gamma: 0.1", "stepsize", {"learning_rate": 0.1}),
        ("base_lr: 0.1 lr_policy: 'fixed' type: 'LARS'", "LARS", {"optimizer": "sgd"}),
        ("base_lr: 0.1 lr_policy: 'fixed' type: 'AdaGrad' momentum: 0.9", "momentum", {"optimizer": "adagrad"}),
        ("base_lr: 0.1 lr_policy: 'fixed' rampup_interval: 5", "rampup_interval", {"ignore": ["solver"]}),
    ],
)
def test_a_solver_that_cannot_be_honoured_warns_then_refuses(rules, word, override):
    classifier()
    result = translate(solver(rules), "out")
    assert word in result.warnings[0]
    with pytest.raises(ValueError, match=word):
        nnlib.load(result).fit(X, LABELS)
    assert len(nnlib.load(result).fit(X, LABELS, **override)["loss"]) == 1


def test_a_loss_that_cannot_be_honoured_leaves_predicting_alone():
    net_file(data("x", 5, 4), data("label", 5), dense("fc", "x", 3), layer("InfogainLoss", "", "fc label", "loss"))
    result = translate(solver(), "out")
    net = nnlib.load(result)
    assert "InfogainLoss" in result.warnings[0]
    assert net.predict(X).shape == (10, 3)
    with pytest.raises(ValueError, match="InfogainLoss"):
        net.fit(X, LABELS)
    assert net.fit(X, LABELS, loss=nnlib.Loss("sparse_categorical_crossentropy", from_logits=True))["loss"][0] > 0


def test_a_measure_along_an_axis_that_its_scores_lack_leaves_predicting_alone():
    classifier(layer("Accuracy", "accuracy_param { axis: 2 }", "h label", "top"))
    assert_names(translate("net.prototxt").warnings[0], "Training will be refused", "axis is 2")


def test_multipliers_come_from_the_train_net():
    layers = [
        dense("fc", "x", 2, f"include {{ phase: {p} }} param {{ lr_mult: {m} }}")
        for p, m in [("TEST", 0), ("TRAIN", 3)]
    ]
    net_file(data("x", 10, 4), data("y", 10, 2), *layers, layer("EuclideanLoss", "", "y fc", "loss"))
    net = translated(solver("base_lr: 0.1 lr_policy: 'fixed'"))
    assert (list(net.inputs), list(net.outputs)) == (["x"], ["fc"])  # although the target is the first bottom
    before = net.params["fc/kernel"]
    net.fit(X, Y)
    assert_close(net.params["fc/kernel"], before - 0.3 * (X @ before.T - Y).T @ X / 10)


def test_max_iter_steps_wrap_around_the_data():
    classifier()
    net = translated(solver("base_lr: 0.1 lr_policy: 'fixed' max_iter: 6"))
    rows = np.arange(6 * 4) % 10
    unrolled = nnlib.load("out")
    net.fit(X, LABELS, batch_size=4, shuffle=False)
    unrolled.fit(X[rows], LABELS[rows], epochs=1, batch_size=4, shuffle=False)
    assert_close(net.params["h/kernel"], unrolled.params["h/kernel"], 1e-6)


def test_a_new_head():
    weights = weights_file({"h": [normal((6, 4)), normal(6)], "fc": [normal((1000, 6)), normal(1000)]})
    assert "--skip-weights" in refusal(classifier(), weights=weights)
    assert "'fc'" in refusal("net.prototxt", weights=weights, skip_weights=["fcc"])
    result = translate("net.prototxt", "out", weights=weights, skip_weights={"fc": 7})
    assert (result.warnings, nnlib.load(result).outputs) == ((), {"fc_prob": (None, 7)})
    assert np.array_equal(nnlib.load(result).params["h/kernel"], normal((6, 4)))
