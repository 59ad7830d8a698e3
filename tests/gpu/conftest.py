import sys

import pytest

from nnlib.engines.gpu import blas


@pytest.fixture
def cupy(monkeypatch):
    """The stand-in, in place of CuPy. `python -m benchmarks.gpu` is what runs on a GPU."""
    from tests.support.gpu import host_blas, stand_in, streams

    for name, module in stand_in.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(blas, "load_library", lambda: host_blas)
    stand_in.transfers.clear()
    streams.replays.clear()
    streams.pools.clear()
    return stand_in


collect_ignore_glob = ["*"] if sys.platform != "linux" else []
