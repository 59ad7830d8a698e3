"""Matching the keys of a dict, or the columns of a table, with a model's inputs or outputs."""

import inspect
import itertools
import math
import traceback
import warnings
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape, show_shape
from nnlib.storage.manifest import Input, Keys, Manifest

_MAX_NAMES_SHOWN = 20


def is_frame(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("pandas", "polars") and hasattr(value, "columns")


def sample_size(shape: Shape) -> int | None:
    """Return the number of values in a sample, or None if that is free."""
    return None if None in shape[1:] else math.prod(filter(None, shape[1:]))


def find_columns(name: str, shape: Shape, keys: Keys, columns: Container[Any]) -> list[str]:
    """Return the column that is named after a tensor, or its columns NAME_0, NAME_1 and so on, or none."""
    for spelling in keys.spellings(name):
        if spelling in columns:
            return [spelling]
        numbered = list(itertools.takewhile(columns.__contains__, (f"{spelling}_{i}" for i in itertools.count())))
        if len(numbered) > 1 and sample_size(shape) in (None, len(numbered)):
            return numbered
    return []


def describe_missing(kind: str, missing: Sequence[str], unused: Iterable[Any], present: Iterable[Any]) -> str:
    """Return a text such as "no column 'age'. Is 'Age' meant to be 'age'? It has 'Age', 'town'", for a message."""
    import difflib  # only errors need it

    candidates = {str(name).strip().lower(): name for name in unused}
    guesses = []
    for name in missing[:_MAX_NAMES_SHOWN]:
        for match in difflib.get_close_matches(name.lower(), candidates, n=1):
            guesses.append(f" Is {candidates[match]!r} meant to be {name!r}?")
    return f"no {kind} {list_names(missing)}.{''.join(guesses)} It has {list_names(present) or 'none'}"


def list_names(names: Iterable[Any]) -> str:
    shown = [f"{name!r:.60}" for name in names]
    if len(shown) > _MAX_NAMES_SHOWN:
        shown[_MAX_NAMES_SHOWN:] = [f"and {len(shown) - _MAX_NAMES_SHOWN:,} more"]
    return ", ".join(shown)


def select_inputs(manifest: Manifest, value: Any) -> list[Any] | None:
    """Return a value for each input from a dict or a frame, or None if `value` does not go by name."""
    shapes = {name: spec.shape for name, spec in manifest.inputs.items()}
    if isinstance(value, Mapping):
        return select_keys("the dict of inputs", value, list(shapes), manifest.input_keys)
    if not is_frame(value):
        return None
    if len(shapes) == 1:
        ((name, spec),) = manifest.inputs.items()
        columns = find_columns(name, spec.shape, manifest.input_keys, set(value.columns))
        if _is_one_array(value, columns, spec):
            if len(columns) > 1 and columns != list(value.columns):
                warnings.warn(
                    f"Input {name!r} takes all of the frame's columns in their order, whatever they are called. "
                    f"To choose, pass frame[[{columns[0]!r}, {columns[1]!r}, ...]]",
                    stacklevel=_depth_in_nnlib(),
                )
            return None
    return select_columns("the frame of inputs", value, shapes, manifest.input_keys)


def _is_one_array(frame: Any, columns: list[str], spec: Input) -> bool:
    """Whether a model's only input takes all of a frame's columns in order, whatever they are called."""
    fits = sample_size(spec.shape) in (None, len(frame.columns))
    if spec.dtype is DType.STRING:
        return fits and not columns
    return not columns or (fits and not _holds_arrays(frame[columns[0]]))


def goes_by_columns(frame: Any, targets: Mapping[str, Shape], keys: Keys) -> bool:
    """Whether targets are picked from a frame. A single one takes it whole, unless its columns are among others."""
    if len(targets) != 1:
        return bool(targets)
    ((name, shape),) = targets.items()
    columns = find_columns(name, shape, keys, set(frame.columns))
    return bool(columns) and (sample_size(shape) not in (None, len(frame.columns)) or _holds_arrays(frame[columns[0]]))


def select_keys(
    what: str, values: Mapping[Any, Any], names: Sequence[str], keys: Keys, strict: bool = False
) -> list[Any]:
    """Return the value for each of `names`. Other keys are ignored, as in Keras, unless `strict`."""
    entries = _flatten_dicts(values)
    found = {name: next((key for key in keys.spellings(name) if key in entries), None) for name in names}
    unused = [key for key in entries if key not in found.values()]
    if missing := [name for name, key in found.items() if key is None]:
        raise ValueError(f"{what} has {describe_missing('key', missing, unused, entries)}")
    if strict and unused:
        raise ValueError(f"{what} has the keys {list(entries)}, but must have {list(names)}")
    return [_stack_cells(repr(key), entries[key]) for key in found.values()]


def _flatten_dicts(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Key the entries of nested dicts by their paths, as in "user/id"."""
    entries: dict[Any, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            entries |= {f"{key}/{path}": entry for path, entry in _flatten_dicts(value).items()}
        else:
            entries[key] = value
    return entries


def select_columns(what: str, frame: Any, shapes: Mapping[str, Shape], keys: Keys) -> list[Any]:
    """Return the frame's columns for each of `shapes`, and ignore the others."""
    counts = Counter(frame.columns)
    found = {name: find_columns(name, shape, keys, counts) for name, shape in shapes.items()}
    used = [column for columns in found.values() for column in columns]
    if missing := [name for name, columns in found.items() if not columns]:
        unused = [column for column in counts if column not in used]
        raise ValueError(f"{what} has {describe_missing('column', missing, unused, counts)}")
    if repeated := [column for column in used if counts[column] > 1]:
        raise ValueError(f"{what} has {counts[repeated[0]]} columns named {repeated[0]!r}. Keep one")
    return [
        frame[columns] if len(columns) > 1 else _stack_cells(repr(columns[0]), frame[columns[0]])
        for columns in found.values()
    ]


def _holds_arrays(column: Any) -> bool:
    is_series = type(column).__name__ == "Series"
    return is_series and isinstance(next(iter(column), None), np.ndarray | list | tuple)


def _stack_cells(name: str, column: Any) -> Any:
    """Return a column with an array in each cell as one array, and anything else as it is."""
    if not _holds_arrays(column):
        return column
    shapes = [np.shape(cell) for cell in column]
    for sample, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(
                f"column {name} has the shape {show_shape(shape)} in sample {sample}, but {show_shape(shapes[0])} in "
                "the first. Pad them to one shape"
            )
    return list(column)


def describe_order(shapes: Mapping[str, Shape], keys: Keys) -> str | None:
    """Describe both orders, if arrays in the declared one could be mistaken for each other with no error."""
    if not keys.is_reordered:
        return None
    declared = [name for name in keys.declared if name in shapes]
    moved = [name for name, other in zip(shapes, declared, strict=False) if name != other] if declared else list(shapes)
    sizes = [sample_size(shapes[name]) for name in moved]
    if len(sizes) > 1 and (None in sizes or len(set(sizes)) < len(sizes)):
        source = f"the source declares them as {declared}" if declared else "the source may declare another"
        return f"go in the order {list(shapes)}, but {source}"
    return None


def warn_of_order(what: str, shapes: Mapping[str, Shape], keys: Keys, advice: str) -> None:
    if order := describe_order(shapes, keys):
        warnings.warn(f"{what} {order}. {advice}", stacklevel=_depth_in_nnlib())


def warn_of_input_order(manifest: Manifest, advice: str) -> None:
    if manifest.input_keys.is_reordered:
        shapes = {name: spec.shape for name, spec in manifest.inputs.items()}
        warn_of_order("The inputs", shapes, manifest.input_keys, advice)


def warn_of_output_order(manifest: Manifest, what: str, advice: str) -> None:
    warn_of_order(what, manifest.outputs, manifest.output_keys, advice)


def _depth_in_nnlib() -> int:
    """Return the `stacklevel` of the user's own call, so that Python warns once for each such line."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return len(
        list(itertools.takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("nnlib."), frames))
    )
