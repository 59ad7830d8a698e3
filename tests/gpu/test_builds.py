"""What can be asked of the real CuPy and NVRTC without a GPU."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cupy.cuda import nvrtc

from nnlib.engines.gpu import install, launch
from nnlib.engines.gpu.formula_source import write_kernel
from nnlib.engines.gpu.tuned import tiles
from nnlib.reference.formula_tracing import trace_formula
from tests.support.compare import assert_names
from tests.support.kernel_cases import list_formulas

ROOT = Path(__file__).parents[2]
TILED = "convolution.cu"


def compile_cleanly(source, options, architecture):
    """Return the program and its kernels' names."""
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*options, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"])
    finally:
        print(log := nvrtc.getProgramLog(program))
    assert "warning" not in log
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}
    return program, set(re.findall(rf"entry function '(\w+)' for '{architecture}'", log))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("build", launch.BUILDS, ids=str)
def test_every_kernel_compiles_without_a_warning_or_a_spill(build, architecture):
    files = {declared.file for declared in launch.kernels().values()} - {TILED}
    source = "".join(launch.read_sources()[file] for file in sorted(files))
    program, names = compile_cleanly(build.with_headers(source), launch.OPTIONS, architecture)
    assert names == {name for name, declared in launch.kernels().items() if declared.file != TILED}
    if build == launch.PACKED:
        assert re.search(rb"ld\.global\.v(4\.[fb]32|2\.b64)", nvrtc.getPTX(program))


@pytest.mark.parametrize(
    ("build", "tile"),
    [(launch.PACKED, tile) for tile in tiles.TILES] + list(itertools.product(launch.BUILDS[1:], tiles.UNPACKED_TILES)),
    ids=str,
)
def test_every_tile_compiles_without_a_warning_or_a_spill(build, tile):
    source = build.with_headers(tiles.write_definitions(tile) + launch.read_sources()[TILED])
    assert compile_cleanly(source, launch.OPTIONS, "sm_90")[1] == {"convolve", "convolve_backward_kernel"}


@pytest.mark.parametrize("build", [launch.PACKED, launch.PRECISE], ids=str)
def test_every_formula_compiles_without_a_warning_or_a_spill(build):
    kernels = []
    for number, (formula, count) in enumerate(list_formulas()):
        traced = trace_formula(formula, count)
        source = write_kernel(traced.instructions, count, len(traced.constants) + 1, axes=3)
        kernels.append(source.replace("KERNEL formula", f"KERNEL formula_{number}"))
    _, names = compile_cleanly(build.with_headers("".join(kernels)), launch.GENERATED_OPTIONS, "sm_90")
    assert len(names) == len(kernels)


def test_the_advice_on_extras_draws_its_line_where_nvrtc_does():
    assert nvrtc.getVersion()[0] == 13
    assert divmod(min(nvrtc.getSupportedArchs()), 10) == install._MIN_FOR_CUDA_13


def test_without_a_device_the_benchmark_says_so_in_a_line():
    """`-S` hides that the project is installed."""
    packages = os.pathsep.join(path for path in sys.path if path.endswith("site-packages"))
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": packages}
    command = [sys.executable, "-S", "-m", "benchmarks.gpu"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert re.search("there is no (NVIDIA driver|CUDA device)", done.stderr)
    assert_names(done.stderr, "engine='cpu'")
