import sys

import pytest


@pytest.fixture
def cupy(monkeypatch):
    """The stand-in, in place of CuPy. `python -m benchmarks.gpu` is what runs on a GPU."""
    from tests.support.gpu import stand_in

    for name, module in stand_in.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    stand_in.transfers.clear()
    return stand_in


collect_ignore_glob = ["*"] if sys.platform != "linux" else []
