"""Layers as activations, locally connected layers, grouped attention, LoRA and the old Merge, against Keras."""

import numpy as np
import pytest

from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import (
    assert_matches,
    assert_predicts_alike,
    both,
    chain,
    edited,
    formats,
    inputs_for,
    keras,
    randomize,
    saved,
    tf_keras,
)
from tests.support.rare_models import grouped_attention, locally_connected, with_layers_as_activations
from tests.support.saved_models import exported, saved_with_metadata

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
PADDED = normal((3, 4, 3)) * np.float32([[0, 1, 1, 1], [1, 1, 0, 0], [0, 0, 0, 0]])[..., None]


@formats
@both
def test_a_layer_as_an_activation(k, path):
    assert_matches(with_layers_as_activations(k), path)


def test_a_normalization_as_an_activation_starts_afresh_as_in_keras():
    norm = keras.layers.LayerNormalization()
    model = chain(keras, (3,), keras.layers.Dense(4, norm, name="dense"))
    model(normal((1, 3)))  # Keras 3 builds an activation only now
    params = translated(saved(model), skip_weights={"dense": None}).params
    assert params["dense/activation_gamma"].tolist() == norm.gamma.numpy().tolist()


def test_batch_normalization_as_an_activation_is_refused():
    model = chain(tf_keras, (3,), tf_keras.layers.Dense(2, tf_keras.layers.BatchNormalization()))
    assert_names(refusal(saved(model)), "'BatchNormalization' as an activation", "layer of its own")


@pytest.mark.parametrize(("implementation", "path"), [(1, "model.h5"), (2, "model.keras"), (3, "model.h5")])
def test_locally_connected(implementation, path):
    assert_matches(locally_connected(implementation), path)


@formats
def test_group_query_attention(path):
    assert_matches(grouped_attention(), path, inputs=[PADDED, normal(PADDED.shape, 1)])


def test_group_query_attention_has_biases_and_hands_on_its_mask():
    x = keras.Input((4, 3))
    masked = keras.layers.Masking()(x)
    y = keras.layers.GlobalAveragePooling1D()(keras.layers.GroupQueryAttention(2, 4, 2)(masked, masked))
    model = randomize(keras.Model([x], y))
    assert_predicts_alike(model, saved(model), [PADDED[:2]])


def with_lora():
    layers, tokens = keras.layers, keras.Input((4,), dtype="int32")
    frozen = layers.Dense(4, lora_rank=2, name="frozen")
    inner = chain(keras, (3, 4), layers.Dense(4, lora_rank=1), frozen, layers.Dense(3, use_bias=False, lora_rank=1))
    frozen.trainable = False
    y = layers.Embedding(5, 4, lora_rank=2, lora_alpha=3, name="table")(tokens)
    y = inner(layers.Conv1D(4, 2, groups=2, lora_rank=3, lora_alpha=1)(y))
    y = layers.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="e", lora_rank=2)(y)
    return randomize(keras.Model([tokens], y))


@formats
def test_lora(path):
    model, tokens = with_lora(), np.int32([[0, 4, 2, 1], [3, 3, 1, 0]])
    net = assert_predicts_alike(model, saved(model, path), [tokens])
    targets = normal((2, 3, 2, 3))
    with pytest.raises(ValueError, match=r"LoRA adapters .* cannot train by themselves"):
        net.fit(tokens, targets, loss="mse")


def test_lora_of_another_rank_is_refused():
    path = saved(chain(keras, (3,), keras.layers.Dense(2, lora_rank=1)))
    edited(path, lambda config: config["layers"][1]["config"].update(lora_rank=2))
    assert_names(refusal(path), "LoRA adapters", "lora_rank = 2")


@pytest.mark.parametrize(("shape", "axis"), [((3,), 1), ((1, 3), 2), ((3, 1), 1)])
def test_the_old_merge_as_a_cosine(shape, axis):
    inputs = [tf_keras.Input(shape), tf_keras.Input(shape)]
    model = tf_keras.Model(inputs, tf_keras.layers.Dot(axis, normalize=True, name="cosine")(inputs))
    settings = {"name": "cosine", "mode": "cos", "dot_axes": [axis, axis]}
    path = edited(saved(model), lambda config: config["layers"][-1].update(class_name="Merge", config=settings))
    a, b = inputs_for(model)
    a[0] = 0
    assert_close(translated(path).predict(a, b), model([a, b]).numpy()[:, None])


@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((6, 10), (4, 4), {"crop_to_aspect_ratio": True}),
        ((36, 18), (30, 35), {}),
        ((7, 9), (15, 15), {"pad_to_aspect_ratio": True}),
        ((None, None), (4, 2), {}),
    ],
)
def test_resizing_rounds_integers(shape, size, options):
    x = keras.Input((*shape, 3), dtype="uint8")
    model = keras.Model(x, keras.layers.Resizing(*size, **options)(x))
    images = np.random.default_rng(0).integers(0, 256, (2, *(n or 8 for n in shape), 3), "uint8")
    np.testing.assert_array_equal(translated(saved(model, "model.keras")).predict(images), model(images))


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: with_layers_as_activations(tf_keras), lambda: locally_connected(3)])
def test_saved_models_with_configs(make):
    model = randomize(make())
    assert_predicts_alike(model, saved_with_metadata(model, save_traces=False), inputs_for(model))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (with_lora, [np.int32([[0, 4, 2, 1]])]),
        (lambda: chain(keras, (4, 3), keras.layers.Dense(2, keras.layers.PReLU())), [PADDED]),
        (grouped_attention, [PADDED, normal(PADDED.shape, 1)]),
    ],
)
def test_exported_models(make, inputs):
    model = make()
    model(inputs)
    assert_predicts_alike(randomize(model), exported(model, inputs), inputs)
