"""Compiling the CUDA kernels, and calling one.

CUDA checks no argument against a kernel's declaration, so each is converted here by its declared type.
"""

import functools
import re
from collections.abc import Callable
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from nnlib.common.arrays import namespace

OPTIONS = ("--std=c++17",)
_BLOCK = 256
_INT32_LIMIT = 2**29
"""Below it, a sum of four indices fits an int."""
_SIZE = np.dtype([("value", "int64"), ("multiplier", "uint32"), ("shift", "uint32")])
_ELEMENTS = {"Lanes<int>": "int32", "Lanes<double>": "float64"}
"""Other arrays hold Reals."""


class Build(NamedTuple):
    real: str
    integer: str
    lanes: int

    @property
    def source(self) -> str:
        return (
            f"using Real = {self.real};\nusing Index = {self.integer};\n#define LANES {self.lanes}\n{_kernel_sources()}"
        )


PACKED, SINGLE = Build("float", "int", 4), Build("float", "int", 1)
LARGE, PRECISE = Build("float", "long long", 1), Build("double", "long long", 1)
BUILDS = PACKED, SINGLE, LARGE, PRECISE


class _Parameter(NamedTuple):
    type: str
    is_array: bool
    is_read: bool


@functools.cache
def _kernel_sources() -> str:
    files = sorted((resources.files(__package__) / "kernels").iterdir(), key=lambda file: file.name)
    ordered = [file for suffix in (".cuh", ".cu") for file in files if file.name.endswith(suffix)]
    return "".join(f'#line 1 "{file.name}"\n{file.read_text("utf-8")}' for file in ordered)


@functools.cache
def kernels() -> dict[str, list[_Parameter]]:
    """Return each kernel's parameters after the first two."""

    def parameter(declaration: str) -> _Parameter:
        *qualifiers, kind, _ = declaration.split()
        return _Parameter(kind.rstrip("*"), kind.endswith("*"), "const" in qualifiers)

    declared = re.findall(r"^KERNEL (\w+)\(([^)]*)\)", _kernel_sources(), re.MULTILINE)
    return {name: list(map(parameter, parameters.split(",")[2:])) for name, parameters in declared}


@functools.cache
def _compile_module(xp: Any, build: Build) -> Any:
    return xp.RawModule(code=build.source, options=OPTIONS)


@functools.cache
def _get_kernel(xp: Any, build: Build, name: str) -> Callable[..., None]:
    return _compile_module(xp, build).get_function(name)


def _as_struct(fields: Any, dtype: Any) -> Any:
    """Return `fields` as a host array of one element, which CuPy passes by value as a struct."""
    array = np.array(fields, dtype, ndmin=1)
    return array.view(f"V{array.nbytes}")


@functools.lru_cache(4096)
def _sizes(*numbers: int) -> tuple[Any, int]:
    """Return a struct of Sizes, and the largest."""
    fields = []
    for number in map(int, numbers):
        divisor = min(max(number, 1), _INT32_LIMIT)
        shift = 31 + (divisor - 1).bit_length()
        fields.append((number, -(-(1 << shift) // divisor), shift))
    return _as_struct(fields, _SIZE), max(numbers)


def launch(name: str, values: int, width: int, *arguments: Any) -> None:
    """Run a kernel for `values` results, which lie in rows of `width`. Arrays that it reads may have any strides.

    A struct is given as the sequence of its numbers.
    """
    pairs = list(zip(kernels()[name], arguments, strict=True))
    like = next(
        a for parameter, a in pairs if parameter.type in ("Pack", "Real") and parameter.is_array and a is not None
    )
    xp = namespace(like)
    dtype = like.dtype
    largest = values
    can_pack = width % PACKED.lanes == 0
    passed = []
    for parameter, argument in pairs:
        if parameter.is_array and argument is not None:
            if not argument.flags.c_contiguous:
                assert parameter.is_read
                argument = xp.ascontiguousarray(argument)
            assert argument.dtype == _ELEMENTS.get(parameter.type, dtype)
            largest = max(largest, argument.size)
            can_pack = can_pack and argument.data.ptr % 16 == 0
        elif parameter.type in ("Size", "Windows", "Stretches"):
            argument, largest_size = _sizes(argument) if parameter.type == "Size" else _sizes(*argument)
            largest = max(largest, largest_size)
        elif not parameter.is_array:
            argument = _as_struct(argument, "uint64" if parameter.type == "Generator" else dtype)
        passed.append(argument)
    if dtype == "float64":
        build = PRECISE
    elif largest >= _INT32_LIMIT:
        build = LARGE
    else:
        build = PACKED if can_pack else SINGLE
    threads, packs = values // build.lanes, width // build.lanes
    blocks = -(-threads // _BLOCK)
    _get_kernel(xp, build, name)((blocks,), (_BLOCK,), (_sizes(threads)[0], _sizes(packs)[0], *passed))
