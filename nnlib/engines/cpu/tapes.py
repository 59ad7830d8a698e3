"""A run of layers as a list of launches, which one native call replays on new inputs.

A tape holds no memory and no state. Each call takes one block for all its intermediate results, laid out ahead.
"""

import bisect
import ctypes
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from nnlib.common.arrays import Array, ArrayShape
from nnlib.common.dtypes import FLOAT32
from nnlib.engines.cpu import library, limits, memory, recording
from nnlib.engines.cpu.recording import Buffer, Launch, LaunchRecorder, Location, UnrecordableError

Values = MutableMapping[Any, Any]
"""Arrays by their tensors."""

_ALIGNMENT = 4 * limits.CACHE_LINE
_ENTRY_TYPE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)


class _View(NamedTuple):
    location: Location
    shape: ArrayShape
    strides: ArrayShape


class _RecordedLayer(NamedTuple):
    first_launch: int
    results: dict[Hashable, _View]
    last_uses: Collection[Hashable]


class _TapeInput(NamedTuple):
    buffer: Buffer
    shape: ArrayShape
    strides: ArrayShape


class _Exit(NamedTuple):
    """What changes in the values when the tape stops after some layers."""

    dropped: list[Hashable]
    results: list[tuple[Hashable, int, int, ArrayShape, ArrayShape]]
    """Each with the number of its array, its offset, shape and strides."""


def _read_only(x: Array) -> Array:
    view = x.view()
    view.setflags(write=False)
    return view


class TapeWriter:
    def __init__(self, constants: Mapping[int, Array], weights: Collection[Hashable]) -> None:
        self._recorder = LaunchRecorder(constants)
        self._weights = weights
        self._layers: list[_RecordedLayer] = []
        self._inputs: dict[Hashable, _TapeInput] = {}
        self._arrays: dict[Hashable, Array] = {}
        """The results so far, and copies of the inputs, which might share memory."""

    def record(
        self,
        layer: Callable[..., Sequence[Any]],
        operands: Sequence[Hashable],
        results: Sequence[Hashable],
        last_uses: Collection[Hashable],
        values: Values,
    ) -> bool:
        """Run a layer, and put its results into `values`. Or return False, if it cannot go on this tape."""
        recorder = self._recorder
        known_inputs = dict(self._inputs)
        first_launch = len(recorder.launches)
        token = recording.active.set(recorder)
        try:
            arrays = [values[key] if key in self._weights else self._read(key, values[key]) for key in operands]
            computed = dict(zip(results, layer(*arrays), strict=False))
            views = {key: self._describe(y) for key, y in computed.items()}
        except (UnrecordableError, ValueError):  # NumPy tried to write, or the layer has a fault to report
            del recorder.launches[first_launch:]
            self._inputs = known_inputs
            return False
        finally:
            recording.active.reset(token)
        for key in self._arrays.keys() & operands:  # a guard may send them back to Python
            recorder.locate(self._arrays[key])
        for y in computed.values():
            recording.owner_of(y).setflags(write=True)
            y.setflags(write=True)
        self._layers.append(_RecordedLayer(first_launch, views, last_uses))
        self._arrays |= computed
        values.update(computed)
        for key in last_uses:
            self._arrays.pop(key, None)
            del values[key]
        return True

    def _read(self, key: Hashable, x: Any) -> Array:
        if key not in self._arrays:
            if type(x) is not ndarray or x.dtype != FLOAT32 or not x.size:
                raise UnrecordableError
            copy = x.copy("K")
            if any(size > 1 and a != b for size, a, b in zip(x.shape, x.strides, copy.strides, strict=True)):
                raise UnrecordableError
            self._recorder.note_allocation(copy)
            self._inputs[key] = _TapeInput(self._recorder.locate(copy).buffer, x.shape, x.strides)
            self._arrays[key] = copy
        return _read_only(self._arrays[key])

    def _describe(self, y: Any) -> _View:
        if type(y) is not ndarray or y.dtype != FLOAT32:
            raise UnrecordableError
        return _View(self._recorder.locate(y), y.shape, y.strides)

    def finish(self) -> "Tape | None":
        """Return None if a tape would not pay, or has too many arrays."""
        if len(self._recorder.launches) < 2:
            return None
        tape = Tape(self._recorder.launches, self._layers, self._inputs)
        return tape if tape.array_count <= limits.MAX_BASES else None


