"""No engine trains with gradients that an edit has left behind, and one who edits both rightly can go on."""

from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib import EngineError
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.command import command
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.editing import ACTIVATION, FIT, TANH, X, Y, edit, in_numpy, residual_net, small_folder, with_numpy
from tests.support.training import dense
from translator import TranslationError, sync

BACKWARD = "nn.sigmoid_backward(dx, t.act)"


def assert_refuses(net, x=X, y=Y):
    start = dict(net.params)
    for call in lambda: net.fit(x, y, **FIT), lambda: net.gradients([x], [y]):
        with pytest.raises(EngineError, match=r"no longer belongs.*nn2dml sync"):
            call()
    assert all(np.array_equal(net.params[name], value) for name, value in start.items())


def assert_trains_as(twin):
    """`twin` is translated from a source that has the edit."""
    net, twin = nnlib.load("out"), nnlib.load(twin)
    for name, gradient in twin.gradients([X], [Y])[1].items():
        assert_close(net.gradients([X], [Y])[1][name], gradient)
    assert_close(np.array(net.fit(X, Y, **FIT)["loss"]), twin.fit(X, Y, **FIT)["loss"])
    assert_close(net.predict(X), twin.predict(X))


@pytest.mark.parametrize(
    "changes",
    [
        [TANH],
        [("nn.sigmoid(t.hidden)", "np.tanh(t.hidden)")],
        [("nn.sigmoid(t.hidden)", "nn.sigmoid(t.hidden) * 1.01")],
        [("nn.sigmoid(t.scores)", "nn.tanh(t.scores)")],
        [(ACTIVATION, f"{ACTIVATION}    t.more = nn.elu(-t.act)\n"), ("nn.dense(t.act", "nn.dense(t.more")],
        [("t.act = ", "t.renamed = "), ("nn.dense(t.act", "nn.dense(t.renamed")],
        [(BACKWARD, "nn.tanh_backward(dx, t.act)")],
        [TANH, (BACKWARD, "dx * (1 - t.act)")],
        [TANH, (BACKWARD, "nn.tanh_backward(dx, t.act)"), ('dx, g["scores/kernel"]', "dx, _")],
    ],
)
def test_a_backward_pass_that_does_not_belong_is_refused(changes):
    small_folder()
    with_numpy(*changes)
    assert_refuses(nnlib.load("out"))


def test_a_backward_pass_that_is_wrong_only_for_other_data_is_refused():
    small_folder("ReLU")
    edit(("nn.relu(t.hidden)", "nn.relu(t.hidden, ceiling=100.0)"))
    assert_refuses(nnlib.load("out"))


def test_an_edit_inside_a_block_is_noticed():
    translated(residual_net())
    edit(("nn.relu(", "nn.elu("))
    assert_refuses(nnlib.load("out"), normal((6, 3, 6, 6)))


@pytest.mark.parametrize("wrong", [None, 0, 1, 7])
def test_a_fault_does_not_hide_behind_larger_gradients(wrong):
    parts = [(dense(f"fc{i}", f"h{i}", 3), layer("Sigmoid", "", f"fc{i}", f"h{i + 1}")) for i in range(9)]
    translated(net_file(data("h0", 1, 4), *(part for pair in parts for part in pair)))
    edit(("    g = {}\n", "    g = {}  # edited\n"))
    if wrong is None:
        assert nnlib.load("out").fit(X, Y, **FIT)["loss"]
    else:
        edit(("    return [dh0], g", f'    g["fc{wrong}/kernel"] = -g["fc{wrong}/kernel"]\n    return [dh0], g'))
        assert_refuses(nnlib.load("out"))


def test_a_mistyped_name_is_named_with_its_line():
    small_folder()
    edit((BACKWARD, "nn.sigmoid_backward(dx, t.akt)"))
    with pytest.raises(EngineError, match=r"line \d+.*akt"):
        nnlib.load("out").fit(X, Y, **FIT)
    edit(("nn.sigmoid(t.hidden)", "nn.sigmoid(t.hiden)"))
    with pytest.raises(EngineError, match=r"line 20.*hiden"):
        nnlib.load("out").predict(X)


