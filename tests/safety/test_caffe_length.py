"""The work of reading a Caffe net is linear in its length. It is counted in calls, since times are noisy."""

import cProfile
from pathlib import Path

import pytest

from tests.support.caffe_oracle import data, layer, net_file
from translator.caffe.reader import read
from translator.request import Request

SOURCES = data("x0", 1, 2) + data("label", 1)


def residual(i):
    in_place = "".join(layer(kind, "", f"b{i}", f"b{i}", f"{kind}{i}") for kind in ("BatchNorm", "ReLU"))
    return layer("Scale", "", f"x{i}", f"b{i}") + in_place + layer("Eltwise", "", f"x{i} b{i}", f"x{i + 1}")


def judged(i):
    """With losses in both phases, in TRAIN alone and in TEST alone."""
    return (
        layer("Bias", "param { name: 'shared' }", f"x{i}", f"x{i + 1}")
        + layer("SoftmaxWithLoss", "", f"x{i + 1} label", f"loss{i}")
        + layer("Scale", "include { phase: TRAIN } loss_weight: 1", f"x{i}", f"side{i}")
        + layer("Accuracy", "include { phase: TEST }", f"x{i + 1} label", f"top{i}")
    )


def separate(i):
    return data(f"in{i}", 1, 2) + layer("ReLU", "", f"in{i}", f"out{i}")


def calls(block, count):
    request = Request(Path(net_file(SOURCES, *map(block, range(count)))))
    with cProfile.Profile() as profile:
        model = read(request)
    assert not model.objective.setup.unsupported
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("count", [10, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("block", [residual, judged, separate])
def test_each_further_block_costs_the_same(block, count):
    calls(block, 1)  # fills the caches
    one, two, four = (calls(block, times * count) for times in (1, 2, 4))
    assert four - two < 2.02 * (two - one)
