"""Every loss under every reduction, and the metrics beside it: the values and the step, against both Kerases."""

import numpy as np
import pytest

import nnlib
from tests.support.compare import assert_names, normal, translated
from tests.support.keras_oracle import KERASES, both, chain, formats, keras, randomize, saved, tf_keras, written_by
from tests.support.training import assert_trains_alike
from translator import translate

X = normal((8, 5, 2))
LABELS = np.arange(40).reshape(8, 5) % 7 % 3
ONE_HOT = np.eye(3, dtype="float32")[LABELS]
ALONG_STEPS = np.eye(5, dtype="float32")[LABELS[:, :3]].swapaxes(1, 2)
VALUES = normal((8, 5, 3), 1)
LOSSES = {
    "binary along an axis": ("BinaryCrossentropy", {"axis": 1}, "sigmoid", ONE_HOT),
    "ignoring a class": ("SparseCategoricalCrossentropy", {"ignore_class": 1}, "softmax", LABELS),
    "ignoring padding": ("SparseCategoricalCrossentropy", {"ignore_class": -1}, "softmax", LABELS - 1),
    "categorical along an axis": ("CategoricalCrossentropy", {"axis": 1, "from_logits": True}, None, ALONG_STEPS),
    "squared error": ("MeanSquaredError", {}, None, VALUES),
    "binary": ("BinaryCrossentropy", {"from_logits": True, "label_smoothing": 0.2}, None, ONE_HOT),
    "binary along the batch": ("BinaryCrossentropy", {"axis": 0}, "sigmoid", ONE_HOT),
    "binary along two axes": ("BinaryCrossentropy", {"axis": [1, 2]}, "sigmoid", ONE_HOT),
    "binary along all axes": ("BinaryCrossentropy", {"axis": None}, "sigmoid", ONE_HOT),
    "categorical": ("CategoricalCrossentropy", {}, "softmax", ONE_HOT),
    "smoothed along an axis": ("CategoricalCrossentropy", {"axis": 1, "label_smoothing": 0.2}, "softplus", ALONG_STEPS),
    "across its softmax": ("CategoricalCrossentropy", {"axis": 1}, "softmax", ALONG_STEPS),
    "sparse": ("SparseCategoricalCrossentropy", {"from_logits": True}, None, LABELS),
    "absolute error": ("MeanAbsoluteError", {}, None, VALUES),
    "huber": ("Huber", {"delta": 0.4}, None, VALUES),
    "hinge": ("Hinge", {}, None, ONE_HOT),
    "squared hinge": ("SquaredHinge", {}, None, ONE_HOT),
    "divergence": ("KLDivergence", {}, "softmax", ONE_HOT * 0.7 + 0.1),
}
REDUCTIONS = {
    "keras3": [None, "sum", "none", "sum_over_batch_size", "mean", "mean_with_sample_weight"],
    "tf_keras": ["none", "sum", "auto", "sum_over_batch_size"],
}


def compile_model(k, loss, activation=None, layers=(), **options):
    model = randomize(chain(k, X.shape[1:], k.layers.Dense(3, activation), *layers))
    model.compile(k.optimizers.SGD(0.02), loss, run_eagerly=True, **options)
    return model


def warnings_of(path):
    return translate(path, "warned", force=True, target="python").warnings


@pytest.mark.parametrize(
    ("name", "case", "reduction"),
    [
        pytest.param(name, case, reduction, marks=pytest.mark.slow if row >= 3 or column >= 2 else ())
        for name, reductions in REDUCTIONS.items()
        for row, case in enumerate(LOSSES)
        for column, reduction in enumerate(reductions)
    ],
)
def test_every_loss_under_every_reduction(name, case, reduction):
    k = KERASES[name]
    kind, options, activation, y = LOSSES[case]
    model = compile_model(k, getattr(k.losses, kind)(reduction=reduction, **options), activation, metrics=["accuracy"])
    # Over an epoch, tf.keras weights each batch's unreduced loss by the square of its size.
    batch_size = 4 if k is tf_keras and reduction == "none" else 5
    _, history = assert_trains_alike(model, X, y, "model.keras", epochs=2, batch_size=batch_size)
    assert list(history) == ["loss", "accuracy"]


@both
@formats
def test_each_output_reports_its_own_loss_and_metrics(k, path):
    x = k.Input((None, 2))
    model = randomize(k.Model(x, [k.layers.Dense(3, "softmax", name=name)(x) for name in "ab"]))
    losses = [k.losses.MeanSquaredError(reduction="sum"), k.losses.SparseCategoricalCrossentropy(ignore_class=-1)]
    metrics = {"a": [k.metrics.BinaryAccuracy(threshold=0.3)], "b": [k.metrics.SparseTopKCategoricalAccuracy(2)]}
    weighted = {"a": ["accuracy"], "b": ["accuracy"]}
    model.compile("sgd", losses, metrics=metrics, weighted_metrics=weighted, run_eagerly=True)
    want = model.evaluate(X, [ONE_HOT, LABELS - 1], verbose=0, return_dict=True)
    assert translated(saved(model, path)).evaluate(X, [ONE_HOT, LABELS - 1]) == pytest.approx(want, 1e-4)


