"""Changing a folder's weights, exporting it with --like, and looking into the files."""

import io
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import nnlib
from translator import TranslationError, export


def perturb(folder="out", keep=()):
    """Change every value, as training might, but for the parameters whose names end in one of `keep`."""
    net = nnlib.load(folder)
    rng = np.random.default_rng(1)
    for name, value in net.params.items():
        if not name.endswith(("/mean", "/deviation", *keep)) and "/constant" not in name:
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


def refused(output, like, folder="out", **options):
    """Return the message, having checked that no file has appeared or changed."""

    def list_files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = list_files()
    with pytest.raises(TranslationError) as caught:
        export(folder, output, like=like, **options)
    assert list_files() == before
    return str(caught.value)
