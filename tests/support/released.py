"""The folders that releases wrote (see tests/released/make_folders.py)."""

import shutil
from pathlib import Path

import numpy as np
import pytest

FOLDERS = sorted(path.parent for path in (Path(__file__).parents[1] / "released").glob("format_*/*/model.json"))
RUNS = {
    "keras": {"epochs": 3, "batch_size": 4, "shuffle": False},
    "caffe": {"epochs": 3, "batch_size": 4, "seed": 5},
    "text": {"epochs": 3, "batch_size": 4, "shuffle": False},
}
"""How each was being trained when its checkpoint was written."""

every_released = pytest.mark.parametrize("released", FOLDERS, ids=lambda path: f"{path.parent.name}-{path.name}")


def copied(released):
    """Copy it to out, and return its samples, their targets, and its prediction once trained."""
    shutil.copytree(released, "out")
    with np.load(released.with_suffix(".npz")) as file:
        return file["x"], file["y"], file["trained"]
