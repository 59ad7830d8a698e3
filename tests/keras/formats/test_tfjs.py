"""TensorFlow.js layers models: those converted from Keras, and those that TensorFlow.js saved and ran itself."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tf_keras

from tests.support.compare import assert_close, assert_names, refusal, translated
from tests.support.keras_formats import (
    architecture_of,
    as_tfjs,
    assert_predicts_as,
    assorted_model,
    edit_json,
    small_model,
)
from tests.support.keras_oracle import both, chain, randomize
from tests.support.verifying import unverified, verified
from translator import translate
from translator.keras.reader import read
from translator.request import Request

JAVASCRIPT = Path(__file__).with_name("javascript")
SHARD = Path("web/group1-shard1of1.bin")


@pytest.fixture(scope="module")
def model():
    return small_model(tf_keras)


def entries_of(content):
    return content["weightsManifest"][0]["weights"]


def rename_arrays(path, scopes):
    def change(content):
        for entry in entries_of(content):
            scope, role = entry["name"].split("/")
            entry["name"] = f"{scopes[scope]}/{role}"

    return edit_json(path, change)


@both
@pytest.mark.parametrize("from_archive", [False, True])
def test_converted(k, from_archive):
    model = assorted_model(k)
    assert_predicts_as(model, as_tfjs(model, from_archive=from_archive))


@pytest.mark.parametrize(("quantization", "step"), [("uint8", 2**-8), ("uint16", 2**-16), ("float16", 2**-11)])
def test_quantized(model, quantization, step):
    exact = translated(as_tfjs(model), "exact").params
    rounded = translated(as_tfjs(model, quantization, shard_bytes=7)).params
    for name, values in exact.items():
        assert_close(rounded[name], values, tolerance=1.01 * step)  # half a step, of a range of twice the largest


@pytest.mark.parametrize("name", ["activations", "masked_sequences", "nested_images"])
def test_saved_by_javascript(name):
    recorded = json.loads((JAVASCRIPT / name / "recorded.json").read_text())
    assert_close(translated(JAVASCRIPT / name).predict(np.array(recorded["x"])), recorded["y"], 1e-5)
    assert [text for text in translate(JAVASCRIPT / name, summary=True).warnings if "raining" not in text] == []


def setup_of(path):
    return read(Request(Path(path))).objective.setup


def test_training_settings():
    setup = setup_of(JAVASCRIPT / "masked_sequences")
    assert (setup.optimizer.kind, setup.optimizer.get("learning_rate"), setup.unsupported) == ("adam", 0.02, {})
    compiled = small_model(tf_keras)
    compiled.compile(tf_keras.optimizers.SGD(0.25), "mae")
    assert setup_of(as_tfjs(compiled)) == setup_of("model.h5")


def test_javascripts_own_masks_are_refused():
    def pool(content):
        content["modelTopology"]["config"]["layers"][4].update(class_name="GlobalAveragePooling1D")

    shutil.copytree(JAVASCRIPT / "masked_sequences", "web")
    assert_names(refusal(edit_json("web/model.json", pool)), "embedding", "mask", "GlobalAveragePooling1D")


def test_names_bind_the_arrays_and_not_their_order():
    model = randomize(chain(tf_keras, (3,), tf_keras.layers.BatchNormalization(name="block/bn")))
    edit_json(as_tfjs(model), lambda content: entries_of(content).reverse())
    SHARD.write_bytes(np.fromfile(SHARD, "float32").reshape(4, 3)[::-1].tobytes())
    assert_predicts_as(model, "web")


@pytest.mark.parametrize("scopes", [("first_1", "second_12"), ("model/first", "model/second")])
def test_scopes_that_tensorflow_changed(model, scopes):
    assert_predicts_as(model, rename_arrays(as_tfjs(model), dict(zip(["first", "second"], scopes, strict=True))))


@pytest.mark.parametrize("scope", ["third", "first_1"])
def test_arrays_of_no_layer(model, scope):
    assert_names(refusal(rename_arrays(as_tfjs(model), {"first": "first", "second": scope})), f"{scope}/kernel")


def test_as_weights_and_without_weights(model):
    edit_json(as_tfjs(model), lambda content: content.update(modelTopology=None))
    assert_predicts_as(model, architecture_of(model), weights="web")
    edit_json(as_tfjs(model), lambda content: content.pop("weightsManifest"))
    assert "--weights" in refusal("web")
    assert_predicts_as(model, "web", weights="model.h5")


def test_default_folder(model, monkeypatch):
    as_tfjs(model)
    assert translate("web", summary=True).folder == Path("web_dml")
    monkeypatch.chdir("web")
    assert translate(".", summary=True).folder == Path("web_dml")


def edit(change):
    return lambda: edit_json("web/model.json", change)


REFUSALS = {
    "missing shard": (SHARD.unlink, [SHARD.name, "missing"]),
    "short shard": (lambda: SHARD.write_bytes(bytes(95)), [SHARD.name, "95 bytes", "96"]),
    "long shard": (lambda: SHARD.write_bytes(bytes(97)), [SHARD.name, "97 bytes", "96"]),
    "LFS pointer": (lambda: SHARD.write_text("version https://git-lfs.github.com/spec/v1"), [SHARD.name, "lfs pull"]),
    "link": (lambda: SHARD.symlink_to(SHARD.rename("outside").resolve()), [SHARD.name, "leads out"]),
    "path": (edit(lambda content: content["weightsManifest"][0].update(paths=["../model.h5"])), ["leads out"]),
    "graph model": (edit(lambda content: content.update(modelTopology={"node": []})), ["graph model", "SavedModel"]),
    "type": (edit(lambda content: entries_of(content)[0].update(dtype="string")), ["first/kernel", "string"]),
    "shape": (edit(lambda content: entries_of(content)[0].update(shape=[-3, -3])), ["first/kernel", "[-3, -3]"]),
    "no version": (edit(lambda content: content["modelTopology"].pop("keras_version")), ["keras_version"]),
}


@pytest.mark.parametrize(("damage", "words"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(model, damage, words):
    as_tfjs(model)
    damage()
    assert_names(refusal("web/model.json"), "web/model.json", *words)


def test_shard_as_the_model(model):
    as_tfjs(model)
    assert "model.json beside it" in refusal(SHARD)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "from_archive"), [(tf_keras, False), (keras, True)])
def test_verify_converted(k, from_archive):
    assert "Verified" in verified(as_tfjs(assorted_model(k), "uint16", from_archive))


@pytest.mark.slow
def test_verify_saved_by_javascript():
    assert_names(unverified(JAVASCRIPT / "nested_images"), "the other 17 agree", "half-pixel", "TensorFlow.js 4.22")
