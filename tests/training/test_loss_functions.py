"""A loss that the user writes with nnlib's layers, beside the same one in Keras."""

import numpy as np
import pytest

import nnlib as nn
from tests.support.compare import assert_close, normal, translated
from tests.support.keras_oracle import chain, keras, randomize, saved
from tests.support.training import compile_model

ops = keras.ops
X, Y = normal((10, 4)), normal((10, 3), 1)
WEIGHTS = np.arange(10, dtype="float32") % 3


def pinball(y_true, y_pred):
    error = y_true - y_pred
    return nn.maximum(0.9 * error, -0.1 * error)


def soft_overlap(y_true, y_pred):
    chances = nn.softmax(y_pred)
    shared = nn.reduce(chances * abs(y_true), kind="sum")
    return 1 - shared / nn.reduce(chances**2 + y_true**2, kind="sum")


def output_first(output, target, *, power=4):
    return (nn.tanh(output) - 2 * target) ** power / 20


IN_KERAS = {
    pinball: lambda y, p: ops.mean(ops.maximum(0.9 * (y - p), -0.1 * (y - p)), -1),
    soft_overlap: lambda y, p: 1 - ops.sum(ops.softmax(p) * abs(y), 1) / ops.sum(ops.softmax(p) ** 2 + y**2, 1),
    output_first: lambda y, p: ops.mean((ops.tanh(p) - 2 * y) ** 4 / 20, -1),
}


def regressor(units=3):
    return randomize(chain(keras, (4,), keras.layers.Dense(5, "tanh"), keras.layers.Dense(units)))


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("loss", IN_KERAS)
def test_ten_steps(loss, weights):
    model = regressor()
    net = translated(saved(model))
    options = {"epochs": 5, "batch_size": 6, "shuffle": False, "sample_weight": weights}
    got = net.fit(X, Y, loss=loss, optimizer="sgd", learning_rate=0.05, **options)
    want = compile_model(model, IN_KERAS[loss]).fit(X, Y, verbose=0, **options).history
    assert_close(np.array(got["loss"]), want["loss"])
    assert_close(net.predict(X), model(X))


def test_a_flat_target_is_not_broadcast():
    net = translated(saved(regressor(1)))
    got = net.evaluate(X, Y[:, 0], loss=nn.Loss(lambda y, p: (y - p) ** 2, weight=2))
    assert got["loss"] == pytest.approx(2 * ((net.predict(X)[:, 0] - Y[:, 0]) ** 2).mean(), 1e-5)


def test_class_numbers_work_and_are_never_broadcast_across_samples():
    def crossentropy(labels, y_pred):
        return -nn.reduce(nn.log_softmax(y_pred) * nn.one_hot(labels, depth=3), kind="sum")

    net = translated(saved(regressor()))
    labels = Y.argmax(1)
    want = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, net.predict(X))
    assert net.evaluate(X, labels, loss=crossentropy)["loss"] == pytest.approx(float(want), 1e-5)
    for loss, y in (crossentropy, labels[:, None]), (pinball, labels):
        with pytest.raises(ValueError, match="would mix up the samples"):
            net.evaluate(X[:3], y[:3], loss=loss)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, p: np.square(y - p), "cannot be a loss.*NumPy"),
        (lambda y, p: y * 2, "no gradient"),
        (lambda p: p, r"must take \(y_true, y_pred\)"),
        (keras.losses.mean_squared_error, "plain function of nnlib's layers"),
        (keras.losses.Huber(), "plain function of nnlib's layers"),
    ],
)
def test_what_cannot_be_traced_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        translated(saved(regressor())).fit(X, Y, loss=loss, optimizer="sgd")
