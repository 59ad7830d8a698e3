"""Which checkpoints a run may resume, and runs that go on at the same time."""

import shutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib.training.logger import ProgressLogger
from tests.support.command import command
from tests.support.compare import assert_names, normal
from tests.support.released import FOLDERS, RUNS, copied
from tests.support.training import LABELS, classifier, solver
from translator import translate

X = normal((10, 4))


@pytest.fixture(autouse=True)
def _model(_in_scratch_folder):
    classifier()
    np.save("x.npy", X)
    np.save("y.npy", LABELS)
    translate(solver(), "out")


def train(*options, epochs=2, status=0):
    result = command("train", "x.npy", "y.npy", "--epochs", str(epochs), *options)
    assert result.exit_code == status, result.output
    return result.output


def weights(folder):
    return {name: value.tolist() for name, value in nnlib.load(folder).params.items()}


def uninterrupted_weights(epochs, **options):
    """Return the weights of one run from a new translation."""
    net = nnlib.load(translate(solver(), "fresh", force=True))
    net.fit(X, LABELS, epochs=epochs, **options)
    return {name: value.tolist() for name, value in net.params.items()}


def translate_another():
    """Replace the folder by a model of the same shapes with other initial weights."""
    text = Path("net.prototxt").read_text()
    Path("net.prototxt").write_text(text.replace("xavier", "msra"))
    translate(solver(), "out", force=True)
    Path("net.prototxt").write_text(text)


def test_a_new_translation_does_not_resume_the_old_ones_run():
    train()
    translate_another()
    before = weights("out")
    assert_names(train("--resume", epochs=3, status=1), "checkpoint.safetensors", "other weights", "--weights")
    with pytest.raises(ValueError, match="other weights"):
        nnlib.load("out").fit(X, LABELS, epochs=3, checkpoint="out/checkpoint.safetensors", resume=True)
    assert weights("out") == before
    train("--resume", "--weights", "out/checkpoint.safetensors", epochs=3)
    assert weights("out") == uninterrupted_weights(3)


def test_other_starting_weights_do_not_resume_it():
    train("-o", "first")
    train("-o", "second", "--weights", "first")
    train("-o", "second", "--weights", "first", "--resume", epochs=3)
    assert "other weights" in train("-o", "second", "--resume", epochs=4, status=1)


def test_a_run_resumes_from_every_place_where_its_weights_were_saved():
    train()
    shutil.copytree("out", "after two")
    for epochs in 3, 4:
        assert "Warning" not in train("--resume", epochs=epochs)
    shutil.copy("after two/weights.safetensors", "out")  # as if killed just before saving, twice
    assert "Warning" not in train("--resume", epochs=5)
    assert weights("out") == uninterrupted_weights(5)


@pytest.mark.filterwarnings("error")
def test_a_run_that_was_interrupted_and_saved_resumes(monkeypatch):
    def interrupt(logger, label, position, *rest):
        if label.startswith("Epoch 2"):
            raise KeyboardInterrupt

    net = nnlib.load("out")
    options = {"epochs": 3, "checkpoint": "state", "resume": True}
    with monkeypatch.context() as patch:
        patch.setattr(ProgressLogger, "log_step", interrupt)
        with pytest.raises(KeyboardInterrupt):
            net.fit(X, LABELS, **options)
    net.save()
    net = nnlib.load("out")
    net.fit(X, LABELS, **options)
    net.save()
    assert weights("out") == uninterrupted_weights(3)


def test_a_programs_own_random_start_resumes_with_a_warning():
    def run(seed, epochs):
        net = nnlib.load("out")
        net.params["fc/bias"] = normal((3,), seed)
        return net.fit(X, LABELS, epochs=epochs, checkpoint="state", resume=True)

    first = run(0, epochs=1)
    with pytest.warns(UserWarning, match="other weights than this program has set"):
        assert run(1, epochs=2)["loss"][:1] == first["loss"]


def test_another_network_on_the_same_weights_resumes_with_a_warning():
    train("-o", "tuned")
    Path("net.prototxt").write_text(Path("net.prototxt").read_text().replace("TanH", "ReLU"))
    translate(solver(), "out", force=True)
    with pytest.warns(UserWarning, match="script has changed"):
        nnlib.load("out").fit(X, LABELS, epochs=3, checkpoint="tuned/checkpoint.safetensors", resume=True)


