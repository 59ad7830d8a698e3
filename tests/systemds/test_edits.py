"""The DML of a folder whose scripts are edited."""

import random

import numpy as np
import pytest

import nnlib
from nnlib import EngineError
from tests.support.compare import assert_close, normal, slow_after
from tests.support.editing import FIT, TANH, X, Y, edit, in_numpy, small_folder, with_numpy
from tests.support.keras_oracle import keras, saved
from tests.support.random_edits import SHAPE, edit_and_sync
from translator import sync, translate


@pytest.mark.parametrize("seed", slow_after(3, range(100, 120)))
def test_after_random_edits_and_a_sync_it_agrees_with_python(seed):
    edit_and_sync(random.Random(seed), "all")
    cpu, dml, x, y = nnlib.load("out"), nnlib.load("out", "systemds"), normal((4, *SHAPE)), normal((4, 3), 1)
    assert_close(dml.predict(x), cpu.predict(x))
    (dx,), gradients = cpu.gradients([x], [y], training=True)
    (dml_dx,), dml_gradients = dml.gradients([x], [y], training=True)
    assert dml_gradients.keys() == gradients.keys()
    assert_close(dml_dx, dx, 1e-3)
    assert_close(*(np.concatenate([each[name].ravel() for name in gradients]) for each in (dml_gradients, gradients)))
    assert_close(np.array(dml.fit(x, y, **FIT)["loss"]), cpu.fit(x, y, **FIT)["loss"])
    assert_close(dml.predict(x), cpu.predict(x), 1e-3)


@pytest.mark.parametrize("engine", ["systemds", "spark"])
@pytest.mark.parametrize("code", ["nn.tanh(t.hidden)", "np.tanh(t.hidden)"])
def test_every_call_refuses_stale_dml(engine, code):
    small_folder(target="all")
    with_numpy(("nn.sigmoid(t.hidden)", code), ("nn.sigmoid_backward(dx, t.act)", "nn.tanh_backward(dx, t.act)"))
    net = nnlib.load("out", engine)
    for call in (
        lambda: net.predict(X),
        lambda: net.gradients([X], [Y]),
        lambda: net.fit(X, Y, **FIT),
        lambda: net.evaluate(X, Y, loss="mse"),
    ):
        with pytest.raises(EngineError, match=r"\.dml no longer belongs.*nn2dml sync"):
            call()


def test_a_remark_outdates_nothing_and_sync_mends_the_rest():
    small_folder(target="all")
    edit(("# fmt: off", "# A remark."))
    net = nnlib.load("out", "systemds")
    assert_close(net.predict(X), in_numpy(net.params, X))
    edit(TANH)
    assert_close(nnlib.load(sync("out"), "systemds").predict(X), in_numpy(net.params, X, np.tanh))


@pytest.mark.slow
def test_a_bypassed_layer_keeps_its_parameters():
    small_folder(target="all")
    edit(("[t.y]", "[t.act]"))
    cpu, dml = nnlib.load(sync("out")), nnlib.load("out", "systemds")
    for net in cpu, dml:
        net.fit(X, np.zeros((6, 5)), **FIT)
    for name in cpu.params:
        assert_close(dml.params[name], cpu.params[name])
    assert_close(dml.predict(X), cpu.predict(X))


def test_dml_that_is_edited_by_hand_runs_if_it_agrees():
    small_folder(target="all")
    edit(("sigmoid_forward(x)", "tanh(x)"), path="out/dml/predict.dml")
    with pytest.raises(EngineError, match=r"predict\.dml gives other numbers.*nn2dml sync"):
        nnlib.load("out", "systemds").predict(X)
    edit(TANH)
    net = nnlib.load("out", "systemds")
    assert_close(net.predict(X), in_numpy(net.params, X, np.tanh))


def test_an_edit_of_predict_does_not_reach_dml_silently():
    small_folder(target="all")
    edit(("nn.predict(forward, p, a)", "nn.predict(forward, p, a) * 2"))
    assert "`predict` reaches neither" in sync("out").summary
    with pytest.raises(EngineError, match="Put the edit into `forward`"):
        nnlib.load("out", "systemds").predict(X)


def test_gradients_and_training_that_are_edited_by_hand_run_if_they_agree():
    twin = small_folder("TanH", output="twin", target="all").folder
    home = small_folder(target="all").folder
    edit(TANH, ("nn.sigmoid_backward(dx, t.act)", "nn.tanh_backward(dx, t.act)"))
    for name in "gradients.dml", "train.dml":
        edit(("format = ", "# A remark.\nformat = "), path=home / "dml" / name)
    net = nnlib.load(home, "systemds")
    for call in lambda: net.gradients([X], [Y], training=True), lambda: net.fit(X, Y, **FIT):
        with pytest.raises(EngineError, match="gives other numbers"):
            call()

    for name in "gradients.dml", "train.dml":
        (home / "dml" / name).write_bytes((twin / "dml" / name).read_bytes())
    net, cpu = nnlib.load(home, "systemds"), nnlib.load(twin)
    assert_close(net.gradients([X], [Y])[0][0], cpu.gradients([X], [Y])[0][0])
    with pytest.warns(UserWarning, match="gradients are not checked"):
        assert_close(np.array(net.fit(X, Y, **FIT)["loss"]), cpu.fit(X, Y, **FIT)["loss"])


def test_an_edited_preprocess_runs_if_it_agrees():
    words = keras.layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=2)
    model = keras.Sequential([keras.Input((1,), dtype="string"), words, keras.layers.Embedding(4, 3)])
    script = translate(saved(model, "model.keras"), "out").folder / "model.py"
    before, _, after = script.read_text().rpartition("lower=True")
    script.write_text(f"{before}lower=False{after}")
    with pytest.raises(EngineError, match="gives other numbers"):
        nnlib.load("out", "systemds").predict([["A b"]])
    edit(("lower=True", "lower=False"))
    assert_close(nnlib.load("out", "systemds").predict([["A b"]]), model.get_weights()[0][None, [1, 3]])
