"""Compiling the CUDA kernels, and calling one.

CUDA checks no argument against a kernel's declaration, so each is converted here by its declared type.
"""

import functools
import re
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from nnlib.common.arrays import namespace

OPTIONS = ("--std=c++17",)
GENERATED_OPTIONS = (*OPTIONS, "--fmad=false")
"""A chain of layers then rounds as the layers do one by one."""
BLOCK = 256
PACK_BYTES = 16
_INT32_LIMIT = 2**29
"""Below it, a sum of four indices fits an int."""
_SIZE = np.dtype([("value", "int64"), ("multiplier", "uint32"), ("shift", "uint32")])
_ELEMENTS = {"Lanes<int>": np.dtype("int32"), "Lanes<double>": np.dtype("float64"), "Word": np.dtype("uint64")}
"""Other arrays hold Reals."""
_STRUCTS_OF_SIZES = "Windows", "Stretches", "ProductSizes", "Stages"
_STRUCTS_OF_WORDS = "Generator", "ArrayTable"
"""Other structs hold Reals."""


class Build(NamedTuple):
    real: str
    integer: str
    lanes: int

    def with_headers(self, code: str) -> str:
        types = f"using Real = {self.real};\nusing Index = {self.integer};\nusing Offset = unsigned {self.integer};\n"
        headers = "".join(text for name, text in read_sources().items() if name.endswith(".cuh"))
        return f"{types}#define LANES {self.lanes}\n#define BLOCK {BLOCK}\n{headers}{code}"


PACKED, SINGLE = Build("float", "int", 4), Build("float", "int", 1)
LARGE, PRECISE = Build("float", "long long", 1), Build("double", "long long", 1)
BUILDS = PACKED, SINGLE, LARGE, PRECISE


class _Declaration(NamedTuple):
    file: str
    """Each is a module of its own, so that a model compiles only what it uses."""
    arrays: list[tuple[int, Any, bool]]
    """Each one's place among the parameters, its type unless that is Real, and whether it is only read."""
    others: list[tuple[int, str]]


@functools.cache
def read_sources() -> dict[str, str]:
    files = sorted((resources.files(__package__) / "kernels").iterdir(), key=lambda file: file.name)
    return {file.name: f'#line 1 "{file.name}"\n{file.read_text("utf-8")}' for file in files}


@functools.cache
def kernels() -> dict[str, _Declaration]:
    """Return each kernel's parameters, but for `threads` and `packs`."""
    declarations = {}
    for file, text in read_sources().items():
        for name, parameters in re.findall(r"^KERNEL (?:[A-Z_]+ )?(\w+)\(([^)]*)\)", text, re.MULTILINE):
            declarations[name] = declared = _Declaration(file, [], [])
            own = parameters.removeprefix("Size threads, Size packs,").replace("__restrict__", "")
            for place, parameter in enumerate(own.split(",")):
                *qualifiers, kind, _ = parameter.split()
                if kind.endswith("*"):
                    declared.arrays.append((place, _ELEMENTS.get(kind[:-1]), "const" in qualifiers))
                else:
                    declared.others.append((place, kind))
    return declarations


@functools.cache
def _compile_module(xp: Any, build: Build, file: str, definitions: str) -> Any:
    return xp.RawModule(code=build.with_headers(definitions + read_sources()[file]), options=OPTIONS)


@functools.cache
def _get_kernel(xp: Any, build: Build, name: str, definitions: str = "") -> Callable[..., None]:
    return _compile_module(xp, build, kernels()[name].file, definitions).get_function(name)


def as_struct(fields: Any, dtype: Any) -> Any:
    """Return `fields` as a host array of one element, which CuPy passes by value as a struct."""
    array = np.array(fields, dtype).ravel()
    return array.view(f"V{array.nbytes}")


_pack_reals = functools.lru_cache(4096)(as_struct)


@functools.lru_cache(4096)
def pack_sizes(*numbers: int) -> tuple[Any, int]:
    """Return a struct of Sizes, and the largest."""
    fields = []
    for number in map(int, numbers):
        divisor = min(max(number, 1), _INT32_LIMIT)
        shift = 31 + (divisor - 1).bit_length()
        fields.append((number, -(-(1 << shift) // divisor), shift))
    return as_struct(fields, _SIZE), max(numbers)


def _convert(name: str, largest: int, width: int, arguments: Sequence[Any]) -> tuple[Any, Build, list[Any]]:
    """Return the arrays' module, the build that suits the arguments, and those as the kernel takes them."""
    _, arrays, others = kernels()[name]
    assert len(arguments) == len(arrays) + len(others)
    passed = list(arguments)
    like = dtype = None
    addresses = 0
    for place, element, is_read in arrays:
        if (array := passed[place]) is None:
            continue
        if like is None and element is None:
            like, dtype = array, array.dtype
        if not array.flags.c_contiguous:
            assert is_read
            passed[place] = array = namespace(array).ascontiguousarray(array)
        assert array.dtype == (dtype if element is None else element)
        largest = max(largest, array.size)
        addresses |= array.data.ptr
    for place, kind in others:
        value = passed[place]
        if kind == "Size" or kind in _STRUCTS_OF_SIZES:
            passed[place], largest_size = pack_sizes(value) if kind == "Size" else pack_sizes(*value)
            largest = max(largest, largest_size)
        else:
            passed[place] = as_struct(value, "uint64") if kind in _STRUCTS_OF_WORDS else _pack_reals(value, dtype)
    assert like is not None
    can_pack = width % PACKED.lanes == 0 and addresses % PACK_BYTES == 0
    return namespace(like), choose_build(dtype, largest, can_pack), passed


def launch(name: str, values: int, width: int, *arguments: Any) -> None:
    """Run a kernel for `values` results, which lie in rows of `width`. Arrays that it reads may have any strides.

    A struct is given as the tuple of its numbers.
    """
    xp, build, passed = _convert(name, values, width, arguments)
    threads, packs = values // build.lanes, width // build.lanes
    blocks = -(-threads // BLOCK)
    _get_kernel(xp, build, name)((blocks,), (BLOCK,), (pack_sizes(threads)[0], pack_sizes(packs)[0], *passed))


def launch_blocks(name: str, blocks: int, threads: int, width: int, *arguments: Any, definitions: str = "") -> None:
    """Like `launch`, for a kernel whose blocks each take a piece of work. `definitions` go before its source."""
    xp, build, passed = _convert(name, blocks, width, arguments)
    _get_kernel(xp, build, name, definitions)((blocks,), (threads,), tuple(passed))


def choose_build(dtype: Any, largest: int, can_pack: bool) -> Build:
    """Return the build for arrays of that type, and indices up to `largest`."""
    if dtype.itemsize == 8:
        return PRECISE
    if largest >= _INT32_LIMIT:
        return LARGE
    return PACKED if can_pack else SINGLE


@functools.cache
def _compile_generated(xp: Any, source: str) -> Callable[..., None]:
    return xp.RawModule(code=source, options=GENERATED_OPTIONS).get_function("formula")


def launch_generated(like: Any, source: str, threads: int, arguments: tuple[Any, ...]) -> None:
    """Run the kernel of `formula_source` on the device of `like`. The arguments must be in their final form."""
    _compile_generated(namespace(like), source)((-(-threads // BLOCK),), (BLOCK,), arguments)
