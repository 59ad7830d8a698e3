"""Reads the weights of a TensorFlow.js model.

Its manifest has groups. A group's arrays lie end to end, and its shards cut those bytes at any place.
"""

import bisect
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnlib.common import Array
from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.config.network import INPUT, KerasLayer, Network, Slot
from translator.keras.files.folders import file_inside
from translator.keras.files.weight_stores import OTHER_MODEL, ArchiveStore, Assignment, Slots, WeightStore

_TYPES = ("float32", "int32", "bool")
_QUANTIZED_TYPES = ("uint8", "uint16", "float16")
_SIDES = ("forward_", "backward_")


@dataclass(frozen=True)
class WeightsManifest:
    groups: list[dict[str, Any]]
    """As model.json has them."""
    files: dict[str, Path]
    """The shards, by the paths that the groups give them."""
    arrays: list[StoredArray]
    """Without those of the optimizer."""

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in {path.resolve() for path in self.files.values()})


class _Shards:
    """The files of a group, as one run of bytes."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._starts = [0, *itertools.accumulate(path.stat().st_size for path in paths)]
        self.size = self._starts[-1]

    def read(self, start: int, size: int) -> Array:
        data = np.empty(size, "uint8")
        filled = 0
        number = bisect.bisect_right(self._starts, start) - 1
        while filled < size:
            with self._paths[number].open("rb") as file:
                file.seek(max(start - self._starts[number], 0))
                filled += file.readinto(data[filled:].data)
            number += 1
        return data


def read_manifest(groups: Any, folder: Path) -> WeightsManifest:
    files: dict[str, Path] = {}
    arrays: list[StoredArray] = []
    try:
        if sum(len(group["paths"]) + len(group["weights"]) for group in groups) > limits.STORED_ARRAYS:
            raise TranslationError(
                f"it lists more than {limits.STORED_ARRAYS:,} arrays and shards, which is the limit. Convert it again"
            )
        for group in groups:
            files |= {name: file_inside(folder, name, may_be_empty=True) for name in group["paths"]}
            arrays += _read_group(group, _Shards([files[name] for name in group["paths"]]))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise TranslationError(f"its weightsManifest is damaged ({cause}). Save or convert the model again") from error
    return WeightsManifest(groups, files, arrays)


def _read_group(group: dict[str, Any], shards: _Shards) -> list[StoredArray]:
    arrays = []
    start = 0
    for entry in group["weights"]:
        name = entry["name"]
        shape = tuple(entry["shape"])
        if not isinstance(name, str) or len(name) > limits.ARRAY_NAME_BYTES:
            raise TypeError(f"an array has the name {name!r:.80}")
        if len(shape) > limits.AXES or not all(type(size) is int and 0 <= size < 2**31 for size in shape):
            raise TypeError(f"{name!r:.80} has the shape {entry['shape']!r:.80}")
        size = math.prod(shape) * _stored_type(entry).itemsize
        if entry.get("group") != "optimizer":
            load = functools.partial(_read_array, entry, shards, start, size)
            arrays.append(StoredArray(name, shape, entry["dtype"], math.prod(shape), load))
        start += size
    if start != shards.size:
        raise TranslationError(
            f"the shards {group['paths'][:4]} have {shards.size:,} bytes, but their arrays take {start:,}, so one is "
            "truncated, damaged or from another model. Copy or download them again"
        )
    return arrays


def _stored_type(entry: dict[str, Any]) -> np.dtype[Any]:
    quantization = entry.get("quantization") or {}
    dtype = quantization["dtype"] if quantization else entry["dtype"]
    if entry["dtype"] not in _TYPES or (quantization and dtype not in _QUANTIZED_TYPES):
        raise TranslationError(
            f"{entry['name']!r:.80} holds {entry['dtype']!r:.20} stored as {dtype!r:.20}, which is not implemented. "
            f"Convert the model to float32, or quantize it to one of {_QUANTIZED_TYPES}"
        )
    if dtype in ("uint8", "uint16") and not all(type(quantization[key]) in (int, float) for key in ("min", "scale")):
        raise TypeError(f"{entry['name']!r:.80} has the quantization {quantization!r:.80}")
    return np.dtype(dtype)


def _read_array(entry: dict[str, Any], shards: _Shards, start: int, size: int) -> Array:
    values = shards.read(start, size).view(_stored_type(entry)).reshape(entry["shape"])
    if values.dtype.kind == "u":  # in float64, as JavaScript computes
        values = values * float(entry["quantization"]["scale"]) + float(entry["quantization"]["min"])
        if entry["dtype"] != "float32":
            values = np.floor(values + 0.5)
    return np.asarray(values, entry["dtype"])


def open_store(manifest: WeightsManifest) -> WeightStore:
    """Return the store for a manifest. What was converted from a .keras archive keeps the archive's paths as names."""
    if any(array.name.split("/")[-2:-1] == ["vars"] for array in manifest.arrays):
        return ArchiveStore(lambda: ((array.name, array) for array in manifest.arrays))
    return NamedStore(manifest.arrays)


