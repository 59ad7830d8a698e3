"""Models that take text or ids, though their files state no type for the input, and what Keras loses in loading."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import both, saved
from tests.support.texts import adapted, assert_predicts_as, column, model_of
from translator import translate

TEXTS = column(["b a", "a c a", "a"])
IDS = column([2**24 + 1, 2**24, 5])  # float32 does not tell the first two apart


@pytest.mark.parametrize(
    ("make", "x", "shape"),
    [
        (lambda layers: adapted(layers.TextVectorization(), TEXTS), TEXTS[:, 0], None),
        (lambda layers: layers.StringLookup(vocabulary=["a"]), TEXTS, (1,)),
        (lambda layers: layers.IntegerLookup(vocabulary=[2**24 + 1]), IDS, (1,)),
        (lambda layers: layers.Hashing(1000), IDS, (1,)),
    ],
)
@pytest.mark.filterwarnings("ignore:You are saving a model that has not yet been built")
def test_a_sequential_that_was_never_called_takes_what_its_first_layer_does(make, x, shape):
    layer = make(keras.layers)
    assert_predicts_as(translated(saved(keras.Sequential([layer]), "model.keras"), input_shape=shape), layer, x)


@pytest.mark.slow
@both
def test_a_subclassed_model_takes_text_and_ids_and_keeps_its_bins(k):
    adapts = k is tf_keras  # Keras 3 stores the bins only in a config, which this class leaves out

    class Scorer(k.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.words = k.layers.TextVectorization(9, output_sequence_length=3)
            self.ids = k.layers.IntegerLookup(vocabulary=[2**24 + 1, 5])
            self.bins = k.layers.Discretization(**({"num_bins": 3} if adapts else {"bin_boundaries": [0, 1]}))
            self.embedding = k.layers.Embedding(9, 2)

        def call(self, x):
            indices = self.words(x["text"]), self.ids(x["id"]), self.bins(x["fee"])
            return tf.concat([self.embedding(each) for each in indices], 1) * x["fee"][:, None]

    x = {"text": TEXTS, "id": IDS, "fee": column([0.5, -1.5, 2.5]).astype("float32")}
    model = Scorer()
    model.words.adapt(TEXTS[:, 0])
    if adapts:
        model.bins.adapt(normal((99, 1)))
    want = model({name: tf.constant(values) for name, values in x.items()})
    assert_close(translated(saved(model, "model.keras"), custom_objects={"Scorer": Scorer}).predict(x), want)


@pytest.mark.slow
def test_verify_gives_tf_keras_the_bins_that_it_loses():
    x = normal((99, 1))
    layers = [adapted(tf_keras.layers.Discretization(num_bins=9), x), tf_keras.layers.Embedding(9, 2)]
    model = tf_keras.Sequential([tf_keras.Input((1,)), *layers])
    assert translate(saved(model, "model.keras"), "out", verify=True).verification.count("Verified") == 1


@pytest.mark.slow
@both
def test_verify_builds_a_sequential_that_only_stores_a_vectorizer(k):
    model = k.Sequential([adapted(k.layers.TextVectorization(output_sequence_length=4), TEXTS[:, 0])])
    assert translate(saved(model, "model.keras"), "out", verify=True).verification.count("Verified") == 1


@both
def test_a_vocabulary_of_bytes_is_read_from_hdf5(k):
    texts = column(["é", "a", "b"])
    model = model_of(k, k.layers.StringLookup(vocabulary=np.array(["é".encode(), b"a"])), texts)
    assert_predicts_as(translated(saved(model, "model.h5")), model, texts)


def test_a_feature_space_by_itself_is_refused_with_a_way_out():
    space = keras.utils.FeatureSpace({"id": "integer_hashed"})
    space({"id": IDS})
    space.save("space.keras")
    assert_names(refusal("space.keras"), "FeatureSpace", "get_encoded_features")
