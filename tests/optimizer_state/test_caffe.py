"""Going on from a .solverstate, against what Caffe itself did (see caffe/make.py)."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import nnlib
from tests.support.compare import assert_names, refusal, slow_after, translated
from tests.support.editing import edit
from tests.support.optimizer_state import assert_same_changes, snapshot_of, unpack_caffe_runs
from translator import TranslationError, translate
from translator.caffe.files import schema
from translator.cli import caffe2dml

CASES = [
    "hdf5",
    "adadelta",
    "earlier_steps",
    "sgd",
    "nesterov",
    "adagrad",
    "rmsprop",
    "adam",
    "multistep",
    "later_steps",
]


@pytest.fixture(autouse=True)
def batch(_in_scratch_folder):
    return unpack_caffe_runs()


def assert_goes_on(net, case, batch):
    start = dict(net.params)
    assert len(net.fit(*batch, shuffle=False)["loss"]) == 10  # what is left until max_iter
    assert_same_changes(net, start, translated("net.prototxt", "final", weights=f"{case}_final.caffemodel").params)


def edited_state(change, case="sgd"):
    state = schema.new_message("SolverState")
    state.ParseFromString(snapshot_of(case).read_bytes())
    change(state)
    Path("snapshots/edited.solverstate").write_bytes(state.SerializeToString())
    return "snapshots/edited.solverstate"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", slow_after(3, CASES))
def test_ten_more_steps(case, batch):
    assert_goes_on(translated(f"{case}.prototxt", solver_state=snapshot_of(case)), case, batch)


def test_the_command_finds_the_weights_beside_a_moved_state(batch):
    Path("snapshots").rename("moved")
    shutil.copy("adam_final.caffemodel", "net.caffemodel")  # which a net would otherwise take
    arguments = "net.prototxt --solver sgd.prototxt --solver-state moved/sgd_iter_5.solverstate -o out"
    result = CliRunner().invoke(caffe2dml, arguments)
    assert_names(result.output, "from sgd_iter_5.caffemodel", "goes on from step 5", "train.dml run by hand")
    assert_goes_on(nnlib.load("out"), "sgd", batch)


def test_the_history_follows_the_order_of_the_net_that_trained(batch):
    lines = Path("net.prototxt").read_text().splitlines(keepends=True)
    side = [line for line in lines if "'unread'" in line]
    Path("net.prototxt").write_text("".join([line for line in lines if line not in side] + side))
    assert_goes_on(translated("sgd.prototxt", solver_state=snapshot_of("sgd")), "sgd", batch)


def test_other_weights_and_a_finished_run_get_warnings():
    edit(("max_iter: 15", "max_iter: 5"), path="nesterov.prototxt")
    options = {"solver_state": snapshot_of("nesterov"), "weights": "sgd_final.caffemodel", "target": "python"}
    warnings = " ".join(translate("nesterov.prototxt", "out", **options).warnings)
    assert_names(warnings, "reached its max_iter of 5", "learning rate 0.", "saved with 'nesterov_iter_5.caffemodel'")


@pytest.mark.parametrize(
    ("model", "case", "words"),
    [
        ("net.prototxt", "sgd", ["which solver", "--solver"]),
        ("adam.prototxt", "sgd", ["17 blobs of history", "adam keeps 34"]),
        ("rmsprop.prototxt", "sgd", ["'conv/kernel'", "negative", "another optimizer's"]),
        ("adadelta.prototxt", "adam", ["'conv/kernel'", "negative"]),
    ],
)
def test_a_state_of_another_solver_is_refused(model, case, words):
    assert_names(refusal(model, solver_state=snapshot_of(case)), snapshot_of(case).name, *words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda state: state.history[0].shape.dim.append(2), ["has shape"]),
        (lambda state: state.history[0].data.pop(), ["holds 15 float values"]),
        (lambda state: state.history[0].data.__setitem__(0, np.nan), ["'conv/kernel'", "not finite"]),
        (lambda state: setattr(state, "iter", -1), ["iteration -1"]),
        (lambda state: setattr(state, "learned_net", b"lost.caffemodel"), ["'lost.caffemodel'", "--weights"]),
        (lambda state: state.ClearField("learned_net"), ["--weights"]),
    ],
)
def test_a_damaged_state_is_refused(change, words):
    assert_names(refusal("sgd.prototxt", solver_state=edited_state(change)), "edited.solverstate", *words)


def test_weights_that_lie_elsewhere_are_not_opened(tmp_path_factory):
    far = shutil.copy("sgd_final.caffemodel", tmp_path_factory.mktemp("far") / "far.caffemodel")
    state = edited_state(lambda state: setattr(state, "learned_net", os.fsencode(far)))
    assert_names(refusal("sgd.prototxt", solver_state=state), "lies outside", "--weights")


def test_other_files_and_options_are_refused():
    assert_names(refusal("sgd.prototxt", solver_state="sgd_final.caffemodel"), "Caffe weights, and no .solverstate")
    assert_names(refusal("sgd.prototxt", solver_state="missing"), "missing: cannot open")
    assert_names(refusal("sgd.prototxt", optimizer_state=True), "solver_state")
    assert_names(refusal("sgd.prototxt", solver_state=snapshot_of("sgd"), skip_weights=["scores"]), "--skip-weights")
    with h5py.File(snapshot_of("hdf5"), "r+") as file:
        file.move("history/3", "history/other")
    assert_names(refusal("hdf5.prototxt", solver_state=snapshot_of("hdf5")), "lacks 'history/3'")
    os.truncate(snapshot_of("sgd"), 2**31)
    assert_names(refusal("sgd.prototxt", solver_state=snapshot_of("sgd")), "2,147,483,648 bytes", "limit")


@pytest.mark.parametrize("case", slow_after(1, ["multistep", "hdf5"]))
def test_a_state_that_is_cut_short_is_refused(case):
    whole = snapshot_of(case).read_bytes()
    for length in range(1, len(whole), len(whole) // 12):
        Path("snapshots/cut").write_bytes(whole[:length])
        with pytest.raises(TranslationError, match="cut: "):
            translate(f"{case}.prototxt", "out", solver_state="snapshots/cut")
