"""`nn2dml export --like` for Keras files, with Keras 3 and tf_keras as the oracles."""

import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.keras_formats import architecture_of, as_tfjs, assorted_model, in_cudnn_layout, small_model
from tests.support.keras_oracle import (
    both,
    chain,
    each_format_once,
    formats,
    keras,
    randomize,
    saved,
    tf_keras,
)
from tests.support.keras_write_back import assert_loads_alike
from tests.support.old_files import FOLDER, recorded, unpack
from tests.support.write_back import perturb, refused, stored_arrays
from translator import export, plugin

pytestmark = pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
slow = pytest.mark.slow
X, Y = normal((4, 3)), normal((4, 3), 1)


def with_optimizer_state(k):
    model = small_model(k)
    model.compile("adam", "mse", run_eagerly=True)
    model.train_on_batch(X, Y)
    return model


@pytest.mark.parametrize(
    ("k", "path"), [(keras, "model.keras"), (tf_keras, "model.h5"), pytest.param(tf_keras, "model.keras", marks=slow)]
)
def test_every_way_of_holding_weights(k, path):
    translated(saved(assorted_model(k), path))
    assert_loads_alike(k, perturb(), path)


@each_format_once
def test_a_trained_model_drops_the_optimizers_state_and_trains_on(k, path):
    net = translated(saved(with_optimizer_state(k), path))
    source = stored_arrays(path)
    assert "optimizer" not in export("out", f"same-{path}", like=path).summary
    assert stored_arrays(f"same-{path}") == source

    net.fit(X, Y, epochs=2, verbose=False)
    net.save()
    assert "The optimizer's state is left out" in export("out", f"new-{path}", like=path).summary
    weights = {name for name in source if not name.startswith("optimizer")}
    assert weights != source.keys()
    assert stored_arrays(f"new-{path}").keys() == weights
    assert stored_arrays(path) == source
    model = k.models.load_model(f"new-{path}", custom_objects={"mse": k.losses.MeanSquaredError()})
    assert_close(net.predict(X), model(X))
    assert int(model.optimizer.iterations.numpy()) == 0
    model.run_eagerly = True
    model.train_on_batch(X, Y)


def around_a_compiled_model(k):
    """The first half has been trained by itself, as a base or a GAN's discriminator is."""
    return chain(k, (3,), with_optimizer_state(k), k.layers.Dense(3, kernel_initializer="ones"))


@both
def test_a_nested_model_that_was_compiled_drops_its_optimizers_state_too(k):
    translated(saved(around_a_compiled_model(k), "model.keras"))
    assert any("optimizer" in name for name in stored_arrays("model.keras"))
    assert_loads_alike(k, perturb(), "model.keras")
    assert not any("optimizer" in name for name in stored_arrays("copy-model.keras"))


def test_a_layer_named_optimizer_is_no_optimizer():
    model = randomize(chain(tf_keras, (3,), tf_keras.layers.Dense(3, name="optimizer")))
    model.save_weights("x.h5")
    translated(architecture_of(model), weights="x.h5")
    net = perturb()
    model.load_weights(export("out", "y.h5", like="x.h5").folder)
    assert_close(net.predict(X), model(X))


def convolutions(layers):
    return (5, 6, 2), [
        layers.Conv2D(4, (2, 3), groups=2),
        layers.SeparableConv2D(3, 2, depth_multiplier=2),
        layers.DepthwiseConv2D((1, 2), depth_multiplier=2),
        layers.Conv2DTranspose(2, (3, 2), 2),
        layers.PReLU(shared_axes=[1]),
        layers.GroupNormalization(2),
        layers.LayerNormalization(axis=2),
    ]


def sequences(layers):
    return (3, 4, 2), [
        layers.ConvLSTM1D(2, 2, return_sequences=True),
        layers.Reshape((3, 6)),
        layers.EinsumDense("abc,dce->abde", (3, 2, 2), bias_axes="de"),
        layers.Reshape((3, 4)),
        layers.RNN([layers.LSTMCell(3), layers.GRUCell(2, reset_after=False)]),
    ]