def test_a_value_from_outside_the_script_can_go_stale(monkeypatch):
    small_folder()
    edit(("# fmt: off", "import os\nK = float(os.environ['K'])"), ("nn.sigmoid(t.hidden)", "nn.sigmoid(t.hidden) * K"))
    monkeypatch.setenv("K", "2")
    assert nnlib.load(sync("out")).fit(X, Y, **FIT)["loss"]
    monkeypatch.setenv("K", "-2")
    assert_refuses(nnlib.load("out"))


def test_an_edit_of_predict_does_not_split_the_model_silently():
    small_folder()
    edit(("nn.predict(forward, p, a)", "nn.predict(forward, p, a / 255)"))
    for call in lambda net: net.evaluate(X, Y, loss="mse"), lambda net: net.fit(X, Y, **FIT):
        with pytest.warns(UserWarning, match="`predict`.*was edited"):
            call(nnlib.load("out"))


@pytest.mark.parametrize("extra", ["", "np.isfinite(t.y)\n    "])
def test_outputs_that_change_places_keep_their_names(extra):
    small_folder(outputs=["scores", "y"])
    before = nnlib.load("out").predict({"a": X})
    with_numpy(("return [t.scores, t.y]", f"{extra}return [t.y, t.scores]"))
    with pytest.raises(EngineError, match="list of outputs"):
        nnlib.load("out").evaluate(X, {"scores": Y, "y": Y}, loss="mse")
    if not extra:
        with pytest.warns(UserWarning, match="names are wrong"):
            nnlib.load("out").predict({"a": X})
        after = nnlib.load(sync("out")).predict({"a": X})
        assert list(after) == ["y", "scores"]
        assert all(np.array_equal(after[name], y) for name, y in before.items())


def test_the_train_command_refuses_a_stale_backward_pass():
    small_folder()
    edit(TANH)
    np.save("x.npy", X)
    np.save("y.npy", Y)
    result = command("train", "x.npy", "y.npy", "--loss", "mse", "--optimizer", "sgd")
    assert (result.exit_code, "nn2dml sync" in result.output) == (1, True)


@pytest.mark.parametrize("change", [TANH, ("nn.sigmoid(t.scores)", "nn.tanh(t.scores)"), ("[t.y]", "[np.sin(t.y)]")])
def test_evaluate_judges_what_predict_gives(change):
    small_folder()
    with_numpy(change)
    net = nnlib.load("out")
    assert not np.allclose(net.predict(X), in_numpy(net.params, X), atol=1e-3)
    assert net.evaluate(X, Y, loss="mse")["loss"] == pytest.approx(np.mean((net.predict(X) - Y) ** 2))


@pytest.mark.parametrize(
    ("twin", "changes"),
    [
        ({"activation": "TanH"}, [TANH, (BACKWARD, "nn.tanh_backward(dx, t.act)")]),
        ({"activation": "TanH"}, [("nn.sigmoid(t.hidden)", "np.tanh(t.hidden)"), (BACKWARD, "dx * (1 - t.act**2)")]),
        (
            {"activation": "TanH"},
            [("nn.sigmoid(t.hidden)", "np.tanh(t.hidden.astype('float32'))"), (BACKWARD, "dx * (1 - t.act**2)")],
        ),
        ({"activation": "ReLU"}, [("sigmoid(t.hidden)", "relu(t.hidden)"), (BACKWARD, "nn.relu_backward(dx, t.act)")]),
        ({"last": "TanH"}, [("sigmoid(t.scores)", "tanh(t.scores)"), ("sigmoid_backward(dy", "tanh_backward(dy")]),
        ({}, [("nn.sigmoid(t.hidden)", "1 / (1 + np.exp(-t.hidden))")]),
        ({}, [(ACTIVATION, f"    # A remark.\n{ACTIVATION}    assert np.isfinite(t.act).all()\n")]),
    ],
)
def test_one_who_edits_rightly_can_go_on(twin, changes):
    small_folder()
    with_numpy(*changes)
    assert_trains_as(small_folder(output="twin", **twin))


