"""Seeded text, and comparing models that take it with Keras."""

import random
import string

import numpy as np
import tensorflow as tf

from tests.support.compare import as_list, assert_close

WORDS = [
    "the", "The", "film", "FILM", "was", "wasn't", "good,", "bad!", "ÉTÉ", "été", "İß", "ΣΑΣ", "日本語", "😀", "a-b",
    "x_y", "=1+1", "[UNK]", "42", "\u2019tis", "<br", "/>", "...",
]  # fmt: skip
# Python counts all of these as whitespace, and TensorFlow only the first six.
SPACES = " \t\n\r\v\f\x1c\x1f\x85\xa0\u2003\u2028\u3000"


def sentences(count, seed=0, spaces=SPACES):
    """Common words between odd spaces, among random characters of every plane."""
    rng = random.Random(seed)

    def word():
        if rng.random() < 0.75:
            return rng.choice(WORDS)
        code = rng.choice([rng.randrange(33, 127), rng.randrange(0xA1, 0x2000), rng.randrange(0xE000, 0x110000)])
        return chr(code) + rng.choice(string.printable[:94]) * rng.randrange(3)

    def space():
        return " " if rng.random() < 0.7 else rng.choice(spaces)

    return ["".join(word() + space() for _ in range(rng.randrange(1, 12))) for _ in range(count)]


def column(values):
    return np.array(values, object if isinstance(values[0], str) else None)[:, None]


def adapted(layer, values):
    layer.adapt(tf.constant(values))
    return layer


def model_of(k, layer, *examples):
    """Return a model of one layer or function, with an input like each example."""
    types = ["string" if x.dtype == object else x.dtype.name for x in examples]
    inputs = [
        k.Input(x.shape[1:], dtype=dtype, name=f"x{i}")
        for i, (x, dtype) in enumerate(zip(examples, types, strict=True))
    ]
    inputs = inputs if len(inputs) > 1 else inputs[0]
    return k.Model(inputs, layer(inputs))


def assert_predicts_as(net, function, *inputs):
    """Integers and strings must be the same to the last digit and character."""
    tensors = list(map(tf.constant, inputs))
    wanted = tf.nest.flatten(function(tensors if len(tensors) > 1 else tensors[0]))
    for got, tensor in zip(as_list(net.predict(*inputs)), wanted, strict=True):
        want = (tf.sparse.to_dense(tensor) if isinstance(tensor, tf.SparseTensor) else tensor).numpy()
        if want.dtype.kind == "f":
            assert got.dtype == "float32"
            assert_close(got, want)
        elif want.dtype == object:
            assert got.tolist() == np.vectorize(bytes.decode, [object])(want).tolist()
        else:
            assert got.dtype == "int64"
            np.testing.assert_array_equal(got, want, strict=False)
            assert got.shape == want.shape
