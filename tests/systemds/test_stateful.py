"""A stateful model on SystemDS, against the CPU engine."""

import numpy as np

import nnlib
from tests.support.compare import assert_close
from tests.support.keras_oracle import keras, saved
from tests.support.stateful import X, Y, regressor
from translator import translate


def test_states_are_carried_through_every_script():
    translate(saved(regressor(keras), "model.keras"), "out")
    results = []
    for engine in "systemds", "cpu":
        net = nnlib.load("out", engine)
        y = net.predict(X)
        (dx,), _ = net.gradients([X[:2]], [Y[:2]])
        history = net.fit(X, Y, epochs=2, iter_size=2, validation_data=(X[:4], Y[:4]))
        measures = [*history["loss"], *history["val_loss"], net.evaluate(X, Y)["loss"]]
        results.append([y, dx, np.array(measures), net.predict(X[:2])])
    for got, want in zip(*results, strict=True):
        assert_close(got, want)
