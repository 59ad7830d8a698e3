"""A work-stealing thread pool for the tasks of a job.

A layer may take 20 microseconds, less than it takes to wake a thread. So workers spin for a moment between jobs, and
only then sleep. Each thread starts on its own range of the tasks, which keeps a layer's result in the cache that
reads it next, and then takes what the others have left. The caller never waits for a worker that has not begun.
"""

import platform

from llvmlite import ir
from numba import types

from nnlib.engines.cpu.kernels.language import (
    FLOAT,
    INT,
    INTS,
    Ints,
    address_of,
    call_kernel,
    export,
    floats_at,
    inline,
    primitive,
    stack_allocator,
)
from nnlib.engines.cpu.limits import (
    ARGUMENTS,
    ASLEEP,
    BUSY,
    ENTRY,
    FLOAT_ARGUMENT,
    INSIDE,
    INT_ARGUMENT,
    JOBS,
    LOCK,
    MAX_ARGUMENTS,
    MAX_BASES,
    NEXT,
    NONE,
    OPEN,
    SLOT_SIZE,
    SLOTS,
    SPINS,
    STOP,
    THREADS,
)
from nnlib.engines.cpu.vector_ir import call_intrinsic

_NAP_MICROSECONDS = 50

_tuple_item = types.ExternalFunction("PyTuple_GetItem", INT(INT, INT))
_as_int = types.ExternalFunction("PyLong_AsLongLong", INT(INT))
_as_float = types.ExternalFunction("PyFloat_AsDouble", types.float64(INT))
_get_buffer = types.ExternalFunction("PyObject_GetBuffer", types.int32(INT, INTS, types.int32))
_release_buffer = types.ExternalFunction("PyBuffer_Release", types.void(INTS))
_error_occurred = types.ExternalFunction("PyErr_Occurred", INT())
_release_gil = types.ExternalFunction("PyEval_SaveThread", INT())
_take_gil = types.ExternalFunction("PyEval_RestoreThread", types.void(INT))
_acquire = types.ExternalFunction("PyThread_acquire_lock_timed", types.int32(INT, INT, types.int32))
_release = types.ExternalFunction("PyThread_release_lock", types.void(INT))
_argument_block = stack_allocator(INT, MAX_ARGUMENTS)
_buffer = stack_allocator(INT, 16)
_base_table = stack_allocator(INT, MAX_BASES + 1)
_ANY_STRIDES = 0x18  # PyBUF_STRIDES


@primitive(INT(INTS))
def _atomic_load(builder: ir.IRBuilder, word: ir.Value) -> ir.Value:
    return builder.load_atomic(word, "seq_cst", 8)


@primitive(INT(INTS, INT))
def _atomic_swap(builder: ir.IRBuilder, word: ir.Value, value: ir.Value) -> ir.Value:
    return builder.atomic_rmw("xchg", word, value, "seq_cst")


@primitive(INT(INTS, INT))
def _fetch_add(builder: ir.IRBuilder, word: ir.Value, value: ir.Value) -> ir.Value:
    return builder.atomic_rmw("add", word, value, "seq_cst")


@primitive(types.void())
def _pause(builder: ir.IRBuilder) -> None:
    if platform.machine().lower() in ("x86_64", "amd64"):
        call_intrinsic(builder, "llvm.x86.sse2.pause", ir.VoidType())


@primitive(types.void(INTS, FLOAT))
def _put_float(builder: ir.IRBuilder, word: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(word, value.type.as_pointer()))


@inline
def _slot_of(pool: Ints, worker: int) -> Ints:
    return pool + (SLOTS + worker * SLOT_SIZE)


@inline
def _run_tasks(pool: Ints, worker: int, threads: int) -> None:
    """Run the tasks of this worker's slot, and then steal from the other slots."""
    for turn in range(threads):
        slot = _slot_of(pool, (worker + turn) % threads)
        while _atomic_load(slot + NEXT) < slot[STOP]:
            task = _fetch_add(slot + NEXT, 1)
            if task < slot[STOP]:
                call_kernel(pool[ENTRY], pool[ARGUMENTS], task, worker)