@each_format_once
@pytest.mark.parametrize("build", [convolutions, pytest.param(sequences, marks=slow)])
def test_layouts(k, path, build):
    shape, layers = build(k.layers)
    translated(saved(randomize(chain(k, shape, *layers)), path))
    assert_loads_alike(k, perturb(), path)


@formats
def test_a_spectral_normalization_whose_kernel_is_stored_twice(path):
    layers = [keras.layers.SpectralNormalization(keras.layers.Dense(units)) for units in (1, 3)]
    translated(saved(randomize(chain(keras, (3,), *layers)), path))
    assert_loads_alike(keras, perturb(), path)
    assert len(stored_arrays(path).items() & stored_arrays(f"copy-{path}").items()) == 2  # each vector_u


@pytest.mark.parametrize(("implementation", "padding"), [(1, "valid"), (2, "same"), (3, "same")])
def test_locally_connected_layers_but_not_a_weight_on_their_padding(implementation, padding):
    layer = tf_keras.layers.LocallyConnected1D(2, 3, padding=padding, implementation=implementation, name="local")
    net = translated(saved(randomize(chain(tf_keras, (4, 2), layer))))
    net.fit(normal((2, 4, 2)), normal((2, *net.outputs["local"][1:])), loss="mse", optimizer="sgd", verbose=False)
    net.save()
    assert_loads_alike(tf_keras, net, "model.h5")
    if padding == "same":
        perturb()
        assert "'local/kernel': it is more than a rearrangement" in refused("x.h5", "model.h5")


@both
def test_a_layer_that_two_nested_models_share(k):
    shared = k.layers.Dense(3, "tanh", name="shared")
    parts = [k.Sequential([k.Input((3,)), shared, k.layers.Dense(3)]) for _ in range(2)]
    translated(saved(randomize(chain(k, (3,), *parts))))
    assert_loads_alike(k, perturb(), "model.h5")
    assert not stored_arrays("model.h5").items() & stored_arrays("copy-model.h5").items()


def test_a_vae_has_both_listings_of_its_encoder_changed():
    x = tf_keras.Input((3,))
    code = tf_keras.layers.Dense(2, name="code")(x)
    model = tf_keras.Model(x, tf_keras.layers.Dense(3)(tf_keras.Model(x, code, name="encoder")(x)))
    model.add_loss(tf_keras.backend.mean(code * code))
    translated(saved(randomize(model)))
    net = perturb()
    loaded = assert_loads_alike(tf_keras, net, "model.h5")
    assert np.array_equal(loaded.get_layer("code").kernel, net.params["encoder/code/kernel"].T)


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_the_layout_of_cudnn(kind, gates):
    model = in_cudnn_layout(kind, gates)
    translated("model.h5")
    net = perturb()
    model.load_weights(export("out", "copy.h5", like="model.h5").folder)
    assert_close(net.predict(x := normal((2, 4, 3))), model(x))


@pytest.mark.parametrize(
    ("era", "name"),
    [pytest.param(era, name, marks=() if era == "1.2.2-theano" else slow) for era, name in recorded(FOLDER)],
)
def test_old_keras_gets_its_own_arrays_back_into_a_file_of_other_values(era, name):
    path, options = unpack(era, name)
    translated(path, **options)
    shutil.copyfile(options["weights"], other := path.with_name("other.h5"))
    with h5py.File(other, "r+") as file:
        for array in stored_arrays(options["weights"]):
            # Before Keras 1.1, that is a deviation, which is not inverted.
            if "running_std" not in array or era > "1.1":
                file[array][...] += 1
    export("out", "copy.h5", like=other)
    assert stored_arrays("copy.h5") == stored_arrays(options["weights"])


@pytest.mark.parametrize("recorded_backend", [None, "theano"])
def test_the_folders_back_end_serves_only_a_file_that_names_none(recorded_backend):
    path, options = unpack("1.2.2-theano", "sequences")
    translated(path, backend="tensorflow", **options)
    if recorded_backend:
        with h5py.File(options["weights"], "r+") as file:
            file.attrs["backend"] = recorded_backend
        assert "does not compute" in refused("copy.h5", options["weights"])
    else:
        export("out", "copy.h5", like=options["weights"])
        assert stored_arrays("copy.h5") == stored_arrays(options["weights"])


