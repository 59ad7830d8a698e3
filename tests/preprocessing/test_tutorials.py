"""Whole models that take text and tables: predicting, training, verifying and keeping them."""

import pickle
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import nnlib
from tests.support.command import command
from tests.support.compare import assert_close, assert_names, slow_after, translated
from tests.support.keras_oracle import both, saved
from tests.support.saved_models import exported, saved_with_metadata
from tests.support.text_tutorials import LABELS, REVIEWS, TUTORIALS, averaged_embeddings, clean_review
from tests.support.texts import adapted, assert_predicts_as, column, model_of
from translator import translate


def as_tensors(inputs):
    tensors = list(map(tf.constant, inputs))
    return tensors if len(tensors) > 1 else tensors[0]


def as_saved_model(k, model, inputs):
    return exported(model, list(map(tf.constant, inputs))) if k is keras else saved_with_metadata(model)


@both
@pytest.mark.parametrize("name", slow_after(1, TUTORIALS))
def test_an_archive_predicts_and_trains_as_in_keras(k, name):
    model, inputs = TUTORIALS[name](k)
    model.compile(k.optimizers.SGD(0.1), "binary_crossentropy", run_eagerly=True)
    net = translated(saved(model, "model.keras"))
    assert_predicts_as(net, model, *inputs)
    options = {"epochs": 2, "batch_size": 20, "shuffle": False}
    got = net.fit(inputs if len(inputs) > 1 else inputs[0], LABELS, **options)
    want = model.fit(as_tensors(inputs), LABELS, verbose=0, **options).history
    assert_close(np.array(got["loss"]), want["loss"])
    assert_predicts_as(net, model, *inputs)


@both
@pytest.mark.parametrize("name", slow_after(0, TUTORIALS))
def test_a_saved_model_predicts_as_in_keras(k, name):
    model, inputs = TUTORIALS[name](k)
    assert_predicts_as(translated(as_saved_model(k, model, inputs)), model, *inputs)


@both
def test_a_saved_model_brings_its_own_standardization(k):
    model, inputs = averaged_embeddings(k, clean_review)
    assert_predicts_as(translated(as_saved_model(k, model, inputs)), model, *inputs)


@pytest.mark.parametrize("k", slow_after(1, [keras, tf_keras]))
def test_an_archive_gets_its_own_standardization_from_custom_objects(k):
    model, inputs = averaged_embeddings(k, clean_review)
    net = translated(saved(model, "model.keras"), custom_objects={"clean_review": clean_review})
    assert_predicts_as(net, model, *inputs)


@pytest.mark.slow
@both
@pytest.mark.parametrize("name", ["tf_idf", "pet_adoption"])
def test_a_live_model_with_a_layer_of_its_own_keeps_its_vocabularies(k, name):
    class Doubled(k.layers.Layer):
        def call(self, x):
            return 2 * x

    inner, inputs = TUTORIALS[name](k)
    model = k.Model(inner.inputs, Doubled()(inner.outputs[0]))
    assert_predicts_as(translated(model), model, *inputs)


def test_texts_of_free_length_are_padded_in_the_batches_of_predict():
    texts = column(sorted(REVIEWS, key=len))
    layers = [adapted(keras.layers.TextVectorization(30), REVIEWS), keras.layers.Embedding(30, 4)]
    model = model_of(keras, keras.Sequential([*layers, keras.layers.GlobalAveragePooling1D()]), texts)
    want = model.predict(tf.constant(texts), verbose=0)
    assert not np.allclose(want, model(tf.constant(texts)))
    assert_close(translated(saved(model, "model.keras")).predict(texts), want)


def test_vocabularies_go_with_a_net_and_stay_text():
    tokens = ['"); import os #', "</script><b>", "=1+1", "back\\slash", "line\nend", "\u202e"]
    texts = column([*tokens, "other"])
    model = model_of(keras, keras.layers.StringLookup(vocabulary=tokens, name="to'wn"), texts)
    net = translated(saved(model, "model.keras"), report=True)
    for name in "model.py", "README.md", "report.html":
        assert [token for token in tokens if token in Path("out", name).read_text()] == []
    net.save("copy")
    pickled = pickle.dumps(net)
    shutil.rmtree("out")
    for kept in net, nnlib.load("copy"), pickle.loads(pickled):
        assert_predicts_as(kept, model, texts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("k", "name", "is_archive"),
    [
        (keras, "pet_adoption", True),
        (tf_keras, "masked_lstm", True),
        (keras, "tf_idf", False),
        (tf_keras, "pet_adoption", False),
    ],
)
def test_verify_and_check(k, name, is_archive):
    model, inputs = TUTORIALS[name](k)
    path = saved(model, "model.keras") if is_archive else as_saved_model(k, model, inputs)
    result = translate(path, "out", target="python", verify=True, report=True)
    assert_names(result.verification, "Verified", "gradient")
    assert "gives the source's outputs" in command("check").output


def test_the_next_step_for_a_model_of_columns_is_a_table():
    model, _ = TUTORIALS["pet_adoption"](keras)
    assert translate(saved(model, "model.keras"), "out", target="python").summary.endswith("predict table.csv")
