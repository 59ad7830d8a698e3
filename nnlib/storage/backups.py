"""Keeping a copy of a user's edits before they are overwritten."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path

from nnlib.common.arrays import Array
from nnlib.storage import edits, folder
from nnlib.storage.manifest import Manifest

BACKUP = "backup"


def back_up(home: Path, scripts: Iterable[str], params: Mapping[str, Array] | None = None) -> list[str]:
    """Copy these scripts of a model, and store these parameters, in a new folder under `backup`. Return the files."""
    scripts = list(scripts)
    if not (scripts or params):
        return []
    place = next(path for number in itertools.count(1) if not (path := home / BACKUP / str(number)).exists())
    place.mkdir(parents=True)
    for name in scripts:
        folder.write_atomically(place / name, (home / name).read_bytes())
    if params:
        folder.write_weights(place / folder.WEIGHTS, params)
    return [str(place / name) for name in [*scripts, *([folder.WEIGHTS] if params else [])]]


def list_own_scripts(home: Path, replacement: Path) -> list[str]:
    """Return the scripts in `home` that may hold a user's text, and that the folder `replacement` does not have."""
    if not folder.is_model_folder(home):
        return []
    generated = Manifest.read(home / folder.MANIFEST).generated
    new = folder.read_all_but_params(replacement)

    scripts = {name: text for name, text in folder.read_all_but_params(home).items() if name.endswith((".py", ".dml"))}
    # A folder of format 1 does not record what was written.
    return [
        name
        for name, text in scripts.items()
        if text != new.get(name) and (generated is None or edits.may_hold_edits(generated, name, text))
    ]
