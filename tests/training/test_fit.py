"""`fit` and the train command: data checks, overrides, checkpoints and faults."""

import csv
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.command import command
from tests.support.compare import are_equal, assert_close, assert_names, normal, translated
from tests.support.memory import allocating_less_than
from tests.support.names import AWKWARD_NAMES, net_named
from tests.support.training import LABELS, classifier, dense, solver
from translator import translate

X = normal((10, 4))


@pytest.fixture
def net():
    classifier(layer("BatchNorm", "", "h", "h", "norm"), layer("Dropout", "", "h", "h", "drop"))
    np.save("x.npy", X)
    np.savetxt("y.csv", LABELS)
    return nnlib.load(translate(solver("type: 'Adam' base_lr: 0.05 momentum: 0.9 lr_policy: 'exp' gamma: 0.9"), "out"))


def with_value(array, place, value):
    array = np.array(array, float)
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"y": with_value(LABELS, 9, 3)}, ["'label'", "is 3", "0 to 2"]),
        ({"y": with_value(LABELS, 9, -1)}, ["is -1"]),
        ({"y": with_value(LABELS, 9, 0.5)}, ["is 0.5", "whole"]),
        ({"y": np.eye(3)[LABELS]}, ["(N,)", "(10, 3)", "one-hot", "'categorical_crossentropy'"]),
        ({"loss": "categorical_crossentropy"}, ["(N, 3)", "'sparse_categorical_crossentropy'"]),
        ({"loss": "mse", "y": LABELS[:, None]}, ["(N, 3)", "(10, 1)"]),
        ({"loss": "binary_crossentropy", "y": 2 * np.eye(3)[LABELS]}, ["holds 2 in sample 0", "0 to 1"]),
        ({"y": LABELS[:9]}, ["'x' holds 10", "'label' holds 9"]),
        ({"y": None}, ["['label']"]),
        ({"y": ["cat"] * 10}, ["real numbers"]),
        ({"x": with_value(X, (9, 2), np.nan)}, ["input 'x' holds nan in sample 9"]),
        ({"x": with_value(X, (8, 2), 1e39)}, ["inf in sample 8"]),
        ({"y": with_value(LABELS, 7, np.nan)}, ["target 'label' holds nan in sample 7"]),
        ({"validation_data": (X, with_value(LABELS, 0, 5))}, ["validation", "is 5"]),
        ({"validation_split": 1.5}, ["validation_split"]),
        ({"batch_size": 0}, ["batch_size"]),
        ({"epochs": 1.5}, ["epochs"]),
        ({"learning_rate": -1}, ["learning_rate"]),
        ({"optimizer": "adan"}, ["'adan'", "'adam'"]),
        ({"schedule": "cosine"}, ["steps"]),
        ({"freeze": ["hh"]}, ["'hh'", "'fc'"]),
        ({"freeze": ["*"]}, ["nothing to train"]),
        ({"loss": {"prob": "mse"}}, ["'prob'", "'fc_prob'"]),
        ({"checkpoint": "out/weights.safetensors"}, ["another purpose"]),
        ({"checkpoint": "same", "history_file": "same"}, ["another purpose"]),
        ({"checkpoint": "x.npy"}, ["no checkpoint"]),
        ({"resume": True}, ["checkpoint"]),
    ],
)
def test_bad_input_is_named_before_the_first_step(net, arguments, words):
    before = dict(net.params)
    with pytest.raises(ValueError, match=r"\w") as caught:
        net.fit(**{"x": X, "y": LABELS, "batch_size": 2, "shuffle": False} | arguments)
    assert_names(str(caught.value), *words)
    assert are_equal(before, net.params)


def test_the_seed_fixes_order_and_dropout(net):
    runs = [nnlib.load("out").fit(X, LABELS, epochs=2, **o) for o in ({}, {}, {"seed": 1}, {"shuffle": False})]
    assert [run == runs[0] for run in runs] == [True, True, False, False]


def test_calls_in_a_row_are_one_run_unless_the_optimizer_changes(net):
    whole = nnlib.load("out")
    other = nnlib.load("out")
    assert whole.fit(X, LABELS, epochs=3)["loss"] == [net.fit(X, LABELS)["loss"][0] for _ in range(3)]
    assert are_equal(whole.params, net.params)
    net.save("copy")
    other.load_weights("copy")
    assert net.fit(X, LABELS, optimizer="momentum") == other.fit(X, LABELS, optimizer="momentum")


def test_editing_the_set_up_changes_what_runs(net):
    script = Path("out/model.py")
    script.write_text(script.read_text().replace("learning_rate=0.05", "learning_rate=0.002"))
    assert nnlib.load("out").fit(X, LABELS) == net.fit(X, LABELS, learning_rate=0.002)


