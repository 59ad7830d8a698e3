"""python model.py predict"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from nnlib.command.cli import commands
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.keras_oracle import chain, keras, saved

X = normal((3, 2, 2))
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")


def run(*arguments):
    return CliRunner().invoke(commands, ["predict", *arguments], obj=Path("out/model.py"), catch_exceptions=False)


def predicted(*arguments):
    result = run(*arguments, "-o", "y.npz")
    assert result.exit_code == 0, result.output
    with np.load("y.npz") as file:
        return next(iter(file.values()))


def failure(*arguments):
    result = run(*arguments)
    assert result.exit_code == 1
    return result.output


@pytest.fixture
def identity():
    translated(net_file(data("x", *X.shape), layer("Split", tops="file")))


@pytest.mark.usefixtures("identity")
class TestArrays:
    def test_as_a_program(self):
        np.save("x.npy", X)
        command = [sys.executable, "out/model.py", "predict", "x.npy"]
        assert "'file' (3, 2, 2)" in subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def test_files_are_joined(self):
        np.save("a.npy", X[:1])
        np.savez("b.npz", anything=X[1:2])
        np.savetxt("c.csv", X[2:].reshape(1, -1), delimiter=",")
        assert_close(predicted("a.npy", "b.npz", "c.csv"), X, 0)

    @pytest.mark.parametrize(
        "text",
        ["1,2,3,4\n5,6,7,8", "\ufeff1,2,3,4\r\n5,6,7,8\r\n\r\n", 'a,b,é,d\n"1", 2 ,3.0,4e0\n,,,\n5,6,7,8\n'],
    )
    def test_csv_as_people_save_it(self, text):
        Path("x.csv").write_bytes(text.encode())
        assert predicted("x.csv").ravel().tolist() == [1, 2, 3, 4, 5, 6, 7, 8]

    @pytest.mark.parametrize(
        ("text", "words"),
        [
            ("1;2;3;4", ["line 1", "commas"]),
            ("1,2,3,4\n1,,3,4", ["line 2, column 2"]),
            ("1,2,3,4\n\n1,2,3", ["line 3 has 3"]),
            ("1,2,3", ["3 values", "needs 4"]),
            ("", ["no rows"]),
        ],
    )
    def test_bad_csv(self, text, words):
        Path("x.csv").write_text(text)
        assert_names(failure("x.csv"), "x.csv", *words)

    def test_bad_files(self):
        np.savez("pickled.npz", x=np.array([{}]))
        np.savez("two.npz", a=X, b=X)
        np.save("flat.npy", X.ravel())
        Path("notes.txt").write_text("hello")
        assert_names(failure("absent.npy"), "absent.npy")
        assert_names(failure("pickled.npz"), "pickled.npz", "pickle")
        assert_names(failure("two.npz"), "['a', 'b']", "'x'")
        assert_names(failure("flat.npy"), "(N, 2, 2)", "(12,)")
        assert_names(failure("notes.txt"), "not an image")
        assert_names(failure("flat.npy", "--preprocess", "tf"), "image files only")
        assert run("two.npz", "-o", "two.npz").exit_code == 2


def test_several_inputs():
    translated(
        net_file(data("a", 1, 2, 2), data("b", 1, 2, 2), layer("Eltwise", "eltwise_param { coeff: [1, -1] }", "a b"))
    )
    np.savez("both.npz", b=X, a=3 * X)
    np.save("b.npy", X)
    assert_close(predicted("both.npz"), 2 * X)
    assert_close(predicted("both.npz", "b.npy"), 2 * X)
    assert_names(failure("b.npy"), "['a', 'b']")


@pytest.mark.parametrize("mode", ["caffe", "tf", "torch"])
def test_image_conventions_are_those_of_keras(mode):
    translated(saved(chain(keras, (None, None, 3), keras.layers.Identity())))
    Image.fromarray(PIXELS).save("photo.png")
    expected = keras.applications.imagenet_utils.preprocess_input(PIXELS[None].astype("float32"), mode=mode)
    assert_close(predicted("photo.png", "--preprocess", mode), expected, 1e-6)


def test_images_get_the_transform_of_a_caffe_data_layer():
    transform = "transform_param { crop_size: 2 scale: 0.5 mean_value: [1, 2, 3] }"
    translated(net_file(layer("Data", transform, "", "x label"), layer("Split")))
    Image.fromarray(PIXELS).save("photo.png")
    assert_close(predicted("photo.png")[0], np.moveaxis((PIXELS[1:3, 2:4, ::-1] - [1, 2, 3]) / 2, -1, 0), 0)
    translated(
        net_file(layer("Data", 'transform_param { mean_file: "m" }', "", "x"), layer("Split")), input_shape=(3, 2, 2)
    )
    assert_names(failure("photo.png"), "'m'", "--preprocess")


def test_images_are_fitted_and_deep_ones_refused():
    translated(net_file(data("x", 1, 1, 2, 3), layer("Split")))
    Image.new("RGBA", (9, 7), (40, 40, 40, 255)).save("grey.png")
    assert_close(predicted("grey.png"), np.full((1, 1, 2, 3), 40), 0)
    Image.new("I;16", (3, 2), 4000).save("deep.png")
    assert_names(failure("deep.png"), "8 bits")


def test_labels():
    translated(net_file(data("x", 1, 3), layer("Split")))
    Path("x.csv").write_text("0.2,0.7,0.1\n0.1,0.3,0.6")
    Path("labels.txt").write_bytes("\ufeffcat\r\nchêne\r\ndog\r\n\r\n".encode())
    words = run("x.csv", "--labels", "labels.txt", "--top", "2").output.split()
    assert " ".join(words) == "x.csv[0] 0.7000 1 chêne 0.2000 0 cat x.csv[1] 0.6000 2 dog 0.3000 1 chêne"
    Path("labels.txt").write_text("cat\ndog")
    assert_names(failure("x.csv", "--labels", "labels.txt"), "2 labels")