def test_another_back_end_that_computes_the_same_gets_a_warning():
    path, options = unpack("2.2.4-tensorflow", "nested")
    translated(path, backend="theano", **options)
    assert "laid out for tensorflow" in export("out", "copy.h5", like=options["weights"]).warnings[0]


@pytest.mark.parametrize(("dtype", "after"), [("float16", "float32"), ("float64", "float64")])
def test_an_array_keeps_its_type_unless_that_would_round(dtype, after):
    with h5py.File(saved(small_model(tf_keras)), "r+") as file:
        for name in stored_arrays("model.h5"):
            file[name] = (file.pop(name)[()] / np.float64(3)).astype(dtype)
    net = translated("model.h5")
    net.params["first/kernel"] = normal((3, 3))
    net.save()
    loaded = assert_loads_alike(tf_keras, net, "model.h5")
    assert np.array_equal(loaded.get_layer("first").kernel, normal((3, 3)).T)
    changed = dict(stored_arrays("copy-model.h5").items() - stored_arrays("model.h5").items())
    assert [(name, kind) for name, (kind, *_) in changed.items()] == [("model_weights/first/first/kernel:0", after)]


@pytest.mark.parametrize(("k", "path"), [(keras, "x.weights.h5"), (tf_keras, "x.h5")], ids=["keras3", "tf_keras"])
def test_a_weights_file_finds_its_architecture(k, path):
    model = with_optimizer_state(k)
    model.save_weights(path)
    translated(architecture_of(model), weights=path)
    net = perturb()
    model.load_weights(export("out", f"new-{path}", like=path).folder)
    assert_close(net.predict(X), model(X))

    Path("model.json").rename("layers.json")
    assert_names(refused(f"again-{path}", path), "model.json", "--architecture")
    export("out", f"again-{path}", like=path, architecture="layers.json")
    assert stored_arrays(f"again-{path}") == stored_arrays(f"new-{path}")


def test_a_copy_that_keras_would_not_load_as_it_is_gets_a_warning():
    model = small_model(keras)
    model.save_weights("x.weights.h5")
    translated(saved(model))
    assert "ends in .weights.h5" in export("out", "copy.h5", like="x.weights.h5").warnings[0]
    assert "Take .weights out" in export("out", "whole.weights.h5", like="model.h5").warnings[0]
    assert "not compared" in export("out", "whole.h5", like="model.h5", architecture=architecture_of(model)).warnings[0]


@pytest.mark.parametrize("build", [with_optimizer_state, around_a_compiled_model])
def test_sharded_weights(build):
    model = build(keras)
    model.save_weights("x.weights.json", max_shard_size=50 / 2**30)
    translated(architecture_of(model), weights="x.weights.json")
    net = perturb()
    Path("new").mkdir()
    Path("new/y_00001.weights.h5").touch()
    assert "y_00001.weights.h5 exists" in refused("new/y.weights.json", "x.weights.json")
    model.load_weights(export("out", "new/y.weights.json", like="x.weights.json", force=True).folder)
    assert_close(net.predict(X), model(X))
    assert "optimizer" not in Path("new/y.weights.json").read_text()


@pytest.mark.parametrize("source", ["model.keras", "unzipped"])
def test_an_archive_keeps_its_vocabulary_and_another_vocabulary_is_refused(source):
    def build(*words):
        text = keras.layers.TextVectorization(output_sequence_length=2, name="text")
        text.adapt(words)
        steps = keras.Input((1,), dtype="string", name="x"), text, keras.layers.Embedding(4, 2, name="table")
        return randomize(keras.Sequential(steps))

    zipfile.ZipFile(saved(build("red red green"), "model.keras")).extractall("unzipped")
    translated(source)
    net = perturb()
    model = keras.models.load_model(export("out", "copy.keras", like=source).folder)
    assert_close(net.predict(np.array([["green red"]])), model(keras.ops.convert_to_tensor([["green red"]])))
    assert "t.text" in refused("x.keras", saved(build("red green green"), "other.keras"))


