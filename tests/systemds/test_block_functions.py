"""Blocks whose calls differ, against the CPU engine. SystemDS must not compile one call's numbers into another."""

import re
from pathlib import Path

import numpy as np
import pytest

import nnlib
from tests.support.caffe_oracle import data, layer, net_file, random_blobs, weights_file
from tests.support.compare import assert_close, normal
from tests.support.dml import assert_matches_cpu, assert_same_training, java
from tests.support.keras_oracle import chain, keras, randomize
from translator import translate

L = keras.layers
SGD = {"loss": "mse", "optimizer": "sgd", "learning_rate": 0.01, "batch_size": 4, "epochs": 2}


def translate_with_blocks(model):
    folder = translate(model if isinstance(model, str) else randomize(model), "out").folder
    assert re.search(r"^\w+_backward = function\(Matrix\[Double\] dY", Path("out/dml/train.dml").read_text(), re.M)
    return folder


def assert_trains_alike(folder, **options):
    net = nnlib.load(folder)
    x, y = (normal((8, *shape[1:]), 3) for shape in [*net.inputs.values(), *net.outputs.values()])
    assert_same_training(folder, x, y, validation_data=(x, y), **SGD | options)


def residual_net():
    """Its blocks differ in size, stride, window, epsilon and momentum, and nest."""
    x = image = keras.Input((9, 8, 2))
    for i, (width, stride) in enumerate([(3, 1), (3, 2), (4, 1), (2, 2)]):

        def unit(x, name, window, stride, width=width, i=i):
            x = L.Conv2D(width, window, stride, "same", use_bias=False, name=f"stage{i}_{name}_conv")(x)
            return L.BatchNormalization(epsilon=0.1 + i, momentum=0.9 - i / 10, name=f"stage{i}_{name}_bn")(x)

        y = unit(L.LeakyReLU(i / 10 + 0.1)(unit(x, "a", 1, stride)), "b", (1 + 2 * (i % 2), 3), 1)
        x = L.Activation("tanh")(L.Add()([unit(x, "shortcut", 1, stride), y]))
    return keras.Model(image, x)


def without_weights():
    """Every matrix in these calls has the same size, which SystemDS knows. Only numbers tell them apart."""
    x = image = keras.Input((4, 4, 1))
    for i in range(4):
        y = L.ELU(0.5 + i)(L.Rescaling(2.0 - i * 1.5, i / 3)(x))
        y = L.Cropping2D(((i % 2, 1 - i % 2), (1, 0)))(L.ELU(3.3 - i)(y))
        x = L.Subtract()([x, L.ZeroPadding2D(((1 - i // 2, i // 2), (0, 1)))(y)])
    return keras.Model(image, L.Dense(2)(x))


def shared_model():
    """One nested model runs twice, and its statistics move twice. Another like it has weights of its own."""
    shared, other = (chain(keras, (3,), L.Dense(3), L.BatchNormalization(momentum=0.6), L.ELU()) for _ in range(2))
    return chain(keras, (3,), shared, other, shared)


def shared_in_one_call():
    """Both halves of the first call use one layer, and those of the later calls do not."""
    x = start = keras.Input((3,))
    for i in range(4):
        first = L.Dense(3, "tanh")
        second = L.Dense(3, "tanh") if i else first
        x = L.Add()([x, L.Multiply()([first(x), L.Activation("sigmoid")(second(L.ELU()(x)))])])
    return keras.Model(start, x)


def transformer():
    x = start = keras.Input((4, 6))
    for heads in 1, 2, 3:
        x = L.LayerNormalization()(x + L.MultiHeadAttention(heads, 2)(x, x, use_causal_mask=heads == 2))
        x = L.LayerNormalization()(x + L.Dense(6)(L.Dense(4 + heads, "gelu")(x)))
    return keras.Model(start, x)


def u_net():
    x = image = keras.Input((8, 8, 2))
    skips = []
    for width in 2, 3, 4:
        skips.append(L.Conv2D(width, 3, padding="same", activation="tanh")(L.DepthwiseConv2D(3, padding="same")(x)))
        x = L.AveragePooling2D(2)(skips[-1])
    for width in 4, 3, 2:
        x = L.Concatenate()([L.Conv2DTranspose(width, 2, 2)(x), skips.pop()])
        x = L.Conv2D(width, 3, padding="same", activation="tanh")(x)
    return keras.Model(image, x)


def caffe_stack():
    """Its batch normalisations keep sums, and fold with their scales into layers that have no bias."""
    layers = [data("h0", 4, 2, 7, 7)]
    for i in range(1, 4):
        settings = f"convolution_param {{ num_output: {i + 1} kernel_size: {i} bias_term: false }}"
        layers += [
            layer("Convolution", settings, f"h{i - 1}", f"h{i}", f"conv{i}"),
            layer(
                "BatchNorm", f"batch_norm_param {{ moving_average_fraction: 0.{i + 5} }}", f"h{i}", f"h{i}", f"bn{i}"
            ),
            layer("Scale", "scale_param { bias_term: true }", f"h{i}", f"h{i}", f"scale{i}"),
            layer("TanH", "", f"h{i}", f"h{i}", f"tanh{i}"),
        ]
    path = net_file(*layers)
    weights_file(random_blobs(path), "net.caffemodel")
    return str(path)


SLOW = [shared_in_one_call, transformer, u_net]


@pytest.mark.parametrize(
    "build",
    [
        residual_net,
        without_weights,
        shared_model,
        caffe_stack,
        *(pytest.param(f, marks=pytest.mark.slow) for f in SLOW),
    ],
)
def test_every_script(build):
    folder = translate_with_blocks(build())
    assert_matches_cpu(folder, batch=4, training=True)
    assert_trains_alike(folder)


def test_one_call_is_frozen_and_the_others_move_in_parallel_passes():
    folder = translate_with_blocks(residual_net())
    assert_trains_alike(folder, freeze=["stage1_b_bn", "stage2_a_bn"], settings={"tasks": 2}, iter_size=2, epochs=1)


def test_each_dropout_in_each_call_draws_its_own_mask():
    x = start = keras.Input((2000,))
    for _ in range(3):
        x = L.Add()([L.Dropout(0.5)(L.PReLU()(x)), L.Dropout(0.5)(x)])
    ones = np.ones((1, 2000))
    (dx,), _ = nnlib.load(translate_with_blocks(keras.Model(start, x)), "systemds").gradients(
        [ones], [ones], training=True, seed=1
    )
    # A cell passes a call unless both masks drop it.
    assert np.mean(dx != 0) == pytest.approx(0.75**3, abs=0.05)


def test_gradients_as_csv_under_plain_names():
    net = nnlib.load(translate_with_blocks(shared_model()))
    np.savetxt("x.csv", x := normal((6, 3)), delimiter=",")
    files = {"weights": "out/dml/weights/", "X": "x.csv"}
    assert "done" in java("out/dml/gradients.dml", **files, dY="x.csv", dX="dx.csv", gradients="g").splitlines()
    for name, want in net.gradients([x], [x])[1].items():
        assert_close(np.loadtxt(Path("g", name.replace("/", "_")), delimiter=","), want)
