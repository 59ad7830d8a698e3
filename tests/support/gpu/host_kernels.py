"""CuPy's RawModule on the host: the same source, compiled by g++, with its threads run one by one."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

CUDA = """
#include <math.h>
#include <type_traits>
#include <utility>
#define __global__
#define __device__
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (__uint128_t)a * b >> 64; }

// A lane gets what the other one offered at this point in its last run. So the launcher runs a warp again for each
// exchange, after which all that they offer is right.
static double offered[32][256];
static int exchanges;
template <class Value>
Value __shfl_xor_sync(unsigned, Value value, int distance) {
    offered[threadIdx.x % 32][exchanges] = value;
    return (Value)offered[threadIdx.x % 32 ^ distance][exchanges++];
}
"""
LAUNCHER = """
// An array's size is negative, and that of one value in it.
template <class A> struct Bytes { static constexpr long value = sizeof(A); };
template <class A> struct Bytes<A*> { static constexpr long value = -long(sizeof(A)); };
template <class A> struct Bytes<Lanes<A>*> : Bytes<A*> {};
template <class A> struct Bytes<const Lanes<A>*> : Bytes<A*> {};

template <class... A, size_t... I>
void call(void (*kernel)(A...), void** arguments, std::index_sequence<I...>) { kernel(*(A*)arguments[I]...); }

// Backwards, since nothing may depend on the order.
template <class... A>
int run(void (*kernel)(A...), long first, long blocks, long threads, long count, long* given, void** arguments) {
    long wanted[] = {Bytes<A>::value...};
    if (count != sizeof...(A)) return 1;
    for (long i = 0; i < count; ++i)
        if (given[i] ? given[i] != wanted[i] : wanted[i] > 0) return 1;
    blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x-- > first;)
        for (long warp = threads / 32; warp-- > 0;) {
            int runs = 0;
            do {
                for (long lane = 32; lane-- > 0;) {
                    threadIdx.x = 32 * warp + lane, exchanges = 0;
                    call(kernel, arguments, std::index_sequence_for<A...>());
                }
            } while (runs++ < exchanges);
        }
    return 0;
}
#define EXPORT(kernel) extern "C" int run_##kernel(long a, long b, long c, long d, long* e, void** f) \\
    { return run(kernel, a, b, c, d, e, f); }
"""
# A misaligned pack or an index that overflows stops the process.
FLAGS = ["-O1", "-fsanitize=alignment,signed-integer-overflow,shift", "-fsanitize-undefined-trap-on-error"]

last_blocks = None
"""If set, only so many blocks at the end of a grid are run."""
launched = set()


@functools.cache
def _compile_library(code, options):
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^KERNEL (\w+)", code, re.MULTILINE))
    options = ["-ffp-contract=off" if option == "--fmad=false" else option for option in options]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        command = ["g++", *FLAGS, *options, "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
        subprocess.run(command, input=CUDA + code + LAUNCHER + exports, text=True, check=True)
        return ctypes.CDLL(str(path))


def _pack_argument(argument):
    """Return its bytes as an array, and its size as the launcher counts. CuPy would take a Python number unchecked."""
    if argument is None:
        return np.zeros(1, "uintp"), 0
    if isinstance(argument, np.ndarray):
        if argument.size != 1:
            raise TypeError("a host array is passed by value, and must have one element")
        return argument.copy(), argument.nbytes
    assert argument.flags.c_contiguous, "a kernel sees only the address"
    return np.array([argument.data.ptr], "uintp"), -argument.dtype.itemsize


class RawModule:
    def __init__(self, *, code, options=()):
        self._library = _compile_library(code, options)

    def get_function(self, name):
        run = getattr(self._library, f"run_{name}")
        run.argtypes = [ctypes.c_long] * 4 + [ctypes.c_void_p] * 2

        def kernel(grid, block, arguments):
            (blocks,), (threads,) = grid, block
            assert (0 < blocks < 2**31, threads in range(32, 1025, 32), type(arguments)) == (True, True, tuple)
            values, sizes = zip(*map(_pack_argument, arguments), strict=True)
            sizes, addresses = np.array(sizes, "long"), np.array([value.ctypes.data for value in values], "uintp")
            first = max(blocks - (last_blocks or blocks), 0)
            launched.add(name)
            failed = run(first, blocks, threads, len(values), sizes.ctypes.data, addresses.ctypes.data)
            assert not failed, f"the arguments do not fit the declaration of {name}"

        return kernel
