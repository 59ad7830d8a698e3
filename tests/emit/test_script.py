"""The generated script as a piece of code."""

import inspect
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_clean, assert_close, normal, translated
from tests.support.finite_differences import assert_gradients
from tests.support.names import AWKWARD_NAMES, net_named
from translator.common.naming import Namer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("model", ["denoiser.h5", "classifier.prototxt"])
def test_clean_under_ruff_and_the_same_bytes_every_time(model):
    for seed in "1", "2":
        code = f"import translator; translator.translate({str(EXAMPLES / model)!r}, {seed!r})"
        subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    first, second = ({f.relative_to(d): f.read_bytes() for f in Path(d).rglob("*") if f.is_file()} for d in "12")
    assert first == second
    assert_clean("1/model.py")


def test_one_call_per_layer_with_defaults_left_out():
    conv = layer("Convolution", "convolution_param { num_output: 4 kernel_size: 3 stride: 1 pad: 1 }", "data", "conv1")
    translated(net_file(data("data", 1, 3, 5, 6), conv, layer("Softmax", "", "conv1", "prob")))
    script = Path("out/model.py").read_text()
    assert 't.conv1 = nn.conv(t.data, p["conv1/kernel"], p["conv1/bias"], padding=1)  # (N, 4, 5, 6)\n' in script
    assert script.count("nn.conv(") == 1
    assert "t.prob = nn.softmax(t.conv1, axis=1)  # (N, 4, 5, 6)\n" in script
    assert "dx = dprob if from_logits else nn.softmax_backward(dprob, t.prob, axis=1)  # prob\n" in script


def test_awkward_names_leave_it_clean():
    translated(net_named([name for name in AWKWARD_NAMES if len(name) < 30]))
    assert_clean("out/model.py")


def test_moving_statistics_are_stated_with_their_layer():
    net = translated(net_file(data("x", 1, 3), layer("BatchNorm", "batch_norm_param { moving_average_fraction: 0.5 }")))
    script = runpy.run_path("out/model.py")
    p = dict(net.params)
    x = normal((4, 3))
    assert "momentum=0.5" in inspect.getsource(script["forward"])
    mean, variance, count = (name for role in ("mean", "variance", "count") for name in p if name.endswith(role))
    p |= {mean: np.ones(3), variance: np.ones(3), count: np.ones(1)}
    nnlib.update_statistics(p, script["forward"](p, x, training=True)[1], 1)
    assert_close(np.r_[p[mean], p[variance], p[count]], 0.5 + np.r_[x.mean(0), x.var(0, ddof=1), 1])


def test_the_namer():
    namer = Namer(["class"])
    wanted = ["conv1/7x7_s2", "conv1-7x7-s2", "conv1_7x7_s2_2", "class", "3d", "", "卷积", "café"]
    expected = ["conv1_7x7_s2", "conv1_7x7_s2_2", "conv1_7x7_s2_2_2", "class_", "layer_3d", "layer", "layer_2", "cafe"]
    assert list(map(namer.fresh, wanted)) == expected


def test_every_kind_of_fan_out_is_summed():
    text = (
        layer("TanH", tops="t")
        + layer("Eltwise", "", "t t x", "sum")
        + layer("Slice", "", "sum", "left unused")
        + layer("Split", "", "left", "a b")
        + layer("Concat", "", "a t b sum", "all")
    )
    net = translated(net_file(data("x", 1, 4), text), outputs=["all", "a", "b", "t", "x"])
    assert_gradients(runpy.run_path("out/model.py"), net.params, [normal((2, 4))])
    assert_clean("out/model.py")


def test_an_input_that_gives_only_a_shape_has_a_zero_gradient():
    net = translated(net_file(data("x", 1, 1, 3), data("like", 1, 1, 2), layer("Crop", "", "x like")))
    dinputs, _ = net.gradients([normal((1, 1, 3)), normal((1, 1, 2))], [np.ones((1, 1, 2))])
    assert [dx.tolist() for dx in dinputs] == [[[[1, 1, 0]]], [[[0, 0]]]]


def test_long_lists_are_wrapped():
    parts = " ".join(f"part_{i}" for i in range(60))
    net = translated(net_file(data("x", 1, 60), layer("Slice", "", "x", parts), layer("Concat", "", parts)))
    assert np.array_equal(net.predict(normal((1, 60))), normal((1, 60)))
    assert_clean("out/model.py")
