"""Reading parameters from wherever they were stored."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nnlib.common.arrays import Array
from nnlib.storage import dml_files, file_kinds, folder
from nnlib.storage.manifest import Manifest
from nnlib.training import state
from nnlib.training.plan import layer_of, matching


def _stored(path: Path, manifest: Manifest, wanted: Mapping[str, Array]) -> Mapping[str, Array]:
    if not path.exists():
        raise FileNotFoundError(_other_kind(path) or f"there is no {path}")
    if not path.is_dir():
        try:
            is_checkpoint = state.is_checkpoint(path)
        except ValueError as error:
            raise ValueError(_other_kind(path) or _unreadable(path, error)) from error
        return state.load(path)[0].params if is_checkpoint else folder.read_weights(path)
    if (path / folder.MANIFEST).exists():
        Manifest.read(path / folder.MANIFEST)  # a later format may store its parameters otherwise
    if (path / folder.WEIGHTS).exists():
        return folder.read_weights(path / folder.WEIGHTS)
    stored = dml_files.read_weights(path, wanted, manifest.dml_weights or {})
    if not stored and (mistake := _other_kind(path)):
        raise ValueError(mistake)
    return stored


def _other_kind(path: Path) -> str | None:
    kind = file_kinds.kind_of(path)
    if kind is None or kind is file_kinds.SAFETENSORS:
        return None
    mismatch = kind.explain_mismatch("safetensors file")
    return f"{path} is {mismatch}. Only weights that nn2dml has written can be loaded"


def _unreadable(path: Path, error: ValueError) -> str:
    if file_kinds.kind_of(path) is file_kinds.SAFETENSORS:
        return f"{path} is a truncated or damaged safetensors file ({error.__cause__}). Copy it again"
    return f"{error}. Is it from Keras or Caffe? Translate it first, and give the folder"


def read(path: Path, manifest: Manifest, params: Mapping[str, Array], skip: Sequence[str]) -> dict[str, Array]:
    """Return new values for all of `params` that `skip` does not name."""
    wanted = {name: params[name] for name in params.keys() - set(matching(skip, params, manifest.submodels))}
    stored = _stored(path, manifest, wanted)
    faults = {
        name: f"has shape {stored[name].shape}, not {params[name].shape}" if name in stored else "is missing"
        for name in params
        if name in wanted and (name not in stored or stored[name].shape != params[name].shape)
    }
    if faults:
        listed = "; ".join(f"{name!r} {fault}" for name, fault in list(faults.items())[:6])
        layers = list(dict.fromkeys(map(layer_of, faults)))
        raise ValueError(f"in {path}, {listed}. To keep the present values there, skip the layers {layers[:20]}")
    return {name: stored[name] for name in wanted}
