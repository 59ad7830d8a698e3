"""Containers, nesting, sharing and cutting."""

import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.compare import assert_close, normal, refusal, translated
from tests.support.keras_oracle import (
    assert_matches,
    both,
    chain,
    edited,
    formats,
    keras,
    randomize,
    saved,
    tf_keras,
    written_by,
)
from translator import translate


def block(k, name, width=4):
    layers = k.layers.Dense(width, name=f"{name}_dense"), k.layers.BatchNormalization(name=f"{name}_bn")
    x = k.Input((width,))
    return k.Model(x, k.layers.Dense(width)(layers[1](layers[0](x))), name=name)


@both
@formats
def test_sequential_with_a_nested_sequential(k, path):
    inner = k.Sequential([k.layers.Dense(4), k.layers.BatchNormalization(), k.layers.Dense(4)])
    assert_matches(k.Sequential([k.Input((5,)), k.layers.Dense(4), inner, block(k, "last")]), path)


@both
@formats
def test_shared_layers_and_models_with_several_inputs_and_outputs(k, path):
    a, b, dense, inner = k.Input((4,)), k.Input((4,)), k.layers.Dense(4), block(k, "inner")
    inner(k.Input((4,)))  # a call outside the model shifts Keras's numbering
    x = k.Input((4,))
    pair = k.Model(x, [k.layers.Dense(2)(x), k.layers.Dense(3)(x)])
    first, second = inner(dense(dense(a))), inner(b)
    net = assert_matches(k.Model([b, a], [second, *pair(first)[::-1], dense(inner(second))]), path)
    assert len(net.outputs) == 4


@both
@formats
@pytest.mark.parametrize("frozen", ["model", "layer", "inner model"])
def test_frozen_parts_of_nested_models(k, path, frozen):
    inner = block(k, "inner")
    middle = chain(k, (4,), k.layers.BatchNormalization(), inner, k.layers.Dense(4))
    {"model": middle, "layer": inner.layers[1], "inner model": inner}[frozen].trainable = False
    assert_matches(chain(k, (4,), middle, k.layers.Dense(2)), path)


@both
@pytest.mark.parametrize("frozen", [False, True])
def test_nested_weights_go_by_position_where_names_tell_nothing(k, frozen):
    inner = block(k, "inner")
    inner.layers[1].trainable = not frozen
    model = randomize(chain(k, (4,), inner))
    with h5py.File(saved(model), "r+") as file:
        group = file["model_weights/inner"]
        for i, name in enumerate(group.attrs["weight_names"]):
            group.move(name, f"param_{i}")
        group.attrs["weight_names"] = [f"param_{i}" for i in range(len(inner.weights))]
    assert_close(translated("model.h5").predict(normal((2, 4))), model(normal((2, 4))))


@both
def test_a_layer_shared_across_models_is_one_set_of_parameters(k):
    dense = k.layers.Dense(4)
    model = chain(k, (4,), dense, chain(k, (4,), dense, k.layers.Dense(4)), k.layers.Dense(3))
    assert len(assert_matches(model, "model.keras").params) == 6


@both
@formats
def test_equal_names_in_two_models_are_told_apart(k, path):
    parts = [k.Sequential([k.Input((4,)), k.layers.Dense(4, name="dense")], name=name) for name in ("a", "b")]
    net = assert_matches(chain(k, (4,), *parts), path)
    assert set(net.params) == {"a/dense/kernel", "a/dense/bias", "b/dense/kernel", "b/dense/bias"}


@both
def test_a_call_with_training_false_stays_in_inference_mode(k):
    x = k.Input((4,))
    model = k.Model(x, block(k, "base")(k.layers.BatchNormalization()(x), training=False))
    assert_matches(model, training=True, inputs=[normal((6, 4))])


def test_early_keras_3_overrides_the_training_flag_that_it_saves():
    x = keras.Input((1000,))
    written_by("3.10.0", saved(keras.Model(x, keras.layers.Dropout(0.5)(x, training=False))))
    ones = np.ones((1, 1000))
    assert set(translated("model.h5").gradients([ones], [ones], training=True)[0][0].flat) == {0, 2}


@both
def test_dict_inputs_and_outputs(k):
    b, a = k.Input((3,), name="b"), k.Input((4,), name="a")
    model = randomize(k.Model({"b": b, "a": a}, {"z": k.layers.Dense(2)(a), "y": k.layers.Dense(5)(b)}))
    net, inputs = translated(saved(model, "model.keras")), {"a": normal((2, 4)), "b": normal((2, 3))}
    for name, got in zip(net.outputs, net.predict(*(inputs[name] for name in net.inputs)), strict=True):
        assert_close(got, model(inputs)[name])


