"""The compiled kernels: building them once, loading them, and running one on the worker threads."""

import contextlib
import ctypes
import functools
import hashlib
import marshal
import math
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from nnlib.common import cpu_quota
from nnlib.common.errors import EngineError
from nnlib.common.forking import postponing_forks
from nnlib.engines.cpu import limits, recording, target

_HERE = Path(__file__).parent
_DIGEST_SIZE = hashlib.sha256().digest_size
_LONG_SPIN, _SHORT_SPIN = 40_000, 400  # about a millisecond, and ten microseconds
_PYTHON_SYMBOLS = (
    "PyBuffer_Release", "PyErr_Occurred", "PyEval_RestoreThread", "PyEval_SaveThread", "PyFloat_AsDouble",
    "PyLong_AsLongLong", "PyObject_GetBuffer", "PyThread_acquire_lock_timed", "PyThread_release_lock",
    "PyTuple_GetItem",
)  # fmt: skip


@functools.cache
def thread_count() -> int:
    if text := os.environ.get("NN2DML_THREADS"):
        if not text.strip().isdecimal() or int(text) < 1:
            raise EngineError(f"NN2DML_THREADS is {text!r}, but must be a whole number from 1 on")
        return int(text)
    return math.ceil(cpu_quota.available_cores())


def _spin_count() -> int:
    """Return how long an idle worker spins. With less than a core each, a spinning one takes the others' time."""
    return _LONG_SPIN if thread_count() <= cpu_quota.available_cores() else _SHORT_SPIN


def cache_file() -> Path:
    """Return the path of the compiled kernels. Its name is a hash of all that the build depends on."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.get_process_triple()}".encode())
    shared = [_HERE / name for name in ("limits.py", "target.py", "vector_ir.py")]
    for source in [*shared, *sorted(_HERE.glob("kernels/*.py"))]:
        digest.update(source.read_bytes())
    default_folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "nn2dml")  # noqa: PTH111
    folder = Path(os.environ.get("NN2DML_CACHE") or default_folder)
    return folder / f"kernels-{target.current().name}-{digest.hexdigest()[:16]}"


def _start_compiler(half: int, output: Path, log: Path) -> subprocess.Popen[bytes]:
    """Compile half of the kernels in a subprocess, which spares this one Numba's memory and the user's settings."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"NUMBA_OPT": "0", "NN2DML_VECTORS": target.current().name}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [_HERE.parents[2], *sys.path]))
    command = [sys.executable, "-P", "-m", "nnlib.engines.cpu.kernels", str(half), str(output)]
    with log.open("wb") as stderr:
        return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=stderr)


def _compile_kernels() -> bytes:
    """Compile both halves in parallel, and return a marshalled list of the object files."""
    # Not through concurrent.futures: its fork hook would take a lock that this needs while a fork waits for it.
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as running:
        outputs = [Path(scratch, f"{half}.o") for half in (0, 1)]
        logs = [output.with_suffix(".log") for output in outputs]
        compilers = [running.enter_context(_start_compiler(half, outputs[half], logs[half])) for half in (0, 1)]
        for compiler, log in zip(compilers, logs, strict=True):
            if compiler.wait():
                log_tail = log.read_text(errors="replace")[-2000:]
                raise EngineError(f"the CPU kernels did not compile; the engine 'reference' needs none.\n{log_tail}")
        return marshal.dumps([output.read_bytes() for output in outputs])


def _read_cached(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_SIZE:]).digest() == stored[:_DIGEST_SIZE]:
            return stored[_DIGEST_SIZE:]
    return None


