"""What kill -9 leaves of a translation, and what the next command makes of that."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import nnlib
from nnlib.storage import folder
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.file_trees import read_tree
from translator import translate

# In folder n, the translation dies at its nth move or removal of a folder. The last one lives.
KILLED = """
import itertools, os, pathlib, shutil, signal, sys, translator.caffe.reader
def dying(function):
    def wrapped(*arguments, **options):
        global left
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **options)
    return wrapped
for left in itertools.count():
    shutil.copytree("start", place := str(left))
    if not os.fork():  # which spares each run the imports
        pathlib.Path.rename, shutil.rmtree = dying(pathlib.Path.rename), dying(shutil.rmtree)
        translator.translate("net.prototxt", f"{place}/out", force=True)
        os._exit(0)
    print(status := os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    if status != -signal.SIGKILL:
        break
"""


def killed_everywhere():
    """Return the folders, each a copy of start in which a translation died."""
    net_file(data("x", 1, 4), layer("TanH"))
    *deaths, last = map(int, subprocess.run([sys.executable, "-c", KILLED], capture_output=True).stdout.split())
    assert (set(deaths), last) == ({-signal.SIGKILL}, 0)
    return list(map(str, range(len(deaths))))


@pytest.mark.parametrize("start", ["start", "start/out"], ids=["missing", "empty"])
def test_the_same_command_works_and_clears_up(start):
    Path(start).mkdir(parents=True)
    places = killed_everywhere()
    translate("net.prototxt", "expected/out")
    for place in places:
        translate("net.prototxt", f"{place}/out", force=Path(place, "out/model.json").exists())
        assert read_tree(place) == read_tree("expected"), place


def test_a_killed_replacement_leaves_the_old_model_or_the_new_one():
    translate(net_file(data("x", 1, 2), layer("ReLU")), "start/out", target="python", report=True)
    Path("start/out/notes.txt").write_text("mine")
    places = killed_everywhere()
    shutil.copytree("start", "expected")
    translate("net.prototxt", "expected/out", force=True)
    for place in places:
        shutil.copytree(place, f"{place} loaded")
        is_old = nnlib.load(f"{place} loaded/out").inputs == {"x": (None, 2)}
        visible = {
            path: content for path, content in read_tree(f"{place} loaded").items() if ".nn2dml" not in str(path)
        }
        assert visible == read_tree("start" if is_old else "expected"), place
        translate("net.prototxt", f"{place}/out", force=True)
        assert read_tree(place) == read_tree("expected"), place


def test_a_scratch_folder_stays_only_while_it_is_in_use():
    net_file(data("x", 1, 4), layer("TanH"))
    Path(".nn2dml-a1b2_c3d/new").mkdir(parents=True)  # as an earlier version left it, without a lock
    with folder.scratch_folder(Path("busy")) as scratch:
        translate("net.prototxt", "out")
        assert scratch.is_dir()
    assert sorted(path.name for path in Path().iterdir()) == ["net.prototxt", "out"]
