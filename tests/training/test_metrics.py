"""Metrics beyond accuracy, over epochs of uneven batches, beside Keras."""

import numpy as np
import pytest

import nnlib
from nnlib import Metric
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.command import command
from tests.support.compare import assert_names, normal, translated
from tests.support.keras_oracle import both, chain, each_format_once, keras, randomize, saved, tf_keras
from tests.support.training import assert_trains_alike, compile_model, dense
from translator import translate

X = normal((22, 4, 2))
VALUES = normal((22, 4, 3), 1)
LABELS = VALUES.argmax(-1)
ONE_HOT = np.eye(3, dtype="float32")[LABELS]
WEIGHTS = np.arange(22, dtype="float32") % 3 + 0.5
CASES = {
    "errors": lambda m: (
        None,
        "mse",
        VALUES,
        ["mae", "mse", "mape", "msle", m.RootMeanSquaredError(), m.LogCoshError()],
    ),
    "decisions": lambda m: (
        "sigmoid",
        "binary_crossentropy",
        ONE_HOT,
        [
            *(m.Precision(), m.Recall(0.4), m.Precision(top_k=2, name="of_two"), m.Recall(class_id=1, name="of_one")),
            *(m.TruePositives(), m.TrueNegatives(0.3), m.FalsePositives(), m.FalseNegatives()),
            *(m.AUC(), m.AUC(20, curve="PR", name="pr"), m.BinaryIoU(threshold=0.4), "binary_crossentropy"),
        ],
    ),
    "logits": lambda m: (None, "mse", ONE_HOT, [m.AUC(from_logits=True), m.Precision(0.0)]),
    "classes": lambda m: (
        "softmax",
        "sparse_categorical_crossentropy",
        LABELS,
        [m.MeanIoU(3, sparse_y_pred=False), m.IoU(3, [0, 2], sparse_y_pred=False, ignore_class=1), "accuracy"],
    ),
    "one-hot classes": lambda m: (
        "softmax",
        "categorical_crossentropy",
        ONE_HOT,
        [m.OneHotMeanIoU(3), m.OneHotIoU(3, [1]), m.CategoricalCrossentropy(), m.KLDivergence()],
    ),
}


def steps_model(k, activation):
    return randomize(chain(k, X.shape[1:], k.layers.Dense(3, activation)))


def assert_reports_alike(model, x, y, path="model.keras", **options):
    _, history = assert_trains_alike(model, x, y, path, epochs=3, batch_size=5, validation_split=0.25, **options)
    assert model.history.history.keys() <= history.keys()


@each_format_once
@pytest.mark.parametrize("case", CASES)
def test_metrics(k, path, case):
    activation, loss, y, metrics = CASES[case](k.metrics)
    assert_reports_alike(compile_model(steps_model(k, activation), loss, metrics=metrics), X, y, path)


@both
@pytest.mark.parametrize("case", ["errors", "decisions", "one-hot classes"])
def test_only_weighted_metrics_heed_the_samples_weights(k, case):
    activation, loss, y, metrics = CASES[case](k.metrics)
    # Keras's BinaryIoU takes a weight only for each cell, and Keras 3's other IoUs only whole numbers.
    first, *others = (metric for metric in metrics if not isinstance(metric, k.metrics.BinaryIoU))
    model = compile_model(steps_model(k, activation), loss, metrics=[first], weighted_metrics=others)
    weights = np.outer(WEIGHTS, [2, 4, 0, 2] if "classes" in case else [1, 2, 0, 1]).astype("float32")
    assert_reports_alike(model, X, y, sample_weight=weights)


@both
def test_the_area_of_each_label(k):
    model = chain(k, X.shape[1:], k.layers.Flatten(), k.layers.Dense(3, "sigmoid"))
    model = compile_model(randomize(model), "mse", metrics=[k.metrics.AUC(multi_label=True, num_labels=3)])
    assert_reports_alike(model, X, ONE_HOT[:, 0])


@each_format_once
@pytest.mark.parametrize("first_loss", ["mse", None])
def test_the_keys_of_several_outputs(k, path, first_loss):
    x = k.Input(X.shape[1:])
    model = randomize(k.Model(x, [k.layers.Dense(3, "sigmoid", name=name)(x) for name in "ab"]))
    metrics = [k.metrics.AUC(name="auc"), k.metrics.Precision(name="b_p"), k.metrics.BinaryAccuracy(name="hits")]
    compile_model(model, [first_loss, "bce"], metrics={"b": metrics})
    got = translated(saved(model, path)).evaluate(X, [ONE_HOT] * 2 if first_loss else ONE_HOT)
    want = model.evaluate(X, [ONE_HOT] * 2, verbose=0, return_dict=True)
    for name in "b_auc", "b_b_p", "b_hits":
        assert got[name] == pytest.approx(want[name], 1e-5)
    if k is keras and not first_loss:
        assert got["hits"] == got["b_hits"]  # the released key


