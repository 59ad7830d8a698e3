"""python model.py predict, on image files and folders"""

import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import nnlib
from nnlib.command import streaming
from nnlib.data import image_files
from nnlib.data.input_files import InputSource
from nnlib.engines import selection
from nnlib.storage.manifest import Input
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.command import caffe_net, command, failure, photo, planes, predicted, printed
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.keras_oracle import chain, keras, saved
from tests.support.memory import allocating_less_than
from translator.caffe.files import schema


def keras_identity(*shape):
    translated(saved(chain(keras, shape, keras.layers.Identity())))


def test_preprocessing_is_that_of_keras():
    keras_identity(5, 7, 3)
    photo("photo.png", 23, 11)

    def loaded(**options):
        return keras.utils.img_to_array(keras.utils.load_img("photo.png", target_size=(5, 7), **options))[None]

    for mode in "caffe", "tf", "torch":
        want = keras.applications.imagenet_utils.preprocess_input(loaded(), mode=mode)
        assert_close(predicted("photo.png", "--preprocess", mode), want, 1e-6)
    for method in "bilinear", "bicubic", "lanczos", "box", "hamming":
        assert_close(predicted("photo.png", "--resize", method), loaded(interpolation=method), 0)
    said = command("predict", "photo.png", "--preprocess", "tf").stderr
    assert_names(said, "resized to 5 x 7 (nearest), RGB from 0 to 255, less 127.5, times 0.00784")
    keras_identity(5, 7)
    assert_close(predicted("photo.png"), loaded(color_mode="grayscale")[..., 0], 0)
    assert_names(failure("photo.png", "--preprocess", "caffe"), "3 channels", "have 1")


@pytest.mark.parametrize("size", [(3, 4), (10, 14), (31, 9), (100, 257)])
def test_caffe_resizes_as_opencv_does(size):
    caffe_net((3, 5, 7))
    photo("photo.png", *size)
    want = np.moveaxis(cv2.resize(cv2.imread("photo.png"), (7, 5)), -1, 0)
    assert_close(predicted("photo.png")[0], want, 1 / 255)  # its builds differ in rounding


def test_images_get_the_transform_of_a_caffe_data_layer():
    transform = "transform_param { crop_size: 2 scale: 0.5 mean_value: [1, 2, 3] }"
    translated(net_file(layer("Data", transform, "", "x label"), layer("Split")))
    pixels = photo("photo.png", 5, 6)
    assert_close(predicted("photo.png")[0], (planes(pixels)[:, 1:3, 2:4] - [[[1]], [[2]], [[3]]]) / 2, 0)
    photo("thin.png", 1, 9)
    assert_names(failure("thin.png"), "thin.png", "1 x 9", "--resize")


MEAN = 100 + 20 * normal((3, 4, 7))


def mean_file(path="mean.binaryproto"):
    blob = type(schema.new_message("BlobProto"))(num=1, channels=3, height=4, width=7, data=MEAN.ravel())
    Path(path).write_bytes(blob.SerializeToString())
    return path


def as_caffe_transforms(file, scale):
    """The database holds images of the mean's size. Subtract, crop the central 3 x 3, and scale."""
    image = np.moveaxis(cv2.resize(cv2.imread(file), (7, 4), interpolation=cv2.INTER_NEAREST_EXACT), -1, 0)
    return (image - MEAN)[None, :, 0:3, 2:5] * scale


def test_a_mean_image_is_subtracted_before_the_crop():
    transform = 'transform_param { crop_size: 3 scale: 0.25 mean_file: "mean.binaryproto" }'
    path = net_file(layer("Data", transform, "", "x"), layer("Split"))
    photo("photo.png", 12, 21)
    want, arguments = as_caffe_transforms("photo.png", 0.25), ["photo.png", "--resize", "nearest"]
    translated(path, input_shape=(3, 3, 3))
    assert_names(failure(*arguments), "'mean.binaryproto'", "--mean")
    assert_close(predicted(*arguments, "--mean", mean_file()), want, 1e-6)
    translated(path, input_shape=(3, 3, 3))
    Path("mean.binaryproto").unlink()
    assert_close(predicted(*arguments), want, 1e-6)
    assert_names(failure("photo.png", "--resize", "9x9"), "4 x 7", "9 x 9")


