"""Runs that stopped after a few steps, and comparing how they go on."""

import zipfile
from pathlib import Path

import numpy as np

from tests.support.compare import assert_close

RECORDINGS = Path(__file__).parents[1] / "optimizer_state"


def unpack_caffe_runs():
    """Return the batch that they trained on. optimizer_state/caffe/make.py lists the files."""
    with zipfile.ZipFile(RECORDINGS / "caffe" / "1.0.zip") as archive:
        archive.extractall()
    with np.load("batch.npz") as batch:
        return batch["x"], batch["labels"]


def snapshot_of(case):
    return next(Path("snapshots").glob(f"{case}_iter_*.solverstate*"))


def assert_same_changes(net, start, final):
    """Compare the changes, and not the weights, in which ten small steps would hide."""
    for name, want in final.items():
        assert_close(net.params[name] - start[name], want - start[name], 1e-3, name, floor=1e-3)
