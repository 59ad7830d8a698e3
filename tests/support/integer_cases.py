"""Keras models of integer arithmetic, whose results stay below 2^53 on SMALL and LARGE."""

import numpy as np
import tensorflow as tf

from tests.support.keras_oracle import keras

SMALL = np.array([[-7, 4093], [12, 0]])
LARGE = np.array([[2**24 + 1, 123456789]])


def functions(x):
    return keras.ops if isinstance(x, keras.KerasTensor) else tf


def cast(x, dtype):
    return functions(x).cast(x, dtype)


def total(x):
    return keras.ops.sum(x, axis=1) if isinstance(x, keras.KerasTensor) else tf.reduce_sum(x, axis=1)


def model_of(k, function, dtype="int64"):
    x = k.Input((2,), dtype=dtype, name="ids")
    return k.Model(x, function(x))


EXACT = {
    "mod": lambda k, x: x % 10,
    "negative divisor": lambda k, x: x % -1000 + x // -7,
    "floor division": lambda k, x: x // 10,
    "difference": lambda k, x: cast(x[:, :1] - x[:, 1:] + 106679572, "float32"),
    "comparison": lambda k, x: x[:, :1] > x[:, 1:],
    "equality": lambda k, x: functions(x).equal(x, 2**24) | functions(x).equal(x, 123456789),
    "moves": lambda k, x: k.layers.Concatenate()([x[:, ::-1], k.layers.Flatten()(k.layers.RepeatVector(2)(x))]),
    "after a cast": lambda k, x: cast(x, "int32") % 7,
    "product": lambda k, x: x * 4099 % 1000003,
    "square": lambda k, x: (x % 2**26) ** 2 + 1,
    "merge layers": lambda k, x: k.layers.Maximum()([k.layers.Multiply()([x, x % 1000]) // 3, x]),
    "large constants": lambda k, x: (x - 20000001 + np.array([1, -(2**40) - 1])) % 1000000007,
    "from a float": lambda k, x: cast(cast(x % 5000, "float32") * 2.0**20, "int64") // 3 + x,
    "sum": lambda k, x: total(abs(x)),
    "position": lambda k, x: functions(x).argmax(x % 5 + 2**30, axis=1),
    "choice": lambda k, x: functions(x).where(x > 2**24 + 1, x, -x),
}
