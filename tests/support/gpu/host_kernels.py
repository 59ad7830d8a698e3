"""CuPy's RawModule on the host: the same source, compiled by g++, with its threads run by turns."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.support.gpu import streams

CUDA = """
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>
#include <type_traits>
#include <utility>
#define __global__
#define __device__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (__uint128_t)a * b >> 64; }

// Each thread of a block has a stack of its own, and runs alone until it ends or meets a barrier.
static struct { jmp_buf place; bool is_running; char stack[1 << 16]; } fibers[512];
static jmp_buf scheduler;
static void __syncthreads() { if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1); }

template <class Value>
Value __shfl_xor_sync(unsigned, Value value, int distance) {
    static Value offered[512];
    offered[threadIdx.x] = value;
    __syncthreads();
    value = offered[threadIdx.x ^ distance];
    __syncthreads();
    return value;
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

static void (*work)(void*), *work_argument;

static void serve() {
    for (;; fibers[threadIdx.x].is_running = false) {
        __syncthreads();
        work(work_argument);
    }
}

static void resume() {
    if (_setjmp(scheduler)) return;
    _longjmp(fibers[threadIdx.x].place, 1);
}

static void start() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibers[threadIdx.x].stack, 0, sizeof fibers->stack};
    makecontext(&context, serve, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Forwards and backwards by turns, since nothing may depend on the order.
static void run_block() {
    static unsigned started;
    for (; started < blockDim.x; ++started) threadIdx.x = started, start();
    for (unsigned i = 0; i < blockDim.x; ++i) fibers[i].is_running = true;
    for (bool is_running = true; std::exchange(is_running, false);)
        for (unsigned i = 0; i < blockDim.x; ++i) {
            threadIdx.x = blockIdx.x % 2 ? i : blockDim.x - 1 - i;
            if (fibers[threadIdx.x].is_running) resume(), is_running = true;
        }
}

template <class... A>
int run(void (*kernel)(A...), long first, long blocks, long threads, long count, long* given, void** arguments) {
    long wanted[] = {Bytes<A>::value...};
    if (count != sizeof...(A)) return 1;
    for (long i = 0; i < count; ++i)
        if (given[i] ? given[i] != wanted[i] : wanted[i] > 0) return 1;
    blockDim.x = threads;
    auto run_thread = [&] { call(kernel, arguments, std::index_sequence_for<A...>()); };
    work = [](void* function) { (*(decltype(run_thread)*)function)(); };
    work_argument = &run_thread;
    for (blockIdx.x = blocks; blockIdx.x-- > first;) run_block();
    return 0;
}
#define EXPORT(kernel) extern "C" int run_##kernel(long a, long b, long c, long d, long* e, void** f) \\
    { return run(kernel, a, b, c, d, e, f); }
"""
# A misaligned pack or an index that overflows stops the process.
FLAGS = ["-O1", "-fsanitize=alignment,signed-integer-overflow,shift", "-fsanitize-undefined-trap-on-error"]
# Stacks are switched by longjmp, shared memory is read as packs, and each library has its own.
FLAGS += ["-U_FORTIFY_SOURCE", "-fno-strict-aliasing", "-fno-gnu-unique"]

last_blocks = None
"""If set, only so many blocks at the end of a grid are run."""
launched = set()


@functools.cache
def _compile_library(code, options):
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^KERNEL (?:[A-Z_]+ )?(\w+)\(", code, re.MULTILINE))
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
    if hasattr(argument, "flags"):
        assert argument.flags.c_contiguous, "a kernel sees only the address"
        argument = argument.data
    return np.array([argument.ptr], "uintp"), -argument.itemsize


class RawModule:
    def __init__(self, *, code, options=()):
        self._library = _compile_library(code, options)

    def get_function(self, name):
        run = getattr(self._library, f"run_{name}")
        run.argtypes = [ctypes.c_long] * 4 + [ctypes.c_void_p] * 2

        def kernel(grid, block, arguments):
            (blocks,), (threads,) = grid, block
            assert (0 < blocks < 2**31, threads in range(32, 513, 32), type(arguments)) == (True, True, tuple)
            values, sizes = zip(*map(_pack_argument, arguments), strict=True)
            launched.add(name)
            streams.enqueue(functools.partial(run_grid, blocks, threads, values, sizes))

        def run_grid(blocks, threads, values, sizes):
            sizes, addresses = np.array(sizes, "long"), np.array([value.ctypes.data for value in values], "uintp")
            first = max(blocks - (last_blocks or blocks), 0)
            failed = run(first, blocks, threads, len(values), sizes.ctypes.data, addresses.ctypes.data)
            assert not failed, f"the arguments do not fit the declaration of {name}"

        return kernel
