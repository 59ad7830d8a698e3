"""Building the kernels, keeping them, and sharing their threads."""

import concurrent.futures
import gc
import importlib.metadata
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import nnlib
from nnlib.engines.cpu import library, memory, target
from tests.support.compare import assert_close, assert_names, normal, translated

ROOT = Path(__file__).parents[2]
DENOISER = ROOT / "examples/denoiser.h5"
KERNEL_TESTS = [ROOT / f"tests/cpu/test_{part}.py" for part in ("kernels", "formulas", "recurrent")]
PREDICT = "import nnlib, numpy as np, sys; net = nnlib.load('out'); x = np.ones((9, 16, 16, 1)); y = net.predict(x)\n"


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)


def run_kernel_tests(vectors, **environment):
    """Return what the run said on stderr."""
    if vectors not in target.supported_targets():
        pytest.skip(f"this machine cannot run {vectors}")
    arguments = "-m", "pytest", "-s", "-p", "no:cacheprovider", *KERNEL_TESTS
    done = python(*arguments, NN2DML_VECTORS=vectors, **environment)
    assert done.returncode == 0, done.stdout
    return done.stderr


def test_the_avx2_build_on_three_threads_is_compiled_once():
    said = run_kernel_tests("avx2", NN2DML_CACHE=str(Path("cache").resolve()), NN2DML_THREADS="3")
    assert said.count("compiling") == 1
    translated(DENOISER)
    again = python("-c", PREDICT + "assert 'numba' not in sys.modules", NN2DML_CACHE="cache", NN2DML_VECTORS="avx2")
    assert (again.returncode, again.stderr) == (0, "")


@pytest.mark.slow
def test_the_generic_build_on_one_thread_needs_no_writable_folder():
    Path("file").touch()
    said = run_kernel_tests("generic", NN2DML_CACHE=str(Path("file/cache").resolve()), NN2DML_THREADS="1")
    assert_names(said, "compiling", "cannot be kept", "NN2DML_CACHE")


@pytest.mark.parametrize("damage", [lambda stored: stored[:-1], lambda stored: b"", lambda stored: stored.upper()])
def test_a_damaged_cache_is_built_again(damage, monkeypatch):
    builds = [b"second build", b"first build"]
    monkeypatch.setenv("NN2DML_CACHE", "cache")
    monkeypatch.setattr(library, "_compile_kernels", builds.pop)
    assert [library._load_machine_code() for _ in range(2)] == [b"first build"] * 2
    library.cache_file().write_bytes(damage(library.cache_file().read_bytes()))
    assert [library._load_machine_code() for _ in range(2)] == [b"second build"] * 2


@pytest.mark.parametrize(
    ("name", "value"), [("NN2DML_THREADS", "0"), ("NN2DML_THREADS", "all"), ("NN2DML_VECTORS", "mmx")]
)
def test_a_wrong_setting_is_named(name, value):
    translated(DENOISER)
    np.save("x.npy", normal((1, 16, 16, 1)))
    done = python("out/model.py", "predict", "x.npy", **{name: value})
    assert done.returncode == 1
    assert_names(done.stderr, name, repr(value))
    assert "Traceback" not in done.stderr


def test_the_reference_engine_agrees_and_compiles_nothing():
    net = translated(DENOISER)
    code = PREDICT.replace("'out'", "'out', 'reference'") + "np.save('y.npy', y)"
    done = python("-c", code, NN2DML_CACHE="cache")
    assert (done.stderr, Path("cache").exists()) == ("", False)
    assert_close(net.predict(np.ones((9, 16, 16, 1))), np.load("y.npy"), 1e-5)


def test_the_count_of_threads_changes_no_bit():
    translated(DENOISER)
    code = (
        PREDICT + "x = np.sin(np.arange(12800.)).reshape(-1, 16, 16, 1); net.fit(x, x, loss='mse', optimizer='adam')\n"
    )
    code += "sys.stdout.write(net.predict(x).tobytes().hex())"
    (result,) = {python("-c", code, NN2DML_THREADS=count).stdout for count in "15"}
    assert len(result) == 8 * 12800


def test_predict_from_several_threads():
    net, batches = translated(DENOISER), [normal((1 + i % 7, 16, 16, 1), i) for i in range(200)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(pool.map(net.predict, batches))
    for x, y in zip(batches, results, strict=True):
        np.testing.assert_array_equal(y, net.predict(x))


def test_a_forked_child_predicts():
    translated(DENOISER)
    code = "import multiprocessing\ndef same(_): return bool((net.predict(x) == y).all())\n"
    code += "with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(same, range(3)))"
    assert python("-c", PREDICT + code).stdout == "[True, True, True]\n"


def test_memory_is_used_again_only_after_its_last_view():
    first = nnlib.relu(np.ones((50, 101), "float32"))
    address, view = first.ctypes.data, first.T[3:]
    del first
    second = memory.empty((50, 101))
    assert second.ctypes.data != address
    del view
    assert memory.empty((50, 101)).ctypes.data == address


def test_idle_memory_is_kept_in_proportion_to_the_most_in_use(monkeypatch):
    def idle():
        return sum(len(block) for free_list in memory._idle.values() for block in free_list) / 2**30

    monkeypatch.setattr(memory, "_IDLE_LIMIT", 0)
    gc.collect()  # a net that is deleted releases the memory too
    memory.release()
    step = [memory.empty((2**26,)) for _ in range(8)]  # never touched, so it takes no real memory
    del step
    memory.empty((2**27,))
    assert idle() == 2.5
    for size in range(9, 20):
        memory.empty((size, 2**24))
        assert idle() < 6
    memory.release()


def test_a_kernel_without_huge_pages_gives_large_arrays(monkeypatch):
    monkeypatch.setattr("mmap.MADV_HUGEPAGE", 12345)  # advice that no kernel knows, and answers with EINVAL
    memory.release()
    x = normal((1024, 1031))
    np.testing.assert_array_equal(nnlib.relu(x), np.maximum(x, 0))


@pytest.mark.parametrize("package", ["llvmlite", "numba"])
def test_no_later_series_of_the_compiler_is_allowed_than_is_tested(package):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = (each.specifier for each in map(Requirement, dependencies) if each.name == package)
    tested = Version(importlib.metadata.version(package))
    assert (tested in allowed, f"{tested.major}.{tested.minor + 1}" in allowed) == (True, False)
