"""python model.py predict, writing PNG files"""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.caffe_oracle import data, layer, net_file
from tests.support.command import caffe_net, failure, photo, planes, printed
from tests.support.compare import assert_names, normal, translated
from tests.support.keras_oracle import chain, keras, saved


def picture(path="y.png"):
    with Image.open(path) as image:
        return np.asarray(image)


def drawn(x, *options):
    np.save("x.npy", x[None])
    printed("x.npy", "-o", "y.png", *options)
    return picture().tolist()


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "options",
    [[], ["--preprocess", "caffe"], ["--preprocess", "torch"], ["--mean", "mean.npy", "--scale", "0.017"]],
)
def test_by_default_the_preprocessing_is_undone(options):
    caffe_net((3, 4, 6))
    pixels = photo("photo.png")
    np.save("mean.npy", 50 * normal((3, 4, 6)))
    assert "(--pixels input)" in printed("photo.png", "-o", "y.png", *options)
    assert picture().tolist() == pixels.tolist()


def test_channels_last_at_free_sizes():
    translated(saved(chain(keras, (None, None, 3), keras.layers.UpSampling2D())))
    images = {name: photo(f"in/{name}", *size) for name, size in {"a.png": (4, 6), "b.png": (1, 3)}.items()}
    printed("in", "--preprocess", "tf", "-o", "large")
    for name, pixels in images.items():
        assert picture(f"large/{name}").tolist() == pixels.repeat(2, 0).repeat(2, 1).tolist()


def test_rules_for_one_channel():
    x = np.array([[[-2, 0], [0.2, 3]]])
    caffe_net(x.shape)
    assert drawn(x) == [[0, 102], [112, 255]]
    assert drawn(x, "--pixels", "unit") == [[0, 0], [51, 255]]
    assert_names(printed("x.npy", "-o", "y.png", "--pixels", "unit"), "from -2 to 3", "50% were clipped")
    assert drawn(x + 2, "--pixels", "classes") == [[0, 2], [2, 5]]
    assert_names(failure("x.npy", "-o", "y.png", "--pixels", "input"), "image files")
    assert_names(failure("x.npy", "-o", "y.png", "--pixels", "torch"), "3 channels")
    assert_names(failure("x.npy", "--pixels", "unit", status=2), "-o")
    caffe_net(x.shape, "Sigmoid")
    assert drawn(x + 1) == [[69, 186], [196, 250]]
    np.save("x.npy", x[None] * np.nan)
    assert_names(failure("x.npy", "-o", "y.png"), "x.npy", "NaN")


def test_the_colours_of_a_caffe_net_are_bgr():
    caffe_net((3, 4, 6), "Sigmoid")
    pixels = photo("photo.png") // 2 + 1
    assert drawn(np.log(planes(pixels / (255 - pixels)))) == pixels.tolist()


@pytest.mark.parametrize(("classes", "kind"), [(3, "Softmax"), (2, "Split"), (4, "Split"), (300, "Split")])
def test_class_maps_hold_the_numbers_of_the_classes(classes, kind):
    x = normal((classes, 5, 6))
    caffe_net(x.shape, kind)
    assert drawn(x) == x.argmax(axis=0).tolist()
    with Image.open("y.png") as image:
        assert classes > 256 or len(image.convert("RGB").getcolors()) == classes


def test_labels_make_a_class_map_and_give_each_class_its_share():
    classes = np.array([[0, 2], [2, 2]])
    caffe_net((3, 2, 2))
    Path("labels.txt").write_text("sky\nroad\ntree")
    assert drawn(np.moveaxis(np.eye(3)[classes], -1, 0), "--labels", "labels.txt") == classes.tolist()
    said = " ".join(printed("x.npy", "--labels", "labels.txt").split())
    assert said == "x.npy, by share of the pixels 0.7500 2 tree 0.2500 0 sky"


def test_pictures_are_named_after_their_inputs_and_never_collide():
    caffe_net((3, 4, 6))
    names = {"a.png": "a.png.png", "a.jpg": "a.jpg.png", "b.c.jpg": "b.c.png", "sub/a.png": "sub/a.png"}
    names |= {"X_0.png": "X_0.png", "x_0-2.png": "x_0-2.png"}
    images = {out: photo(f"in/{name}", seed=seed) for seed, (name, out) in enumerate(names.items())}
    images |= {"x_0-3.png": images["a.png.png"], "x_1.png": images["a.jpg.png"]}
    np.save("in/x.npy", planes(np.stack([images["x_0-3.png"], images["x_1.png"]])))
    assert "Wrote 8 pictures to v1.0" in printed("in", "in/x.npy", "-o", "v1.0/")
    assert {name: picture(f"v1.0/{name}").tolist() for name in files_in("v1.0")} == {
        name: pixels.tolist() for name, pixels in images.items()
    }
    assert_names(failure("in", "-o", "y.png"), "one picture", "folder")


def test_the_names_of_outputs_stay_text():
    outputs = [layer("Split", tops=name) for name in ("../up", "/up", "é:*")]
    translated(net_file(data("x", 1, 3, 4, 6), *outputs, layer("Flatten", tops="flat")))
    photo("photo.png")
    printed("photo.png", "-o", "pictures")
    assert files_in("pictures") == ["photo._up-2.png", "photo._up.png", "photo.é_.png"]
    assert_names(failure("photo.png", "-o", "y.png"), "one picture", "'/up'")
    caffe_net((3, 4, 6), "Flatten")
    assert_names(failure("photo.png", "-o", "pictures"), "(1, 72)", ".npz")


@pytest.mark.parametrize("destination", ["in", "link", "other"])
def test_an_input_is_never_overwritten(destination):
    caffe_net((3, 2, 2))
    photo("in/a.jpg")
    pixels = photo("in/b.png")
    Path("link").symlink_to("in")
    Path("other").mkdir()
    Path("other/a.png").symlink_to("../in/b.png")
    assert_names(failure("in", "-o", destination, status=2), "would be lost")
    assert_names(failure("in/b.png", "-o", "link/b.png", status=2), "would be lost")
    assert (files_in("in"), picture("in/b.png").tolist()) == (["a.jpg", "b.png"], pixels.tolist())