def _write_cached(path: Path, code: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(hashlib.sha256(code).digest() + code)  # the digest shows a file that is not yet whole


_imported_builds: dict[str, bytes] = {}


def export_kernels() -> dict[str, bytes]:
    """Return the compiled kernels under the name of their build, for `import_kernels` on another machine."""
    return {cache_file().name: _load_machine_code()}


def import_kernels(builds: dict[str, bytes]) -> None:
    """Spare this process the compiling, if one of `builds` is the very one that it would make."""
    _imported_builds.update(builds)


def _load_machine_code() -> bytes:
    """Return the compiled kernels from the cache, or compile and store them."""
    path = cache_file()
    if code := _imported_builds.get(path.name) or _read_cached(path):
        return code
    print(f"nn2dml is compiling its CPU kernels, once, into {path.parent} ...", file=sys.stderr, flush=True)
    code = _compile_kernels()
    try:
        _write_cached(path, code)
    except OSError as error:
        print(f"They cannot be kept there ({error.strerror}). Set NN2DML_CACHE to another folder", file=sys.stderr)
    return code


_generators: dict[str, Callable[[str], bytes]] = {}


def declare(description: str, generate: Callable[[str], bytes]) -> str:
    """Return the name of a kernel that is compiled on its first run. `generate` makes its object file for a symbol."""
    name = f"formula_{hashlib.sha256(description.encode()).hexdigest()[:24]}"
    _generators[name] = generate
    return name


@functools.cache
def _generated_folder() -> Path:
    sources = b"".join(source.read_bytes() for source in sorted(_HERE.glob("formulas/*.py")))
    path = cache_file()
    return path.with_name(f"{path.name}-{hashlib.sha256(sources).hexdigest()[:8]}")


def _load_generated_code(kernel: str) -> bytes:
    path = _generated_folder() / kernel
    if code := _read_cached(path):
        return code
    code = _generators[kernel](f"nn2dml_{kernel}")
    with contextlib.suppress(OSError):  # it is soon made again
        _write_cached(path, code)
    return code


def _keep_alive(*things: object) -> None:
    """Leak a reference to each object, since the workers run on while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(things))


class _Library:
    """The loaded kernels, and the thread pool that runs them."""

    def __init__(self) -> None:
        code = _load_machine_code()
        machine = target.current().machine()
        threads = thread_count()
        for name in _PYTHON_SYMBOLS:
            llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), machine)
        for half in marshal.loads(code):
            engine.add_object_file(llvm.ObjectFileRef.from_data(half))
        engine.finalize_object()
        self._engine = engine
        self._linking = threading.Lock()
        self.entry = functools.cache(self._address)
        word = ctypes.c_int64
        self.launch = ctypes.PYFUNCTYPE(None, word, word, word, ctypes.py_object)(self.entry("launch"))
        self.replay = ctypes.PYFUNCTYPE(word, word, word, word, ctypes.py_object, word)(self.entry("replay"))

        space = np.zeros(limits.SLOTS + threads * limits.SLOT_SIZE + 8, "int64")
        pool = space[-space.ctypes.data % 64 // 8 :]  # aligned to a cache line
        self.pool = pool.ctypes.data
        pool[limits.NONE] = id(None)
        pool[limits.THREADS] = threads
        pool[limits.SPINS] = _spin_count()
        _keep_alive(engine, pool)
        new_lock = ctypes.PYFUNCTYPE(word)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, word, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
        serve = ctypes.CFUNCTYPE(None, word, word)(self.entry("serve"))
        for worker in range(threads):
            pool[limits.SLOTS + worker * limits.SLOT_SIZE + limits.LOCK] = lock = new_lock()
            acquire(lock, 0)
            if worker:
                threading.Thread(target=serve, args=(self.pool, worker), name="nn2dml", daemon=True).start()

    def _address(self, kernel: str) -> int:
        with postponing_forks(), self._linking:
            if kernel in _generators and not self._engine.get_function_address(f"nn2dml_{kernel}"):
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(_load_generated_code(kernel)))
                self._engine.finalize_object()
            return self._engine.get_function_address(f"nn2dml_{kernel}")


_library: _Library | None = None
_loading = threading.Lock()


def _forget_library() -> None:
    """Make a forked child load the library again, since it has no worker threads."""
    global _library
    _library = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_library)


def _load_library() -> _Library:
    global _library
    with postponing_forks(), _loading:
        _library = _library or _Library()
        return _library


def run(kernel: str, tasks: int, *arguments: object) -> None:
    """Run `tasks` tasks of a kernel. Its arrays must be contiguous, and float32 or int64 as it declares."""
    library = _library or _load_library()
    if recorder := recording.active.get():
        recorder.note_launch(library.entry(kernel), tasks, arguments)
    library.launch(library.pool, library.entry(kernel), tasks, arguments)


def find_entry(kernel: str) -> int:
    """Return where a kernel's code lies. It stays there, in a forked child too."""
    return (_library or _load_library()).entry(kernel)


def replay(tape_address: int, launches: int, arrays: tuple[object, ...]) -> int:
    """Run recorded launches, as `kernels.threads.replay` describes."""
    library = _library or _load_library()
    return library.replay(library.pool, tape_address, launches, arrays, len(arrays))