def test_a_cut_folder_leaves_the_later_layers_and_warns():
    translated(saved(model := small_model(keras)), outputs=["first"])
    net = perturb()
    (warning,) = export("out", "copy.h5", like="model.h5").warnings
    assert "ends at 'first'" in warning
    loaded = keras.models.load_model("copy.h5")
    assert_close(net.predict(X), loaded.get_layer("first")(X))
    assert np.array_equal(loaded.get_layer("second").kernel, model.get_layer("second").kernel)


def test_free_sizes_that_the_translation_fixed_stay_free():
    translated(saved(randomize(chain(keras, (None, 2), keras.layers.Conv1D(2, 3, 2, "same")))), input_shape=(7, 2))
    assert assert_loads_alike(keras, perturb(), "model.h5").input_shape == (None, None, 2)


class Gate(keras.layers.Layer):
    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], shape[-1]), keras.initializers.GlorotUniform(0), name="kernel")
        self.before = self.add_weight(shape[-1:], "zeros", name="before")
        self.after = self.add_weight(shape[-1:], "zeros", name="after")

    def call(self, x):
        return keras.ops.sigmoid(x @ self.kernel + self.before) * x + self.after


@plugin("Gate", weights=["kernel", "before", "after"])
def gate(layer, x):
    weights = layer.weights
    return layer.sigmoid(x @ weights["kernel"] + weights["before"]) * x + weights["after"]


@pytest.mark.parametrize("path", ["model.keras", pytest.param("model.h5", marks=slow)])
@pytest.mark.parametrize("options", [{"plugins": gate}, {"custom_objects": {"Gate": Gate}}], ids=["plugin", "objects"])
def test_a_custom_layer_among_equal_arrays(path, options):
    dense = keras.layers.Dense(3, kernel_initializer=keras.initializers.GlorotUniform(0))
    translated(saved(chain(keras, (3,), Gate(), dense), path), **options)
    net = perturb()
    assert_names(refused(f"copy-{path}", path), "Gate", "--custom-objects")
    model = keras.models.load_model(export("out", f"copy-{path}", like=path, **options).folder, {"Gate": Gate})
    assert_close(net.predict(X), model(X))


def test_all_that_cannot_be_inverted_is_named_at_once():
    layers = keras.layers.Normalization(name="norm"), keras.layers.Dense(2, lora_rank=1, name="adapted")
    net = translated(saved(randomize(chain(keras, (3,), *layers))))
    export("out", "same.h5", like="model.h5")
    for name, value in net.params.items():
        net.params[name] = value + 1
    net.save()
    message = refused("copy.h5", "model.h5")
    assert_names(message, "'norm/deviation'", "'adapted/kernel'", "no array for it")
    assert "'adapted/bias'" not in message


def test_another_model_is_refused_even_with_the_same_arrays():
    translated(saved(small_model(keras)))
    layers = keras.layers
    other = chain(keras, (3,), layers.Dense(3, "relu", name="first"), layers.Dense(3, name="second"))
    assert_names(refused("x.h5", saved(other, "other.h5")), "t.first (line", "the source does not compute this")
    other = chain(keras, (3,), layers.Dense(3, name="only"))
    assert_names(refused("x.h5", saved(other, "other.h5")), "'first/kernel'", "'second/bias'", "no such parameter")


@pytest.mark.parametrize(
    ("write", "kind"),
    [
        pytest.param(lambda model: saved(model, "folder"), "a SavedModel", marks=slow),
        (lambda model: model.save_weights("run/cp") or "run/cp", "a TensorFlow checkpoint"),
        (as_tfjs, "a TensorFlow.js model"),
    ],
)
def test_a_format_that_is_not_written_has_a_way_out_that_works(write, kind):
    model = small_model(tf_keras)
    source = write(model)
    translated(architecture_of(model, "layers.json"), weights=source)
    net = perturb()
    assert_names(refused("copy.h5", source), kind, "Save the same model from Keras as .h5")
    assert_loads_alike(tf_keras, net, saved(model))


@slow
def test_a_saved_models_folder_goes_into_the_same_models_hdf5():
    model = assorted_model(tf_keras)
    translated(saved(model, "folder"))
    assert_loads_alike(tf_keras, perturb(), saved(model))
