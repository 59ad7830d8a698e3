"""Going on from a source's optimizer state on SystemDS, against what Caffe itself did."""

import pytest

import nnlib
from tests.support.compare import translated
from tests.support.optimizer_state import assert_same_changes, snapshot_of, unpack_caffe_runs
from translator import translate


@pytest.mark.slow
@pytest.mark.parametrize(("case", "engine"), [("sgd", "systemds"), ("adam", "systemds"), ("adam", "spark")])
def test_ten_more_steps(case, engine):
    batch = unpack_caffe_runs()
    options = {"master": "local[2]", "tasks": 1} if engine == "spark" else {}
    net = nnlib.load(translate(f"{case}.prototxt", "out", solver_state=snapshot_of(case)), engine, **options)
    start = dict(net.params)
    net.fit(*batch, shuffle=False)
    assert_same_changes(net, start, translated("net.prototxt", "final", weights=f"{case}_final.caffemodel").params)
