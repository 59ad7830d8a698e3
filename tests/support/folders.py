"""Folders for models that come from no file."""

from pathlib import Path

from nnlib.storage import folder
from translator.emit.folder import write_model


def written(model, name="out", target="all"):
    with folder.stage_replacement(Path(name)) as empty:
        write_model(model, empty, target)
    return name
