"""Dicts and frames as inputs, against Keras's own results for a dict."""

import warnings

import keras
import numpy as np
import pandas as pd
import pytest
import tf_keras

import nnlib
from tests.support.command import command
from translator import translate

COLUMNS = {"zeta": [1.0, 2.0, 3.0, 4.0], "alpha": [0.5, -1.0, 2.0, 0.0], "mid": [7.0, 5.0, -3.0, 1.0]}
X = {name: np.float32(values)[:, None] for name, values in COLUMNS.items()}
Y = {"y": np.ones((4, 1)), "b": np.zeros((4, 1))}
pytestmark = pytest.mark.filterwarnings("error:The (inputs|outputs|targets|douts) go", "ignore:When providing")


def dict_model(k, order=tuple(COLUMNS), as_list=False):
    inputs = {key: k.Input((1,), name=f"{key}_layer") for key in order}
    joined = k.layers.Concatenate()([inputs[key] for key in ("mid", "zeta", "alpha")])
    outputs = {key: k.layers.Dense(1, name=f"{key}_layer")(joined) for key in Y}
    return k.Model(list(inputs.values()) if as_list else inputs, outputs)


def loaded(model, path):
    if path == "exported":
        model.export(path)
    else:
        model.save(path)
    return nnlib.load(translate(path, "out", target="python", force=True))


def assert_same(outputs, expected):
    assert outputs.keys() == expected.keys()
    for name, y in expected.items():
        np.testing.assert_allclose(outputs[name], y, rtol=1e-5, atol=1e-5)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("by_name")
    model = dict_model(tf_keras)
    model.save(folder / "model.h5")
    return model, translate(folder / "model.h5", folder / "out", target="python")


@pytest.mark.parametrize(
    ("k", "path"),
    [
        (keras, "m.keras"),
        pytest.param(keras, "m.h5", marks=pytest.mark.slow),
        (keras, "exported"),
        (tf_keras, "m.h5"),
        pytest.param(tf_keras, "m.keras", marks=pytest.mark.slow),
        pytest.param(tf_keras, "saved", marks=pytest.mark.slow),
        pytest.param(tf_keras, "exported", marks=pytest.mark.slow),
    ],
)
def test_every_format_knows_keys_and_layer_names(k, path):
    model = dict_model(k)
    net = loaded(model, path)
    if (k, path) != (tf_keras, "exported"):  # which has lost the keys
        assert_same(net.predict(X), model(X))
    assert_same(net.predict({f"{key}_layer": x for key, x in X.items()}), model(X))
    with pytest.warns(UserWarning, match="go in the order") as caught:
        in_order = net.predict(*(X[key] for key in sorted(X)))
    assert ("may declare another" if path == "exported" else "['zeta', 'alpha', 'mid']") in str(caught[0].message)
    assert caught[0].filename == __file__
    assert_same(dict(zip(net.outputs, in_order, strict=True)), model(X))


@pytest.mark.parametrize(("k", "path"), [(keras, "exported"), pytest.param(tf_keras, "saved", marks=pytest.mark.slow)])
def test_names_that_a_signature_respells_still_work(k, path):
    inputs = {name: k.Input((1,), name=name) for name in ("Zeta", "capital-gain", "2nd")}
    model = k.Model(inputs, k.layers.Concatenate()(list(inputs.values())))
    frame = pd.DataFrame({"2nd": [3], "Zeta": [1], "capital-gain": [2]})
    assert loaded(model, path).predict(frame).tolist() == [[1, 2, 3]]


def test_an_export_keeps_the_order_of_a_list():
    net = loaded(dict_model(keras, as_list=True), "exported")
    with pytest.warns(UserWarning, match=r"declares them as \['zeta_layer', 'alpha_layer', 'mid_layer'\]"):
        net.predict(*X.values())


def test_an_order_that_cannot_be_mistaken_gives_no_warning():
    inputs = {"wide": keras.Input((3,), name="wide"), "deep": keras.Input((2,), name="deep")}
    net = loaded(keras.Model(inputs, keras.layers.Concatenate()(list(inputs.values()))), "m.keras")
    assert net.predict([[4, 5]], [[1, 2, 3]]).tolist() == [[1, 2, 3, 4, 5]]
    with pytest.raises(ValueError, match=r"go in the order \['deep', 'wide'\]"):
        net.predict([[1, 2, 3]], [[4, 5]])
    frame = pd.DataFrame({"deep_1": [5], "wide": [np.array([1, 2, 3])], "deep_0": [4]})
    assert net.predict(frame).tolist() == [[1, 2, 3, 4, 5]]
    with pytest.raises(ValueError, match=r"column 'wide' has the shape .* in sample 1"):
        net.predict(pd.DataFrame({"wide": [[1, 2, 3], [1]], "deep": [[4, 5], [4, 5]]}))