def test_freeze_and_unfreeze():
    net_file(
        data("x", 5, 4),
        data("y", 5, 4),
        dense("a", "x", 4, "param { lr_mult: 0 }"),
        dense("b", "a", 4),
        layer("EuclideanLoss", "", "b y", "loss"),
    )
    solver("base_lr: 0.1 lr_policy: 'fixed' weight_decay: 0.1")
    for options, changed in [({}, "a/bias b/kernel b/bias"), ({"freeze": "b", "unfreeze": ["a"]}, "a/kernel a/bias")]:
        net = translated("solver.prototxt")
        before = dict(net.params)
        net.fit(X, X, **options)
        assert {name for name in before if not np.array_equal(before[name], net.params[name])} == set(changed.split())


def test_memory_mapped_data_is_read_a_piece_at_a_time(monkeypatch):
    monkeypatch.setattr(nnlib.training.data, "_PIECE", 2**16)
    net = translated(net_file(data("x", 1, 4096), dense("fc", "x", 1)))
    x = np.lib.format.open_memmap("x.npy", "w+", "uint8", (4000, 4096))
    with allocating_less_than(x.nbytes / 4):
        net.fit(x, np.ones(4000), loss="mse", optimizer="sgd", validation_split=0.5, checkpoint="state")


def test_a_loss_that_is_not_finite_keeps_the_last_good_state():
    net = translated(net_file(data("x", 1, 4), dense("fc", "x", 4)))
    options = {"loss": "mse", "optimizer": "sgd", "learning_rate": 1e4}
    with pytest.raises(FloatingPointError, match=r"step \d+") as caught:
        net.fit(X, X, epochs=50, checkpoint="state", **options)
    step = int(re.search(r"step (\d+)", str(caught.value))[1])
    stored = nnlib.load("out")
    stopped = nnlib.load("out")
    stored.load_weights("state")
    stopped.fit(X, X, epochs=step - 2, **options)
    assert are_equal(net.params, stored.params)
    assert are_equal(net.params, stopped.params)
    assert np.isfinite(net.evaluate(X, X, loss="mse")["loss"])


def test_a_checkpoint_loads_whatever_its_name(net):
    net.fit(X, LABELS, checkpoint="best.h5")
    fresh = nnlib.load("out")
    fresh.load_weights("best.h5")
    assert are_equal(fresh.params, net.params)


def test_load_weights_takes_all_or_nothing(net):
    other = translated("net.prototxt", "other", skip_weights={"fc": 5})
    net.fit(X, LABELS)
    net.save()
    before = dict(other.params)
    with pytest.raises(ValueError, match=r"'fc/\w+' has shape \(3,.*skip the layers \['fc'\]"):
        other.load_weights("out")
    assert are_equal(before, other.params)
    other.load_weights("out/weights.safetensors", skip=["fc"])
    assert are_equal(other.params, {n: (before if n.startswith("fc") else net.params)[n] for n in before})


def test_a_checkpoint_is_taken_up_only_by_its_own_run(net):
    whole = net.fit(X, LABELS, epochs=4)
    nnlib.load("out").fit(X, LABELS, epochs=2, checkpoint="state")
    for changed in {"batch_size": 3}, {"seed": 1}, {"optimizer": "adam"}, {"x": X + 1}:
        with pytest.raises(ValueError, match="is from a run with"):
            nnlib.load("out").fit(**{"x": X, "y": LABELS} | changed, checkpoint="state", resume=True)
    assert nnlib.load("out").fit(X, LABELS, epochs=4, checkpoint="state", resume=True) == whole
    net.fit(X, LABELS, checkpoint="state")  # as when --resume is forgotten
    assert nnlib.load("out").fit(X, LABELS, epochs=4, checkpoint="state.previous", resume=True) == whole
    Path("state").write_bytes(Path("state").read_bytes()[:-5])
    with pytest.raises(ValueError, match="damaged"):
        net.fit(X, LABELS, checkpoint="state", resume=True)


