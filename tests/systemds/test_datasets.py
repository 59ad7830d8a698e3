"""Data sets and callbacks on SystemDS, with the CPU engine as its oracle."""

import shutil
from pathlib import Path

import pytest

import nnlib
from nnlib.engines.systemds import staging, trainer
from tests.datasets.make_recordings import RECORDED
from tests.support.compare import assert_close, normal
from tests.support.dml import assert_same_training, two_executors
from tests.support.training import LABELS, classifier, solver
from translator import translate

X = normal((10, 4))


@pytest.fixture
def folder():
    classifier()
    return translate(solver(), "out")


@pytest.mark.parametrize("engine", ["systemds", pytest.param("spark", marks=pytest.mark.slow)])
def test_a_nets_own_layers_with_their_augmentation_and_tests(engine):
    shutil.copytree(RECORDED, ".", dirs_exist_ok=True)
    for name, old, new in (
        ("mean_image", "scale:", "mirror: true crop_size: 5 scale:"),
        ("mean_image_solver", "30", "13"),
    ):
        Path(f"{name}.prototxt").write_text(Path(f"{name}.prototxt").read_text().replace(old, new))
    settings = two_executors() | {"tasks": 2} if engine == "spark" else None
    assert_same_training(translate("mean_image_solver.prototxt", "out"), None, None, engine, settings, epochs=None)


def test_large_arrays_are_staged_a_piece_at_a_time(folder, monkeypatch):
    staged = []
    run = trainer.Trainer._run

    def note_and_run(self, job, state, data, *others):
        staged.append(sum(map(len, data)))
        run(self, job, state, data, *others)

    monkeypatch.setattr(staging, "PIECE_VALUES", 30)
    monkeypatch.setattr(trainer.Trainer, "_run", note_and_run)
    options = {"epochs": 1, "batch_size": 3, "shuffle": True, "validation_data": (X[:7], LABELS[:7])}
    assert_same_training(folder, X, LABELS, **options)
    assert staged == [6, 4, 6, 1]


@pytest.mark.slow
def test_batches_of_unlike_sizes(folder):
    batches = [(X[rows], LABELS[rows]) for rows in (slice(2), slice(2, 4), slice(4, 8), slice(8, 9), slice(10))]
    assert_same_training(folder, batches, None, epochs=1)
    with pytest.raises(ValueError, match=r"DML cannot average batches of \[2, 2, 4\] samples in one step"):
        nnlib.load(folder, "systemds").fit(batches, iter_size=3, shuffle=False)


def test_callbacks(folder):
    rules = [
        nnlib.ReduceLROnPlateau(patience=1, min_delta=9),
        nnlib.KeepBest(mode="max"),
        lambda epoch, logs: epoch == 2,
    ]
    assert_same_training(folder, X, LABELS, epochs=9, callbacks=rules)


@pytest.mark.slow
def test_a_run_is_taken_up_inside_an_epoch(folder):
    def failing():
        yield from batches[:3]
        raise ValueError("it broke off")

    batches = [(X[start : start + 2], LABELS[start : start + 2]) for start in range(0, 10, 2)]
    net, oracle = nnlib.load(folder, "systemds"), nnlib.load(folder)
    with pytest.raises(ValueError, match="it broke off"):
        net.fit(failing(), checkpoint="state", checkpoint_every=2)
    got = net.fit(iter(batches), checkpoint="state", resume=True)
    assert got["loss"] == pytest.approx(oracle.fit(iter(batches))["loss"], 1e-5)
    for name, value in oracle.params.items():
        assert_close(net.params[name], value, 1e-5)
