"""--verify-output, on results that old Kerases, OpenCV and NumPy computed."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import nnlib
from tests.support.caffe_oracle import data, layer, net_file, opencv, random_blobs, weights_file
from tests.support.command import command, photo
from tests.support.compare import assert_names, normal, refusal
from tests.support.keras_oracle import keras, randomize, saved, tf_keras
from tests.support.old_files import unpack
from tests.support.verifying import plant, unverified, verified
from translator import plugin
from translator.cli import caffe2dml

X = normal((20, 2, 3, 4))
FILES = {"weights": "weights.caffemodel", "verify_input": "x.npy"}


@pytest.fixture
def results():
    """Write a net with two outputs of one shape and its input, and return OpenCV's results."""
    convolution = "convolution_param { num_output: 2 kernel_size: 2 }"
    path = net_file(
        data("x", 1, 2, 3, 4),
        layer("Convolution", convolution, tops="h"),
        layer("TanH", bottoms="h", tops="a"),
        layer("Softmax", bottoms="h", tops="b"),
    )
    np.save("x.npy", X)
    return opencv(path, weights_file(random_blobs(path)), {"x": X}, "ab")


def written(arrays, suffix=".npy", **options):
    names = [f"y{i}{suffix}" for i in range(len(arrays))]
    for name, y in zip(names, arrays, strict=True):
        np.save(name, y) if suffix == ".npy" else np.savetxt(name, y.reshape(len(y), -1), delimiter=",", **options)
    return names


def zipped(*arrays, **named):
    np.savez("y.npz", *arrays, **named)
    return "y.npz"


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (written, "y0.npy, y1.npy"),
        (lambda ys: written([ys[0].astype("float64"), ys[1].reshape(20, -1)]), "2 outputs agree"),
        (lambda ys: written([y.astype("float16") for y in ys]), "recorded in float16"),
        (lambda ys: written(ys, ".csv"), "y0.csv"),
        (lambda ys: written(ys, ".csv", fmt="%.3f"), "rounds 'a' by up to 5e-0"),
        (lambda ys: written(ys, ".csv", fmt="%.3g"), "rounds 'b'"),
        (lambda ys: zipped(*ys), "y.npz"),
        (lambda ys: zipped(b=ys[1], x=X, a=ys[0]), "y.npz"),
    ],
)
def test_results_as_users_save_them(results, write, words):
    text = verified("net.prototxt", verify_output=write(results), report=True, **FILES)
    assert_names(text, "Verified", "(20, 2, 3, 4)", words)
    assert "Verified" in Path("out/report.html").read_text()
    assert command("check").exit_code == 0


def nudged(y, by):
    y = y.copy()
    y[-1, 0, 0, 0] += by
    return y


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda a, b: written([a, nudged(b, 0.1)]), ["'b' differs", "--outputs"]),
        (lambda a, b: written([a, nudged(b, 1e-3)]), ["'b' differs", "GPU"]),
        (lambda a, b: written([a, nudged(b, 2e-3)], ".csv", fmt="%.3f"), ["'b' differs"]),
        (lambda a, b: written([a, nudged(b, np.nan)]), ["'b' differs", "NaN"]),
        (lambda a, b: written([a, b], ".csv", fmt="%.1f"), ["too few digits"]),
        (lambda a, b: written([b, a]), ["for the output 'a' is the output 'b'", "order ['a', 'b']"]),
        (lambda a, b: written([a, b[:7]]), ["'b' is (20, 2, 2, 3)", "(7, 2, 2, 3)"]),
        (lambda a, b: written([np.moveaxis(a, 1, -1), b]), ["(20, 2, 3, 2)", "layout"]),
        (lambda a, b: written([a, 0 * b]), ["'b' differs"]),
    ],
)
def test_results_that_differ(results, write, words):
    assert_names(unverified("net.prototxt", verify_output=write(*results), **FILES), *words)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda a, b: written([a]), ["each of the outputs ['a', 'b']"]),
        (lambda a, b: zipped(a=a, c=b), ["y.npz", "holds ['a', 'c']", "are ['a', 'b']"]),
        (lambda a, b: [*written([a]), "absent.npy"], ["absent.npy", "cannot open"]),
        (lambda a, b: [*written([a]), "y.png"], ["y.png", "image"]),
        (lambda a, b: written([a, np.array([{}])]), ["y1.npy", "pickled"]),
        (lambda a, b: Path(written([a])[0]).rename("y.npz"), ["y.npz", "np.savez"]),
    ],
)
def test_files_that_will_not_do(results, write, words):
    assert_names(refusal("net.prototxt", verify_output=write(*results), **FILES), "--verify-output", *words)


