"""Reads parameters for `Net.load_weights`: from a model's folder, a safetensors file, a checkpoint, or DML's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nnlib.common.arrays import Array
from nnlib.data.image_options import TrainedOn
from nnlib.storage import dml_files, file_kinds, folder
from nnlib.storage.manifest import Manifest
from nnlib.training import state
from nnlib.training.plan import layer_of, match_params


def read_params(path: Path, manifest: Manifest, params: Mapping[str, Array], skip: Sequence[str]) -> dict[str, Array]:
    """Return new values for all of `params` that `skip` does not name."""
    skipped = set(match_params(skip, params, manifest.submodels))
    wanted = {name: value for name, value in params.items() if name not in skipped}
    if not path.exists():
        raise FileNotFoundError(_explain_other_kind(path) or f"there is no {path}")
    stored = _read_folder(path, manifest, wanted) if path.is_dir() else _read_file(path)
    faults = {}
    for name, value in wanted.items():
        if name not in stored:
            faults[name] = "is missing"
        elif stored[name].shape != value.shape:
            faults[name] = f"has shape {stored[name].shape}, not {value.shape}"
    if faults:
        listed = "; ".join(f"{name!r} {fault}" for name, fault in list(faults.items())[:6])
        layers = list(dict.fromkeys(map(layer_of, faults)))
        raise ValueError(f"in {path}, {listed}. To keep the present values there, skip the layers {layers[:20]}")
    return {name: stored[name] for name in wanted}


def read_trained_on(path: Path) -> TrainedOn | None:
    """Return what the weights at `path` say of their training images. Only a model's folder can say there were none."""
    if (path / folder.WEIGHTS).is_file():
        return TrainedOn.read(path / folder.WEIGHTS)
    record = TrainedOn.read(path) if path.is_file() else None
    return None if record == TrainedOn() else record


def _read_file(path: Path) -> Mapping[str, Array]:
    try:
        is_checkpoint = state.is_checkpoint(path)
    except ValueError as error:
        raise ValueError(_explain_other_kind(path) or _explain_unreadable(path, error)) from error
    return state.load_checkpoint(path)[0].params if is_checkpoint else folder.read_weights(path)


def _read_folder(path: Path, manifest: Manifest, wanted: Mapping[str, Array]) -> Mapping[str, Array]:
    if (path / folder.MANIFEST).exists():
        Manifest.read(path / folder.MANIFEST)  # this refuses a later format, which may store its parameters otherwise
    if (path / folder.WEIGHTS).exists():
        return folder.read_weights(path / folder.WEIGHTS)
    stored = dml_files.read_weights(path, wanted, manifest.dml_weights or {})
    if not stored and (explanation := _explain_other_kind(path)):
        raise ValueError(explanation)
    return stored


def _explain_other_kind(path: Path) -> str | None:
    kind = file_kinds.kind_of(path)
    if kind is None or kind is file_kinds.SAFETENSORS:
        return None
    mismatch = kind.explain_mismatch("safetensors file")
    return f"{path} is {mismatch}. Only weights that nn2dml has written can be loaded"


def _explain_unreadable(path: Path, error: ValueError) -> str:
    if file_kinds.kind_of(path) is file_kinds.SAFETENSORS:
        return f"{path} is a truncated or damaged safetensors file ({error.__cause__}). Copy it again"
    return f"{error}. Is it from Keras or Caffe? Translate it first, and give the folder"
