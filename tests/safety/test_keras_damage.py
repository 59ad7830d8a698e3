"""Valid Keras files, damaged at random: each ends in a translation, or in a refusal that leaves nothing behind."""

import io
import json
import random
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.compare import assert_names, refusal, slow_after
from tests.support.json_damage import damaged_json
from tests.support.keras_files import bare, functional, layer, members_of, sequential, source, written, zipped
from tests.support.keras_oracle import KERASES, saved
from translator import TranslationError, translate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

KERAS_TESTS = Path(__file__).parents[1] / "keras"
ODD_ATTRIBUTES = [
    7,
    0.5,
    "",
    "x",
    b"\xff",
    ["x"],
    [1, 2],
    [["x"]],
    np.empty(0),
    np.zeros((), "i4,i4"),
    h5py.Empty("f4"),
]


def damage_attribute(attributes, key, rng):
    old = attributes.pop(key)
    if key.endswith("_config") and rng.random() < 0.9:
        attributes[key] = damaged_json(old, rng)
    elif np.size(old) > 1 and rng.random() < 0.5:
        attributes[key] = rng.choice([old[1:], old[::-1], np.r_[old, old[:1]], np.r_[old[:1], old[:-1]]])
    elif rng.random() < 0.8:
        attributes[key] = rng.choice(ODD_ATTRIBUTES)


def damage_node(file, path, rng):
    old = np.asarray(file[path]) if isinstance(file[path], h5py.Dataset) else np.ones(2)
    del file[path]
    arrays = [old.T, old.ravel(), old[None], old.ravel()[1:], old.ravel()[:0], np.float32(1), old * np.nan]
    types = [old.astype(kind) for kind in ("S4", "bool", "complex64", "float16", "float64", "int8")]
    others = [None, file, file.create_group(None), np.dtype("f4"), h5py.Empty("f4"), h5py.SoftLink("/absent")]
    if (new := rng.choice([*arrays, *types, *others])) is not None:
        file[path] = new


def damaged_hdf5(content, rng):
    buffer = io.BytesIO(content)
    with h5py.File(buffer, "r+") as file:
        paths = ["/"]
        file.visit(paths.append)
        attributes = [(file[path].attrs, key) for path in paths for key in file[path].attrs]
        configs = [(own, key) for own, key in attributes if key.endswith("_config")]
        if chosen := rng.choice([configs, configs, configs, attributes, []]):
            damage_attribute(*rng.choice(chosen), rng)
        else:
            damage_node(file, rng.choice(paths[1:]), rng)
    return buffer.getvalue()


def damaged(name, content, rng):
    if rng.random() < 0.05:
        return content[: rng.randrange(len(content))]
    if name.endswith(".keras"):
        members = members_of(io.BytesIO(content))
        (member,) = rng.choices(["config.json", "metadata.json", "model.weights.h5"], [8, 1, 3])
        return zipped(io.BytesIO(), members | {member: damaged(member, members[member], rng)}).getvalue()
    return damaged_json(content, rng).encode() if name.endswith(".json") else damaged_hdf5(content, rng)


def translates(files, **options):
    for name, content in files.items():
        Path(name).write_bytes(content)
    before = set(Path().iterdir())
    try:
        translate(min(files), "out", weights="weights.h5" if "weights.h5" in files else None, **options)
    except TranslationError:
        assert set(Path().iterdir()) == before
        return False
    shutil.rmtree("out")
    return True


def assert_survives(files, seed, count):
    assert translates(files, target="python")
    rng = random.Random(seed)
    outcomes = set()
    for _ in range(count):
        name = rng.choice([min(files), *files])
        outcomes.add(translates(files | {name: damaged(name, files[name], rng)}))
    assert False in outcomes