def test_the_first_formats_checkpoint_resumes_into_another_folder_with_a_warning():
    shutil.rmtree("out")
    x, y, trained = copied(FOLDERS[0])
    np.save("x.npy", x)
    np.save("y.npy", y)
    run = RUNS[FOLDERS[0].name]
    output = train(
        "--resume", "-o", "tuned", "--batch-size", str(run["batch_size"]), "--seed", str(run["seed"]), epochs=3
    )
    assert_names(output, "Warning:", "does not record", "Epoch 2/3")
    assert "Epoch 1/3" not in output
    np.testing.assert_allclose(nnlib.load("tuned").predict(x), trained, atol=1e-5)


def test_two_runs_into_different_folders_both_finish(monkeypatch):
    both_running = threading.Barrier(2, timeout=30)
    epoch = ProgressLogger.log_epoch
    monkeypatch.setattr(ProgressLogger, "log_epoch", lambda *arguments: (both_running.wait(), epoch(*arguments)))
    before = sorted(Path("out").iterdir())
    rates = ["0.1", "0.01"]

    def run(rate):
        arguments = ["train", "x.npy", "y.npy", "--epochs", "3", "--learning-rate", rate, "-o", rate]
        nnlib.command.cli.commands(arguments, obj=Path("out/model.py"), standalone_mode=False)

    with warnings.catch_warnings(), ThreadPoolExecutor(2) as pool:
        list(pool.map(run, rates))
    monkeypatch.setattr(ProgressLogger, "log_epoch", epoch)
    assert sorted(Path("out").iterdir()) == before
    assert Path("0.1/history.csv").read_text() != Path("0.01/history.csv").read_text()
    for rate in rates:
        assert "Epoch 3" not in train("--resume", "--learning-rate", rate, "-o", rate, epochs=4)
        assert weights(rate) == uninterrupted_weights(4, learning_rate=float(rate))


def test_a_run_that_left_only_its_checkpoint_resumes_or_starts_anew():
    train("-o", "done")
    for name, options in {"resumed": ["--resume"], "anew": []}.items():
        Path(name).mkdir()
        for file in "checkpoint.safetensors", "history.csv":
            shutil.copy(f"done/{file}", name)
        Path(name, ".checkpoint.safetensors.lock").touch()
        assert ("Epoch 1/3" in train("-o", name, *options, epochs=3)) == (name == "anew")
        assert weights(name) == uninterrupted_weights(3)
        assert not list(Path(name).glob(".*"))


def test_the_sources_checkpoint_serves_another_folder_only_for_the_same_run():
    train()
    before = Path("out/checkpoint.safetensors").read_bytes()
    train("--resume", "-o", "longer", epochs=3)
    assert weights("longer") == uninterrupted_weights(3)
    assert "a new run" in train("--resume", "-o", "other", "--seed", "1")
    assert Path("out/checkpoint.safetensors").read_bytes() == before


@pytest.mark.parametrize("shared", ["checkpoint", "history_file"])
def test_a_second_run_on_one_file_is_refused_and_the_first_finishes(shared, monkeypatch):
    def start_another(*arguments):
        with pytest.raises(FileExistsError, match="another run is writing file"):
            nnlib.load("out").fit(X, LABELS, **{shared: "file"})

    monkeypatch.setattr(ProgressLogger, "log_epoch", start_another)
    assert len(nnlib.load("out").fit(X, LABELS, epochs=2, **{shared: "file"})["loss"]) == 2


def test_a_run_whose_folder_was_replaced_says_where_its_weights_are(monkeypatch):
    monkeypatch.setattr(ProgressLogger, "log_epoch", lambda *arguments: translate_another())
    assert_names(train(status=1), "another model", "checkpoint.safetensors")
    monkeypatch.setattr(ProgressLogger, "log_epoch", lambda *arguments: None)
    net = nnlib.load("out")
    net.load_weights("out/checkpoint.safetensors")
    net.save("rescued")
    assert weights("rescued") == uninterrupted_weights(2)