@both
def test_accuracy_looks_along_the_last_axis_whatever_the_softmax_does(k):
    metrics = ["accuracy", k.metrics.TopKCategoricalAccuracy(2)]
    loss = k.losses.CategoricalCrossentropy(axis=1)
    layers = [k.layers.Softmax(1)]
    model = compile_model(k, loss, layers=layers, metrics=metrics, weighted_metrics=["accuracy"])
    want = model.evaluate(X, ALONG_STEPS, verbose=0, return_dict=True)
    assert translated(saved(model, "model.keras")).evaluate(X, ALONG_STEPS) == pytest.approx(want, 1e-4)


@both
@formats
def test_metrics_that_are_not_computed_are_named(k, path):
    metrics = ["accuracy", k.metrics.AUC(thresholds=[0.1, 0.2], name="area"), k.metrics.CosineSimilarity("angle")]
    weighted = [k.metrics.RecallAtPrecision(0.5, name="found")]
    model = compile_model(k, "bce", "sigmoid", metrics=metrics, weighted_metrics=weighted)
    (warning,) = warnings_of(saved(model, path))
    assert warning.endswith("do not compute these of the file's metrics: 'area', 'angle', 'found'")


def test_unreduced_losses_of_one_shape_add_up_and_others_are_refused():
    x = keras.Input(X.shape[1:])
    model = randomize(keras.Model(x, [keras.layers.Dense(3, name=name)(x) for name in "ab"]))
    unreduced = keras.losses.MeanSquaredError(reduction=None)
    model.compile(keras.optimizers.SGD(0.01), [unreduced, keras.losses.Huber(reduction=None)], run_eagerly=True)
    assert_trains_alike(model, X, [VALUES, ONE_HOT], "model.keras", epochs=2)
    model.compile("sgd", [unreduced, "mae"])
    with pytest.raises(ValueError, match="reduction None beside"):
        translated(saved(model, "model.keras")).fit(X, [VALUES, ONE_HOT])


def test_a_target_whose_shape_changes_keras_s_sum_is_refused():
    model = compile_model(keras, keras.losses.MeanSquaredError(reduction="sum"), layers=[keras.layers.Dense(1)])
    net = translated(saved(model))
    y = VALUES[..., :1]
    assert net.evaluate(X, y)["loss"] == pytest.approx(model.evaluate(X, y, verbose=0), 1e-4)
    assert net.evaluate(X, y)["loss"] == pytest.approx(5 * model.evaluate(X, y[..., 0], verbose=0), 1e-4)
    with pytest.raises(ValueError, match="must have all the axes"):
        net.evaluate(X, y[..., 0])


def test_smoothing_along_an_axis_is_refused_where_keras_counted_the_last():
    path = saved(compile_model(tf_keras, tf_keras.losses.CategoricalCrossentropy(True, 0.2, axis=1)))
    assert_names(warnings_of(written_by("2.12.0", path))[0], "label_smoothing", "last axis")


def test_a_repr_shows_only_the_given_options_and_mean_axes_are_checked():
    assert repr(nnlib.Loss("mse", reduction="sum")) == "Loss('mean_squared_error', reduction='sum')"
    with pytest.raises(ValueError, match=r"mean_axes is \[3\]"):
        translated(saved(compile_model(keras, "mse"))).evaluate(X, VALUES, loss=nnlib.Loss("mse", mean_axes=3))


def test_metrics_of_one_name_are_numbered_and_keep_their_released_keys():
    metrics = [keras.metrics.TopKCategoricalAccuracy(k, name="top") for k in (1, 2, 3)]
    weighted = [keras.metrics.BinaryAccuracy(name="top", threshold=threshold) for threshold in (0.2, 0.8)]
    model = compile_model(keras, "mse", "softmax", metrics=metrics, weighted_metrics=weighted)
    want = model.evaluate(X, ONE_HOT, verbose=0, return_dict=True)
    assert set(want) == {"loss", "top", "top_1", "top_2", "weighted_top", "weighted_top_1"}
    want |= {"top_": want["top_1"], "top__": want["top_2"]}
    assert translated(saved(model, "model.keras")).evaluate(X, ONE_HOT) == pytest.approx(want, 1e-4)


def test_a_metric_that_is_left_out_keeps_its_name():
    model = compile_model(
        keras,
        "bce",
        "sigmoid",
        metrics=[keras.metrics.RecallAtPrecision(0.5, name="m"), keras.metrics.BinaryAccuracy("m")],
    )
    want = model.evaluate(X, ONE_HOT, verbose=0, return_dict=True)
    del want["m"]
    assert translated(saved(model, "model.keras")).evaluate(X, ONE_HOT) == pytest.approx(want, 1e-4)


@both
@formats
def test_acc_is_not_renamed_to_another_metric_s_name(k, path):
    model = compile_model(k, "bce", "sigmoid", metrics=["acc", k.metrics.BinaryAccuracy("accuracy")])
    want = model.evaluate(X, ONE_HOT, verbose=0, return_dict=True)
    assert translated(saved(model, path)).evaluate(X, ONE_HOT) == pytest.approx(want, 1e-4)


@pytest.mark.parametrize("function", ["binary_accuracy", "top_k_categorical_accuracy"])
def test_a_wrapper_named_acc_computes_its_saved_function(function):
    metric = tf_keras.metrics.MeanMetricWrapper(getattr(tf_keras.metrics, function), name="acc")
    model = compile_model(tf_keras, "bce", layers=[tf_keras.layers.Dense(7, "sigmoid")], metrics=[metric])
    y = np.eye(7, dtype="float32")[LABELS]
    want = model.evaluate(X, y, verbose=0, return_dict=True)
    assert translated(saved(model)).evaluate(X, y) == pytest.approx(want, 1e-4)
