"""What follows the gradient in a step: constraints, and an embedding's sparse step. Both beside Keras."""

import numpy as np
import pytest

from tests.support.compare import normal, translated
from tests.support.keras_oracle import both, chain, formats, keras, randomize, saved, tf_keras
from tests.support.training import IMAGES, ONE_HOT, assert_trains_alike, compile_model

TOKENS = np.arange(40).reshape(10, 4) ** 2 % 11 // 2 + np.arange(10)[:, None] // 4
SPARSE_RULES = [
    ("Adam", {}),
    ("RMSprop", {}),
    ("SGD", {"momentum": 0.8}),
    ("Adagrad", {}),
    ("Adadelta", {"epsilon": 0.01}),
    ("Adamax", {}),
    ("Nadam", {}),
    ("Ftrl", {}),
    ("Adam", {"amsgrad": True, "beta_2": 0.6}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "epsilon": 0.01}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("SGD", {"clipnorm": 0.02}),
    ("Adam", {"global_clipnorm": 0.05}),
    ("SGD", {"clipvalue": 0.005}),
    ("Adam", {"clipnorm": 0.05}),
    ("Adam", {"clipvalue": 0.005}),
]
GENERATIONS = {
    "keras3": (keras, keras.optimizers, [*SPARSE_RULES, ("Lion", {}), ("AdamW", {"weight_decay": 0.3})]),
    "tf_keras": (tf_keras, tf_keras.optimizers, [*SPARSE_RULES, ("Lion", {}), ("AdamW", {"weight_decay": 0.3})]),
    "legacy": (tf_keras, tf_keras.optimizers.legacy, SPARSE_RULES),
}


@both
@formats
def test_constraints(k, path):
    c = k.constraints
    layers = [
        k.layers.Conv2D(3, 2, kernel_constraint=c.MaxNorm(0.8, axis=[0, 1, 2]), bias_constraint=c.NonNeg()),
        k.layers.Conv2D(2, 2, kernel_constraint=c.MaxNorm(0.6)),
        k.layers.LayerNormalization(gamma_constraint=c.UnitNorm()),
        k.layers.Flatten(),
        k.layers.Dense(4, "tanh", kernel_constraint=c.MinMaxNorm(0.9, 1.1, rate=0.5, axis=1)),
        k.layers.Dense(3, kernel_constraint=c.UnitNorm()),
    ]
    assert_trains_alike(compile_model(randomize(chain(k, IMAGES.shape[1:], *layers)), "mse"), IMAGES, ONE_HOT, path)


@both
@pytest.mark.parametrize("steps", [3, pytest.param(10, marks=pytest.mark.slow)])
def test_constraints_on_recurrent_layers(k, steps):
    bound = k.constraints.MaxNorm(0.5)
    layers = [
        k.layers.LSTM(
            2, return_sequences=True, kernel_constraint=bound, recurrent_constraint=k.constraints.UnitNorm(1)
        ),
        k.layers.Bidirectional(k.layers.GRU(2, kernel_constraint=bound, bias_constraint="non_neg")),
    ]
    model = compile_model(randomize(chain(k, (4, 3), *layers)), "mse")
    assert_trains_alike(model, normal((10, 4, 3)), normal((10, 4), 1), "model.keras", epochs=steps)


@pytest.mark.parametrize("options", [{"ignore": "d/kernel_constraint"}, {"freeze": "d/kernel"}])
def test_a_constraint_that_is_ignored_or_frozen_does_nothing(options):
    model = randomize(chain(keras, (3,), keras.layers.Dense(3, kernel_constraint="non_neg", name="d")))
    net = translated(saved(compile_model(model, "mse")))
    net.fit(ONE_HOT, ONE_HOT, **options)
    assert net.params["d/kernel"].min() < 0
    net.fit(ONE_HOT, ONE_HOT)
    assert net.params["d/kernel"].min() == 0


def text_model(k, **options):
    return randomize(chain(k, (4,), k.layers.Embedding(9, 3, **options), k.layers.Flatten(), k.layers.Dense(3)))


@pytest.mark.parametrize(
    ("generation", "kind", "options"),
    [
        pytest.param(name, *rule, marks=pytest.mark.slow if position >= 3 else ())
        for name, entry in GENERATIONS.items()
        for position, rule in enumerate(entry[2])
    ],
)
def test_the_sparse_step(generation, kind, options):
    """Rows repeat within a batch, and each batch leaves out some that others use."""
    k, optimizers, _ = GENERATIONS[generation]
    model = compile_model(text_model(k), "mse", getattr(optimizers, kind)(learning_rate=0.03, **options))
    assert_trains_alike(model, TOKENS, ONE_HOT, epochs=4, batch_size=4)


def test_a_table_that_is_stepped_in_several_blocks(monkeypatch):
    monkeypatch.setattr("nnlib.training.sparse_step._CELLS_IN_CACHE", 6)
    model = compile_model(text_model(keras), "mse", keras.optimizers.Ftrl(0.03))
    assert_trains_alike(model, TOKENS, ONE_HOT, epochs=4, batch_size=4)


@both
def test_a_regularised_table_takes_the_dense_step(k):
    model = compile_model(text_model(k, embeddings_regularizer="l2"), "mse", k.optimizers.Adam(0.03))
    assert_trains_alike(model, TOKENS, ONE_HOT, epochs=4, batch_size=4)


@both
def test_a_table_that_two_inputs_share(k):
    inputs = [k.Input((4,)), k.Input((4,))]
    table = k.layers.Embedding(9, 3)
    product = k.layers.GlobalAveragePooling1D()(k.layers.Multiply()([table(x) for x in inputs]))
    model = compile_model(randomize(k.Model(inputs, product)), "mse", k.optimizers.Adam(0.03))
    assert_trains_alike(model, [TOKENS, TOKENS[::-1]], ONE_HOT, "model.keras", epochs=4, batch_size=4)
