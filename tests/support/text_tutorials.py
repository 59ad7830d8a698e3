"""The models of Keras's and TensorFlow's tutorials on text and tables, made small. Each comes with its inputs."""

import re
import string

import numpy as np
import tensorflow as tf

from tests.support.saved_models import randomize_weights
from tests.support.texts import adapted, column, sentences

REVIEWS = [f"film {text}" for text in sentences(40, seed=2, spaces=" \t")]
LABELS = (np.arange(40) % 2).astype("float32")[:, None]
_RNG = np.random.default_rng(0)
PETS = {
    "age": _RNG.integers(1, 6, (40, 1)),
    "breed": _RNG.choice(["Tabby", "Mixed Breed", "Shih Tzu", "=Poodle", "Épagneul"], (40, 1)).astype(object),
    "fee": _RNG.uniform(0, 9, (40, 1)).astype("float32"),
}


def clean_review(text):
    without_breaks = tf.strings.regex_replace(tf.strings.lower(text), "<br />", " ")
    return tf.strings.regex_replace(without_breaks, f"[{re.escape(string.punctuation)}]", "")


def _finish(model, inputs):
    randomize_weights(model.trainable_weights)
    return model, inputs


def _on_reviews(k, vectorization, *layers):
    adapted(vectorization, REVIEWS[:25])
    head = k.layers.Dense(1, "sigmoid")
    return _finish(k.Sequential([k.Input((1,), dtype="string"), vectorization, *layers, head]), [column(REVIEWS)])


def averaged_embeddings(k, standardize="lower_and_strip_punctuation"):
    vectorization = k.layers.TextVectorization(30, standardize, output_sequence_length=9)
    return _on_reviews(k, vectorization, k.layers.Embedding(30, 4), k.layers.GlobalAveragePooling1D())


def convolutions(k):
    layers = [k.layers.Embedding(30, 4), k.layers.Conv1D(3, 3, 2, activation="tanh"), k.layers.GlobalMaxPooling1D()]
    return _on_reviews(k, k.layers.TextVectorization(30, output_sequence_length=12), *layers)


def masked_lstm(k):
    layers = [k.layers.Embedding(30, 4, mask_zero=True), k.layers.Bidirectional(k.layers.LSTM(3))]
    return _on_reviews(k, k.layers.TextVectorization(30), *layers)


def tf_idf(k):
    return _on_reviews(k, k.layers.TextVectorization(50, ngrams=2, output_mode="tf_idf"), k.layers.Dense(3, "tanh"))


def _pet_inputs(k):
    types = {"age": "int64", "breed": "string", "fee": "float32"}
    return {name: k.Input((1,), dtype=dtype, name=name) for name, dtype in types.items()}


def pet_adoption(k):
    layers = k.layers
    inputs = _pet_inputs(k)
    breeds = adapted(layers.StringLookup(max_tokens=4), PETS["breed"])(inputs["breed"])
    buckets = layers.Discretization([2.0, 5.5])(inputs["fee"])
    features = [
        adapted(layers.Normalization(), PETS["fee"])(inputs["fee"]),
        adapted(layers.IntegerLookup(output_mode="one_hot"), PETS["age"])(inputs["age"]),
        layers.CategoryEncoding(4)(breeds),
        layers.HashedCrossing(6, output_mode="one_hot")([inputs["age"], inputs["breed"]]),
        layers.Flatten()(layers.Embedding(5, 2)(layers.Hashing(5)(inputs["breed"]))),
        layers.CategoryEncoding(3, "one_hot")(buckets),
    ]
    y = layers.Dense(1, "sigmoid")(layers.Dense(4, "tanh")(layers.Concatenate()(features)))
    return _finish(k.Model(list(inputs.values()), y), list(PETS.values()))


def feature_space(k):
    kind = k.utils.FeatureSpace
    features = {"age": kind.integer_categorical(), "breed": kind.string_categorical(), "fee": kind.float_discretized(3)}
    space = kind(features, crosses=[("age", "breed")], crossing_dim=8)
    space.adapt(tf.data.Dataset.from_tensor_slices({name: x[:, 0] for name, x in PETS.items()}).batch(40))
    y = k.layers.Dense(1, "sigmoid")(space.get_encoded_features())
    return _finish(k.Model(list(space.get_inputs().values()), y), list(PETS.values()))


TUTORIALS = {
    build.__name__: build
    for build in (pet_adoption, averaged_embeddings, masked_lstm, tf_idf, convolutions, feature_space)
}
