"""The input and the source's outputs that --verify stores in a folder, and comparing an engine's outputs with them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy

from nnlib.common.arrays import Array
from nnlib.common.dtypes import is_text, storage_of
from nnlib.common.params import digest
from nnlib.common.tolerance import relative_error, swap_neighbors_like
from nnlib.storage import json_records
from nnlib.storage.folder import parse_safetensors

FORMAT = 1
_HEADER = "check"


@dataclass(frozen=True)
class OutputsHeader:
    oracle: str
    """The framework that gave the outputs."""
    weights: str
    """The `digest` of the parameters with which it gave them."""
    tolerances: tuple[float, ...]
    calls: int = 1
    """How often a stateful model was given the inputs. The outputs are those of the last time."""
    ranked_axes: dict[str, int] = field(default_factory=dict)
    """For a detector's outputs, the axis along which they are sorted by score."""


def write(path: Path, header: OutputsHeader, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    arrays = {f"input/{i}": _encode(x) for i, x in enumerate(inputs)}
    arrays |= {f"output/{i}": _encode(y) for i, y in enumerate(outputs)}
    path.write_bytes(safetensors.numpy.save(arrays, {_HEADER: json_records.dump(header, FORMAT)}))


def _encode(x: Array) -> Array:
    """Return text as the bytes of its JSON, since safetensors has no strings. No other array is stored as bytes."""
    return np.frombuffer(json.dumps(x.tolist()).encode(), "uint8") if is_text(x) else np.require(x, storage_of(x), "C")


def _decode(x: Array) -> Array:
    return np.array(json.loads(x.tobytes()), object) if x.dtype == "uint8" else x


def read(
    content: bytes | None, path: Path, params: Mapping[str, Array]
) -> tuple[OutputsHeader, list[Array], list[Array]]:
    """Return the header, the inputs and the outputs that `path` held, if they apply to these parameters."""
    if content is None:
        raise ValueError(f"there is no {path}, so nothing to compare with. Translate with --verify")
    with json_records.reading(path, "is not from --verify"):
        stored, metadata = parse_safetensors(content)
        arrays = {key: _decode(x) for key, x in stored.items()}
        header = json_records.parse(OutputsHeader, metadata.get(_HEADER, "{}"), FORMAT)
    if digest(params) != header.weights:
        raise ValueError(
            "the weights have been trained, changed or damaged since they were verified, so the source's outputs no "
            "longer apply. Check the folder as it was translated"
        )
    if header.calls not in (1, 2):
        raise ValueError(f"{path} is damaged: it is of {header.calls} calls")
    inputs, outputs = _numbered_arrays(arrays, "input"), _numbered_arrays(arrays, "output")
    if not outputs or len(outputs) != len(header.tolerances):
        raise ValueError(f"{path} is damaged: it holds {len(outputs)} of {len(header.tolerances)} outputs")
    return header, inputs, outputs


def _numbered_arrays(arrays: Mapping[str, Array], kind: str) -> list[Array]:
    keys = [f"{kind}/{i}" for i in range(len(arrays))]
    return [arrays[key] for key in keys if key in arrays]


def compare_outputs(header: OutputsHeader, got: Mapping[str, Array], expected: Sequence[Array]) -> dict[str, float]:
    """Return each output's relative error, or raise ValueError for one above its tolerance."""
    relative_errors = {
        name: relative_error(got[name], swap_neighbors_like(y, got[name], header.ranked_axes.get(name)))
        for name, y in zip(got, expected, strict=True)
    }
    for (name, error), tolerance in zip(relative_errors.items(), header.tolerances, strict=True):
        if not error <= tolerance:
            raise ValueError(
                f"the output {name!r} differs from that of {header.oracle} by {error:.1e} of its largest value, "
                f"where {tolerance:.0e} is allowed. Unless a script was edited, do not rely on this engine here"
            )
    return relative_errors
