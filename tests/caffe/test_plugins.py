"""Plug-ins for Caffe layers, against their formulas."""

import re
from pathlib import Path

import numpy as np

from tests.support.caffe_oracle import data, layer, net_file, weights_file
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from translator import plugin


def test_a_fork_s_layer_with_its_own_fields_and_blobs():
    fields = 'gate_param { gain: -1.5e0 mode: SOFT  # why\n at: [1, 2] at: 3 note: "a } b" inner < on: true >'
    fields += " ways: [UP, DOWN] }"
    net = net_file(data("x", 1, 3), data("z", 1, 3), layer("Gate", fields, "x z", "y"))
    kernel = normal((2, 3))
    weights = weights_file({"y": [kernel]})
    stub = refusal(net, weights=weights).partition("--plugin FILE.\n")[2]
    assert "is (N, " in stub
    assert_names(stub, '@plugin("Gate", weights=["blob_0"])', "layer, x1, x2", "(2, 3)", "'gain': -1.5")
    body = """settings = layer.config["gate_param"]
    assert settings.pop("ways") == ["UP", "DOWN"]
    assert settings == {"gain": -1.5, "mode": "SOFT", "at": [1, 2, 3], "note": "a } b", "inner": {"on": True}}
    return layer.dense(x1 * x2, layer.weights["blob_0"]) * settings["gain"]"""
    Path("layers.py").write_text(re.sub(r"return \.\.\.", body, stub))
    loaded = translated(net, weights=weights, plugins="layers.py")
    x, z = normal((4, 3), 1), normal((4, 3), 2)
    assert_close(loaded.predict(x, z), -1.5 * (x * z) @ kernel.T)
    assert_close(loaded.gradients([x, z], [np.ones((4, 2))])[1]["y/blob_0"], np.tile(-1.5 * (x * z).sum(0), (2, 1)))
    assert "names the weights ['blob_0'], but 0 are stored" in refusal(net, plugins="layers.py")


def test_a_python_layer_goes_by_its_class():
    settings = 'python_param { module: "own" layer: "Doubling" param_str: "2" }'
    net = net_file(data("x", 1, 3), layer("Python", settings, "x", "h"), layer("TanH", "", "h"))
    doubling = plugin("Doubling")(lambda layer, x: x * float(layer.config["python_param"]["param_str"]))
    x = normal((2, 3))
    assert_close(translated(net, plugins=doubling).predict(x), np.tanh(2 * x))
