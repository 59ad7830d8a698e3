"""`fit` stops the backward pass once it has the gradients of all that it trains."""

import numpy as np
import pytest

import nnlib
from nnlib.engines.python import passes
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import normal, translated
from tests.support.training import dense

X = normal((6, 3))
SHARED = "param { name: 'tied' }"


def build_stack(settings):
    """The layers d1 to d9, with a batch norm after d7 and a skip round d3 and d4."""
    parts = [data("d0", 1, 3)]
    for i in range(1, 10):
        parts.append(dense(f"d{i}", "sum" if i == 5 else f"d{i - 1}", 3, settings.get(i, "")))
        if i == 4:
            parts.append(layer("Eltwise", "", "d2 d4", "sum"))
        elif i == 7:
            parts.append(layer("BatchNorm", "", "d7", "d7", "norm"))
    return net_file(*parts)


def train_only(folder, names):
    net = nnlib.load(folder)
    frozen = [name for name in net.params if name.partition("/")[0] not in [*names, "norm"]]
    net.fit(X, X, epochs=2, loss="mse", optimizer="adam", freeze=frozen)
    return net.params


@pytest.mark.parametrize(
    ("settings", "names", "steps"),
    [
        ({}, ["d9"], 1),
        ({}, ["d8"], 2),
        ({}, ["d7", "d9"], 4),
        ({}, ["d4"], 8),
        ({}, ["d1"], 9),
        ({9: SHARED, 7: SHARED}, ["d7", "d9"], 3),
        ({8: SHARED, 1: SHARED}, ["d1", "d8"], 9),
        (dict.fromkeys(range(1, 9), "param { lr_mult: 0 } param { lr_mult: 0 }"), [f"d{i}" for i in range(10)], 1),
    ],
)
def test_only_the_steps_needed_give_the_same_weights(settings, names, steps, monkeypatch):
    start = dict(translated(build_stack(settings), "early").params)
    calls = []
    backward = nnlib.dense_backward
    monkeypatch.setattr(nnlib, "dense_backward", lambda *a, **k: calls.append(1) or backward(*a, **k))

    got = train_only("early", names)
    assert len(calls) == 2 * steps
    # As for a script that cannot stop early.
    monkeypatch.setattr(passes, "has_parameter", lambda function, keyword: False)
    want = train_only("early", names)
    assert len(calls) == 2 * (steps + 9)
    assert [name for name in want if not np.array_equal(got[name], want[name])] == []
    assert not np.array_equal(got[f"{names[-1]}/bias"], start[f"{names[-1]}/bias"])
