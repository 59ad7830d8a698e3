"""Keras files that cannot be translated: each message names the file, the cause and the way out."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest

from tests.support.compare import assert_names, refusal
from tests.support.keras_oracle import both, chain, edited, formats, keras, saved, tf_keras


def model(k=tf_keras):
    layers = (
        k.layers.Conv2D(4, 3, name="conv"),
        k.layers.BatchNormalization(name="bn"),
        k.layers.UpSampling2D(name="up"),
    )
    return chain(k, (5, 6, 3), *layers)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, ["No such file"]),
        (b"", ["empty"]),
        (b"\x89PNG\r\n\x1a\n", ["not HDF5", "model.save"]),
        (pickle.dumps({"class_name": "Sequential"}), ["pickle"]),
        (b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
        (b'name: "net"\nlayer { name: "a" }', ["caffe2dml"]),
        (b'{"class_name": "Sequential",\n "config": [}', ["line 2"]),
        (b'{"modelTopology": {}}', ["no layers model"]),
        (b'{"layers": []}', ["to_json"]),
        (b'{"class_name": "Sequential", "config": []}', ["damaged"]),
        (b'{"class_name": "MyModel", "config": {}, "keras_version": "2.9.0"}', ["'MyModel'", "functional"]),
        (b'{"class_name": "Sequential", "config": [], "keras_version": "4.0"}', ["'4.0'"]),
    ],
)
def test_wrong_kind_of_file(content, words):
    if content is not None:
        Path("input.h5").write_bytes(content)
    assert_names(refusal("input.h5"), "input.h5", *words)


@formats
@pytest.mark.parametrize("share", [0.1, 0.6, 0.99])
def test_truncated(path, share):
    data = Path(saved(model(), path)).read_bytes()
    Path(path).write_bytes(data[: int(share * len(data))])
    assert_names(refusal(path), path, "truncated")


@pytest.mark.parametrize(("k", "path"), [(tf_keras, "w.h5"), (keras, "w.weights.h5")])
def test_weights_only(k, path):
    model(k).save_weights(path)
    assert_names(refusal(path), path, "no architecture", "--weights")


def test_architecture_only():
    Path("model.json").write_text(model().to_json())
    assert_names(refusal("model.json"), "no weights", "--weights")
    assert_names(refusal("model.json", weights="model.json"), "no Keras weights")
    assert_names(refusal("model.json", weights="absent.h5"), "absent.h5", "No such file")


def test_saved_model_folder():
    Path("exported").mkdir()
    Path("exported/saved_model.pb").write_bytes(b"\x08\x01")
    assert_names(refusal("exported"), "exported", "SavedModel", "truncated")


def test_zip_that_is_no_model():
    with zipfile.ZipFile("model.keras", "w") as archive:
        archive.writestr("data.pkl", "")
    assert_names(refusal("model.keras"), "data.pkl", "config.json")


@both
@pytest.mark.parametrize("weights", ["other.h5", "other.keras"])
def test_weights_of_another_model(k, weights):
    layers = k.layers.Conv2D(4, 2, name="conv"), k.layers.BatchNormalization(name="bn")
    path = saved(model(k))
    assert_names(
        refusal(path, weights=saved(chain(k, (5, 6, 3), *layers), weights)),
        weights,
        "'conv'",
        "(2, 2, 3, 4)",
        "(3, 3, 3, 4)",
    )
    assert_names(refusal(path, weights=saved(chain(k, (5, 6, 3), layers[0]), weights)), weights, "this architecture")
    longer = chain(k, (5, 6, 3), *model(k).layers[1:], k.layers.Dense(2))
    assert_names(refusal(path, weights=saved(longer, weights)), weights, "dense")


@both
@formats
def test_all_unsupported_layers_come_in_one_message_and_no_code_runs(k, path):
    class Mine(k.layers.Layer):
        def call(self, x):
            return x

    def marking(x):
        open("ran", "w").close()  # noqa: PTH123
        return x

    layers = [
        k.layers.Lambda(marking, name="code"),
        Mine(name="mine"),
        k.layers.UpSampling2D(interpolation="bicubic", name="cubic"),
        k.layers.Activation(marking, name="own"),
        chain(k, (10, 12, 3), k.layers.Resizing(2, 2, "lanczos3", name="inner")),
    ]
    saved(chain(k, (5, 6, 3), *layers), path)
    Path("ran").unlink()
    words = "'code': Lambda", "'mine': Mine", "'cubic'", "'bicubic'", "'own'", "marking", "'inner': Resizing"
    assert_names(refusal(path), path, *words, "--outputs")
    assert not Path("ran").exists()


def test_a_custom_class_with_a_built_in_name():
    class Dense(keras.layers.Dense):
        pass

    assert_names(refusal(saved(chain(keras, (3,), Dense(2)), "model.keras")), "Dense is a custom class")


@pytest.mark.parametrize(
    ("layer", "options", "words"),
    [
        (1, {"sparsity": 4}, ["'conv'", "sparsity = 4"]),
        (1, {"padding": "reflect"}, ["'conv'", "'reflect'"]),
        (1, {"strides": [0, 1]}, ["strides", "[0, 1]"]),
        (1, {"filters": "4"}, ["filters", "'4'"]),
        (1, {"dtype": {"class_name": "QuantizedDTypePolicy", "config": {"name": "int8_from_float32"}}}, ["int8"]),
        (1, {"use_bias": False}, ["'conv'", "2 are stored"]),
        (2, {"renorm": True}, ["'bn'", "renorm"]),
        (2, {"virtual_batch_size": 2}, ["virtual_batch_size"]),
        (2, {"axis": [1, 3]}, ["axis", "[1, 3]"]),
        (2, {"axis": 7}, ["'bn'", "axis is 7"]),
        (0, {"batch_input_shape": [None, 2, 6, 3]}, ["'conv'", "does not fit"]),
        (0, {"batch_input_shape": [None, 5, 6, None]}, ["'conv'", "--input-shape"]),
    ],
)
def test_option(layer, options, words):
    path = edited(saved(model()), lambda config: config["layers"][layer]["config"].update(options))
    assert_names(refusal(path), "model.h5", *words)


def test_a_cycle():
    def loop(config):
        config["layers"][1]["inbound_nodes"][0][0][0] = "up"

    assert_names(refusal(edited(saved(model()), loop)), "its own result")


@pytest.mark.parametrize(
    ("shape", "words"),
    [((5, 6), ["3 axes"]), ({"nobody": (5, 6, 3)}, ["'nobody'"]), ((5, 6, 2), ["'conv'", "(3, 3, 2, 4)"])],
)
def test_input_shape(shape, words):
    assert_names(refusal(saved(model()), input_shape=shape), *words)


def test_a_config_of_the_wrong_structure():
    Path("model.json").write_text(json.dumps({"class_name": "Model", "config": {"input_layers": 1, "layers": 2}}))
    assert_names(refusal("model.json"), "damaged")
