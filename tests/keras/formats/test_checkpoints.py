"""TensorFlow checkpoints as --weights, and Keras 3's sharded weights."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.support.compare import assert_names, refusal
from tests.support.keras_formats import architecture_of, assert_predicts_as, assorted_model, edit_json, small_model
from tests.support.keras_oracle import both, chain, randomize, saved
from tests.support.verifying import verified
from translator import translate
from translator.keras.files.checkpoint import Checkpoint

INDEX = Path("run/w.index")
SHARD = Path("run/w.data-00000-of-00001")


@pytest.fixture(scope="module")
def model():
    return small_model(tf_keras)


@pytest.fixture
def architecture(model):
    model.save_weights("run/w")
    return architecture_of(model)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "uint16", "int64", "bool"])
def test_types(dtype):
    values = tf.cast(np.array([[0, 1, 2.7], [100, 5, 1 / 3]]) * (2**55 + 8 if dtype == "int64" else 1), dtype)
    checkpoint = Checkpoint(Path(tf.train.Checkpoint(v=tf.Variable(values)).write("w")))
    array = checkpoint.objects[checkpoint.objects[0].children["v"]].array
    assert (array.shape, array.dtype) == ((2, 3), dtype)
    assert array.read_exact().tolist() == values.numpy().tolist()
    assert np.array_equal(array.read(), values.numpy().astype("float32"))


def test_index_of_several_blocks():
    names = [f"{number}{'x' * 1000}" for number in range(300)]
    tf.raw_ops.SaveV2(prefix="w", tensor_names=names, shape_and_slices=[""] * 300, tensors=list(np.arange(300.0)))
    checkpoint = Checkpoint(Path("w"))
    assert [checkpoint.array(name).read() for name in names] == list(range(300))


@both
def test_each_way_to_hold_weights(k):
    model = assorted_model(k)
    prefix = tf.train.Checkpoint(net=model, step=tf.Variable(3)).save("run/ckpt")
    assert_predicts_as(model, architecture_of(model), weights=prefix)


@both
def test_sequential(k):
    model = randomize(k.Sequential([k.Input((3,)), k.layers.Dense(3), k.layers.Dropout(0.1), k.layers.Dense(3)]))
    assert_predicts_as(model, architecture_of(model), weights=tf.train.Checkpoint(model).write("w"))


@pytest.mark.parametrize("weights", ["run/w", INDEX, SHARD, "run", "run/checkpoint"], ids=str)
def test_ways_to_name_it(model, architecture, weights):
    assert_predicts_as(model, architecture, weights=weights)


@pytest.mark.parametrize("prefix", ["run/", "run/checkpoint", "run/größe 1.0.ckpt"])
def test_odd_prefixes(model, prefix):
    model.save_weights(prefix)
    assert_predicts_as(model, architecture_of(model), weights=prefix)
    assert_predicts_as(model, "model.json", weights="run")


def test_folder_gives_its_latest(model, architecture):
    small_model(tf_keras, seed=1).save_weights("run/z")
    Path("run/checkpoint").write_text('model_checkpoint_path: "C:\\\\Users\\\\me\\\\w"\r\n')
    assert_predicts_as(model, architecture, weights="run")
    Path("run/checkpoint").unlink()
    assert_names(refusal(architecture, weights="run"), "['w', 'z']", "run/z")


def test_model_checkpoint_callback_and_saved_model():
    model = small_model(tf_keras)
    untrained = saved(model)
    model.compile("adam", "mse", metrics=["mae"], run_eagerly=True)
    callback = tf_keras.callbacks.ModelCheckpoint("run/cp-{epoch:04d}.ckpt", save_weights_only=True)
    model.fit(np.ones((2, 3)), np.ones((2, 3)), epochs=2, callbacks=[callback], verbose=0)
    assert_predicts_as(model, untrained, weights="run")
    model.save("exported", save_traces=False)
    assert_predicts_as(model, untrained, weights="exported")


def test_several_models(model):
    other = chain(tf_keras, (3,), tf_keras.layers.Dense(3))
    tf.train.Checkpoint(critic=other, actor=model).write("gan")
    assert_predicts_as(model, architecture_of(model), weights="gan")
    tf.train.Checkpoint(target=small_model(tf_keras, seed=1), online=model).write("twins")
    assert_names(refusal("model.json", weights="twins"), "'online'", "'target'", "not clear")
    edit_json("model.json", lambda content: content["config"].update(name="online"))
    assert_predicts_as(model, "model.json", weights="twins")
    assert "those of 'online'" in translate("model.json", "other", weights="twins", target="python").summary


def test_cut_before_an_unknown_layer_with_weights(model, architecture):
    edit_json(architecture, lambda content: content["config"]["layers"][2].update(class_name="Mine"))
    assert_names(refusal(architecture, weights="run"), "Mine", "kernel", "bias")
    first = tf_keras.Model(model.input, model.layers[1].output)
    assert_predicts_as(first, architecture, weights="run", outputs=["first"])


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def link_outside(path):
    path.symlink_to(path.rename("outside").resolve())


def save_by_names():
    tf.raw_ops.SaveV2(prefix="run/w", tensor_names=["first/kernel"], shape_and_slices=[""], tensors=[1.0])


def save_partitioned():
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=24)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    small_model(tf_keras).save_weights("run/w", options=options)


REFUSALS = {
    "missing shard": (SHARD.unlink, [SHARD.name, "missing"]),
    "missing index": (INDEX.unlink, [INDEX.name, "missing"]),
    "changed value": (lambda: flip(SHARD, 0), [SHARD.name, "checksum", "kernel"]),
    "changed index": (lambda: flip(INDEX, 20), [INDEX.name, "checksum"]),
    "short shard": (lambda: SHARD.write_bytes(SHARD.read_bytes()[:50]), [SHARD.name, "truncated"]),
    "short index": (lambda: INDEX.write_bytes(INDEX.read_bytes()[:-1]), [INDEX.name, "truncated"]),
    "LFS pointer": (lambda: SHARD.write_text("version https://git-lfs.github.com/spec/v1"), [SHARD.name, "lfs pull"]),
    "link": (lambda: link_outside(SHARD), [SHARD.name, "leads out"]),
    "by names": (save_by_names, ["TensorFlow 1", "save_weights"]),
    "partitioned": (save_partitioned, ["partitioned"]),
    "no model": (lambda: tf.train.Checkpoint(v=tf.Variable(1.0)).write("run/w"), ["['v']", "no Sequential"]),
    "other model": (lambda: chain(tf_keras, (3,), tf_keras.layers.Dense(3)).save_weights("run/w"), ["2 layers", "1."]),
}


@pytest.mark.parametrize(("damage", "words"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(architecture, damage, words):
    damage()
    assert_names(refusal(architecture, weights="run/w"), "run/w", *words)


def test_checkpoint_as_the_model(architecture):
    assert_names(refusal("run/w"), "TensorFlow checkpoint", "--weights")


def save_sharded(model, shard_bytes=150):
    model.save_weights("w.weights.json", max_shard_size=shard_bytes / 2**30)
    return architecture_of(model)


def test_sharded_weights():
    model = assorted_model(keras)
    assert_predicts_as(model, save_sharded(model), weights="w.weights.json")
    assert_names(refusal("w.weights.json"), "no architecture", "--weights")
    Path("elsewhere").mkdir()
    shutil.copy("w.weights.json", "elsewhere")
    assert_names(refusal("model.json", weights="elsewhere/w.weights.json"), "w_00000.weights.h5", "missing")
    edit_json("elsewhere/w.weights.json", lambda content: content.update(weight_map={"x": "../w_00000.weights.h5"}))
    assert "leads out" in refusal("model.json", weights="elsewhere/w.weights.json")


@pytest.mark.slow
@both
def test_verify_checkpoint(k):
    model = assorted_model(k)
    prefix = tf.train.Checkpoint(**{"net" if k is keras else "root": model}).write("w")
    assert "Verified" in verified(architecture_of(model), weights=prefix)


@pytest.mark.slow
def test_verify_sharded_weights():
    assert "Verified" in verified(save_sharded(assorted_model(keras)), weights="w.weights.json")
