"""`predict` runs what `forward` says: traced and fused where it can, and otherwise as written."""

import functools
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib.engines.python.script_loading import run_script
from nnlib.layers import chains
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal, translated
from tests.support.editing import ACTIVATION, X, edit, in_numpy, small_folder, with_numpy


def is_fused(monkeypatch, net):
    calls = []
    for module, name in (nnlib, "fused_dense"), (chains, "activated_dense"):
        fused = getattr(module, name)
        spy = functools.wraps(fused)(lambda *a, fused=fused, **k: calls.append(1) or fused(*a, **k))
        monkeypatch.setattr(module, name, spy)
    net.predict(X)
    return bool(calls)


def relu(h):
    return np.maximum(h, 0)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("nn.relu(t.hidden)", relu),
        ("nn.relu(t.hidden) * 2 - 1", lambda h: relu(h) * 2 - 1),
        ("3 - nn.relu(t.hidden) / 4", lambda h: 3 - relu(h) / 4),
        ("-(nn.relu(t.hidden) ** 2) + SHIFT", lambda h: 0.5 - relu(h) ** 2),
        ("twice(nn.relu(t.hidden))", lambda h: 2 * relu(h)),
        ('(h := nn.relu(t.hidden)) * h / (h + 1) - p["hidden/bias"]', lambda h: relu(h) ** 2 / (relu(h) + 1)),
    ],
)
def test_an_edit_in_layers_and_arithmetic_is_fused(code, expected, monkeypatch):
    small_folder()
    edit(("nn.sigmoid(t.hidden)", code), ("# fmt: off", "SHIFT = 0.5\n\n\ndef twice(x):\n    return x + x\n"))
    net = nnlib.load("out")
    assert is_fused(monkeypatch, net)
    assert_close(net.predict(X), in_numpy(net.params, X, expected))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["t.act = np.tanh(nn.relu(t.hidden))"], lambda h: np.tanh(relu(h))),
        (["t.act = nn.relu(t.hidden)[:, ::-1]"], lambda h: relu(h)[:, ::-1]),
        (["t.act = nn.relu(t.hidden) / t.hidden.shape[1]"], lambda h: relu(h) / 5),
        (["t.act = nn.relu(t.hidden) * (t.hidden > 0.1)"], lambda h: h * (h > 0.1)),
        (["t.act = alias = nn.relu(t.hidden)", "alias *= 2"], lambda h: 2 * relu(h)),
        (["t.act = nn.relu(t.hidden) * (2 if isinstance(t.a, np.ndarray) else 1)"], lambda h: 2 * relu(h)),
        (["t.act = nn.relu(t.hidden) * (2 if 'hidden/bias' in p else 1)"], lambda h: 2 * relu(h)),
        (
            ["t.act = nn.relu(t.hidden)", "try:", "    t.act = t.act.clip(0, 0.1)", "except:", "    pass"],
            lambda h: h.clip(0, 0.1),
        ),
    ],
)
def test_a_users_own_numpy_runs_as_written(lines, expected, monkeypatch):
    small_folder()
    with_numpy((ACTIVATION, "".join(f"    {line}\n" for line in lines)))
    net = nnlib.load("out")
    assert not is_fused(monkeypatch, net)
    assert_close(net.predict(X), in_numpy(net.params, X, expected))


def test_side_effects_happen_on_every_call(capsys):
    small_folder()
    edit((ACTIVATION, f"{ACTIVATION}    print('here')\n"))
    script, p = run_script(Path("out/model.py")), nnlib.load("out").params
    for _ in range(3):
        script.predict(p, X)
    assert capsys.readouterr().out == "here\n" * 3


def test_a_constant_that_is_assigned_later_takes_effect():
    small_folder()
    edit(("nn.sigmoid(t.hidden)", "nn.relu(t.hidden, slope=SLOPE)"), ("# fmt: off", "SLOPE = 0.5"))
    script, p = run_script(Path("out/model.py")), nnlib.load("out").params
    for script.SLOPE in 0.5, 0.25:
        assert_close(script.predict(p, X), in_numpy(p, X, lambda h: np.maximum(h, script.SLOPE * h)))


@pytest.mark.parametrize(
    "code", ['nn.subtract(t.hidden, nn.reduce(t.hidden, kind="mean", axis=0))', "t.hidden - t.hidden.mean(0)"]
)
def test_a_batch_stays_whole_once_an_edit_mixes_its_samples(code, monkeypatch):
    small_folder()
    edit(("nn.sigmoid(t.hidden)", code))
    monkeypatch.setattr("nnlib.engines.cpu.device.Cpu.batch_size", lambda self, params, values: 2)
    net = nnlib.load("out")
    with pytest.warns(UserWarning, match="mixes the samples"):
        assert_close(net.predict(X), in_numpy(net.params, X, lambda h: h - h.mean(0)))


@pytest.mark.parametrize("axis", [0, None])
def test_a_batch_stays_whole_once_an_edit_of_predict_mixes_its_samples(axis, monkeypatch):
    expected = nnlib.load(small_folder()).predict(X).sum(axis)
    edit(("nn.predict(forward, p, a)", f"nn.predict(forward, p, a).sum({axis})"))
    monkeypatch.setattr("nnlib.engines.cpu.device.Cpu.batch_size", lambda self, params, values: 2)
    with pytest.warns(UserWarning, match="mixes the samples"):
        assert_close(nnlib.load("out").predict(X), expected)


def test_results_are_freed_after_their_last_use():
    layers = [layer("TanH", "", f"h{i}", f"h{i + 1}") for i in range(40)]
    translated(net_file(data("h0", 1, 2**16), *layers))
    predict, x = run_script(Path("out/model.py")).predict, normal((4, 2**16)).astype("float64")
    predict({}, x)
    tracemalloc.start()
    predict({}, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


def test_the_first_input_fixes_no_size():
    conv = layer("Convolution", "convolution_param { num_output: 2 kernel_size: 1 weight_filler { type: 'xavier' } }")
    translated(net_file(data("x", 1, 2, 1, 1), data("z", 1, 2, 1, 1), conv, layer("Eltwise", "", "y z", "sum")))
    script, p = run_script(Path("out/model.py")), nnlib.load("out").params
    for small, large in (1, 1), (1, 3), (4, 4):
        x, z = normal((2, 2, small, small)), normal((2, 2, large, large), 1)
        assert_close(script.predict(p, x, z), np.einsum("nchw,kc->nkhw", x, p["y/kernel"][..., 0, 0]) + z)
