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
GENERATED_OPTIONS = (*OPTIONS, "--fmad=false")
"""A chain of layers then rounds as the layers do one by one."""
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
        return self.with_headers(_read_sources(".cu"))

    def with_headers(self, code: str) -> str:
        definitions = f"using Real = {self.real};\nusing Index = {self.integer};\n#define LANES {self.lanes}\n"
        return definitions + _read_sources(".cuh") + code


PACKED, SINGLE = Build("float", "int", 4), Build("float", "int", 1)
LARGE, PRECISE = Build("float", "long long", 1), Build("double", "long long", 1)
BUILDS = PACKED, SINGLE, LARGE, PRECISE


class _Parameter(NamedTuple):
    type: str
    is_array: bool
    is_read: bool


@functools.cache
def _read_sources(suffix: str) -> str:
    files = sorted((resources.files(__package__) / "kernels").iterdir(), key=lambda file: file.name)
    return "".join(f'#line 1 "{file.name}"\n{file.read_text("utf-8")}' for file in files if file.name.endswith(suffix))


@functools.cache
def kernels() -> dict[str, list[_Parameter]]:
    """Return each kernel's parameters after the first two."""

    def parameter(declaration: str) -> _Parameter:
        *qualifiers, kind, _ = declaration.split()
        return _Parameter(kind.rstrip("*"), kind.endswith("*"), "const" in qualifiers)

    declared = re.findall(r"^KERNEL (\w+)\(([^)]*)\)", _read_sources(".cu"), re.MULTILINE)
    return {name: list(map(parameter, parameters.split(",")[2:])) for name, parameters in declared}


@functools.cache
def _compile_module(xp: Any, build: Build) -> Any:
    return xp.RawModule(code=build.source, options=OPTIONS)


@functools.cache
def _get_kernel(xp: Any, build: Build, name: str) -> Callable[..., None]:
    return _compile_module(xp, build).get_function(name)


def as_struct(fields: Any, dtype: Any) -> Any:
    """Return `fields` as a host array of one element, which CuPy passes by value as a struct."""
    array = np.array(fields, dtype, ndmin=1)
    return array.view(f"V{array.nbytes}")


@functools.lru_cache(4096)
def pack_sizes(*numbers: int) -> tuple[Any, int]:
    """Return a struct of Sizes, and the largest."""
    fields = []
    for number in map(int, numbers):
        divisor = min(max(number, 1), _INT32_LIMIT)
        shift = 31 + (divisor - 1).bit_length()
        fields.append((number, -(-(1 << shift) // divisor), shift))
    return as_struct(fields, _SIZE), max(numbers)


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
            argument, largest_size = pack_sizes(argument) if parameter.type == "Size" else pack_sizes(*argument)
            largest = max(largest, largest_size)
        elif not parameter.is_array:
            argument = as_struct(argument, "uint64" if parameter.type == "Generator" else dtype)
        passed.append(argument)
    build = choose_build(dtype, largest, can_pack)
    threads, packs = values // build.lanes, width // build.lanes
    blocks = -(-threads // _BLOCK)
    _get_kernel(xp, build, name)((blocks,), (_BLOCK,), (pack_sizes(threads)[0], pack_sizes(packs)[0], *passed))


def choose_build(dtype: Any, largest: int, can_pack: bool) -> Build:
    """Return the build for arrays of that type, and indices up to `largest`."""
    if dtype == "float64":
        return PRECISE
    if largest >= _INT32_LIMIT:
        return LARGE
    return PACKED if can_pack else SINGLE


@functools.cache
def _compile_generated(xp: Any, source: str) -> Callable[..., None]:
    return xp.RawModule(code=source, options=GENERATED_OPTIONS).get_function("formula")


def launch_generated(like: Any, source: str, threads: int, arguments: tuple[Any, ...]) -> None:
    """Run the kernel of `formula_source` on the device of `like`. The arguments must be in their final form."""
    _compile_generated(namespace(like), source)((-(-threads // _BLOCK),), (_BLOCK,), arguments)
