"""Record Lambdas in an old Keras, and what it computes from them, for test_old_keras.py.

    KERAS_BACKEND=theano THEANO_FLAGS=cxx=,optimizer=None python record_old_keras.py

It needs what ../old_files/make.py does. It writes old_keras/<version>-<backend>.npz, with the architecture of one
model, its input and its outputs. A row that this Keras cannot compute is left out.
"""

from pathlib import Path

import keras
import keras.layers
import keras.models
import numpy as np
from keras import backend as K

THEANO = K.backend() == "theano"
if THEANO:
    import theano.ifelse  # noqa: F401  Keras 1 expects an older Theano, which imported this itself.
else:
    import tensorflow as tf  # noqa: F401

A, B = "x[:, 0]", "x[:, 1]"
ROWS = [
    *(f"K.batch_dot({A}, {B}, {axes})" for axes in ("None", "1", "2", "-1", "(2, 1)", "(1, 2)", "(-1, -2)")),
    *(f"K.batch_dot(x, x * x, {axes})" for axes in ("None", "(3, 3)", "(2, 2)", "(3, 2)")),
    f"K.batch_dot({A}, x[:, 1, 0], (2, 1))",
    f"K.batch_dot({A}, x[:, 1, 0], -1)",
    f"K.batch_dot(x[:, 1, 0], {A}, (1, 1))",
    f"K.batch_dot(x, {A}, (3, 1))",
    "K.batch_dot(x[:, 0, 0], x[:, 1, 0], -1)",
    "K.dot(x, K.variable(np.arange(6).reshape(3, 2)))",
    "K.l2_normalize(x * 1e-4, -1)",
    "K.sqrt(x)",
    "K.round(K.round(x * 2) / 2)",
    "K.hard_sigmoid(x * 2) + K.relu(x, 0.1, 1.0) + K.clip(x, -0.5, 0.5)",
    "K.std(x, 1) + K.var(x, axis=2) + K.mean(K.cast(x > 0, K.floatx()), -1)",
    "K.cast(K.mean(K.argmax(x), 1), 'float32') if K.backend() == 'theano' else 2 * x",
    "K.switch(x[:, 0, :, 0] > 0, x, -x)",
    "K.switch(x[0, 0, 0] > 0, x, -x)",
    "K.tile(x, 2)",
    "K.tile(x, (1, 2))",
    "K.repeat_elements(x, 2, 1)",
    "K.expand_dims(K.squeeze(x[:, :1], 1), -2)",
    "K.spatial_2d_padding(x, (1, 2), 'th')",
    "K.spatial_2d_padding(x, ((1, 0), (0, 2)), 'channels_last')",
    f"K.temporal_padding({A})",
    "K.resize_images(x, 2, 2, 'tf')",
    "K.resize_images(x, 2, 2, 'channels_last', 'bilinear') if K.backend() != 'theano' else 2 * x",
    "K.pool2d(x, (2, 2), (1, 1), 'same', 'channels_last', 'avg')",
    "K.bias_add(x, K.variable([1, 2, 3]), 'channels_first')",
    "K.reshape(x, (x.shape[0], x._keras_shape[1] * 3, -1))",
    "K.reshape(x, (-1, x.get_shape()[1].value, int(x.shape[2]) * 3))",
    "x.dimshuffle(0, 'x', 3, 1, 2).mean(axis=2, keepdims=True).flatten(2).astype('float32')",
    "x[:, :1].dimshuffle((0, 3, 2)).sum(1) + x.max(axis=(1, 2))",
    "tf.image.resize_images(x, (5, 7))",
    "tf.where(x[:, 0, 0, 0] > 0, x, -x)",
]
X = np.random.RandomState(0).standard_normal((3, 3, 3, 3)).astype("float32")


def record():
    x = keras.layers.Input((3, 3, 3))
    outputs = []
    for row in ROWS:
        function = eval(compile(f"lambda x: {row}", "model.py", "eval"))
        try:
            shape = K.function([x], [function(x)])([X])[0].shape
        except Exception:
            continue
        outputs.append(keras.layers.Lambda(function, shape[1:])(x))
    if hasattr(keras.layers, "merge") and callable(keras.layers.merge):
        outputs.append(keras.layers.merge([x, x], lambda p: p[0] - p[1] ** 2, output_shape=(3, 3, 3)))
    model = keras.models.Model(x, outputs)
    results = {f"y{i}": y for i, y in enumerate(K.function([x], outputs)([X]))}
    path = Path("old_keras", f"{keras.__version__}-{K.backend()}.npz")
    np.savez_compressed(path, architecture=model.to_json(), x=X, **results)
    print(path, len(outputs), "of", len(ROWS))


record()
