"""DML's layout pass: how many transposes it leaves, and that the numbers stay."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

import nnlib
from nnlib.graph import ops
from nnlib.graph.rewrites.layout import channels_first
from nnlib.graph.tensors import Tensor
from nnlib.storage.manifest import Input
from tests.support.compare import as_list, normal
from tests.support.dml import differing, gradient_errors
from tests.support.folders import written
from tests.support.keras_oracle import chain, keras, randomize, saved
from tests.support.random_networks import random_keras_model
from translator import translate
from translator.keras.reader import read
from translator.model.builder import Builder
from translator.model.core import Model
from translator.request import Request

L = keras.layers


def transposes(model):
    script = (translate(model, "dml", force=True).folder / "dml/predict.dml").read_text()
    return script.count("= transpose_forward(")


def assert_unchanged(model):
    assert_laid_out_alike(read(Request(Path(saved(randomize(model))))))


def assert_laid_out_alike(source):
    graph = channels_first(source.graph)
    before = nnlib.load(written(source, "before", "python"))
    after = nnlib.load(written(replace(source, graph=graph, training_graph=graph), "after", "python"))
    inputs = [normal((3, *shape[1:]), i) for i, shape in enumerate(before.inputs.values())]
    want = as_list(before.predict(*inputs))
    assert differing(before.outputs, as_list(after.predict(*inputs)), want) == {}
    assert gradient_errors(after, before, inputs, [normal(y.shape) for y in want], tolerance=1e-4) == {}


def u_net():
    x = image = keras.Input((16, 8, 3))
    skips = []
    for width in 4, 6:
        skips.append(L.ReLU()(L.BatchNormalization()(L.Conv2D(width, 3, padding="same")(x))))
        x = L.SpatialDropout2D(0.1)(L.MaxPooling2D()(skips[-1]))
    for enlarge in L.Conv2DTranspose(5, 2, 2), L.UpSampling2D(interpolation="bilinear"):
        x = L.Conv2D(4, 3, padding="same", activation="elu")(L.Concatenate()([enlarge(x), skips.pop()]))
    return keras.Model(image, L.Conv2D(2, 1, activation="softmax")(x))


def squeeze_and_excite():
    image = keras.Input((4, 5, 3))
    x = L.Conv2D(6, 2)(image)
    gate = L.Reshape((1, 1, 6))(L.Dense(6, "sigmoid")(L.GlobalAveragePooling2D()(x)))
    return keras.Model(image, L.GlobalMaxPooling2D()(L.Multiply()([x, gate])))


def between_convolutions(*layers):
    return chain(keras, (4, 5, 3), L.Conv2D(6, 2), *layers, L.Conv2D(2, 1), L.GlobalAveragePooling2D())


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (u_net, 2),
        (squeeze_and_excite, 1),
        (
            lambda: keras.Model(
                x := keras.Input((5, 4)), L.MultiHeadAttention(2, 3)(x, x, return_attention_scores=True)[0]
            ),
            4,
        ),
        (lambda: keras.Model(x := keras.Input((5, 4)), L.Dot(2)([x, L.Conv1D(4, 2)(x)])), 1),
        (lambda: chain(keras, (6, 5, 3), L.Conv2D(4, 2), L.Flatten(), L.Dense(2)), 2),
        (lambda: chain(keras, (6, 5, 1), L.Conv2D(4, 2), L.Conv2D(1, 2)), 0),
        (lambda: chain(keras, (6, 5), L.Dense(4), L.Softmax(1)), 0),
        (lambda: between_convolutions(L.Dense(3), L.PReLU(), L.PReLU(shared_axes=[1]), L.Softmax(2)), 3),
        (lambda: between_convolutions(L.Permute((2, 1, 3))), 2),
        (lambda: between_convolutions(L.Reshape((2, 6, 6))), 3),
    ],
)
def test_transposes_left(build, count):
    model = build()
    assert transposes(model) == count
    assert_unchanged(model)


def test_a_constant_that_is_joined_to_images_is_transposed_with_them():
    builder = Builder()
    x = Tensor("x", (None, 3, 3, 3))
    (y,) = builder.add("conv", ops.Conv(channels_last=True), x, builder.param("conv", "kernel", normal((3, 3, 1, 1))))
    stored = builder.param("join", "constant", normal((1, 3, 3, 3)), learned=False)
    (y,) = builder.add("join", ops.Concat(0), y, stored, *builder.add("join", ops.Tanh(), stored))
    graph = builder.finish({"x": x}, {"y": y})
    assert_laid_out_alike(Model("join", "a test", graph, graph, {"x": Input(x.shape)}, "random"))


def test_resnet_50_has_one_transpose():
    assert transposes(keras.applications.ResNet50(weights=None, input_shape=(32, 40, 3), classes=3)) == 1


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_are_unchanged(seed):
    assert_unchanged(random_keras_model(keras, random.Random(100 + seed)))