def test_the_command_and_a_fault_that_check_finds_later(results, monkeypatch):
    def status(*arguments):
        return CliRunner().invoke(caffe2dml, ["net.prototxt", "-o", "out", "--force", *arguments]).exit_code

    given = ["--verify-output", zipped(*results)]
    assert status(*given) == status(*given, "--verify-input", "x.npy", "--verify-python", "python") == 2
    assert status(*given, "--verify-input", "x.npy") == 3  # without its weights
    assert status(*given, "--verify-input", "x.npy", "--weights", "weights.caffemodel") == 0
    plant(monkeypatch, "softmax")
    assert_names(command("check").output, "'b' differs", "y.npz")


@pytest.mark.parametrize(
    ("kind", "x", "function", "words"),
    [
        ("Sigmoid", 0 * X, lambda x: x + 0.5, "samples hold only zeros"),
        ("ReLU", -abs(X), lambda x: 0 * x, "'y' holds only zeros"),
        ("TanH", 50 + X, np.tanh, "all give the same result"),
    ],
)
def test_data_that_shows_nothing(kind, x, function, words):
    np.save("x.npy", x)
    path = net_file(data("x", 1, 2, 3, 4), layer(kind))
    assert words in unverified(path, verify_input="x.npy", verify_output=written([function(x)]))


def test_images_that_were_prepared_otherwise():
    files = {"verify_input": "a.png", "verify_output": written([np.moveaxis(photo("a.png"), -1, 0)[None] / 255])}
    assert "prepared in another way" in unverified(net_file(data("x", 1, 3, 4, 6), layer("AbsVal")), **files)


def test_keras_1_on_theano():
    path, options = unpack("1.2.2-theano", "sequences")
    with np.load("sequences/inputs.npz") as file:
        options["verify_input"] = written([file[f"arr_{i}"] for i in range(len(file))])
    assert "--verify-output" in unverified(path, **options)
    options["verify_output"] = "sequences/outputs.npz"
    assert "Verified" in verified(path, **options)
    assert "differs" in unverified(path, backend="tensorflow", **options)


def test_a_plug_in_and_a_layer_that_is_random():
    x = tf_keras.Input((3,))
    own = tf_keras.layers.Lambda(lambda x: x / 3, name="own")(tf_keras.layers.Dense(2)(x))
    model = randomize(tf_keras.Model(x, [own, tf_keras.layers.GaussianNoise(1.0, name="noise")(own, training=True)]))
    np.save("x.npy", samples := normal((4, 3)))
    files = written([y.numpy() for y in model(samples)])
    right = {"verify_input": "x.npy", "plugins": plugin("own")(lambda layer, x: x / 3)}
    wrong = right | {"plugins": plugin("own")(lambda layer, x: x / 3.1)}
    assert "layer 'noise' draws random" in unverified(saved(model), verify_output=files, report=True, **right)
    assert "'own' differs" in unverified("model.h5", verify_output=files, **wrong)
    assert "Verified" in verified("model.h5", verify_output=files[0], outputs="own", **right)


def test_integers_must_agree_to_the_last_digit(monkeypatch, started):
    ids = keras.Input((2,), dtype="int64")
    path = saved(keras.Model(ids, ids + ids), "model.keras")
    np.save("x.npy", samples := np.array([[2**55 + 1, 5], [7, 10**9]]))
    files = {"verify_input": "x.npy", "verify_output": written([2 * samples], ".csv", fmt="%d")}
    assert "Verified" in verified(path, **files)
    plant(monkeypatch, "add", lambda y: y + 1)
    with pytest.raises(ValueError, match="differs"):
        nnlib.load("out").check()
    assert "integers must be equal" in unverified(path, **files)
    assert "integers must be equal" in unverified(path, verify_input="x.npy")