@export(types.void(INTS, INT))
def serve(pool: Ints, worker: int) -> None:
    """Run a worker thread: take tasks while a job is open, spin for a moment, then sleep."""
    slot = _slot_of(pool, worker)
    threads = pool[THREADS]
    finished = 0
    idle = 0
    spins = pool[SPINS]
    while True:
        job = _atomic_load(pool + OPEN)
        if job != 0 and job != finished:
            _fetch_add(pool + INSIDE, 1)
            if _atomic_load(pool + OPEN) == job:
                _run_tasks(pool, worker, threads)
            _fetch_add(pool + INSIDE, -1)
            finished, idle = job, 0
        elif idle < spins:
            _pause()
            idle += 1
        else:
            _atomic_swap(slot + ASLEEP, 1)
            _acquire(slot[LOCK], -1, 0)
            idle = 0


@inline
def _run_in_parallel(pool: Ints, entry: int, arguments: int, tasks: int) -> None:
    threads = pool[THREADS]
    pool[ENTRY], pool[ARGUMENTS] = entry, arguments
    for worker in range(threads):
        slot = _slot_of(pool, worker)
        slot[NEXT] = (tasks * worker + threads - 1) // threads
        slot[STOP] = (tasks * (worker + 1) + threads - 1) // threads
    pool[JOBS] += 1
    _atomic_swap(pool + OPEN, pool[JOBS])
    for worker in range(1, min(threads, tasks)):
        slot = _slot_of(pool, worker)
        if _atomic_load(slot + ASLEEP) and _atomic_swap(slot + ASLEEP, 0):
            _release(slot[LOCK])
    _run_tasks(pool, 0, threads)
    _atomic_swap(pool + OPEN, 0)
    waited = 0
    while _atomic_load(pool + INSIDE):
        _pause()
        waited += 1
        if waited > pool[SPINS]:  # the worker may need this very core; nobody releases this lock
            _acquire(_slot_of(pool, 0)[LOCK], _NAP_MICROSECONDS, 0)


@inline
def _run_job(pool: Ints, entry: int, arguments: int, tasks: int) -> None:
    if tasks > 1 and _atomic_swap(pool + BUSY, 1) == 0:
        _run_in_parallel(pool, entry, arguments, tasks)
        _atomic_swap(pool + BUSY, 0)
    else:  # another of the user's threads has the pool
        for task in range(tasks):
            call_kernel(entry, arguments, task, 0)


@export(types.void(INTS, INT, INT, INT))
def launch(pool: Ints, entry: int, tasks: int, arguments: int) -> None:
    """Run a kernel on a Python tuple of numbers, contiguous arrays and None. Anything else leaves an exception set."""
    block = _argument_block()
    buffer = _buffer()
    kinds = call_kernel(entry, 0, -1, 0)
    i = 0
    while kinds:
        item = _tuple_item(arguments, i)
        if item == 0 or item == pool[NONE]:
            block[i] = 0
        elif kinds & 3 == INT_ARGUMENT:
            block[i] = _as_int(item)
        elif kinds & 3 == FLOAT_ARGUMENT:
            _put_float(block + i, _as_float(item))
        elif _get_buffer(item, buffer, 0) == 0:
            block[i] = buffer[0]
            _release_buffer(buffer)
        if _error_occurred():
            return
        kinds, i = kinds >> 2, i + 1
    state = _release_gil()
    _run_job(pool, entry, address_of(block), tasks)
    _take_gil(state)


@export(INT(INTS, INTS, INT, INT, INT))
def replay(pool: Ints, tape: Ints, launches: int, arrays: int, array_count: int) -> int:
    """Run recorded launches on a tuple of arrays. Return how many ran, which is fewer if a guard fails.

    A launch is an entry, its tasks, a count of arguments, and for each a base and an offset in bytes. Base 0 is zero,
    and the others are the arrays. A guard has no entry, and in place of the tasks what its one argument must hold.
    """
    bases = _base_table()
    block = _argument_block()
    buffer = _buffer()
    bases[0] = 0
    for i in range(array_count):
        if _get_buffer(_tuple_item(arrays, i), buffer, _ANY_STRIDES) != 0:
            return 0
        bases[i + 1] = buffer[0]
        _release_buffer(buffer)
    state = _release_gil()
    done = 0
    while done < launches:
        entry, tasks, count = tape[0], tape[1], tape[2]
        for i in range(count):
            block[i] = bases[tape[3 + 2 * i]] + tape[4 + 2 * i]
        if entry:
            _run_job(pool, entry, address_of(block), tasks)
        elif floats_at(block[0])[0] != tasks:
            break
        tape += 3 + 2 * count
        done += 1
    _take_gil(state)
    return done
