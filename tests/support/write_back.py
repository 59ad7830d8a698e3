"""Changing a folder's weights, exporting it with --like, and looking into the files."""

import io
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import nnlib
from tests.support.file_trees import read_tree
from translator import TranslationError, export


def perturb():
    """Change every value in the folder `out` that training might."""
    net = nnlib.load("out")
    rng = np.random.default_rng(1)
    for name, value in net.params.items():
        if not name.endswith(("/mean", "/deviation")) and "/constant" not in name:
            net.params[name] = value * rng.uniform(0.8, 1.2, value.shape) + 0.05
    net.save()
    return net


def stored_arrays(path):
    """Return each array of an HDF5 file or a .keras archive with its type, its shape and its bytes."""
    content = zipfile.Path(path, "model.weights.h5") if zipfile.is_zipfile(path) else Path(path)
    names = []
    with h5py.File(io.BytesIO(content.read_bytes())) as file:
        file.visit(names.append)
        arrays = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
        return {name: (array.dtype, array.shape, array[()].tobytes()) for name, array in arrays.items()}


def refused(output, like, **options):
    """Return the message, having checked that no file has appeared or changed."""
    before = read_tree()
    with pytest.raises(TranslationError) as caught:
        export("out", output, like=like, **options)
    assert read_tree() == before
    return str(caught.value)