class Tape:
    """Its arrays are the inputs, then the results that outlive it, and last the block for all others."""

    def __init__(
        self, launches: Sequence[Launch], layers: Sequence[_RecordedLayer], inputs: Mapping[Hashable, _TapeInput]
    ) -> None:
        self._launches = launches  # which keeps the constants alive
        self._layers = layers
        self._inputs = [(key, each.shape, each.strides) for key, each in inputs.items()]
        given = [each.buffer for each in inputs.values()]
        lasting = dict.fromkeys(view.location.buffer for view in self._list_results(len(layers)).values())
        own = [buffer for buffer in lasting if buffer not in given]
        self._bases = {buffer: (number, 0) for number, buffer in enumerate([*given, *own])}
        locations = itertools.chain(
            (argument for launch in launches for argument in launch.arguments if isinstance(argument, Location)),
            (view.location for layer in layers for view in layer.results.values()),
        )
        intermediates = dict.fromkeys(location.buffer for location in locations if location.buffer not in self._bases)
        offsets, block_size = _lay_out(intermediates)
        self.array_count = len(self._bases) + 1
        self._bases |= {buffer: (self.array_count - 1, offset) for buffer, offset in offsets.items()}
        self._allocations = [(buffer.size // 4,) for buffer in own] + [(block_size // 4,)]
        self._code = np.array([word for launch in launches for word in self._encode(launch)], "int64")
        self._address = self._code.ctypes.data
        self._exits: dict[int, _Exit] = {}

    def play(self, values: Values) -> int:
        """Run the layers on `values`, and return how many ran. The others need Python this time."""
        arrays = []
        for key, shape, strides in self._inputs:
            x = values[key]
            if type(x) is not ndarray or x.shape != shape or x.strides != strides or x.dtype != FLOAT32:
                return 0
            arrays.append(x)
        arrays += map(memory.empty, self._allocations)
        launched = library.replay(self._address, len(self._launches), tuple(arrays))
        done = len(self._layers)
        if launched < len(self._launches):
            done = bisect.bisect_right(self._layers, launched, key=lambda layer: layer.first_launch) - 1
        dropped, results = self._exits.get(done) or self._plan_exit(done)
        for key in dropped:
            del values[key]
        for key, number, offset, shape, strides in results:
            values[key] = ndarray(shape, FLOAT32, arrays[number].ravel("K"), offset, strides)
        return done

    def _list_dead(self, done: int) -> set[Hashable]:
        return {key for layer in self._layers[:done] for key in layer.last_uses}

    def _list_results(self, done: int) -> dict[Hashable, _View]:
        """Return the results of the first layers that are still needed after them."""
        dead = self._list_dead(done)
        return {key: view for layer in self._layers[:done] for key, view in layer.results.items() if key not in dead}

    def _plan_exit(self, done: int) -> _Exit:
        dead = self._list_dead(done)
        results = [(key, *self._resolve(y.location), y.shape, y.strides) for key, y in self._list_results(done).items()]
        self._exits[done] = _Exit([key for key, _, _ in self._inputs if key in dead], results)
        return self._exits[done]

    def _resolve(self, location: Location) -> tuple[int, int]:
        number, offset = self._bases[location.buffer]
        return number, offset + location.offset

    def _encode(self, launch: Launch) -> list[int]:
        kinds = _ENTRY_TYPE(launch.entry)(0, -1, 0) if launch.entry != recording.GUARD else limits.ARRAY_ARGUMENT
        words = [launch.entry, launch.tasks, len(launch.arguments)]
        for position, argument in enumerate(launch.arguments):
            if isinstance(argument, Location):
                number, offset = self._resolve(argument)
                words += [number + 1, offset]
            else:
                words += [0, _encode_constant(argument, kinds >> 2 * position & 3)]
        return words


def _encode_constant(argument: Any, kind: int) -> int:
    if argument is None:
        return 0
    if kind == limits.FLOAT_ARGUMENT:
        return ctypes.c_uint32.from_buffer(ctypes.c_float(argument)).value
    return int(argument) if kind == limits.INT_ARGUMENT else argument.ctypes.data


def _lay_out(buffers: Iterable[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Give each buffer the lowest offset that is free while it is needed. Return the offsets, and the size of all."""
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []
    total = 0
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        taken = [(start, stop, last) for start, stop, last in taken if last >= buffer.first]
        size = -(-buffer.size // _ALIGNMENT) * _ALIGNMENT
        offset = 0
        for start, stop, _ in taken:
            if offset + size <= start:
                break
            offset = stop
        bisect.insort(taken, (offset, offset + size, buffer.last))
        offsets[buffer] = offset
        total = max(total, offset + size)
    return offsets, total
