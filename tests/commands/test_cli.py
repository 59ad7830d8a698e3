"""keras2dml and caffe2dml: exit status, messages, and what they leave on disk."""

import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_names
from tests.support.file_trees import read_tree
from translator.cli import caffe2dml

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def _net(_in_scratch_folder):
    net_file(
        data("x", 1, 4), layer("InnerProduct", "inner_product_param { num_output: 2 }"), layer("TanH", "", "y", "z")
    )


def run(*arguments):
    return CliRunner().invoke(caffe2dml, ["net.prototxt", *arguments], catch_exceptions=False)


@pytest.mark.parametrize(("tool", "model"), [("keras2dml", "denoiser.h5"), ("caffe2dml", "classifier.prototxt")])
def test_the_installed_commands_import_no_framework(tool, model):
    command = [sys.executable, "-X", "importtime", Path(sys.executable).with_name(tool), EXAMPLES / model]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"Next: python {Path(model).stem}_dml/model.py predict" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"tensorflow", "keras", "tf_keras", "caffe", "cv2"}


def test_options():
    assert run("-o", "a/b c", "--input-shape", "x=6", "--outputs", "z, y").exit_code == 0
    net = nnlib.load("a/b c")
    assert (net.inputs, list(net.outputs)) == ({"x": (None, 6)}, ["z", "y"])


@pytest.mark.parametrize(
    "arguments",
    [
        ["--input-shape", "None,4"],
        ["--input-shape", "0"],
        ["--input-shape", "4"] * 2,
        ["--outputs", "y,"],
        ["--target", "c"],
        ["--nope"],
    ],
)
def test_wrong_usage(arguments):
    assert run(*arguments).exit_code == 2


def test_weights_as_a_second_argument_get_their_option():
    result = run("net.caffemodel")
    assert (result.exit_code, "--weights FILE" in result.stderr) == (2, True)


def test_a_refusal_is_one_message_and_leaves_nothing():
    before = read_tree()
    result = run("--outputs", "nowhere", "-o", "new/deep")
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines()), read_tree()) == (1, "", 1, before)


def test_replacing_needs_force_and_keeps_the_users_own_files():
    run()
    Path("net_dml/notes.txt").write_text("mine")
    before = read_tree()
    assert_names(run("--outputs", "y").stderr, "--force")
    assert run("--force", "--outputs", "nowhere").exit_code == 1
    assert read_tree() == before
    assert run("--force", "--outputs", "y").exit_code == 0
    assert (list(nnlib.load("net_dml").outputs), read_tree().keys()) == (["y"], before.keys())


@pytest.mark.parametrize("name", ["thesis.txt", "model.json"])
def test_no_other_folder_is_ever_replaced(name):
    Path("mine").mkdir()
    Path("mine", name).write_text("{}")
    before = read_tree()
    assert [run("--force", "-o", path).exit_code for path in ("mine", f"mine/{name}", f"mine/{name}/below")] == [1] * 3
    assert read_tree() == before


def test_an_empty_folder_is_used():
    Path("empty").mkdir()
    assert run("-o", "empty").exit_code == 0
    assert list(nnlib.load("empty").outputs) == ["z"]


@pytest.mark.parametrize("failing_call", range(8))
def test_an_interrupted_replacement_is_undone(failing_call, monkeypatch):
    run()
    before = read_tree()
    calls = iter(range(100))
    rename = Path.rename

    def failing(source, target):
        if next(calls) == failing_call:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    assert (run("--force", "--outputs", "y").exit_code, read_tree()) == (1, before)
