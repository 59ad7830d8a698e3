"""The instruction sets that the kernels are built for, and which one this machine gets."""

import functools
import os
import platform
from dataclasses import dataclass

import llvmlite.binding as llvm

from nnlib.common.errors import EngineError
from nnlib.common.forking import postponing_forks


@dataclass(frozen=True)
class Target:
    name: str
    cpu: str
    """As LLVM calls it."""
    features: tuple[str, ...]
    lanes: int
    """The float32 values in a register."""
    tile_rows: tuple[int, ...]
    """How many rows of sums fit in the registers, where a row is one vector wide, two, and so on."""

    @property
    def width(self) -> int:
        """A kernel's vector is two registers, so that a loop over channels has two sums in flight."""
        return 2 * self.lanes

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        host = llvm.Target.from_triple(llvm.get_process_triple())
        return host.create_target_machine(self.cpu, opt=3, codemodel="jitdefault", jit=True)


_AVX2 = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
TARGETS = [
    Target("avx512", "x86-64-v4", _AVX512, 16, (8, 8, 8, 6)),
    Target("avx2", "x86-64-v3", _AVX2, 8, (8, 6)),
    Target("generic", "", (), 4, (8, 5)),
]


def supported_targets() -> dict[str, Target]:
    """Return those that this machine can run, the fastest first."""
    present = llvm.get_host_cpu_features() if platform.machine().lower() in ("x86_64", "amd64") else {}
    return {target.name: target for target in TARGETS if all(map(present.get, target.features))}


@functools.cache
def current() -> Target:
    with postponing_forks():
        choices = supported_targets()
    name = os.environ.get("NN2DML_VECTORS") or next(iter(choices))
    if name not in choices:
        raise EngineError(f"NN2DML_VECTORS is {name!r}, but this machine can run {list(choices)}")
    return choices[name]
