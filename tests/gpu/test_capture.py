"""What a CUDA graph does to memory and to the caller's stream."""

import gc

import pytest

import nnlib
from nnlib.engines.gpu.capture import CapturedWork
from nnlib.engines.python import captured_passes, cuda_graphs
from tests.support.gpu import streams
from tests.support.gpu.comparisons import IMAGES, LABELS, MOMENTUM, residual_net

pytestmark = pytest.mark.usefixtures("cupy")


def count_held_bytes():
    assert streams.pools
    return sum(pool.total_bytes() for pool in streams.pools)


def capture_sum(cupy):
    return CapturedWork(lambda arrays: [arrays[0] + 1 + 2], [cupy.ones(3)])


@pytest.mark.parametrize("spare", [1, 2**40], ids=["kept", "too large"])
def test_fit_frees_its_graphs(spare, monkeypatch):
    monkeypatch.setattr(captured_passes, "_SPARE_MEMORY", spare)
    nnlib.load(residual_net(), "gpu").fit(IMAGES, LABELS, epochs=2, batch_size=5, **MOMENTUM)
    assert count_held_bytes() == 0


def test_predict_frees_a_graph_that_is_too_large(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "_MOST_OF_FREE_MEMORY", 0)
    net = nnlib.load(residual_net(), "gpu")
    for _ in range(3):
        net.predict(IMAGES)
    assert count_held_bytes() == 0


def test_the_next_call_frees_the_graphs_of_a_dropped_net():
    folder = residual_net()
    net = nnlib.load(folder, "gpu")
    for _ in range(3):
        net.predict(IMAGES)
    assert count_held_bytes() > 0
    del net
    gc.collect()
    nnlib.load(folder, "gpu").predict(IMAGES)
    assert count_held_bytes() == 0


def test_a_graph_holds_the_blocks_that_its_pool_may_drop(cupy):
    work = capture_sum(cupy)
    (pool,) = streams.pools
    assert {reference() is None for reference in pool.allocated} == {False}
    del work
    assert {reference() is None for reference in pool.allocated} == {True}


def test_a_capture_leaves_the_callers_stream_current(cupy):
    with cupy.cuda.Stream():
        chosen = cupy.cuda.Stream().use()
        capture_sum(cupy)
        assert cupy.cuda.get_current_stream() is chosen
