"""Losses on ratios and overlaps, focal losses and CTC, for ten steps beside Keras."""

import itertools

import numpy as np
import pytest

import nnlib
from nnlib import Loss
from tests.support.compare import assert_close, normal, translated
from tests.support.keras_oracle import both, chain, keras, randomize, saved, tf_keras, written_by
from tests.support.training import assert_trains_alike, compile_model

X = normal((10, 5, 2))
VALUES = normal((10, 5, 3), 1)
ONE_HOT = np.eye(3, dtype="float32")[VALUES.argmax(-1)]
TRANSCRIPTS = np.array([[1, 2, 0], [2, 2, 1], [1, 0, 0], [2, 1, 2], [1, 1, 0]] * 2)


def steps_model(k, activation=None):
    return randomize(chain(k, X.shape[1:], k.layers.Dense(3, activation)))


def loss_of(k, loss):
    return loss if isinstance(loss, str) else getattr(k.losses, loss[0])(**loss[1])


@both
@pytest.mark.parametrize(
    ("loss", "activation", "target"),
    [
        ("log_cosh", None, 3 * VALUES),
        ("mape", "sigmoid", 50 + 30 * abs(VALUES)),
        ("msle", None, 3 * VALUES),
        ("poisson", "softplus", np.round(abs(2 * VALUES))),
        ("cosine_similarity", None, VALUES),
        (("CosineSimilarity", {"axis": 1, "reduction": "sum"}), None, VALUES),
        ("binary_focal_crossentropy", "sigmoid", ONE_HOT),
        (("BinaryFocalCrossentropy", {"apply_class_balancing": True, "alpha": 0.7, "gamma": 1.5}), "sigmoid", ONE_HOT),
        (("BinaryFocalCrossentropy", {"from_logits": True, "label_smoothing": 0.2}), None, ONE_HOT),
        (("CategoricalFocalCrossentropy", {}), "softmax", ONE_HOT),
        (("CategoricalFocalCrossentropy", {"alpha": [0.5, 1, 2], "gamma": 1.5, "from_logits": True}), None, ONE_HOT),
        (("CategoricalFocalCrossentropy", {"label_smoothing": 0.2}), "softplus", ONE_HOT),
    ],
)
def test_loss(k, loss, activation, target):
    assert_trains_alike(compile_model(steps_model(k, activation), loss_of(k, loss)), X, target, "model.keras")


@pytest.mark.parametrize(
    ("loss", "activation", "target"),
    [
        ("dice", "sigmoid", ONE_HOT),
        (("Dice", {"axis": (1, 2)}), "softmax", ONE_HOT),
        (("Dice", {"axis": (0, 1), "reduction": "sum"}), "softmax", ONE_HOT),
        (("Tversky", {"alpha": 0.3, "beta": 0.8}), "sigmoid", ONE_HOT),
        (("Tversky", {"alpha": 0.3, "beta": 0.8, "axis": 1}), "sigmoid", ONE_HOT),
        (("CTC", {}), None, TRANSCRIPTS),
    ],
)
def test_loss_of_keras_3_alone(loss, activation, target):
    model = compile_model(steps_model(keras, activation), loss_of(keras, loss))
    assert_trains_alike(model, X, target, "model.keras", epochs=5, batch_size=6)


WEIGHTED = [
    ("log_cosh", None, VALUES),
    ("mape", "sigmoid", 50 + 30 * abs(VALUES)),
    ("msle", None, 3 * VALUES),
    ("poisson", "softplus", abs(VALUES)),
    ("cosine_similarity", None, VALUES),
    ("binary_focal_crossentropy", "sigmoid", ONE_HOT),
    (("CategoricalFocalCrossentropy", {}), "softmax", ONE_HOT),
]
WEIGHTED_IN_KERAS_3 = [
    (("Dice", {"axis": (1, 2)}), "sigmoid", ONE_HOT),
    (("Tversky", {}), "sigmoid", ONE_HOT),
    (("CTC", {}), None, TRANSCRIPTS),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("k", "loss", "activation", "target"),
    [*((keras, *case) for case in WEIGHTED + WEIGHTED_IN_KERAS_3), *((tf_keras, *case) for case in WEIGHTED)],
)
def test_loss_under_weights(k, loss, activation, target):
    weights = np.arange(10, dtype="float32") % 4
    if loss[0] not in ("Dice", "Tversky", "CTC"):  # the others have a term for each step
        weights = np.outer(weights, X[0, :, 0] ** 2)
    model = compile_model(steps_model(k, activation), loss_of(k, loss))
    assert_trains_alike(model, X, target, "model.keras", sample_weight=weights)


def dice(y_true, y_pred):
    return 1 - tf_keras.backend.mean(y_true * y_pred)


def test_a_function_with_the_name_of_a_later_loss_is_the_users_own():
    net = translated(written_by("2.4.0", saved(compile_model(steps_model(tf_keras, "sigmoid"), dice))))
    with pytest.raises(ValueError, match="dice"):
        net.fit(X, ONE_HOT)


def test_ctc_on_probabilities_is_that_of_ctc_batch_cost():
    labels = np.where(TRANSCRIPTS > 0, TRANSCRIPTS - 1, -1)

    def batch_cost(y_true, y_pred):
        lengths = (labels >= 0).sum(1, keepdims=True)
        return tf_keras.backend.ctc_batch_cost(np.maximum(labels, 0), y_pred, np.full((10, 1), 5), lengths)

    model = steps_model(tf_keras, "softmax")
    net = translated(saved(model))
    loss = Loss("ctc", blank=-1, from_logits=False)
    got = net.fit(X, labels, epochs=10, shuffle=False, loss=loss, optimizer="sgd", learning_rate=0.05)
    want = compile_model(model, batch_cost).fit(X, labels, epochs=10, shuffle=False, verbose=0).history
    assert_close(np.array(got["loss"]), want["loss"])


def collapse(path):
    return [label for label, _ in itertools.groupby(path) if label]


def test_ctc_sums_every_path_that_gives_the_transcript():
    net = translated(saved(steps_model(keras, "softmax")))
    for x, transcript in zip(X, [*TRANSCRIPTS[:5], np.zeros(3)], strict=False):
        (chances,) = net.predict(x[None])
        paths = [
            path for path in itertools.product(range(3), repeat=5) if collapse(path) == [*filter(None, transcript)]
        ]
        want = -np.log(sum(chances[range(5), path].prod() for path in paths))
        got = net.evaluate(x[None], transcript[None], loss=Loss("ctc", from_logits=False))
        assert got["loss"] == pytest.approx(want, 1e-4)


@pytest.mark.parametrize(
    ("transcript", "message"),
    [([1, 0, 2, 0], "follows the blank"), ([1, 1, 1, 1], "needs 7 steps"), ([3, 0, 0, 0], "a label")],
)
def test_a_transcript_that_no_path_gives_is_refused(transcript, message):
    with pytest.raises(ValueError, match=message):
        translated(saved(steps_model(keras))).fit(X[:1], [transcript], loss="ctc", optimizer="sgd")


@pytest.mark.parametrize("blank", [0, -1])
def test_the_greedy_decoder(blank):
    scores = normal((20, 9, 4))
    (want,), _ = keras.ops.ctc_decode(scores, np.full(20, 9), mask_index=blank % 4)
    np.testing.assert_array_equal(nnlib.ctc_greedy_decode(scores, blank=blank), want)
