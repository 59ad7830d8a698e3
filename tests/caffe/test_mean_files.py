"""A data layer's mean file: where it is found, what it tells, and when it is left out."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import nnlib
from nnlib.storage.folder import MEANS
from tests.support.caffe_oracle import layer, mean_file, net_file
from tests.support.compare import assert_names, normal
from translator import translate

MEAN = normal((3, 4, 5))


def write_net(name="mean.binaryproto", transform="", kind="Data", settings="", path="net.prototxt"):
    source = layer(kind, f"transform_param {{ mean_file: '{name}' {transform} }} {settings}", "", "x label")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return net_file(source, layer("ReLU"), path=path)


def assert_holds_the_mean(path, sample=MEAN.shape, **options):
    result = translate(path, "out", target="python", **options)
    assert nnlib.load(result).inputs == {"x": (None, *sample)}
    np.testing.assert_array_equal(load_file(result.folder / MEANS)["x"], MEAN)
    assert "--mean" not in result.summary


@pytest.mark.parametrize(
    ("written", "place"),
    [
        ("data/mean.binaryproto", "caffe/models/data"),
        ("data/mean.binaryproto", "caffe/data"),
        ("data/mean.binaryproto", "data"),
        ("../data/mean.binaryproto", "caffe/data"),
        ("/home/someone/else/mean.binaryproto", "caffe/models"),
        (r"D:\\data\\mean.binaryproto", "caffe/models"),
    ],
)
def test_where_it_is_found(written, place):
    mean_file(MEAN, f"{place}/mean.binaryproto")
    assert_holds_the_mean(write_net(written, path="caffe/models/net.prototxt"))


def test_the_test_net_of_a_solver_has_the_one_that_counts():
    mean_file(MEAN, "solvers/test.binaryproto")
    mean_file(-MEAN, "solvers/train.binaryproto")
    for phase in "train", "test":
        write_net(f"{phase}.binaryproto", path=f"nets/{phase}.prototxt")
    text = "train_net: 'nets/train.prototxt' test_net: 'nets/test.prototxt' base_lr: 1 lr_policy: 'fixed'"
    assert_holds_the_mean(net_file(text, path="solvers/solver.prototxt"))


@pytest.mark.parametrize(
    ("options", "sample"),
    [
        ({"transform": "crop_size: 3"}, (3, 3, 3)),
        ({"kind": "ImageData"}, (3, 4, 5)),
        ({"kind": "ImageData", "settings": "image_data_param { new_height: 4 new_width: 5 }"}, (3, 4, 5)),
    ],
)
def test_it_tells_the_input_s_shape_and_is_stored_uncropped(options, sample):
    mean_file(MEAN)
    assert_holds_the_mean(write_net(**options), sample)


def test_the_older_place_for_its_name():
    source = f"layers {{ name: 'in' type: DATA top: 'x' data_param {{ mean_file: '{mean_file(MEAN)}' }} }}"
    assert_holds_the_mean(net_file(source, "layers { name: 'y' type: RELU bottom: 'x' top: 'y' }"))


@pytest.mark.parametrize(
    ("options", "sample", "cause"),
    [
        ({"name": "absent"}, (3, 4, 5), "neither there nor beside"),
        ({"name": "net.prototxt"}, (3, 4, 5), "is no .binaryproto"),
        ({"name": "long" * 2000}, (3, 4, 5), "neither there nor beside"),
        ({}, (1, 4, 5), "does not fit the input (1, 4, 5)"),
        ({}, (3, 2, 2), "does not fit the input (3, 2, 2)"),
        ({"transform": "crop_size: 5"}, (3, 5, 5), "does not fit"),
        ({"transform": "mean_value: 1"}, (3, 4, 5), "mean_value"),
        (
            {
                "transform": "crop_size: 2",
                "kind": "ImageData",
                "settings": "image_data_param{new_height:8 new_width:8}",
            },
            (3, 2, 2),
            "images of (8, 8)",
        ),
    ],
)
def test_one_that_cannot_be_used_is_only_noted(options, sample, cause):
    mean_file(MEAN)
    result = translate(write_net(**options), target="python", input_shape=sample)
    assert_names(result.summary, cause, "`model.py predict --mean FILE`")
    assert not (result.folder / MEANS).exists()
    assert str(Path.cwd()) not in (result.folder / "README.md").read_text()