TRAIN = ["train", "x.npy", "y.csv", "--epochs", "2", "--batch-size", "3", "--checkpoint-every", "3"]
MOVES = range(10)
# In folder n, the run dies at the nth time that it is about to put a file in place, with that file half written.
KILLED = f"""
import os, pathlib, runpy, signal, nnlib.command.cli
def kill_before(move):
    def wrapped(source, target):
        global left
        left -= 1
        if left < 0:
            if source.is_file():
                os.truncate(source, source.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return move(source, target)
    return wrapped
for left in {MOVES}:
    if not os.fork():  # which spares each run the imports
        pathlib.Path.replace, pathlib.Path.rename = kill_before(pathlib.Path.replace), kill_before(pathlib.Path.rename)
        runpy.run_path(f"{{left}}/model.py", run_name="__main__")
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_a_run_killed_in_the_middle_of_any_save_resumes_to_the_same_weights(net):
    folders = list(map(str, MOVES))
    for folder in folders:
        net.save(folder)
    assert command(*TRAIN).exit_code == 0
    want = nnlib.load("out").params
    killed = subprocess.run([sys.executable, "-c", KILLED, *TRAIN], capture_output=True)
    assert list(map(int, killed.stdout.split())) == [-signal.SIGKILL] * len(folders)
    for folder in folders:
        assert are_equal(nnlib.load(folder).params, net.params) or are_equal(nnlib.load(folder).params, want), folder
        assert command(*TRAIN, "--resume", folder=folder).exit_code == 0, folder
        assert are_equal(nnlib.load(folder).params, want), folder
        for name in "history.csv", "dml/weights/parameters/2_fc-kernel":
            assert Path(folder, name).read_bytes() == Path("out", name).read_bytes(), folder


def test_the_command_line_does_what_fit_does(net):
    options = ["--optimizer", "sgd, momentum=.5,nesterov=True", "--schedule", "piecewise,starts=1/3,factors=1/0.5/0.1"]
    options += ["--learning-rate", "0.1", "--freeze", "h,norm", "--validation", "x.npy", "--validation", "y.csv"]
    result = command("train", "x.npy", "y.csv", "--epochs", "2", "-o", "tuned", "--history", "h.csv", *options)
    assert are_equal(nnlib.load("out").params, net.params)
    schedule = nnlib.Schedule("piecewise", starts=[1, 3], factors=[1, 0.5, 0.1])
    optimizer = nnlib.Optimizer("nesterov", momentum=0.5, learning_rate=0.1, schedule=schedule)
    want = net.fit(X, LABELS, epochs=2, optimizer=optimizer, freeze=["h", "norm"], validation_data=(X, LABELS))
    assert are_equal(nnlib.load("tuned").params, net.params)
    rows = list(csv.DictReader(Path("h.csv").read_text().splitlines()))
    assert {name: [float(row[name]) for row in rows] for name in rows[0]} == {"epoch": [1, 2]} | want
    assert f"Epoch 2/2  loss {want['loss'][1]:.4g}" in result.output
    assert command("evaluate", "x.npy", "y.csv", folder="tuned").output.startswith(f"loss {want['val_loss'][1]:.4g}")


@pytest.mark.parametrize(
    ("arguments", "status", "word"),
    [
        (["x.npy"], 1, "After the inputs, give one for each of ['label']"),
        (["x.npy", "absent.npy"], 1, "absent.npy"),
        (["x.npy", "y.csv", "--history", "y.csv"], 2, "would be lost"),
        (["x.npy", "y.csv", "--loss", "huber,delta=wide"], 2, "'wide'"),
        (["x.npy", "y.csv", "--optimizer", "sgd,beta_1=0.9"], 2, "beta_1"),
        (["x.npy", "y.csv", "-o", "other"], 1, "--force"),
        (["x.npy", "y.csv", "-o", "other", "--resume"], 1, "--force"),
        (["x.npy", "y.csv", "--optimizer", "adam,beta_1=1"], 2, "below 1"),
        (["x.npy", "y.csv", "--schedule", "inverse,gamma=-1"], 2, "at least 0"),
        (["x.npy", "y.csv", "--schedule", "exponential,gamma=1e200", "--learning-rate", "0"], 1, "not finite"),
        (["x.npy", "y.csv", "-o", "."], 1, "did not write"),
        (["x.npy", "y.csv", "--learning-rate", "1e38"], 1, "not finite"),
    ],
)
def test_the_command_refuses_and_loses_nothing(net, arguments, status, word):
    net.save("other")
    result = command("train", *arguments, "--epochs", "9")
    assert (result.exit_code, word in result.output) == (status, True), result.output
    assert are_equal(nnlib.load("out").params, net.params)


def test_the_command_says_what_a_newcomer_lacks(net):
    assert_names(command("train", "--help").output, "huber", "adamw", "cosine")
    Path("m.caffemodel").touch()
    assert_names(command(*TRAIN, "--weights", "m.caffemodel").stderr, "Translate it first")
    assert_names(command(*TRAIN, "--resume").stderr, "a new run")
    assert "a new run" not in command(*TRAIN, "--resume").stderr


def test_a_bar_shows_on_a_terminal_only(net, capsys):
    net.fit(X, LABELS)
    assert capsys.readouterr() == ("", "")
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "out/model.py", "train", "x.npy", "y.csv"]
    subprocess.run(arguments, stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    assert_names(os.read(ours, 9999).decode(), "1/2", "2/2", "Epoch 1/1  loss")


def test_names_stay_text():
    net = translated(net_named(AWKWARD_NAMES))
    history = net.fit([[1.0]], [[[0.0]]] * len(net.outputs), loss="mse", optimizer="sgd", history_file="h.csv")
    assert_close(np.array(history["loss"]), [4 * len(net.outputs)])
    with Path("h.csv").open(newline="") as file:
        assert next(csv.reader(file)) == ["epoch", *(f"'{name}" if name[0] == "-" else name for name in history)]


def test_freezing_everything_spares_what_is_unfrozen(net):
    other = nnlib.load("out")
    net.fit(X, LABELS, freeze="*", unfreeze="fc")
    other.fit(X, LABELS, freeze=[name for name in other.params if not name.startswith("fc/")])
    assert are_equal(net.params, other.params)