def small(k):
    layers = k.layers.Conv2D(4, 3, name="conv"), k.layers.BatchNormalization(), k.layers.Flatten(name="flat")
    return randomize(k.Sequential([k.Input((5, 6, 3), name="image"), *layers, k.layers.Dense(2, name="head")]))


X = normal((2, 5, 6, 3))


@both
@pytest.mark.parametrize("weights", ["w.weights.h5", "model.h5", "model.keras"])
def test_json_with_weights(k, weights):
    model = small(k)
    Path("model.json").write_text(model.to_json())
    if "weights" in weights:
        model.save_weights(weights)
    else:
        saved(model, weights)
    assert_close(translated("model.json", weights=weights).predict(X), model(X))


def test_weights_under_other_names_are_paired_in_order():
    model = small(tf_keras)
    model.save_weights("weights.h5")
    Path("model.json").write_text(model.to_json().replace('"conv"', '"renamed"'))
    assert_close(translated("model.json", weights="weights.h5").predict(X), model(X))
    assert "paired in order" in translate("model.json", weights="weights.h5").summary


def test_format_is_told_by_content_and_an_unzipped_archive_works():
    model = small(keras)
    shutil.move(saved(model), "really_hdf5.keras")
    with zipfile.ZipFile(saved(model, "model.keras")) as archive:
        archive.extractall("unzipped")
    for path in "really_hdf5.keras", "unzipped":
        assert_close(translated(path).predict(X), model(X))


def test_archive_written_on_windows_and_counted_in_twos():
    model = randomize(chain(tf_keras, (3,), *(tf_keras.layers.Dense(3) for _ in range(7))))
    with zipfile.ZipFile(saved(model, "model.keras")) as archive:
        archive.extractall("unzipped")
    with h5py.File("unzipped/model.weights.h5", "r+") as file:
        for i in range(7):
            file.move(
                f"layers/dense_{i}".removesuffix("_0"),
                f"_layer_checkpoint_dependencies\\dense_{2 * i}".removesuffix("_0"),
            )
        del file["layers"]
    assert_close(translated("unzipped").predict(X[:, 0, 0]), model(X[:, 0, 0]))


def test_a_long_list_of_names_comes_in_chunks():
    model = small(tf_keras)
    with h5py.File(saved(model), "r+") as file:
        attributes = file["model_weights"].attrs
        names = list(attributes.pop("layer_names"))
        attributes["layer_names0"], attributes["layer_names1"] = names[:2], names[2:]
    assert_close(translated("model.h5").predict(X), model(X))


@both
def test_live_model(k):
    model = small(k)
    assert_close(translated(model).predict(X), model(X))


@both
def test_outputs_cut_away_what_is_unsupported_and_unneeded(k):
    image, extra = k.Input((5, 6, 3), name="image"), k.Input((2,), name="extra")
    conv = k.layers.Conv2D(4, 3, activation="relu", name="conv")(image)
    pooled = k.layers.GlobalAveragePooling2D(name="pooled")(conv)
    rest = k.layers.Lambda(lambda x: -x)(k.layers.Concatenate()([pooled, extra]))
    net = translated(saved(randomize(k.Model([extra, image], rest))), outputs=["pooled", "conv"])
    assert (list(net.inputs), list(net.outputs)) == (["image"], ["pooled", "conv"])
    for got, want in zip(net.predict(X), k.Model(image, [pooled, conv])(X), strict=True):
        assert_close(got, want)


def test_outputs_can_name_a_layer_inside_a_nested_model():
    inner = block(keras, "inner")
    path, x = saved(randomize(chain(keras, (4,), inner))), normal((2, 4))
    for name in "inner_dense", "inner/inner_dense":
        assert_close(translated(path, outputs=[name]).predict(x), inner.layers[1](x))
    assert "['inner_dense'" in refusal(path, outputs=["inner_dens"])


def test_input_shape_fixes_free_sizes_and_supplies_a_missing_shape():
    model = randomize(tf_keras.Sequential([tf_keras.layers.Conv2D(2, 3, input_shape=(None, None, 3))]))
    assert list(translated(saved(model)).outputs.values()) == [(None, None, None, 2)]
    assert list(translated("model.h5", input_shape=(5, 6, 3)).outputs.values()) == [(None, 3, 4, 2)]

    def forget_shape(config):
        del config["layers"][0], config["layers"][0]["config"]["batch_input_shape"]

    assert "--input-shape" in refusal(edited("model.h5", forget_shape))
    assert_close(translated("model.h5", input_shape=(5, 6, 3)).predict(X), model(X))