def precision(y_true, y_pred):
    return tf_keras.backend.mean(y_true * y_pred)


def test_a_users_function_does_not_pass_for_the_class_of_that_name():
    model = compile_model(steps_model(tf_keras, "sigmoid"), "mse", metrics=[precision])
    (warning,) = translate(saved(model), "out", target="python").warnings
    assert_names(warning, "precision")
    assert list(nnlib.load("out").evaluate(X, ONE_HOT)) == ["loss"]


def test_metrics_from_the_argument_and_from_the_flag():
    model = steps_model(keras, "sigmoid")
    net = translated(saved(model))
    metrics = ["auc", keras.metrics.Recall(0.3, name="recall"), keras.metrics.BinaryAccuracy("accuracy")]
    want = compile_model(model, "bce", metrics=metrics).evaluate(X, ONE_HOT, verbose=0, return_dict=True)
    chosen = ["auc", Metric("recall", threshold=0.3), "accuracy"]
    assert net.evaluate(X, ONE_HOT, batch_size=4, loss="binary_crossentropy", metrics=chosen) == pytest.approx(
        want, 1e-5
    )

    np.save("x.npy", X)
    np.save("y.npy", ONE_HOT)
    flags = ["--loss", "binary_crossentropy", "--metric", "auc", "--metric", "recall,threshold=0.3"]
    assert_names(
        command("evaluate", "x.npy", "y.npy", *flags).output, *(f"{n} {want[n]:.4g}" for n in ("auc", "recall"))
    )


def test_an_overlap_skips_the_padding_that_the_loss_ignores():
    loss = keras.losses.SparseCategoricalCrossentropy(ignore_class=255)
    metric = keras.metrics.MeanIoU(3, sparse_y_pred=False)
    model = compile_model(steps_model(keras, "softmax"), loss, metrics=[metric])
    assert_reports_alike(model, X, np.where(np.arange(4) == 2, 255, LABELS))


@pytest.mark.parametrize(("kind", "y"), [("SoftmaxWithLoss", LABELS[:, 0]), ("SigmoidCrossEntropyLoss", ONE_HOT[:, 0])])
def test_a_metric_takes_the_target_and_the_logits_of_a_caffe_loss(kind, y):
    net = translated(
        net_file(
            data("x", 5, 2), data("label", 5, *y.shape[1:]), dense("fc", "x", 3), layer(kind, "", "fc label", "loss")
        )
    )
    scores = X[:, 0] @ net.params["fc/kernel"].T
    if kind == "SoftmaxWithLoss":
        metrics = {"mean_iou": keras.metrics.MeanIoU(3, sparse_y_pred=False)}
    else:
        metrics = {"auc": keras.metrics.AUC(from_logits=True), "recall": keras.metrics.Recall(0.0)}
    got = net.evaluate(X[:, 0], y, metrics=list(metrics))
    for name, metric in metrics.items():
        assert got[name] == pytest.approx(float(metric(y, scores)), 1e-5)


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (Metric("auc", of="b"), "needs a target for 'b', which has no loss"),
        ({"a": ["auc"]}, r"nnlib.Metric\('auc', of=OUTPUT\)"),
        ("accuracy", "no accuracy goes with this loss"),
        ("f1", "there is no metric 'f1'"),
    ],
)
def test_a_metric_that_cannot_be_computed_is_refused(metrics, message):
    x = keras.Input(X.shape[1:])
    net = translated(saved(keras.Model(x, [keras.layers.Dense(3, name=name)(x) for name in "ab"])))
    with pytest.raises(ValueError, match=message):
        net.evaluate(X, VALUES, loss={"a": "mse"}, metrics=metrics)


def test_an_accuracy_keeps_its_released_key_beside_an_output_without_a_loss():
    x = keras.Input(X.shape[1:])
    net = translated(saved(keras.Model(x, [keras.layers.Dense(3, name=name)(x) for name in "ab"])))
    got = net.evaluate(X, ONE_HOT, loss={"a": "mse"}, metrics=Metric("categorical_accuracy"))
    assert got["a_accuracy"] == pytest.approx((net.predict(X)[0].argmax(-1) == LABELS).mean())


def test_the_counts_of_half_an_epoch_survive_a_checkpoint(monkeypatch):
    saved(compile_model(steps_model(keras, "sigmoid"), "bce", "nadam", metrics=["auc", "mae"]))
    options = {"epochs": 2, "batch_size": 5, "sample_weight": WEIGHTS}
    want = translated("model.h5").fit(X, ONE_HOT, **options)

    def interrupt(self, label, position, *rest):
        if position == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("nnlib.training.logger.ProgressLogger.log_step", interrupt)
        with pytest.raises(KeyboardInterrupt):
            nnlib.load("out").fit(X, ONE_HOT, checkpoint="run", checkpoint_every=1, **options)
    assert nnlib.load("out").fit(X, ONE_HOT, checkpoint="run", resume=True, **options) == want