def test_an_edit_on_which_the_gradients_do_not_depend_needs_no_sync():
    def build(rate, output):
        dropout = layer("Dropout", f"dropout_param {{ dropout_ratio: {rate} }}", "hidden", "kept")
        translated(net_file(data("x", 1, 4), dense("hidden", "x", 5), dropout, dense("y", "kept", 3)), output)
        return output

    build(0.5, "out")
    edit(("rate=0.5", "rate=0.25"))
    assert_trains_as(build(0.25, "twin"))


def test_line_endings_are_no_edit(monkeypatch):
    small_folder()
    script = Path("out/model.py")
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.setattr("nnlib.engines.python.review.Review", None)
    assert_trains_as(small_folder(output="twin"))


def test_a_stopped_gradient_is_no_fault():
    stopped = layer("Eltwise", "propagate_down: true propagate_down: false", "act hidden", "y")
    translated(net_file(data("a", 1, 4), dense("hidden", "a", 3), layer("Sigmoid", "", "hidden", "act"), stopped))
    edit(TANH, (BACKWARD, "dx * (1 - t.act**2)"))
    net = nnlib.load("out")
    hidden = X @ net.params["hidden/kernel"].T
    assert_close(net.gradients([X], [Y])[1]["hidden/bias"], (Y / np.cosh(hidden) ** 2).sum(0))


def test_a_gradient_that_is_no_derivative_can_be_trusted():
    small_folder()
    edit((BACKWARD, "dx"))
    with pytest.raises(EngineError, match="TRUST_EDITS = True"):
        nnlib.load("out").gradients([X], [Y])
    edit(("# fmt: off", "TRUST_EDITS = True"))
    net = nnlib.load("out")
    y = net.predict(X)
    assert_close(net.gradients([X], [Y])[1]["hidden/bias"], (Y * y * (1 - y) @ net.params["scores/kernel"]).sum(0))


def test_a_parameter_that_is_added_by_hand_trains():
    small_folder()
    params = dict(nnlib.load("out").params) | {"gain/factor": np.ones(5, "float32")}
    nnlib.storage.folder.write_weights(Path("out/weights.safetensors"), params)
    edit(
        ("nn.sigmoid(t.hidden)", 't.hidden * p["gain/factor"]'),
        (BACKWARD, '(g.update({"gain/factor": (dx * t.hidden).sum(0)}), dx * p["gain/factor"])[1]'),
    )
    net = nnlib.load("out")
    net.fit(X, Y, **FIT)
    assert (net.params["gain/factor"] != 1).all()


def test_a_missing_parameter_names_sync():
    small_folder()
    edit(('p["hidden/bias"]', 'p["other/bias"]'))
    with pytest.raises(EngineError, match=r"line \d+.*other/bias.*nn2dml sync"):
        nnlib.load("out").predict(X)


def test_a_network_that_is_stated_twice_must_be_edited_twice():
    noise = layer("Power", "include { phase: TRAIN } power_param { scale: 2 }", "x", "x", "louder")
    translated(
        net_file(
            data("x", 1, 4), noise, dense("hidden", "x", 3), layer("Sigmoid", "", "hidden", "act"), dense("y", "act", 3)
        )
    )
    edit(TANH)
    with pytest.raises(EngineError, match=r"forward and train_forward.*differ at t\.act"):
        nnlib.load("out").fit(X, Y, **FIT)
    with pytest.raises(TranslationError) as caught:
        sync("out")
    assert_names(str(caught.value), "train_forward", "t.act")
    edit(TANH)
    net = nnlib.load(sync("out"))
    p = dict(net.params)
    loss = net.fit(X, Y, **FIT)["loss"][0]
    assert loss == pytest.approx(np.mean((np.tanh(2 * X @ p["hidden/kernel"].T) @ p["y/kernel"].T - Y) ** 2))
