"""Reading parameters from wherever they were stored."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nnlib import folder
from nnlib.arrays import Array
from nnlib.manifest import Manifest
from nnlib.systemds import files
from nnlib.training import state
from nnlib.training.plan import layer_of, matching


def read(path: Path, manifest: Manifest, params: Mapping[str, Array], skip: Sequence[str]) -> dict[str, Array]:
    """Return new values for all of `params` that `skip` does not name."""
    wanted = {name: params[name] for name in params.keys() - set(matching(skip, params))}
    if not path.exists():
        raise FileNotFoundError(f"there is no {path}")
    if path.is_dir() and not (path / folder.WEIGHTS).exists():
        stored = files.read_weights(path, wanted, manifest.dml_weights or {})
    else:
        stored = folder.read_weights(path / folder.WEIGHTS if path.is_dir() else path)
        if wanted.keys().isdisjoint(stored):  # a checkpoint, perhaps
            stored = {name.removeprefix(state.PARAMS): value for name, value in stored.items()}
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
