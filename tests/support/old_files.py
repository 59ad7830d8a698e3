"""The models that old versions of Keras saved, with what they computed (see tests/keras/old_files/make.py)."""

import zipfile
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "keras/old_files"


def unpack(era, model):
    with zipfile.ZipFile(FOLDER / f"{era}.zip") as archive:
        archive.extractall(members=[name for name in archive.namelist() if name.startswith(f"{model}/")])
    return Path(model, "model.json"), {"weights": Path(model, "weights.h5")}
