"""--verify on SavedModels and on custom code, whose oracle is TensorFlow on a clean copy of one function."""

from pathlib import Path

import keras
import pytest
import tensorflow as tf
import tf_keras

import nnlib
from tests.support.compare import assert_names, normal, slow_after
from tests.support.saved_models import exported, randomized, saved_as, saved_with_metadata
from tests.support.tutorials import TUTORIALS, classes_for
from tests.support.verifying import plant, unverified, verified
from translator import translate

IMAGES = normal((2, 6, 5, 2))


def small_model(k):
    layers = k.layers
    block = classes_for(k).ConvBlock(3, name="block")
    x = k.Input((6, 5, 2), name="image")
    y = layers.Dense(2, "swish", name="head")(layers.GlobalAveragePooling2D(name="pool")(block(x)))
    return randomized(k.Model(x, y), [IMAGES])


SOURCES = {
    "custom objects": lambda: (saved_as(small_model(keras), "m.keras"), {"custom_objects": vars(classes_for(keras))}),
    "saved": lambda: (saved_with_metadata(small_model(tf_keras)), {}),
    "exported": lambda: (exported(small_model(keras), [IMAGES]), {}),
    "live": lambda: (small_model(tf_keras), {}),
}


@pytest.mark.parametrize("source", slow_after(1, SOURCES))
def test_it_passes_and_finds_planted_faults(source, started, monkeypatch):
    model, options = SOURCES[source]()
    assert_names(verified(model, report=True, **options), "Verified", "gradients agree with TensorFlow", "head")
    assert max(nnlib.load("out").check().values()) < 1e-4
    assert "head" in Path("out/report.html").read_text()
    assert "head" in translate(model, summary=True, **options).summary
    with monkeypatch.context() as patch:
        plant(patch, "conv")
        assert_names(
            unverified(model, **options), "the first layer that differs", "'block'" if source == "saved" else ""
        )
    plant(monkeypatch, "dense_backward", lambda gradients: (gradients[0], gradients[1] * 1.01, gradients[2]))
    assert_names(unverified(model, **options), "the first gradient that differs", "head")


@pytest.mark.slow
def test_a_real_child_process():
    assert "Verified: 3 layers, 1 output and 3 gradients" in verified(saved_with_metadata(small_model(tf_keras)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["siamese", "subclassed"])
def test_tutorials(name, started):
    model, inputs = TUTORIALS[name](keras, classes_for(keras))
    assert "gradients agree" in verified(randomized(model, inputs))


@pytest.mark.slow
def test_a_model_that_was_saved_without_traces(started):
    model, inputs = TUTORIALS["transfer_learning"](tf_keras, None)
    path = saved_with_metadata(randomized(model, inputs), save_traces=False)
    assert_names(unverified(path), "no traced function", "--verify-output")


@pytest.mark.slow
def test_a_cut(started):
    assert "Verified" in verified(exported(small_model(tf_keras), [IMAGES]), outputs=["pool"])


def write_marker(y):
    tf.io.write_file("ran", "")
    return y


def saved_module(body, shape=(None, 3)):
    module = tf.Module()
    module.weight = tf.Variable(normal((3, 2)))
    module.serve = tf.function(lambda x: body(x @ module.weight), [tf.TensorSpec(shape)], autograph=False)
    module.unused = tf.function(write_marker, [tf.TensorSpec(shape)], autograph=False)
    tf.saved_model.save(module, "saved", signatures=module.serve)
    return "saved"


def test_tensorflow_gets_only_the_function_that_is_verified(started, monkeypatch):
    graphs = []
    load = tf.saved_model.load

    def note_and_load(folder, options):
        graphs.append(Path(folder, "saved_model.pb").read_bytes())
        return load(folder, options=options)

    monkeypatch.setattr(tf.saved_model, "load", note_and_load)
    offset = tf.constant(normal((200, 2)))
    path = saved_module(lambda y: tf.tanh(tf.reshape(y, [1, 2])) + offset[0], shape=(1, 3))
    assert "gradient" in verified(path)
    assert [op for op in (b"WriteFile", b"SaveV2", b"RestoreV2") if op in graphs[0]] == []


def test_a_graph_with_another_op_is_not_run(started):
    assert_names(unverified(saved_module(write_marker)), "WriteFile", "never given to TensorFlow", "--verify-output")
    assert not started
    assert not Path("ran").exists()
