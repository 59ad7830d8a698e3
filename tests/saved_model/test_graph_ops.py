"""The graph ops that TensorFlow's functions leave in a SavedModel. The rows share one signature, for speed."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.bare_cases import MATRIX, SHAPE, Rows, in_tensorflow, in_windows, v1, with_the_length, with_variables
from tests.support.compare import as_list, assert_close, normal, translated
from tests.support.saved_models import keeps_samples_apart


def assert_same(rows, shape=SHAPE):
    """Compare the outputs, and the gradients of the inputs and the variables."""
    module = Rows(rows)
    net = translated(module.save(shape))
    inputs = [normal((3, *SHAPE), seed) for seed in range(2)]
    tensors = list(map(tf.constant, inputs))
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        outputs = {name: tf.cast(y, "float32") for name, y in module(*tensors).items()}
    for got, (name, want) in zip(as_list(net.predict(*inputs)), outputs.items(), strict=True):
        assert_close(got, want, what=name)
    douts = [normal(y.shape, 100 + i) for i, y in enumerate(outputs.values())]
    sources = [tensors, module.variables]
    want_dinputs, want_grads = tape.gradient(list(outputs.values()), sources, list(map(tf.constant, douts)))
    dinputs, grads = net.gradients(inputs, douts)
    for got, want in zip(dinputs, want_dinputs, strict=True):
        assert_close(got, tf.convert_to_tensor(want), what="an input gradient")
    trained = [(v.name[:-2], want) for v, want in zip(module.variables, want_grads, strict=True) if want is not None]
    for name, want in trained:
        (got,) = (gradient for key, gradient in grads.items() if name in key)
        assert_close(got, tf.convert_to_tensor(want), what=name)


def as_graph_ops_only(x, y):
    image = x[:, :, :, None] * MATRIX[0]
    return [
        *(tf.stop_gradient(v1.image.resize_area(image, (3, 9), align_corners=True)), tf.abs(tf.signal.rfft(x, [8]))),
        *(tf.raw_ops.Inv(x=x * x + 1), tf.debugging.check_numerics(x, "x")),
        tf.raw_ops.BatchMatMulV3(x=x, y=y, Tout="float32", adj_y=True),
        tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(y), x),
        tf.nn.sparse_softmax_cross_entropy_with_logits(tf.argmax(y, -1), x),
        tf.linalg.set_diag(x[:, :, :4], y[:, :, 0]),
    ]


@pytest.mark.slow
def test_every_family():
    assert_same(lambda own, x, y: [in_tensorflow(x, y), as_graph_ops_only(x, y)])


@pytest.mark.parametrize("steps", [None, pytest.param(4, marks=pytest.mark.slow)])
def test_variables_and_sizes(steps):
    assert_same(lambda own, x, y: [with_variables(own, x, y), with_the_length(x, y)], (steps, 6))
    assert keeps_samples_apart()


def test_windows_keep_the_samples_apart():
    assert_same(in_windows)
    assert keeps_samples_apart()


def test_random_draws():
    def rows(own, x, y):
        shape = tf.shape(x)
        return [
            x + tf.random.normal(shape) * 2,
            tf.random.uniform(shape, -1, 3),
            tf.random.uniform(shape, 2, 5, "int32"),
            tf.random.stateless_normal(shape, [1, 2], 1.0),
            tf.random.stateless_uniform(shape, [1, 2]),
            tf.random.stateless_uniform(shape, [1, 2], -3, 0, "int32"),
        ]

    module = Rows(rows)
    ones = np.ones((2000, *SHAPE), "float32")
    for got, want in zip(translated(module.save()).predict(ones, ones), module(ones, ones).values(), strict=True):
        assert (got.mean(), got.std()) == pytest.approx((np.mean(want), np.std(want)), abs=0.07)
