"""--verify and `model.py check` as a user meets them, with the oracle in a real child process."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from PIL import Image
from safetensors import safe_open

import nnlib
from nnlib.command.cli import commands
from tests.support.compare import assert_names, normal
from tests.support.verifying import plant, unverified, verified
from translator import translate
from translator.cli import caffe2dml, keras2dml

EXAMPLES = Path(__file__).parents[2] / "examples"
CLASSIFIER = EXAMPLES / "classifier.prototxt"


def run(command, *arguments, **options):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False, **options)


def check(*arguments):
    return run(commands, "check", *arguments, obj=Path("out/model.py"))


@pytest.fixture(scope="module")
def _verified_once(tmp_path_factory):
    return translate(CLASSIFIER, tmp_path_factory.mktemp("verified") / "out", verify=True)


@pytest.fixture
def folder(_verified_once):
    return Path(shutil.copytree(_verified_once, "out"))


@pytest.mark.parametrize(("command", "model"), [(keras2dml, EXAMPLES / "denoiser.h5"), (caffe2dml, CLASSIFIER)])
def test_a_wrong_result_in_one_op_is_named_and_exits_3(command, model, monkeypatch):
    plant(monkeypatch, "avg_pool")
    result = run(command, model, "--verify", "--report", "-o", "out")
    assert result.exit_code == 3
    assert_names(result.stdout, "NOT verified: the first layer that differs", "'coarse'", "1.0e-02")
    rows = [line for line in result.stdout.splitlines() if line.startswith("  layer ")]
    assert [row.split()[1] for row in rows if "DIFF" in row] == ["coarse"]
    for name in "README.md", "report.html":
        assert "NOT verified" in Path("out", name).read_text()
    assert check().exit_code == 3


def test_a_fault_in_predict_alone_is_found(monkeypatch):
    plant(monkeypatch, "fused_conv")
    assert_names(unverified(CLASSIFIER), "each layer agrees", "'prob' of predict differs")


def test_without_a_framework_it_says_why_and_exits_3(monkeypatch):
    for name in "tensorflow", "caffe", "cv2":
        Path(f"{name}.py").write_text(f"raise ImportError('no {name} here')")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    for command, model, module in (keras2dml, EXAMPLES / "denoiser.h5", "tensorflow"), (caffe2dml, CLASSIFIER, "cv2"):
        result = run(command, model, "--verify")
        assert result.exit_code == 3
        assert_names(result.stdout, "nothing was compared", f"no {module} here", "[verify]")


def test_a_crash_is_reported_and_the_next_oracle_tried(monkeypatch):
    Path("caffe.py").write_text(
        "import os; os.write(2, b'F0101 00:00 1 net.cpp:9] Check failed\\n stack'); os._exit(6)"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    assert "agree with OpenCV" in run(caffe2dml, CLASSIFIER, "--verify-python", sys.executable).stdout
    Path("cv2.py").write_text("__version__ = '5.0.0'; dnn = None")
    assert_names(unverified(CLASSIFIER), "pycaffe stopped with status 6: Check failed", "only OpenCV 4")
    for python in "nowhere", sys.prefix:
        assert_names(unverified(CLASSIFIER, verify_python=python), f"{python} is no program", "ENV/bin/python")


def test_the_users_samples_are_compared_and_the_first_stored():
    np.save("x.npy", x := normal((40, 1, 16, 16)))
    result = run(caffe2dml, CLASSIFIER, "--verify-input", "x.npy", "-o", "out")
    assert result.exit_code == 0
    assert "x.npy of shape (16, 1, 16, 16)" in result.stdout
    assert np.array_equal(safetensors.numpy.load_file("out/check.safetensors")["input/0"], x[:2])


def test_the_samples_that_show_most_are_stored():
    np.save("x.npy", x := normal((5, 1, 16, 16)) * np.float32([1e4, 1e4, 0.01, 1e4, 0.01])[:, None, None, None])
    assert "gross faults" not in verified(CLASSIFIER, verify_input="x.npy")
    assert np.array_equal(safetensors.numpy.load_file("out/check.safetensors")["input/0"], x[[2, 4]])
    np.save("x.npy", x[:2])
    assert_names(verified(CLASSIFIER, verify_input="x.npy"), "'prob' holds nearly only 0 and 1", "gross faults")


def test_images_serve_as_samples():
    assert "drawings of shape (3, 1, 16, 16)" in verified(CLASSIFIER, verify_input=EXAMPLES / "drawings")
    stored = safetensors.numpy.load_file("out/check.safetensors")["input/0"]
    assert np.array_equal(stored[0, 0], Image.open(EXAMPLES / "drawings/cross.png"))


@pytest.mark.parametrize(
    ("name", "x", "words"),
    [
        ("x.npy", normal((2, 5)), "(N, 1, 16, 16)"),
        ("x.npy", np.where(np.eye(16), np.nan, 1)[None, None], "hold NaN"),
        ("absent.npy", 0, "absent"),
        ("absent.png", 0, "absent"),
    ],
)
def test_unusable_samples_are_refused_and_leave_nothing(name, x, words):
    np.save("x.npy", x)
    result = run(caffe2dml, CLASSIFIER, "--verify-input", name)
    assert (result.exit_code, list(Path().iterdir())) == (1, [Path("x.npy")])
    assert_names(result.stderr, "--verify-input", words)


@pytest.mark.parametrize("flags", ["--summary --verify", "--summary --report", "--verify --skip-weights scores"])
def test_options_that_exclude_each_other(flags):
    assert run(caffe2dml, CLASSIFIER, *flags.split()).exit_code == 2


def test_summary_writes_nothing_and_ignores_a_folder_in_the_way():
    Path("classifier_dml").write_text("mine")
    result = run(caffe2dml, CLASSIFIER, "--summary")
    assert (result.exit_code, list(Path().iterdir())) == (0, [Path("classifier_dml")])
    assert_names(result.stdout, "strongest", "1,715")


@pytest.mark.parametrize("engine", ["cpu", "reference"])
def test_check_passes_in_a_moved_folder(folder, engine):
    assert check("--engine", engine).exit_code == 0
    assert nnlib.load(folder, engine).check()["prob"] < 1e-5


def test_check_finds_a_wrong_engine(folder, monkeypatch):
    plant(monkeypatch, "avg_pool")
    result = check()
    assert result.exit_code == 3
    assert_names(result.stderr, "'prob' differs from that of OpenCV")


def test_check_knows_that_trained_weights_are_not_the_sources(folder):
    net = nnlib.load(folder)
    net.save("copy")
    assert nnlib.load("copy").check()
    net.params["scores/bias"] = net.params["scores/bias"] + 1e-6
    net.save()
    result = check()
    assert result.exit_code == 3
    assert "since they were verified" in result.stderr


def test_translating_again_drops_what_is_stale(folder):
    (folder / "report.html").write_text("old")
    translate(CLASSIFIER, folder, force=True)
    assert not {"check.safetensors", "report.html"} & {path.name for path in folder.iterdir()}


def test_a_newer_or_damaged_check_is_refused(folder):
    path = folder / "check.safetensors"
    with safe_open(path, "numpy") as file:
        fields = json.loads(file.metadata()["check"]) | {"format": 2}
    path.write_bytes(safetensors.numpy.save({}, {"check": json.dumps(fields)}))
    assert "upgrade nn2dml" in check().stderr
    path.write_bytes(path.read_bytes()[:20])
    assert "is damaged" in check().stderr