def test_nested_dicts_go_by_their_paths():
    user, item = keras.Input((1,)), keras.Input((1,))
    model = keras.Model({"user": {"id": user}, "item": {"id": item}}, keras.layers.Subtract()([user, item]))
    assert loaded(model, "m.keras").predict({"user": {"id": [5]}, "item": {"id": [3]}}).tolist() == [[2]]


@pytest.mark.parametrize("form", [pd.DataFrame, dict, lambda columns: dict(pd.DataFrame(columns))])
def test_columns_go_by_name_and_others_are_ignored(source, form):
    model, folder = source
    assert_same(nnlib.load(folder).predict(form({"id": list("abcd"), **COLUMNS})), model(X))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"Zeta ": [1], "alpha": [1], "mid": [1]}, "no key 'zeta'. Is 'Zeta ' meant to be 'zeta'"),
        (pd.DataFrame({"zeta": [1], "alhpa": [1]}), "no column 'alpha', 'mid'. Is 'alhpa' meant to be 'alpha'"),
        (pd.DataFrame([[1, 2, 3]]), "It has 0, 1, 2"),
        (pd.DataFrame([[1, 2, 3, 4]], columns=[*COLUMNS, "mid"]), "2 columns named 'mid'"),
        (dict.fromkeys(COLUMNS, 1), "pass a list, even for one sample"),
        (pd.DataFrame(COLUMNS | {"mid": list("abcd")}), "input 'mid' must be an array of real numbers"),
    ],
)
def test_wrong_names_and_columns_are_named(source, inputs, message):
    with pytest.raises(ValueError, match=message):
        nnlib.load(source[1]).predict(inputs)


def test_one_input_takes_a_whole_frame_or_its_own_column():
    x = keras.Input((2,), name="x")
    net = loaded(keras.Model(x, [x * 2, x * 3]), "m.keras")
    doubled, _ = net.predict(pd.DataFrame({"y": [1], "x": [2]}))
    assert doubled.tolist() == [[2, 4]]
    picked = net.predict(pd.DataFrame({"id": [9], "x": [[1, 2]]}))
    assert [y.tolist() for y in picked.values()] == [[[2, 4]], [[3, 6]]]


def test_training_and_gradients_go_by_name(source):
    model, folder = source
    model.compile("sgd", "mse")
    expected = model.evaluate(X, Y, verbose=0)[0]
    frame = pd.DataFrame(COLUMNS | {name: y[:, 0] for name, y in Y.items()})
    net = nnlib.load(folder)
    for x, y in (frame, frame), (X, {f"{name}_layer": y for name, y in Y.items()}):
        assert net.evaluate(x, y, loss="mse")["loss"] == pytest.approx(expected, rel=1e-5)
    dinputs, _ = net.gradients(frame, Y)
    kernel = model.get_layer("y_layer").get_weights()[0]
    assert_same(dinputs, {name: np.full(4, kernel[i, 0]) for i, name in enumerate(("mid", "zeta", "alpha"))})
    with warnings.catch_warnings(record=True, action="always") as caught:
        net.evaluate(list(X.values()), list(Y.values()), loss="mse")
    assert [str(each.message).split()[1] for each in caught] == ["inputs", "targets"]
    assert net.fit(frame, frame, loss="mse", optimizer="sgd")["loss"] == pytest.approx([expected], rel=1e-5)


def test_the_commands_go_by_name_and_warn_of_files_in_order(source):
    model, folder = source
    pd.DataFrame(COLUMNS | {"y_layer": 1, "other": 0}).to_csv("table.csv")
    np.savez("all.npz", **{f"{key}_layer": x for key, x in X.items()})
    for i, (key, x) in enumerate(X.items()):
        np.save(key, x)
        np.save(str(i), x)
    for files in ["table.csv"], ["all.npz"], ["alpha.npy", "mid.npy", "zeta.npy"]:
        assert "Warning" not in command("predict", *files, "-o", "y.csv", folder=folder).output
        assert_same({name: y.to_numpy()[:, None] for name, y in pd.read_csv("y.csv").items()}, model(X))
    assert "['zeta', 'alpha', 'mid']" in command("predict", "0.npy", "1.npy", "2.npy", folder=folder).stderr
    loss = nnlib.load(folder).evaluate(X, Y, loss="mse")["loss"]
    for files in ["table.csv"], ["all.npz", "table.csv"]:
        result = command("evaluate", *files, "--target", "b=other", "--loss", "mse", folder=folder)
        assert result.output.startswith(f"loss {loss:.4g}")
