"""Reading a .solverstate or .solverstate.h5: where a solver stood, and its history."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from nnlib.storage import file_kinds
from translator.caffe.files import paths, schema
from translator.caffe.files.caffemodel import ProtoBlob, StoredBlob
from translator.common import hdf5, limits
from translator.common.errors import TranslationError, about, first_bytes, naming_other_kinds
from translator.common.stored_arrays import StoredArray

_DAMAGED = "it is truncated, or is no .solverstate. Give the file that Caffe's snapshot wrote"


@dataclass(frozen=True)
class SolverSnapshot:
    path: Path
    iteration: int
    current_step: int
    """How many of a multistep policy's steps have been taken."""
    learned_net: str
    history: Sequence[StoredBlob]

    def find_weights(self) -> Path:
        """Return the weights that were saved with it."""
        name = self.learned_net
        path = paths.resolve_path(name, [self.path]) if name else None
        with about(self.path):
            if path is None:
                raise TranslationError(
                    f"its weights are {name!r:.200}, which is no regular file there or beside it. Give the "
                    ".caffemodel of the same iteration as --weights"
                )
            if not paths.is_near(path, [self.path]):
                raise TranslationError(
                    f"its weights are {name!r:.200}, which lies outside its folder and the working directory. Give "
                    "that file as --weights"
                )
        return path


@contextlib.contextmanager
def open_snapshot(path: Path) -> Iterator[SolverSnapshot]:
    """Yield a file's content. Its history is read on demand, so only within the `with` block."""
    with contextlib.ExitStack() as stack:
        with about(path), naming_other_kinds(path, ".solverstate", file_kinds.SOLVER_STATE):
            if first_bytes(path).startswith(hdf5.MAGIC):
                snapshot = _read_hdf5(path, stack.enter_context(hdf5.open_file(path)))
            else:
                snapshot = _read_binary(path)
            if not 0 <= snapshot.current_step <= snapshot.iteration < 2**31:
                raise TranslationError(f"it stands at iteration {snapshot.iteration}, so {_DAMAGED}")
        yield snapshot


def _check_history_length(count: int) -> None:
    if count > limits.STORED_ARRAYS:
        raise TranslationError(f"it has {count:,} blobs, but the limit is {limits.STORED_ARRAYS:,}. Check the file")


def _read_binary(path: Path) -> SolverSnapshot:
    paths.check_size(path, limits.CAFFEMODEL_BYTES)
    state = schema.new_message("SolverState")
    try:
        state.ParseFromString(path.read_bytes())
    except DecodeError:
        state.Clear()
    if not state.HasField("iter") or not state.history:
        raise TranslationError(_DAMAGED)
    _check_history_length(len(state.history))
    learned_net = state.learned_net.decode(errors="replace")
    return SolverSnapshot(path, state.iter, state.current_step, learned_net, list(map(ProtoBlob, state.history)))


def _read_hdf5(path: Path, root: hdf5.Group) -> SolverSnapshot:
    def find_array(name: str) -> StoredArray:
        array = root.find(name)
        if not isinstance(array, StoredArray):
            raise TranslationError(f"it lacks {name!r}, so {_DAMAGED}")
        return array

    def read_count(name: str) -> int:
        array = find_array(name)
        if array.footprint != 1 or not array.dtype.startswith("int"):
            raise TranslationError(f"its {name!r} is no whole number, so {_DAMAGED}")
        return int(array.read_exact().item())

    group = root.group("history")
    count = len(group.names()) if group else 0
    _check_history_length(count)
    history = [find_array(f"history/{i}") for i in range(max(count, 1))]
    learned_net = root.read_string("learned_net") or ""
    return SolverSnapshot(path, read_count("iter"), read_count("current_step"), learned_net, history)
