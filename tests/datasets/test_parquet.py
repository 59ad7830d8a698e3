"""Training on a Parquet table equals training on the same arrays."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nnlib
from nnlib.data import table
from nnlib.datasets import row_store, tables
from tests.support.command import command, photo, predicted, printed
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.datasets import batches_of
from tests.support.keras_oracle import chain, randomize, saved
from tests.support.memory import allocating_less_than
from tests.support.parquet import write_parquet
from tests.support.tables import PETS, with_preprocessing_layers
from tests.support.training import classifier
from translator import translate

X = normal((30, 4))
LABELS = np.arange(30) // 10
NAMES = np.array(["ant", "bee", "cow"])
WEIGHTS = np.linspace(0.5, 2, 30)
SETUP = {"optimizer": "adam", "batch_size": 4, "epochs": 2, "seed": 3}


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(tables, "_MOST_ROWS", 7)


@pytest.fixture
def net():
    return translated(classifier())


def assert_same_weights(net, other, tolerance=0):
    for name, value in other.params.items():
        assert_close(net.params[name], value, tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": False},
        {"validation_split": 0.25},
        {"class_weight": {0: 3, 2: 0.5}},
        {"steps_per_epoch": 5, "epochs": 4},
        {"iter_size": 2},
    ],
)
def test_a_table_trains_as_arrays_do(net, options):
    for number, rows in enumerate([slice(11), slice(11, 30)]):
        write_parquet({"x": X[rows].tolist(), "label": LABELS[rows]}, f"in/{number}.parquet", row_group_size=5)
    on_arrays = nnlib.load("out")
    assert net.fit("in", **SETUP | options) == on_arrays.fit(X, LABELS, **SETUP | options)
    assert_same_weights(net, on_arrays)
    assert net.evaluate(Path("in")) == net.evaluate(X, LABELS)


def test_columns_weights_and_validation_can_be_chosen(net):
    file = write_parquet({"w": WEIGHTS, **dict(zip("abcd", X.T, strict=True)), "kind": LABELS.astype("int8")})
    on_arrays = nnlib.load("out")
    held_out = table([file, file], inputs=list("dcba"), target={"label": "KIND"})
    history = net.fit(table(file, target="kind", weight="w"), validation_data=held_out, **SETUP)
    validation = np.tile(X[:, ::-1], (2, 1)), np.tile(LABELS, 2)
    assert history == on_arrays.fit(X, LABELS, sample_weight=WEIGHTS, validation_data=validation, **SETUP)


@pytest.mark.parametrize("inputs", [None, list("cabd")])
def test_later_tables_give_the_columns_in_the_order_of_training(net, inputs):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(label=LABELS)
    frame.to_parquet("x.parquet")
    frame.iloc[:, ::-1].assign(id=range(30)).to_parquet("later.parquet")
    x = frame[inputs or list("abcd")].to_numpy()
    history = net.fit(table("x.parquet", inputs=inputs), validation_data="later.parquet", **SETUP)
    assert history == nnlib.load("out").fit(x, LABELS, validation_data=(x, LABELS), **SETUP)
    net.save()
    assert_close(predicted("later.parquet"), net.predict(x))


def test_a_table_that_is_sorted_by_label_is_mixed(net):
    labels = np.arange(600) // 200
    batches = batches_of(
        net, write_parquet({"x": normal((600, 4)).tolist(), "label": labels}), optimizer="sgd", batch_size=60
    )
    assert all(len(np.unique(y)) == 3 for _, y in batches)


def test_a_resumed_run_is_the_same_run(net, monkeypatch):
    file = write_parquet({"x": X.tolist(), "label": NAMES[LABELS]})
    net.fit(file, **SETUP)
    nnlib.load("out").fit(file, **SETUP | {"epochs": 1}, checkpoint="run.ckpt")
    monkeypatch.setattr(tables, "_MOST_ROWS", 4)
    resumed = nnlib.load("out")
    resumed.fit(file, **SETUP, checkpoint="run.ckpt", resume=True)
    assert_same_weights(resumed, net)
    with pytest.raises(ValueError, match="data"):
        resumed.fit(
            write_parquet({"x": X.tolist(), "label": NAMES[2 - LABELS]}), **SETUP, checkpoint="run.ckpt", resume=True
        )


@pytest.mark.parametrize(("classes", "order"), [((), [0, 1, 2]), (["bee", "cow", "ant"], [2, 0, 1])])
def test_names_are_numbered_and_remembered(net, classes, order):
    pd.DataFrame({"x": list(X), "label": pd.Categorical(NAMES[2 - LABELS])}).to_parquet("x.parquet")
    few = write_parquet({"x": X[:2].tolist(), "label": ["cow", "cow "]}, "few.parquet")
    on_arrays = nnlib.load("out")
    history = net.fit(table("x.parquet", classes=classes), validation_data=few, **SETUP)
    assert history == on_arrays.fit(X, np.array(order)[2 - LABELS], validation_data=(X[:2], [order[2]] * 2), **SETUP)
    assert net.classes == list(classes or NAMES)
    with pytest.raises(ValueError, match=r"row 1 of x.parquet: column 'label': 'dog' is none of the classes"):
        net.evaluate(write_parquet({"x": X[:2].tolist(), "label": ["ant", "dog"]}))


def test_numbers_that_named_the_classes_in_training_do_so_later(net):
    file = write_parquet(GOOD)
    y = (LABELS + 1) % 3
    history = net.fit(table(file, classes=[2, 0, 1]), validation_data=file, **SETUP)
    assert history == nnlib.load("out").fit(X, y, validation_data=(X, y), **SETUP)
    assert net.evaluate(file) == net.evaluate(X, y)


def test_numbers_that_are_stored_as_text_keep_their_classes():
    net = translated(saved(randomize(chain(keras, (4,), keras.layers.Dense(12, "softmax"))), "model.keras"))
    y = np.arange(30) % 12
    source = table(write_parquet({"features": X.tolist(), "y": y.astype(str)}), target="y")
    loss = "sparse_categorical_crossentropy"
    assert net.evaluate(source, loss=loss) == net.evaluate(X, y, loss=loss)


def test_a_class_without_a_name_takes_no_other_ones(net):
    file = write_parquet({"x": X.tolist(), "label": ["2", "7"] * 15})
    with pytest.warns(UserWarning, match="has 2 classes"):
        net.fit(file, **SETUP)
    assert net.classes == ["2", "7", "2_"]
    assert net.evaluate(file) == net.evaluate(X, [0, 1] * 15)


@pytest.mark.parametrize(
    ("units", "activation", "loss", "y"),
    [(3, "softmax", "categorical_crossentropy", np.eye(3)[LABELS]), (1, "sigmoid", "binary_crossentropy", LABELS % 2)],
)
def test_names_take_the_form_of_the_loss(units, activation, loss, y):
    model = randomize(chain(keras, (4,), keras.layers.Dense(units, activation)))
    model.compile("sgd", loss)
    net = translated(saved(model, "model.keras"))
    file = write_parquet({"features": X.tolist(), "kind": NAMES[LABELS % max(units, 2)], "y": y.tolist()})
    for target in "kind", "y":
        got = net.evaluate(table(file, inputs="features", target=target))["loss"]
        assert_close(np.array(got), model.evaluate(X, y, verbose=0))
    with pytest.raises(ValueError, match="column 'kind' holds names"):
        translated(saved(chain(keras, (4,), keras.layers.Dense(1)), "linear.keras"), "linear").evaluate(
            table(file, inputs="features", target="kind"), loss="mse"
        )


def test_strings_and_integers_reach_their_inputs():
    model = with_preprocessing_layers(keras)
    model.compile("sgd", "binary_crossentropy")
    net = translated(saved(model, "model.keras"))
    PETS.astype({"kind": "category"}).to_parquet("pets.parquet")
    assert net.fit(table("pets.parquet", target="adopted"), **SETUP) == nnlib.load("out").fit(
        PETS, PETS["adopted"], **SETUP
    )


def test_a_column_of_images_trains_as_their_folder_does():
    model = chain(keras, (4, 6, 3), keras.layers.Flatten(), keras.layers.Dense(3, "softmax"))
    net = translated(saved(randomize(model), "model.keras"))
    files = [f"photos/{name}/{i}.png" for name in NAMES for i in range(3)]
    for seed, file in enumerate(files):
        photo(file, 7, 5 + seed, seed)
    images = [{"bytes": Path(file).read_bytes(), "path": file} for file in files]
    source = table(write_parquet({"image": images, "kind": NAMES.repeat(3)}), target="kind", preprocess="tf")
    setup = SETUP | {"loss": "sparse_categorical_crossentropy"}
    on_files = nnlib.load("out")
    assert net.fit(source, **setup) == on_files.fit(nnlib.data.image_folder("photos", preprocess="tf"), **setup)
    net.save()
    assert_names(printed("x.parquet"), "less 127.5", "bee")


def test_the_commands_take_a_table(net):
    columns = dict(zip("abcd", X.T.tolist(), strict=True)) | {"kind": NAMES[LABELS]}
    columns["a"][3] = None
    x = X.copy()
    x[3, 0] = 0.5
    Path("labels.txt").write_text("cow\nbee\nant")
    options = [write_parquet(columns), "--target", "kind", "--labels", "labels.txt", "--fill", "0.5"]
    assert f"loss {net.evaluate(x, 2 - LABELS)['loss']:.4g}" in command("evaluate", *options).stdout
    assert "val_loss" in command("train", *options, "--validation", "x.parquet", "--optimizer", "sgd").output
    net.fit(x, 2 - LABELS, optimizer="sgd")
    assert_same_weights(nnlib.load("out"), net)
    assert nnlib.load("out").classes == ["cow", "bee", "ant"]


def with_row_17(values, value):
    return [*values[:17], value, *values[18:]]


GOOD = {"x": X.tolist(), "label": LABELS.tolist()}


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"x": with_row_17(GOOD["x"], None)}, {}, ["row 17 of x.parquet", "column 'x' holds a null"]),
        ({"x": with_row_17(GOOD["x"], [1, None, 1, 1])}, {}, ["row 17", "column 'x' holds a null"]),
        ({"x": with_row_17(GOOD["x"], [1, np.inf, 1, 1])}, {}, ["row 17", "column 'x'", "inf"]),
        ({"x": with_row_17(GOOD["x"], [1])}, {}, ["row 17", "column 'x'", "1 values", "takes 4"]),
        ({"label": with_row_17(GOOD["label"], None)}, {}, ["row 17", "column 'label' holds a null"]),
        ({"label": with_row_17(GOOD["label"], 3)}, {}, ["row 17", "column 'label'", "3"]),
        ({"label": with_row_17(list(NAMES[LABELS]), "")}, {}, ["row 17", "is empty"]),
        ({"label": with_row_17(list(NAMES[LABELS]), "Bee")}, {}, ["row 20", "'Bee'", "only 3 apart"]),
        ({"label": pa.array(LABELS, pa.timestamp("ms"))}, {}, ["column 'label' is timestamp", "numbers"]),
        ({"w": with_row_17(list(WEIGHTS), np.nan)}, {"weight": "w"}, ["row 17", "column 'w'", "nan"]),
        ({}, {"weight": "w"}, ["no column 'w'"]),
        ({}, {"target": "lable"}, ["no column 'lable'", "Is 'label' meant"]),
        ({}, {"inputs": {"z": "x"}}, ["no input 'z'"]),
        ({}, {"classes": NAMES}, ["'0' is none of the classes"]),
    ],
)
def test_a_bad_row_is_named_before_the_first_step(net, changes, options, words):
    with pytest.raises(ValueError, match=r"x\.parquet") as caught:
        net.fit(table(write_parquet(GOOD | changes), **options), **SETUP)
    assert_names(str(caught.value), *words)
    assert_same_weights(net, nnlib.load("out"))


def test_sequences_need_one_length():
    net = translated(saved(chain(keras, (None, 1), keras.layers.GlobalMaxPooling1D()), "model.keras"))
    file = write_parquet({"steps": [[1, 2], [3, 4], [5]], "y": [1, 2, 3]})
    with pytest.raises(ValueError, match=r"row 2 of x.parquet: column 'steps' is \(1, 1\), but \(2, 1\) in the first"):
        net.evaluate(table(file, target="y"), loss="mse")


def test_what_is_no_table_is_refused(net):
    with pytest.raises(TypeError, match="not this DataFrame"):
        table(PETS)
    with pytest.raises(ValueError, match="holds its own targets"):
        net.fit(table("x.parquet"), LABELS, **SETUP)
    with pytest.raises(ValueError, match=r"cannot read missing\.parquet"):
        net.fit("missing.parquet", **SETUP)


def test_the_rows_are_not_held_in_memory_and_their_copy_goes(net, monkeypatch):
    monkeypatch.setattr(tables, "_MOST_ROWS", 1000)
    opened = []
    open_file = row_store.tempfile.TemporaryFile
    monkeypatch.setattr(
        row_store.tempfile, "TemporaryFile", lambda **how: opened.append(open_file(**how)) or opened[-1]
    )
    net.fit(write_parquet(GOOD), **SETUP)
    x = normal((200_000, 4))
    write_parquet({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 4), "label": np.arange(len(x)) % 3})
    with allocating_less_than(x.nbytes / 2):
        net.fit("x.parquet", optimizer="adam", batch_size=500, steps_per_epoch=20)
    with pytest.raises(ValueError, match="null"):
        net.fit(write_parquet(GOOD | {"label": with_row_17(GOOD["label"], None)}), **SETUP)
    assert [file.closed for file in opened] == [True] * 6


@pytest.mark.slow
def test_systemds_trains_on_a_table():
    net = nnlib.load(translate(classifier(), "out"))
    file = write_parquet({"x": X.tolist(), "label": NAMES[LABELS]})
    on_systemds = nnlib.load("out", engine="systemds")
    on_systemds.fit(file, **SETUP | {"epochs": 1}, validation_split=0.2)
    net.fit(X, LABELS, **SETUP | {"epochs": 1}, validation_split=0.2)
    assert_same_weights(on_systemds, net, 1e-4)