OLD = [
    "old_files/1.2.2-theano/merged_sequentials",
    "old_files/2.0.8-tensorflow/nested",
    "old_training/1.2.2-tensorflow/adam_two_outputs",
    "old_training/2.2.4-tf-tensorflow/nesterov_clipnorm",
    "old_files/1.0.5-theano/batch_norm",
    "old_files/1.2.2-tensorflow/images_th",
    "old_files/1.2.2-tensorflow/recurrent",
    "old_files/2.2.4-theano/images_channels_first",
    "old_files/2.2.4-tensorflow/merges",
    "old_files/2.3.1-tensorflow/recurrent",
    "old_files/2.3.1-tensorflow/volumes",
]


@pytest.mark.parametrize("count", slow_after(1, [10, 150]))
@pytest.mark.parametrize("place", slow_after(4, OLD))
def test_old_files(place, count):
    era, _, model = place.rpartition("/")
    folder = zipfile.Path(KERAS_TESTS / f"{era}.zip", f"{model}/")
    files = {each.name: each.read_bytes() for each in folder.iterdir() if each.suffix in (".h5", ".json")}
    assert_survives(files, place, count)


def relu(name, *reads, **options):
    return layer("Activation", name, *reads, **{"activation": "relu"} | options)


def called(entry, *nodes):
    return entry | {"inbound_nodes": list(nodes)}


X = ["x", 0, 0, {}]
STEPS = {"units": 1, "activation": "tanh", "return_sequences": False, "go_backwards": False}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (relu("own", "x") | {"config": 2}, ["its config is 2"]),
        (called(relu("own"), ["x"]), ["'x' names no layer"]),
        (called(layer("Add", "own"), [X, [0, 0, {}]]), ["names no layer"]),
        (called(layer("Add", "own"), [X, ["x", 0, {}]]), ["damaged"]),
        (called(layer("Add", "own"), {"args": [[1, 2]], "kwargs": {}}), ["reads no layer"]),
        (called(layer("Add", "own"), {"args": [[X, None]], "kwargs": {}}), ["gets None"]),
        (called(layer("Add", "own"), {"args": [[X, {"keras_history": X[:3]}]], "kwargs": {}}), ["lost its class"]),
        (bare("math.add", "own", "x", y=[[1], [1, 2]]), ["[[1], [1, 2]]"]),
        (layer("Rescaling", "own", "x", scale=[1, None]), ["scale is [1, None]"]),
        (layer("Dropout", "own", "x", rate=0.5, noise_shape=[None, "1", 2]), ["noise_shape"]),
        (layer("Cropping1D", "own", "x", cropping=[1]), ["cropping is [1]"]),
        (layer("MaxPooling2D", "own", "x", pool_size=[2]), ["pool_size is [2]"]),
        (layer("Softmax", "own", "x", axis=None), ["axis is None"]),
        (layer("Conv1DTranspose", "own", "x", filters=1, kernel_size=1, output_shape={}), ["output_shape is {}"]),
        (layer("LSTM", "own", "x", **STEPS), ["recurrent_activation"]),
        (layer("Bidirectional", "own", "x", layer=layer("SimpleRNN", "inner", **STEPS)), ["merge_mode"]),
        (
            called(layer("SimpleRNN", "own", **STEPS), [["x", 0, 0, {"initial_state": [[0.5]]}]]),
            ["constant initial_state"],
        ),
    ],
)
def test_damage_that_would_give_other_numbers_is_refused(entry, words):
    weights = {"own": [np.ones((2, 1)), np.ones((1, 1)), np.ones(1)]} if entry["class_name"] == "SimpleRNN" else {}
    assert_names(refusal(**written("model.h5", functional(source(4, 2), entry), weights)), "'own'", *words)


