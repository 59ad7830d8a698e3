"""Stateful Keras models with batches of two, and data for three such batches."""

import numpy as np

from tests.support.compare import normal
from tests.support.keras_oracle import randomize

SOFT = "softsign"  # with tanh, tf_keras traces a second version for cuDNN, which takes seconds
X = normal((6, 3, 2))
Y = normal((6, 1), 1)
LETTERS = np.array(list("abcacbxbbacacbaabc")).reshape(6, 3)


def regressor(k):
    layers = [
        k.layers.LSTM(3, SOFT, stateful=True, return_sequences=True, name="lstm"),
        k.layers.GRU(2, SOFT, stateful=True, name="gru"),
        k.layers.Dense(1, name="y"),
    ]
    model = randomize(k.Sequential([k.Input(batch_shape=(2, 3, 2), name="x"), *layers]))
    model.compile(k.optimizers.SGD(0.1, 0.5), "mse", run_eagerly=True)
    return model


def with_first_state(k):
    x = k.Input(batch_shape=(2, 3, 2))
    first = [k.layers.Dense(2)(k.layers.Flatten()(x)), k.layers.GlobalMaxPooling1D()(x)]
    model = randomize(k.Model(x, k.layers.Dense(1)(k.layers.LSTM(2, SOFT, stateful=True)(x, initial_state=first))))
    model.compile(k.optimizers.SGD(0.1), "mse", run_eagerly=True)
    return model


def behind_a_lookup(k):
    layers = [
        k.layers.StringLookup(vocabulary=list("abc")),
        k.layers.Embedding(4, 2),
        k.layers.SimpleRNN(1, stateful=True),
    ]
    model = randomize(k.Sequential([k.Input(batch_shape=(2, 3), dtype="string"), *layers]))
    model.compile(k.optimizers.SGD(0.1), "mse")
    return model


def in_batches(model, x):
    """Return a list of the outputs, from a call for each batch."""
    results = [model(x[start : start + 2]) for start in range(0, len(x), 2)]
    return [np.concatenate(ys) for ys in zip(*(y if isinstance(y, list) else [y] for y in results), strict=True)]
