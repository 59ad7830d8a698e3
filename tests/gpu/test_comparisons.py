"""The real kernels and launch code, on the host, against the reference engine."""

import pytest

from nnlib.engines.gpu import launch
from nnlib.engines.gpu.tuned import channels, convolution, formulas, sampling
from tests.support.gpu import host_kernels, kernel_checks, model_checks

pytestmark = pytest.mark.usefixtures("cupy")
GROUPS = kernel_checks.GROUPS | model_checks.GROUPS
CHECKS = {name: check for group in GROUPS.values() for name, check in group.items()}


@pytest.mark.parametrize("name", CHECKS)
def test_the_gpu_equals_the_reference(name):
    assert CHECKS[name]() <= 1


def test_every_kernel_with_wide_indices_and_in_small_pieces(monkeypatch):
    for name in "PACKED", "SINGLE":
        monkeypatch.setattr(launch, name, launch.LARGE)
    monkeypatch.setattr(convolution, "_WORKSPACE", 3000)
    monkeypatch.setattr(channels, "_ROWS_IN_ONE_STAGE", 3)
    monkeypatch.setattr(channels, "_LARGEST_TEAM", 2)
    monkeypatch.setattr(formulas, "_plan", formulas._plan.__wrapped__)
    monkeypatch.setattr(sampling, "_THREADS", 7)
    host_kernels.launched.clear()
    for kernel in kernel_checks.KERNELS:
        kernel_checks.kernel_alone(kernel, "float32")
    kernel_checks.recurrent_layer("gru", "float32")
    kernel_checks.many_parameters()
    assert host_kernels.launched == {*launch.kernels(), "formula"}


@pytest.mark.parametrize("name", kernel_checks.HUGE)
def test_indices_past_31_bits(name, monkeypatch):
    monkeypatch.setattr(host_kernels, "last_blocks", 4)
    assert kernel_checks.past_31_bits(name) <= 1
