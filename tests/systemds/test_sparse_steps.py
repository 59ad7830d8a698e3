"""An embedding's sparse step in train.dml, with the CPU engine as its oracle."""

import re
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib import Optimizer
from nnlib.training.sparse_step import SPARSE_STEPS
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal
from tests.support.dml import assert_same_training, two_executors
from tests.support.keras_oracle import keras, tf, tf_keras
from translator import translate

# Rows repeat within a batch, and each batch leaves out rows that another uses.
TOKENS = np.arange(10)[:, None] // 2 + np.array([0, 1, 0])
SCORES = normal((10, 2))
ADAM = Optimizer("adam", learning_rate=0.05, epsilon=1e-3)


@pytest.fixture(autouse=True)
def _seeded_weights():
    keras.utils.set_random_seed(0)
    tf_keras.utils.set_random_seed(0)


def text_model():
    """`words` is read twice, and `places` once for the whole batch."""
    layers = tf_keras.layers
    tokens = tf_keras.Input((3,), dtype="int32")
    words = layers.Embedding(8, 4, name="words")
    places = layers.Embedding(3, 4, name="places")
    positions = layers.Lambda(lambda x: tf.range(tf.shape(x)[1]))(tokens)
    x = words(tokens) + places(positions)
    x = layers.Concatenate(1)([x, words(tokens[:, :1])])
    x = layers.Concatenate()([layers.Flatten()(x), layers.Flatten()(layers.Embedding(7, 1, name="tags")(tokens))])
    return tf_keras.Model(tokens, layers.Dense(2, "tanh")(x))


def translate_with(model, **modes):
    """Translate, and state the tables' modes in model.py."""
    model.compile("adam", "mse")
    script = translate(model, "out").folder / "model.py"
    steps = {f"{name}/embeddings": mode for name, mode in modes.items()}
    text, count = re.subn(r"sparse_steps=\{.*?\}", f"sparse_steps={steps}", script.read_text(), flags=re.DOTALL)
    assert count == 1
    script.write_text(text)
    return "out"


def assert_same_sparse_training(folder, x=TOKENS, y=SCORES, settings=None, engine="systemds", **options):
    """Check too that the dense step would not pass."""
    options = {"batch_size": 4, "epochs": 2, "shuffle": False} | options
    net, _ = assert_same_training(folder, x, y, engine, settings, **options)
    dense = nnlib.load(folder)
    start = dense.params["words/embeddings"]
    dense.fit(x, y, ignore="sparse_steps", **options)
    got, other = (each.params["words/embeddings"] - start for each in (net, dense))
    assert abs(got - other).max() > 5e-3 * abs(got).max()


