"""Damaged inputs and folders end in a result or a message, and newer ones in a request to upgrade."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.command import command, photo
from tests.support.compare import assert_names, normal
from tests.support.training import XAVIER, dense, solver
from translator import TranslationError, translate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # damaged numbers overflow

ODD_VALUES = [None, True, -1, 0, 2, 2**70, 0.5, "", "x", [], [None], [0, 1], {}, {"x": 1}]
TRAIN = ["train", "x.npy", "y.csv", "--checkpoint", "state", "--epochs"]
ROUNDS = [8, pytest.param(200, marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def _model(_in_scratch_folder):
    conv = layer("Convolution", f"convolution_param {{ num_output: 3 kernel_size: 1 {XAVIER} }}")
    parts = [data("x", 2, 3, 4, 6), data("label", 2), conv, layer("BatchNorm", "", "y", "h"), dense("fc", "h", 2)]
    net_file(*parts, layer("SoftmaxWithLoss", "", "fc label", "loss"))
    translate(solver(), "out", target="python")
    np.save("x.npy", normal((2, 3, 4, 6)))
    Path("y.csv").write_text("label\n0\n1\n")


def damaged_bytes(content, rng):
    """Headers come first, so damage is likelier there."""
    place = int(len(content) * rng.random() ** 2)
    noise = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, b"\0", b"9", b",", b"\n"])
    before, after = content[:place], content[place:]
    return rng.choice([before, before + noise + after, before + noise + after[len(noise) :], before + after[1:]])


def places(value):
    """Yield each container of a JSON value with each of its keys."""
    if not isinstance(value, dict | list):
        return
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        yield from places(value[key])


def damaged_json(content, rng):
    whole = json.loads(content)
    parent, key = rng.choice(list(places(whole)))
    if rng.random() < 0.3:
        del parent[key]
    else:
        parent[key] = rng.choice(ODD_VALUES)
    return json.dumps(whole).encode()


def parts_of(content):
    size = int.from_bytes(content[:8], "little")
    return safetensors.numpy.load(content), json.loads(content[8 : 8 + size]).get("__metadata__")


def damaged_arrays(content, rng):
    arrays, metadata = parts_of(content)
    name = rng.choice(sorted(arrays))
    old = arrays.pop(name)
    changes = [old.reshape(-1), old.reshape(-1)[1:], old[None], old.astype("float16"), old > 0, np.zeros(()), None]
    if (new := rng.choice(changes)) is not None:
        arrays[name] = new
    return safetensors.numpy.save(arrays, metadata)


def damaged_header(content, rng):
    arrays, metadata = parts_of(content)
    return safetensors.numpy.save(arrays, {"checkpoint": damaged_json(metadata["checkpoint"], rng).decode()})


def assert_survives(path, damages, rounds, *commands):
    """`command` raises what would be a traceback."""
    assert [command(*arguments).exit_code for arguments in commands] == [0] * len(commands)
    content = Path(path).read_bytes()
    for seed in range(rounds):
        for arguments in commands:
            Path(path).write_bytes(damages[seed % len(damages)](content, random.Random(f"{path} {seed}")))
            result = command(*arguments)
            assert result.exit_code == 0 or "Error: " in result.stderr, seed


@pytest.mark.parametrize("rounds", ROUNDS)
def test_damaged_inputs(rounds):
    x = np.load("x.npy")
    image = Image.fromarray(photo("x.png"))
    np.savez("x.npz", x=x)
    np.savez_compressed("small.npz", x=x.round())
    np.savetxt("x.csv", x.reshape(2, -1), "%.2f", ";", header="a" + ";b" * 71, comments="")
    suffixes = ["jpg", "gif", "bmp", "tif", "webp"]
    for suffix in suffixes:
        image.save(f"x.{suffix}")
    for file in "x.npz", "small.npz", "x.csv", "x.png", *(f"x.{suffix}" for suffix in suffixes), "x.npy":
        assert_survives(file, [damaged_bytes], rounds, ["predict", file])
    photo("x.png")
    np.save("mean.npy", x[0])
    assert_survives("mean.npy", [damaged_bytes], rounds, ["predict", "x.png", "--mean", "mean.npy"])
    Path("labels.txt").write_text("0 cat\n1 dog")
    Path("labels.json").write_text('{"0": ["n1", "cat"], "1": ["n2", "dog"]}')
    for file, damages in {"labels.txt": [damaged_bytes], "labels.json": [damaged_bytes, damaged_json]}.items():
        assert_survives(file, damages, rounds, ["predict", "x.png", "--labels", file])


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize(
    ("file", "damages"),
    [
        ("out/model.json", [damaged_json, damaged_json, damaged_json, damaged_bytes]),
        ("out/weights.safetensors", [damaged_arrays, damaged_bytes]),
    ],
)
def test_damaged_folders(file, damages, rounds):
    photo("x.png")
    Path("labels.txt").write_text("cat\ndog")
    predict = ["predict", "x.png", "--labels", "labels.txt"]
    train = [*TRAIN, "1", "-o", "tuned", "--force"]
    assert_survives(file, damages, 2 * rounds, predict, train)


@pytest.mark.parametrize("rounds", ROUNDS)
def test_damaged_checkpoints(rounds):
    assert command(*TRAIN, "1").exit_code == 0
    content = Path("state").read_bytes()
    damages = [lambda _, rng, f=f: f(content, rng) for f in (damaged_header, damaged_arrays, damaged_bytes)]
    evaluate = ["evaluate", "x.npy", "y.csv", "--weights", "state"]
    assert_survives("state", damages, 2 * rounds, evaluate, [*TRAIN, "2", "--resume", "-o", "tuned", "--force"])


def test_a_newer_folder_is_refused_and_kept():
    net = nnlib.load(translate("solver.prototxt", "other", target="python"))
    Path("out/model.json").write_text('{"format": 99, "inputs": "in some new way"}')
    for attempt in lambda: nnlib.load("out"), lambda: net.load_weights("out"), lambda: net.save("out"):
        with pytest.raises((ValueError, FileExistsError), match=r"format 99.*upgrade nn2dml"):
            attempt()
    with pytest.raises(TranslationError, match=r"later version.*upgrade nn2dml"):
        translate("solver.prototxt", "out", force=True)
    assert_names(command("predict", "x.npy").stderr, "upgrade nn2dml")
    assert_names(command(*TRAIN, "1", "-o", "out", "--force", folder="other").stderr, "upgrade nn2dml")
    assert "new way" in Path("out/model.json").read_text()


def test_a_newer_checkpoint_is_refused_and_kept():
    content = safetensors.numpy.save(dict(nnlib.load("out").params), {"checkpoint": '{"format": 99}'})
    Path("state").write_bytes(content)
    for arguments in [*TRAIN, "1"], [*TRAIN, "1", "--resume"], ["evaluate", "x.npy", "y.csv", "--weights", "state"]:
        assert_names(command(*arguments).stderr, "state has format 99", "upgrade nn2dml")
    assert Path("state").read_bytes() == content
