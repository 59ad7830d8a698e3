"""The models that old versions of Keras saved, with what they computed (see tests/keras/old_files/make.py)."""

import zipfile
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "keras/old_files"


def recorded(folder):
    """Return (era, name) for each model in the folder's archives."""
    members = ((path.stem, member) for path in folder.glob("*.zip") for member in zipfile.Path(path).iterdir())
    return sorted((era, member.name) for era, member in members)


def unpack(era, model):
    with zipfile.ZipFile(FOLDER / f"{era}.zip") as archive:
        archive.extractall(members=[name for name in archive.namelist() if name.startswith(f"{model}/")])
    return Path(model, "model.json"), {"weights": Path(model, "weights.h5")}