def compiled(**settings):
    return functional(source(2), relu("own", "x")) | {"compile_config": settings}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (functional(source(2), layer("Activation", "own", "x")), ["'own' lacks activation"]),
        (functional(source(2), layer("Rescaling", "own", "x", scale=2)), ["'own' lacks offset"]),
        (functional(source(2), layer("ELU", "own", "x", alpha=None)), ["'own' lacks alpha"]),
        (functional(source(2), relu("own", "x"), layer("Add", "sum", "x")), ["No output depends on layer 'own'"]),
        (compiled(optimizer={"class_name": "SGD", "config": {"lr": 1, "nesterov": False}}), ["lacks momentum"]),
        (compiled(loss={"class_name": "BinaryCrossentropy", "config": {"reduction": "auto"}}), ["from_logits"]),
        (compiled(loss={"class_name": "CategoricalCrossentropy", "config": {"axis": 7}}), ["axis is 7"]),
        (compiled(loss=[""]), ["Training will be refused"]),
        (
            functional(source(2), relu("own", "x", activity_regularizer={"class_name": "L2", "config": {}})),
            ["l2 is missing"],
        ),
    ],
)
def test_damage_that_may_be_an_edit_gets_a_warning(config, words):
    (warning,) = translate(**written("model.keras", config), target="python").warnings
    assert_names(warning, *words)


def test_different_layers_of_one_name_are_not_taken_for_one():
    config = sequential(source(2), relu("own"), relu("own", activation="tanh"))
    assert "two layers are named 'own'" in refusal(**written("model.h5", config))


def test_a_lost_version_is_not_taken_for_another():
    config = sequential(source(2), layer("PReLU", "own", alpha_initializer="zeros"))
    Path("model.json").write_text(json.dumps(config))
    assert "keras_version" in refusal("model.json")
    assert "keras_version" in refusal(**written("model.keras", config, version=None))


def test_an_attribute_of_another_type_is_not_converted():
    written("model.h5", sequential(source(2)))
    with h5py.File("model.h5", "r+") as file:
        file.attrs["model_config"] = np.zeros((), "i4,i4")
    assert "model_config holds neither text" in refusal("model.h5")


def test_an_array_that_is_listed_twice():
    written("model.h5", sequential(source(2), layer("BatchNormalization", "own")), {"own": np.ones((4, 2))})
    with h5py.File("model.h5", "r+") as file:
        file["model_weights/own"].attrs["weight_names"] = [f"own/{i}:0" for i in (0, 0, 2, 3)]
    assert_names(refusal("model.h5"), "'own'", "'own/0:0' twice")


def modern(which):
    """Return a compiled model with a layer of each family."""
    k = KERASES[which]
    L = k.layers
    image = k.Input((6, 6, 2))
    tokens = k.Input((4,))
    inner = k.Sequential([k.Input((6, 6, 2)), L.Rescaling(0.5), L.Conv2D(2, 3), L.BatchNormalization()])
    x = L.Conv2DTranspose(2, 2, activation="relu")(L.MaxPooling2D()(inner(image)))
    x = L.TimeDistributed(L.Dropout(0.1))(L.Reshape((9, 2))(x[:, ::-1] * 2 + x))
    y = L.Embedding(5, 2)(tokens)
    y = L.LayerNormalization()(L.MultiHeadAttention(1, 2)(y, x))
    y = L.Concatenate()([L.GRU(2, unroll=True)(y), L.GlobalAveragePooling1D()(x)])
    model = k.Model([image, tokens], L.Dense(3, "softmax", kernel_regularizer="l2")(y))
    rate = k.optimizers.schedules.ExponentialDecay(0.1, 10, 0.9)
    model.compile(k.optimizers.Adam(rate), k.losses.CategoricalCrossentropy(), metrics=["accuracy"])
    return model


@pytest.mark.parametrize("count", slow_after(1, [12, 300]))
@pytest.mark.parametrize("name", slow_after(2, ["keras3.keras", "tf_keras.h5", "keras3.h5", "tf_keras.keras"]))
def test_modern_files(name, count):
    assert_survives({name: Path(saved(modern(Path(name).stem), name)).read_bytes()}, name, count)
