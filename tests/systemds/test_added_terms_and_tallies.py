"""Terms from `add_loss`, and metrics that count over an epoch, with the CPU engine as the oracle."""

import re

import numpy as np
import pytest

import nnlib
from nnlib import Metric
from nnlib.dml import setup_block
from tests.support.compare import normal
from tests.support.dml import assert_same_training
from tests.support.keras_oracle import chain, keras, randomize, tf_keras
from translator import translate

X = normal((14, 4, 2))
LABELS = normal((14, 4, 3), 1).argmax(-1)
ONE_HOT = np.eye(3, dtype="float32")[LABELS]
TALLIES = [
    *("rmse", "precision", "true_positives", "false_negatives", "auc", "categorical_mean_iou"),
    Metric("recall", threshold=0.3, class_id=1),
    Metric("precision", top_k=2, name="of_two"),
    Metric("auc", thresholds=20, precision_recall=True, multi_label=True, from_logits=True, name="pr"),
    Metric("binary_iou", threshold=0.4, classes=[1]),
]
CASES = [
    ("categorical_crossentropy", ONE_HOT, [*TALLIES, "mae"]),
    pytest.param(
        "sparse_categorical_crossentropy", LABELS, [Metric("mean_iou", ignore_label=1)], marks=pytest.mark.slow
    ),
]


def classifier():
    return translate(randomize(chain(keras, X.shape[1:], keras.layers.Dense(3, "softmax"))), "out")


@pytest.mark.parametrize(("loss", "y", "metrics"), CASES)
def test_metrics_that_count(loss, y, metrics):
    options = {"loss": loss, "optimizer": "sgd", "metrics": metrics, "batch_size": 4, "validation_split": 0.3}
    assert_same_training(classifier(), X, y, epochs=2, **options)


@pytest.mark.slow
def test_the_counts_of_several_pieces_add_up(monkeypatch):
    monkeypatch.setattr("nnlib.engines.systemds.staging.PIECE_VALUES", 150)
    options = {"loss": "categorical_crossentropy", "metrics": TALLIES, "batch_size": 4}
    net, oracle = assert_same_training(classifier(), X, ONE_HOT, epochs=1, optimizer="sgd", **options)
    assert net.evaluate(X, ONE_HOT, **options) == pytest.approx(oracle.evaluate(X, ONE_HOT, **options), 1e-4)


@pytest.mark.slow
def test_the_values_that_the_script_prints_by_itself(monkeypatch):
    printed = {}

    def keep_values(line, plan, training, samples):
        printed.update({name: float(value) for name, value in re.findall(r"val_(\w+)=(\S+)", line)})
        return printed

    render = setup_block.render
    monkeypatch.setattr(setup_block, "render", lambda *given: render(*given).replace("$counts", "$not_given"))
    monkeypatch.setattr(setup_block, "parse_measures", keep_values)
    monkeypatch.setattr("nnlib.engines.systemds.trainer.finish_measures", lambda *given: printed)
    folder = classifier()
    options = {"loss": "categorical_crossentropy", "metrics": TALLIES, "batch_size": 4}
    nnlib.load(folder, "systemds").evaluate(X, ONE_HOT, **options)
    want = nnlib.load(folder).evaluate(X, ONE_HOT, **options)
    for name in "true_positives", "false_negatives":
        want[f"{name}_per_sample"] = want.pop(name) / len(X)
    assert printed == pytest.approx(want, 1e-4)


@pytest.mark.parametrize("axis", [None, pytest.param((1, 2), marks=pytest.mark.slow)])
def test_a_term_from_add_loss(axis):
    model = chain(tf_keras, X.shape[1:], tf_keras.layers.Dense(3))
    rebuilt = tf_keras.layers.Dense(2, "sigmoid")(model.output)
    terms = tf_keras.backend.binary_crossentropy(tf_keras.backend.sigmoid(model.input), rebuilt)
    model.add_loss(tf_keras.backend.mean(terms, axis))
    model.add_metric(rebuilt, name="level")
    model.compile("adam")
    assert_same_training(translate(model, "out"), X, None, batch_size=4)
