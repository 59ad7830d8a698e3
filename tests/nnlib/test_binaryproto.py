"""Caffe's mean image, written through the full schema."""

import os
from pathlib import Path

import numpy as np
import pytest

from nnlib.data import binaryproto
from translator.caffe.files import schema

IMAGE = np.arange(24, dtype="float32").reshape(2, 3, 4) / 8
VALUES = IMAGE.ravel().tolist()


def written(**fields):
    Path("mean.binaryproto").write_bytes(type(schema.new_message("BlobProto"))(**fields).SerializeToString())
    return "mean.binaryproto"


@pytest.mark.parametrize(
    "fields",
    [
        {"num": 1, "channels": 2, "height": 3, "width": 4, "data": VALUES},
        {"channels": 2, "height": 3, "width": 4, "data": VALUES, "diff": VALUES[::-1]},
        {"shape": {"dim": [1, 2, 3, 4]}, "data": VALUES},
        {"shape": {"dim": [2, 3, 4]}, "double_data": VALUES},
    ],
)
def test_each_form_of_blob(fields):
    np.testing.assert_array_equal(binaryproto.read(written(**fields)), IMAGE, strict=True)


@pytest.mark.parametrize(
    ("shape", "values", "cause"),
    [
        ([24], VALUES, r"shape is \(24,\)"),
        ([2, 1, 3, 4], VALUES, r"shape is \(2, 1, 3, 4\)"),
        ([2, -3, -4], VALUES, "not .channels, height, width"),
        ([1] * 100, [0], "too many axes"),
        ([2, 3, 2**40], VALUES, "holds 24 values"),
        ([1, 1, 1], [1e300], "finite"),
    ],
)
def test_a_blob_that_is_no_image(shape, values, cause):
    with pytest.raises(ValueError, match=f"mean.binaryproto.*{cause}"):
        binaryproto.read(written(shape={"dim": shape}, double_data=values))


def test_every_truncation_is_refused():
    path = Path(written(shape={"dim": IMAGE.shape}, data=VALUES))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=path.name):
            binaryproto.read(path)


def test_only_a_bounded_regular_file_is_opened():
    os.mkfifo("pipe")
    Path("huge").touch()
    os.truncate("huge", binaryproto.MAX_BYTES + 1)
    for name, cause in {"pipe": "regular file", ".": "regular file", "huge": "limit", "absent": "No such"}.items():
        with pytest.raises(ValueError, match=cause):
            binaryproto.read(name)
