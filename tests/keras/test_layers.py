"""Each Keras layer against TensorFlow, in both Kerases."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.compare import assert_close, normal, translated
from tests.support.keras_oracle import (
    KERASES,
    assert_matches,
    both,
    chain,
    formats,
    keras,
    randomize,
    saved,
    tf_keras,
)

LINE, IMAGE, VOLUME = (11, 4), (7, 10, 4), (5, 6, 7, 3)
FIRST = {"data_format": "channels_first"}

ROWS = [
    ("Dense", (5,), {"units": 3}),
    ("Dense", IMAGE, {"units": 3, "use_bias": False, "activation": "tanh"}),
    ("Conv1D", LINE, {"filters": 3, "kernel_size": 4, "strides": 2, "padding": "same"}),
    ("Conv1D", LINE, {"filters": 3, "kernel_size": 3, "dilation_rate": 2, "padding": "causal"}),
    ("Conv1D", LINE, {"filters": 3, "kernel_size": 3, "strides": 2, "padding": "causal"}),
    ("Conv2D", IMAGE, {"filters": 5, "kernel_size": (3, 2), "activation": "relu"}),
    ("Conv2D", IMAGE, {"filters": 5, "kernel_size": 1, "strides": 2, "padding": "same"}),
    ("Conv2D", IMAGE, {"filters": 5, "kernel_size": (2, 3), "strides": (3, 2), "padding": "same"}),
    ("Conv2D", IMAGE, {"filters": 5, "kernel_size": (2, 3), "dilation_rate": (3, 2), "padding": "same"}),
    ("Conv2D", IMAGE, {"filters": 6, "kernel_size": (3, 2), "groups": 2, "use_bias": False}),
    ("Conv2D", (None, None, 4), {"filters": 5, "kernel_size": 3, "strides": 2, "padding": "same"}),
    ("Conv3D", VOLUME, {"filters": 2, "kernel_size": (2, 3, 4), "strides": (1, 2, 3), "padding": "same"}),
    ("Conv1DTranspose", LINE, {"filters": 3, "kernel_size": 4, "strides": 3, "padding": "same"}),
    ("Conv2DTranspose", IMAGE, {"filters": 3, "kernel_size": (3, 2), "strides": (2, 3)}),
    ("Conv2DTranspose", IMAGE, {"filters": 3, "kernel_size": (5, 2), "strides": (2, 3), "padding": "same"}),
    ("Conv2DTranspose", IMAGE, {"filters": 3, "kernel_size": (3, 4), "strides": 3, "output_padding": (2, 1)}),
    (
        "Conv2DTranspose",
        IMAGE,
        {"filters": 3, "kernel_size": (3, 4), "strides": 3, "output_padding": (0, 2), "padding": "same"},
    ),
    ("Conv2DTranspose", (None, None, 4), {"filters": 3, "kernel_size": 3, "strides": 2, "padding": "same"}),
    ("Conv3DTranspose", VOLUME, {"filters": 2, "kernel_size": (2, 3, 1), "strides": (2, 1, 2), "padding": "same"}),
    ("DepthwiseConv1D", LINE, {"kernel_size": 3, "strides": 2, "depth_multiplier": 2, "padding": "same"}),
    ("DepthwiseConv2D", IMAGE, {"kernel_size": (3, 2), "strides": 2, "padding": "same"}),
    ("DepthwiseConv2D", IMAGE, {"kernel_size": (2, 3), "dilation_rate": 2, "depth_multiplier": 3}),
    ("SeparableConv1D", LINE, {"filters": 3, "kernel_size": 3, "strides": 2}),
    ("SeparableConv2D", IMAGE, {"filters": 3, "kernel_size": (3, 2), "depth_multiplier": 2, "padding": "same"}),
    *[
        (kind.format(len(shape) - 1), shape, {"pool_size": window, "strides": stride, "padding": padding})
        for kind in ("MaxPooling{}D", "AveragePooling{}D")
        for shape, window, stride in [(LINE, 4, 3), (IMAGE, (3, 2), (2, 1)), (VOLUME, (2, 3, 4), None)]
        for padding in ("valid", "same")
    ],
    *[
        (kind.format(len(shape) - 1), shape, options)
        for kind in ("GlobalMaxPooling{}D", "GlobalAveragePooling{}D")
        for shape, options in [(LINE, FIRST), (IMAGE, {}), (IMAGE, FIRST | {"keepdims": True}), (VOLUME, {})]
    ],
    ("UpSampling1D", LINE, {"size": 3}),
    ("UpSampling2D", IMAGE, {"size": (2, 3)}),
    ("UpSampling2D", IMAGE, {"size": (3, 2), **FIRST}),
    ("UpSampling2D", IMAGE, {"size": (2, 3), "interpolation": "bilinear"}),
    ("UpSampling2D", (3, 1, 5), {"size": (4, 1), "interpolation": "bilinear", **FIRST}),
    ("UpSampling3D", VOLUME, {"size": (1, 2, 3)}),
    ("ZeroPadding1D", LINE, {"padding": (1, 2)}),
    ("ZeroPadding2D", IMAGE, {"padding": ((1, 0), (2, 3))}),
    ("ZeroPadding3D", VOLUME, {"padding": (1, 0, 2), **FIRST}),
    ("Cropping1D", LINE, {"cropping": (0, 2)}),
    ("Cropping2D", IMAGE, {"cropping": ((1, 2), (3, 0)), **FIRST}),
    ("Cropping3D", VOLUME, {"cropping": ((0, 1), (1, 1), (2, 0))}),
    ("BatchNormalization", IMAGE, {}),
    ("BatchNormalization", LINE, {"axis": 1, "scale": False, "epsilon": 0.1}),
    ("BatchNormalization", (5,), {"center": False}),
    ("ReLU", IMAGE, {"max_value": 0.8, "negative_slope": 0.1, "threshold": 0.3}),
    ("ReLU", IMAGE, {"max_value": 0.5}),
    ("LeakyReLU", IMAGE, {}),
    ("ELU", IMAGE, {"alpha": 0.7}),
    ("PReLU", IMAGE, {}),
    ("PReLU", (None, None, 4), {"shared_axes": [1, 2]}),
    ("Softmax", IMAGE, {"axis": 1}),
    ("Softmax", IMAGE, {"axis": [1, 2]}),
    ("Flatten", IMAGE, {}),
    ("Flatten", IMAGE, FIRST),
    ("Reshape", IMAGE, {"target_shape": (4, -1, 5)}),
    ("Reshape", (None, None, 4), {"target_shape": (-1, 2)}),
    ("Permute", IMAGE, {"dims": (3, 1, 2)}),
    ("Rescaling", IMAGE, {"scale": 1 / 127.5, "offset": -1}),
    ("Rescaling", IMAGE, {"scale": [1, 2, 3, 4], "offset": 0.5}),
    ("Normalization", IMAGE, {}),
    ("Normalization", IMAGE, {"axis": None}),
    ("Normalization", IMAGE, {"axis": (1, 3)}),
    ("Normalization", IMAGE, {"mean": [1, 2, 3, 4], "variance": [4, 3, 2, 1], "invert": True}),
    ("Normalization", IMAGE, {"mean": 0.5, "variance": 0.0}),
    ("Dropout", IMAGE, {"rate": 0.3}),
    ("SpatialDropout1D", LINE, {"rate": 0.3}),
    ("SpatialDropout2D", IMAGE, {"rate": 0.3}),
    ("SpatialDropout3D", VOLUME, {"rate": 0.3}),
    ("AlphaDropout", IMAGE, {"rate": 0.3}),
    ("GaussianDropout", IMAGE, {"rate": 0.3}),
    ("GaussianNoise", IMAGE, {"stddev": 0.3}),
    ("ActivityRegularization", IMAGE, {"l1": 0.1}),
    ("Identity", IMAGE, {}),
]


@both
@pytest.mark.parametrize(("kind", "shape", "options"), ROWS, ids=lambda value: value if isinstance(value, str) else "")
def test_layer(k, kind, shape, options):
    # Keras 3 cannot put every layer into HDF5, and tf_keras drops some settings there too.
    assert_matches(chain(k, shape, getattr(k.layers, kind)(**options)), "model.keras" if k is keras else "model.h5")


@both
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Conv2D", {"filters": 5, "kernel_size": (3, 2), "strides": 2, "padding": "same"}),
        ("Conv2DTranspose", {"filters": 5, "kernel_size": (3, 2), "strides": 2}),
        ("SeparableConv2D", {"filters": 5, "kernel_size": (3, 2), "depth_multiplier": 2}),
        ("MaxPooling2D", {"pool_size": (3, 2), "padding": "same"}),
        ("AveragePooling2D", {"pool_size": (3, 4), "padding": "same"}),
    ],
)
def test_channels_first(k, kind, options):
    """TensorFlow has no such kernels for the CPU, so the oracle is the channels-last twin."""
    model = chain(k, (4, 7, 10), getattr(k.layers, kind)(**options, **FIRST))
    twin = randomize(chain(k, IMAGE, getattr(k.layers, kind)(**options)))
    model.set_weights(twin.get_weights())
    x = normal((2, *IMAGE))
    assert_close(np.moveaxis(translated(saved(model)).predict(np.moveaxis(x, -1, 1)), 1, -1), twin(x))


def built_in_activations(k):
    return [
        name
        for name in dir(k.activations)
        if name[0] != "_" and name not in ("get", "serialize", "deserialize", "threshold")
    ]


@pytest.mark.parametrize(("k", "name"), [(k, name) for k in KERASES.values() for name in built_in_activations(k)])
def test_every_built_in_activation(k, name):
    assert_matches(chain(k, (5, 6), k.layers.Activation(name)), inputs=[3 * normal((2, 5, 6))])


@both
@pytest.mark.parametrize("function", [tf.nn.relu6, tf.nn.leaky_relu, tf.nn.swish, tf.nn.softmax, tf.nn.log_softmax])
def test_tensorflow_function_as_activation(k, function):
    assert_matches(chain(k, (5,), k.layers.Dense(4, activation=function)))


@both
def test_layer_as_activation(k):
    assert_matches(chain(k, (5,), k.layers.Dense(4, activation=k.layers.LeakyReLU(0.1))))


@pytest.mark.parametrize(
    "layer",
    [
        tf_keras.layers.ThresholdedReLU(0.4),
        tf_keras.layers.Conv2DTranspose(3, (3, 2), dilation_rate=2),
        tf_keras.layers.Conv2DTranspose(3, (2, 3), dilation_rate=3, padding="same"),
    ],
)
def test_what_only_tf_keras_runs(layer):
    assert_matches(chain(tf_keras, IMAGE, layer))


@both
@pytest.mark.parametrize(
    ("kind", "shapes", "options"),
    [
        *[(kind, [IMAGE] * 3, {}) for kind in ("Add", "Multiply", "Average", "Maximum", "Minimum")],
        ("Subtract", [IMAGE, (1, 10, 4)], {}),
        ("Multiply", [IMAGE, (4,)], {}),
        ("Add", [(10, 4), IMAGE], {}),
        ("Concatenate", [IMAGE, (7, 10, 2), (7, 10, 1)], {}),
        ("Concatenate", [IMAGE, (3, 10, 4)], {"axis": 1}),
        ("Concatenate", [IMAGE, IMAGE], {"axis": 0}),
        ("Dot", [(5,), (5,)], {"axes": 1, "normalize": True}),
        ("Dot", [(5, 3), (4, 5)], {"axes": (1, 2)}),
        ("Dot", [(5, 3), (3,)], {"axes": -1}),
        ("Dot", [(2, 5, 3), (4, 5, 6)], {"axes": 2}),
    ],
)
def test_merge(k, kind, shapes, options):
    inputs = [k.Input(shape) for shape in shapes]
    assert_matches(k.Model(inputs, getattr(k.layers, kind)(**options)(inputs)))


@both
@formats
def test_bare_arithmetic(k, path):
    a, b, vector = k.Input(IMAGE), k.Input((1, 10, 4)), np.array([1, 2, 3, 4], "float32")
    positive = b * b + 1
    tensors = [a + b, a - b, a * b, a / positive]
    constants = [a + 2, 2 + a, a - 2, 2 - a, a * 3, a / 255, 3 / positive, a * vector, a / vector - vector]
    assert_matches(k.Model([a, b], tensors + constants), path)


@both
@pytest.mark.parametrize(
    ("shape", "options"), [(IMAGE, {}), ((5,), {"scale": False}), (LINE, {"axis": 1}), (IMAGE, {"trainable": False})]
)
def test_batch_norm_in_training(k, shape, options):
    inputs = [normal((5, *shape))]
    assert_matches(
        chain(k, shape, k.layers.Dense(3), k.layers.BatchNormalization(**options)), training=True, inputs=inputs
    )


@both
def test_equal_maxima_share_or_keep_the_gradient_as_in_tensorflow(k):
    x = k.Input((4, 6, 3))
    layers = k.layers.GlobalMaxPooling2D(), k.layers.MaxPooling2D(3, 1)
    model = k.Model(x, [*(layer(x) for layer in layers), k.layers.Maximum()([x, x * x])])
    assert_matches(model, inputs=[normal((2, 4, 6, 3)).round().clip(-1, 1)])


@both
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Dropout", {"rate": 0.3}),
        ("Dropout", {"rate": 0.3, "noise_shape": (None, 1, 6, 1)}),
        ("SpatialDropout2D", {"rate": 0.3}),
        ("AlphaDropout", {"rate": 0.3}),
        ("GaussianDropout", {"rate": 0.3}),
        ("GaussianNoise", {"stddev": 0.7}),
    ],
)
def test_noise_has_keras_distribution(k, kind, options):
    x = k.Input((4, 6, 5))
    model = k.Model(x, getattr(k.layers, kind)(**options, seed=1)(x, training=True))
    ones = np.ones((4000, 4, 6, 5), "float32")
    got, want = translated(saved(model)).predict(ones), np.asarray(model(ones))
    assert [got.mean(), got.std()] == pytest.approx([want.mean(), want.std()], abs=0.03)
    assert [np.ptp(got, axis).any() for axis in range(4)] == [np.ptp(want, axis).any() for axis in range(4)]