class NamedStore(WeightStore):
    """One flat list of arrays, each named after its layer, as in "dense/kernel" or "model/lstm/lstm_cell/bias"."""

    def __init__(self, arrays: Sequence[StoredArray]) -> None:
        self._arrays = arrays

    def assign(self, network: Network, slots: Slots, notes: list[str]) -> Assignment:
        assignment, spare = self.group_by_layer(network)
        if spare:
            raise TranslationError(
                f"the file has the weights {[array.name for array in spare[:5]]}, whose names fit no one layer of the "
                f"architecture. {OTHER_MODEL}"
            )
        return {layer: _in_slot_order(arrays, slots.get(layer, [])) for layer, arrays in assignment.items()}

    def group_by_layer(self, network: Network) -> tuple[Assignment, list[StoredArray]]:
        """Return each layer's arrays in the file's order, and the arrays that belong to no layer."""
        layers = _layers_by_scope(network)
        assignment: Assignment = defaultdict(list)
        renumbered: dict[KerasLayer | None, list[StoredArray]] = defaultdict(list)
        for array in self._arrays:
            scopes = list(_scopes_in(array.name))
            if layer := next((layers[scope] for scope in scopes if scope in layers), None):
                assignment[layer].append(array)
            else:
                # TensorFlow 1 numbers a scope that its graph already has: loaded again, dense_1 makes dense_1_1/bias.
                stems = (stem for stem, _, number in (scope.rpartition("_") for scope in scopes) if number.isdecimal())
                renumbered[next((layers[stem] for stem in stems if stem in layers), None)].append(array)
        spare = []
        for layer, arrays in renumbered.items():
            if layer is None or layer in assignment:
                spare += arrays
            else:
                assignment[layer] = arrays
        return dict(assignment), spare


def _scopes_in(name: str) -> Iterator[str]:
    """Yield the runs of a name's scopes, the outermost and then the longest first. A layer's name may have slashes."""
    parts = name.split("/")[:-1][: limits.SCOPES]
    for start in range(len(parts)):
        for end in range(len(parts), start, -1):
            yield "/".join(parts[start:end])


def _layers_by_scope(network: Network) -> Mapping[str, KerasLayer]:
    """Return the leaf layers by each scope that can mean only one of them."""
    candidates = defaultdict(set)
    for scope, layer in _scopes_of_layers(network, network.name):
        candidates[scope].add(layer)
    layers = {scope: next(iter(own)) for scope, own in candidates.items() if len(own) == 1}
    # A layer in TimeDistributed has the wrapper's name, but keeps its own scope if it was built before.
    own_names = {str(layer.config.get("name")): layer for layer in layers.values()}
    return {name: layer for name, layer in own_names.items() if name not in candidates} | layers


def _scopes_of_layers(network: Network, model_name: str) -> Iterator[tuple[str, KerasLayer]]:
    for layer in [network.wrapped] if network.wrapped else network.layers:
        if layer.nested:
            yield from _scopes_of_layers(layer.nested, model_name if layer.nested.wrapped else layer.name)
        elif layer.kind != INPUT:
            yield layer.name, layer
            yield f"{model_name}/{layer.name}", layer


def _role_of(array: StoredArray) -> str:
    """Return the role that an array's name states, such as "backward_kernel"."""
    *scopes, role = array.name.split("/")
    sides = [side for scope in scopes[1:] for side in _SIDES if scope.startswith(side)]
    return sides[-1] + role if sides else role


def _in_slot_order(arrays: list[StoredArray], slots: list[Slot]) -> list[StoredArray]:
    """Sort a layer's arrays by their names if those are the slots' roles. Otherwise they are in Keras's order."""
    by_role = {_role_of(array): array for array in arrays}
    if len(arrays) == len(slots) and by_role.keys() == {slot.role for slot in slots}:
        return [by_role[slot.role] for slot in slots]
    return arrays
