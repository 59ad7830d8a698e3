"""The models of Keras's tabular and text tutorials, and a table for them."""

from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

import nnlib
from tests.support.command import command
from tests.support.compare import assert_close
from tests.support.texts import adapted, sentences
from translator import translate

_COUNT = 24
_RNG = np.random.default_rng(0)
PETS = pd.DataFrame(
    {
        "id": np.arange(_COUNT),
        "kind": _RNG.choice(["Cat", "Dog"], _COUNT),
        "age": _RNG.choice([1, 2, 12, 2**31 - 1], _COUNT),
        "breed": _RNG.choice(["Tabby", "=Shih, Tzu", 'Bö "x"', "NA", "007", " Mixed", ""], _COUNT),
        "fee": _RNG.uniform(0, 100, _COUNT).round(2),
        "photos": _RNG.integers(0, 9, _COUNT),
        "story": sentences(_COUNT),
        "adopted": _RNG.integers(0, 2, _COUNT),
    }
)


def with_preprocessing_layers(k):
    layers = k.layers
    types = {"photos": "float32", "kind": "string", "breed": "string", "fee": "float32", "age": "int64"}
    inputs = {name: k.Input((1,), name=name, dtype=dtype) for name, dtype in types.items()}
    features = [layers.Normalization(mean=4, variance=9)(inputs[name]) for name in ("photos", "fee")]
    for name in "kind", "breed", "age":
        lookup = layers.StringLookup if types[name] == "string" else layers.IntegerLookup
        index = lookup(vocabulary=list(filter(None, PETS[name].unique().tolist())))
        features.append(layers.CategoryEncoding(index.vocabulary_size())(index(inputs[name])))
    hidden = layers.Dense(8, "tanh")(layers.concatenate(features))
    return k.Model(inputs, layers.Dense(1, "sigmoid")(hidden))


def with_feature_space(k):
    features = {"kind": "string_categorical", "breed": "string_hashed", "age": "integer_categorical"}
    features |= {"fee": "float_discretized", "photos": "float"}
    space = k.utils.FeatureSpace(features, crosses=[("kind", "age")], crossing_dim=8)
    space.adapt(tf.data.Dataset.from_tensor_slices({name: list(PETS[name]) for name in features}).batch(_COUNT))
    return k.Model(space.get_inputs(), k.layers.Dense(1, "sigmoid")(space.get_encoded_features()))


def with_text_vectorization(k):
    layers = k.layers
    words = adapted(layers.TextVectorization(30, output_sequence_length=12), list(PETS["story"]))
    story = k.Input((1,), dtype="string", name="story")
    average = layers.GlobalAveragePooling1D()(layers.Embedding(30, 4)(words(story)))
    return k.Model({"story": story}, layers.Dense(1, "sigmoid")(average))


def assert_runs_on_tables_as(model, engine):
    """Predict from a frame and from a CSV file, then take a step of training on the file, as Keras does."""
    model.compile("sgd", "binary_crossentropy")
    model.save("model.keras")
    translate("model.keras", "out")
    PETS.to_csv("pets.csv", index=False, lineterminator="\r\n")  # so that pandas quotes both kinds of line end
    x = {name: tf.constant(list(PETS[name]), given.dtype)[:, None] for name, given in model.input.items()}
    assert_close(nnlib.load("out", engine=engine).predict(PETS), model(x))

    result = command("predict", "pets.csv", "--keep", "id", "-o", "y.csv", "--engine", engine)
    assert result.exit_code == 0, result.output
    written = pd.read_csv("y.csv", index_col="id")
    assert list(written.index) == list(PETS["id"])
    assert_close(written.to_numpy("float32"), model(x))
    assert "predict table.csv" in Path("out/README.md").read_text()

    result = command("train", "pets.csv", "--target", "adopted", "--learning-rate", "0.5", "--engine", engine)
    assert result.exit_code == 0, result.output
    model.optimizer.learning_rate = 0.5
    model.train_on_batch(x, PETS[["adopted"]].to_numpy())
    assert_close(nnlib.load("out").predict(PETS), model(x))