def test_keras_3s_adam_as_translated():
    layers = [keras.layers.Embedding(8, 4, name="words"), keras.layers.Flatten(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile(keras.optimizers.Adam(0.05, epsilon=1e-3), "mse")
    assert_same_sparse_training(translate(model, "out"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "optimizer"),
    [
        ("each_use", Optimizer("adagrad", learning_rate=0.1, initial_accumulator=1e-3)),
        # The square of a row's mean can exceed the uses' squares, so that without this epsilon the root is NaN.
        ("each_use", Optimizer("rmsprop", epsilon=0.01, momentum=0.5, centered=True, clip_value=0.02)),
        ("each_use", Optimizer("adadelta", learning_rate=1.0, epsilon=1e-4)),
        ("each_use", Optimizer("adamw", epsilon=1e-3, weight_decay=0.5, amsgrad=True, clip_norm=0.05)),
        ("each_use", Optimizer("adam", learning_rate=0.05, epsilon=1e-2, global_clip_norm=0.1)),
        ("each_use", Optimizer("adamax", learning_rate=0.05, epsilon=1e-3)),
        ("each_use", Optimizer("nadam", learning_rate=0.05, epsilon=1e-3)),
        ("each_use", Optimizer("ftrl", learning_rate=0.1, initial_accumulator=1e-3, l2_shrinkage=0.1)),
        ("summed", Optimizer("sgd", learning_rate=0.1, clip_value=0.01)),
        ("used_rows", Optimizer("nesterov", learning_rate=0.1, weight_decay=0.1, clip_norm=0.1)),
        ("used_rows", Optimizer("rmsprop", epsilon=1e-4, momentum=0.5)),
        ("used_rows", Optimizer("adadelta", learning_rate=1.0, rho=0.5, epsilon=1e-4)),
        ("used_rows", Optimizer("adamax", learning_rate=0.05, epsilon=1e-3)),
        ("used_rows", Optimizer("nadam", learning_rate=0.05, epsilon=1e-3)),
        ("used_rows", Optimizer("ftrl", learning_rate=0.1, l2=0.1)),
    ],
    ids=lambda value: getattr(value, "kind", value),
)
def test_every_rule_in_place_of_the_sources(mode, optimizer):
    assert_same_sparse_training(translate_with(text_model(), words=mode, places=mode, tags=mode), optimizer=optimizer)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["systemds", "spark"])
def test_a_mode_for_each_table_in_uneven_shards_of_several_batches(engine):
    folder = translate_with(text_model(), **dict(zip(["places", "tags", "words"], SPARSE_STEPS, strict=True)))
    optimizer = Optimizer("adamax", learning_rate=0.05, epsilon=1e-3, clip_value=0.05)
    settings = {"tasks": 4} | (two_executors() if engine == "spark" else {})
    assert_same_sparse_training(
        folder, settings=settings, engine=engine, optimizer=optimizer, batch_size=3, iter_size=2
    )


@pytest.mark.slow
def test_lookups_in_a_block_and_in_time_distributed_beside_a_batch_norm():
    layers = keras.layers
    tokens = keras.Input((3, 2))
    x = layers.TimeDistributed(layers.Embedding(8, 2), name="words")(tokens)
    towers = [keras.Sequential([layers.Embedding(8, 2), layers.Dense(2, "tanh"), layers.Dense(2)]) for _ in range(3)]
    x = layers.BatchNormalization()(layers.Concatenate()([x, *(tower(tokens) for tower in towers)]))
    model = keras.Model(tokens, layers.Dense(2)(layers.Flatten()(x)))
    model.compile(keras.optimizers.Adam(0.01, epsilon=1e-2), "mse")
    folder = translate(model, "out")
    assert re.search(r"_backward = function\([^{]*row_uses", Path("out/dml/train.dml").read_text())
    assert_same_sparse_training(folder, np.stack([TOKENS, TOKENS[::-1]], -1))


@pytest.mark.slow
def test_a_lookup_with_more_rows_than_the_batch():
    tokens = keras.Input((3,))
    both = keras.layers.Embedding(8, 2, name="words")(keras.ops.concatenate([tokens, tokens + 1], 0))
    first, second = keras.ops.split(both, 2, 0)
    model = keras.Model(tokens, keras.layers.Dense(2)(keras.layers.Flatten()(first + second)))
    assert_same_sparse_training(translate(model, "out"), optimizer=ADAM, loss="mse")


@pytest.mark.slow
def test_a_stateful_model():
    layers = [keras.layers.Embedding(8, 4, name="words"), keras.layers.SimpleRNN(2, stateful=True)]
    model = keras.Sequential([keras.Input((3,), batch_size=5), *layers])
    assert_same_sparse_training(translate(model, "out"), optimizer=ADAM, loss="mse", batch_size=5)


@pytest.mark.slow
def test_a_table_that_is_also_a_kernel_takes_the_dense_step():
    class Tied(keras.layers.Layer):
        def build(self, shape):
            self.words = keras.layers.Embedding(8, 4)
            self.words.build(shape)

        def call(self, tokens):
            return keras.ops.matmul(self.words(tokens), keras.ops.transpose(self.words.embeddings))

    model = keras.Sequential([keras.Input((3,)), Tied()])
    folder = translate(model, "out")
    assert "record_row_uses" in Path("out/dml/train.dml").read_text()
    assert_same_training(folder, TOKENS, normal((10, 3, 8)), optimizer=ADAM, loss="mse", batch_size=4)


@pytest.mark.slow
def test_a_script_that_records_no_uses_warns_and_takes_the_dense_step():
    """Caffe has no sparse step, so its train.dml is like those of earlier releases."""
    embed = "embed_param { input_dim: 8 num_output: 2 bias_term: false weight_filler { type: 'xavier' } }"
    script = translate(net_file(data("x", 4, 3), layer("Embed", embed)), "out").folder / "model.py"
    script.write_text(script.read_text().replace("Training(", "Training(sparse_steps={'y': 'each_use'}, "))
    net, dense = nnlib.load("out", "systemds"), nnlib.load("out")
    options = {"x": TOKENS, "y": normal((10, 3, 2)), "optimizer": ADAM, "loss": "mse", "shuffle": False}
    with pytest.warns(UserWarning, match="steps 'y/kernel' by the summed gradient"):
        net.fit(**options)
    dense.fit(**options, ignore="sparse_steps")
    assert_close(net.params["y/kernel"], dense.params["y/kernel"])
