import gc
import os

# Before TensorFlow and NumPy load: quiet, exact, and one BLAS thread per test process.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all of TensorFlow


@pytest.fixture(autouse=True, scope="session")
def _compiled_kernels():
    """With an empty cache, the notice of compiling would end up in the output of whichever test comes first."""
    from nnlib.engines.cpu import library

    library._load_machine_code()


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
