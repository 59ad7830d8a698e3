"""What a CUDA graph does to memory and to the caller's stream."""

import gc

import numpy as np
import pytest

import nnlib
from nnlib.engines.gpu.capture import CapturedWork
from nnlib.engines.python import captured_passes, cuda_graphs
from tests.support.gpu import comparisons, streams
from tests.support.gpu.comparisons import IMAGES, LABELS, MOMENTUM
from tests.support.gpu.nets import residual_net, tagging_net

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


@pytest.mark.parametrize("lost", [0, -1])
def test_a_graph_that_lacks_an_operation_is_not_kept(lost, monkeypatch):
    end_capture = streams.Stream.end_capture

    def lose_an_operation(stream):
        del streams._captured[lost]
        return end_capture(stream)

    monkeypatch.setattr(streams.Stream, "end_capture", lose_an_operation)
    folder = residual_net()
    net, oracle = comparisons.load_on_both_engines(folder)
    for seed in range(5):
        x = comparisons.normal(IMAGES.shape, seed)
        assert comparisons.error(net.predict(x), oracle.predict(x), 1e-5) <= 1
    assert comparisons.compare_training(folder, IMAGES, LABELS, epochs=3, batch_size=5, **MOMENTUM) <= 1
    assert len(streams.replays) == 3  # the checks of predict's graph, and of training's two


def test_the_layers_behind_one_that_needs_the_host_are_replayed():
    """An embedding checks its indices."""
    net, oracle = comparisons.load_on_both_engines(tagging_net())
    tokens = np.arange(40).reshape(10, 4) % 7
    for shift in range(5):
        x = (tokens + shift) % 7
        assert comparisons.error(net.predict(x), oracle.predict(x), 1e-5) <= 1
    assert len(streams.replays) == 3
    with pytest.raises(ValueError, match="an index is 7"):
        net.predict(tokens + 1)