def test_a_deploy_net_takes_its_transform_from_options():
    caffe_net((3, 3, 3))
    pixels = photo("photo.png", 4, 7)
    np.save("first.npy", MEAN[None])
    np.save("last.npy", np.moveaxis(MEAN, 0, -1))
    for mean in mean_file(), "first.npy", "last.npy":
        assert_close(predicted("photo.png", "--mean", mean, "--scale", "1/8"), as_caffe_transforms("photo.png", 1 / 8))
    np.save("colour.npy", [1, 2, 3])
    for mean in "1, 2,3", "colour.npy":
        want = planes(pixels - [3, 2, 1])[None, :, 0:3, 2:5]
        assert_close(predicted("photo.png", "--mean", mean, "--resize", "4x7"), want, 0)
    assert_close(predicted("photo.png", "--resize", "none")[0], planes(pixels), 0)
    np.save("other.npy", MEAN[:2])
    assert_names(failure("photo.png", "--mean", "other.npy"), "other.npy", "(2, 4, 7)")
    assert_names(failure("photo.png", "--mean", "1,2"), "2 channels")
    for option, value in {"--mean": "absent", "--scale": "0", "--resize": "7"}.items():
        assert_names(failure("photo.png", option, value, status=2), option, repr(value))


def test_images_are_turned_upright_and_deep_ones_refused():
    caffe_net((3, 6, 4))
    pixels, exif = photo("photo.png"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for name in "turned.png", "turned.tiff":
        Image.fromarray(pixels).save(name, exif=exif)
        assert_close(predicted(name)[0], planes(np.rot90(pixels, -1)), 0)
    assert_names(printed("turned.png", "photo.png"), "1 turned upright")
    Image.new("I;16", (3, 2), 4000).save("deep.png")
    assert_names(failure("deep.png"), "8 bits")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.tiff"])
def test_a_header_tells_the_sizes_that_decoding_gives(name):
    exif = Image.Exif()
    for orientation in range(1, 9):
        exif[ExifTags.Base.Orientation] = orientation
        Image.new("RGB", (6, 4)).save(name, exif=exif)
        header = image_files.read_header(Path(name))
        assert header.upright_size == image_files.read(Path(name)).size[::-1] == ((6, 4) if orientation > 4 else (4, 6))
        assert header.stored_size == image_files.read(Path(name), upright=False).size[::-1]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_dropped_transparency_is_said(mode):
    caffe_net((3, 4, 6))
    image = Image.fromarray(np.dstack([photo("photo.png"), 255 * np.eye(4, 6, dtype="uint8")]))
    image.convert(mode).save("clear.png")
    assert_close(predicted("clear.png")[0], np.moveaxis(cv2.imread("clear.png"), -1, 0), 0)
    assert_names(printed("clear.png", "photo.png"), "1 with transparency dropped")
    keras_identity(4, 6, 4)
    assert "transparency" not in printed("clear.png")


def test_a_folder_is_read_in_natural_order():
    caffe_net((3, 4, 6))
    names = [f"in/{name}" for name in ("2.png", "10.PNG", "a.jpg", "B/é 1.png", "B/é 02.png", "c.png")]
    want = [photo(name, seed=seed) for seed, name in enumerate(names)]
    for name in "in/._2.png", "in/.cache/x.png", "in/notes.txt", "in/model.h5":
        photo(name)
    Path("in/B/up").symlink_to("..")
    assert_names(printed("in", "-o", "y.npz"), "no image (5)", "._2.png")
    with np.load("y.npz") as file:
        assert_close(file["y"], planes(np.stack(want)), 0)
        assert file["files"].tolist() == names
    assert_names(failure("out"), "no images")


def test_folders_of_several_inputs_are_paired():
    difference = layer("Eltwise", "eltwise_param { coeff: [1, -1] }", "a b")
    translated(net_file(data("a", 1, 3, 4, 6), data("b", 1, 3, 4, 6), difference))
    left, right = (planes(np.stack([photo(f"{n}/{i}.png", seed=n + i) for i in range(3)])) for n in (10, 20))
    np.save("right.npy", right)
    for other in "20", "right.npy":
        assert_close(predicted("10", other), left.astype(int) - right, 0)
    Path("20/1.png").rename("20/3.png")
    assert_names(printed("10", "20"), "by order", "10/1.png with 20/2.png")


def test_bad_images_are_named_and_nothing_is_written():
    caffe_net((3, 4, 6))
    for name in "abcd":
        photo(f"in/{name}.png", 40, 40)
    Path("in/d.png").write_bytes(Path("in/d.png").read_bytes()[:999])
    Path("y.npz").write_text("earlier")
    assert_names(failure("in", "-o", "y.npz"), "in/d.png", "truncated")
    Path("in/b.png").write_text("<html>")
    Image.new("RGB", (4, 4)).save("in/c.png", "EPS")  # which Pillow would hand to Ghostscript
    assert_names(failure("in", "-o", "y.npz"), "in/b.png: it is not an image", "in/c.png: it is not an image")
    assert Path("y.npz").read_text() == "earlier"


def test_images_of_different_sizes():
    images = [photo(f"in/{i}.png", *size, seed=i) for i, size in enumerate([(4, 6), (4, 6), (5, 3), (4, 6)])]
    translated(saved(chain(keras, (None, None, 3), keras.layers.GlobalMaxPooling2D(name="y"))))
    assert predicted("in").tolist() == [image.max(axis=(0, 1)).tolist() for image in images]
    assert f"in/2.png: 'y' (3,)\n{images[2].max(axis=(0, 1)).astype('float32')}" in printed("in")
    keras_identity(None, None, 3)
    assert_names(failure("in", "-o", "y.npz"), "in/2.png", "(5, 3, 3)", "--resize")
    assert predicted("in", "--resize", "2x3").shape == (4, 2, 3, 3)


def test_a_large_folder_is_not_held_in_memory(monkeypatch):
    caffe_net((3, 128, 128))
    photo("in/0.png")
    for i in range(1, 150):
        Path(f"in/{i}.png").hardlink_to("in/0.png")
    monkeypatch.setattr(streaming, "_PIECE", 2**17)
    monkeypatch.setattr(np, "save", lambda file, array, **options: file.write(bytes(1)))  # it buffers 16 MB
    arguments = ["in", "--resize", "nearest", "-o", "y.npz"]
    printed("in/0.png")  # for the imports
    with allocating_less_than(150 * 3 * 128 * 128 * 4 / 4):
        assert "(150, 3, 128, 128)" in printed(*arguments)


def test_an_abandoned_reader_waits_for_no_thread(monkeypatch):
    """The garbage collector closes it, in any thread and under any lock."""
    is_started = threading.Event()
    is_closed = threading.Event()
    has_waited = []

    def read_file(self, file):
        if file.name == "1.png":
            is_started.set()
            has_waited.append(not is_closed.wait(60))

    monkeypatch.setattr(InputSource, "_read_file", read_file)
    files = InputSource("x", Input((None, 4, 6, 3)), [Path("0.png"), Path("1.png")], [], {}).read_files()
    next(files)
    assert is_started.wait(60)
    files.close()
    is_closed.set()
    assert not any(has_waited)


def test_a_jvm_gets_large_pieces(monkeypatch):
    caffe_net((3, 4, 6))
    sizes, start, predict = [], selection.start, nnlib.Net.predict
    monkeypatch.setattr(selection, "start", lambda name, *rest: start("cpu", *rest))
    monkeypatch.setattr(nnlib.Net, "predict", lambda net, x: sizes.append(len(x["x"])) or predict(net, x))
    monkeypatch.setattr(streaming, "_PIECE", 1)
    monkeypatch.setattr(streaming, "JVM_PIECE", 4 * 72)
    np.save("x.npy", planes(np.stack([photo(f"in/{i}.png") for i in range(6)])))
    for source in "in", "x.npy":
        printed(source, "--engine", "systemds")
    assert sizes == [4, 2, 6]
