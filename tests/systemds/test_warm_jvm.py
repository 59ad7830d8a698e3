"""A loaded net keeps its JVM: nothing of one call reaches the next, and nothing outlives the net or Python."""

import copy
import multiprocessing
import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nnlib
from nnlib.engines.systemds import install
from nnlib.storage import dml_files
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal
from tests.support.processes import PATIENCE_SECONDS, count_listening_sockets, find_jvms, wait_for
from translator import translate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are found through /proc")

SCRATCH = Path("a=b%20 scratch é\n")
X = normal((4, 3))
PRODUCT = layer("InnerProduct", "inner_product_param { num_output: 2 bias_term: false }", name="fc")


@pytest.fixture(autouse=True)
def _model(_in_scratch_folder):
    translate(net_file(data("x", 1, 3), PRODUCT), "out")
    SCRATCH.mkdir()


def load(seed=0):
    net = nnlib.load("out", "systemds", scratch=SCRATCH)
    net.params["fc/kernel"] = normal((2, 3), seed)
    return net


def assert_predicts(net, x=X):
    assert_close(net.predict(x), x @ net.params["fc/kernel"].T)


def assert_nothing_is_left(scratch=SCRATCH):
    assert list(scratch.iterdir()) == []
    assert find_jvms(scratch) == set()


def test_nets_share_a_jvm_and_each_call_gets_the_present_values():
    first, second = load(1), load(2)
    assert_nothing_is_left()
    assert_predicts(first)
    [jvm] = find_jvms(SCRATCH)
    assert_predicts(second)
    assert_predicts(first, 0 * X[:1])
    assert_predicts(first, normal((9, 3), 5))
    first.params["fc/kernel"] = normal((2, 3), 3)
    assert_predicts(first)
    first.fit(X, normal((4, 2)), loss="mse", optimizer="sgd")
    assert_predicts(first)
    assert_predicts(copy.deepcopy(second))
    assert find_jvms(SCRATCH) == {jvm}

    del first
    assert_predicts(second)
    assert find_jvms(SCRATCH) == {jvm}
    del second
    assert_nothing_is_left()


def test_the_weights_are_written_once_and_no_files_pile_up():
    def list_files():
        return {path: path.stat().st_mtime_ns for path in SCRATCH.rglob("*") if path.is_file() and path.stat().st_size}

    net = load()
    assert_predicts(net)
    files = list_files()
    assert_predicts(net)
    assert list_files() == files
    for seed in 1, 2:
        net.params["fc/kernel"] = normal((2, 3), seed)
        assert_predicts(net)
    assert len(list_files()) == len(files)


def test_no_other_user_can_reach_it():
    net = load()
    assert_predicts(net)
    [jvm] = find_jvms(SCRATCH)
    [folder] = SCRATCH.iterdir()
    assert count_listening_sockets(jvm) == 0
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_a_jvm_that_failed_or_is_gone_is_replaced():
    script = Path("out/dml/gradients.dml")
    script.write_text(script.read_text().replace('print("done")', 'stop("on purpose")'))
    net = load()
    with pytest.raises(nnlib.EngineError, match="on purpose"):
        net.gradients([X], [X[:, :2]])
    assert_nothing_is_left()
    assert_predicts(net)

    [jvm] = find_jvms(SCRATCH)
    os.kill(jvm, signal.SIGKILL)
    os.waitid(os.P_PID, jvm, os.WEXITED | os.WNOWAIT)
    assert_predicts(net)

    shutil.rmtree(next(SCRATCH.iterdir()))
    assert_predicts(net)


def test_threads_get_their_own_results():
    net = load()
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(assert_predicts, [net] * 6, [normal((rows, 3), rows) for rows in range(1, 7)]))
    assert len(find_jvms(SCRATCH)) <= 2


@pytest.mark.filterwarnings("ignore:.*fork.*deadlock")
def test_a_forked_process_neither_uses_nor_holds_the_jvm():
    forking = multiprocessing.get_context("fork")
    has_predicted, may_end = forking.Event(), forking.Event()
    nets = [load()]
    assert_predicts(nets[0])
    parents = find_jvms(SCRATCH)

    def predict_and_wait():
        assert_predicts(nets[0], 2 * X)
        has_predicted.set()
        may_end.wait()

    child = forking.Process(target=predict_and_wait, daemon=True)
    child.start()
    wait_for(lambda: has_predicted.is_set() or not child.is_alive())
    [childs] = find_jvms(SCRATCH) - parents
    assert_predicts(nets[0])
    nets.clear()
    assert find_jvms(SCRATCH) == {childs}
    may_end.set()
    child.join()
    wait_for(lambda: not any(SCRATCH.iterdir()))
    assert_nothing_is_left()


def test_a_jvm_that_cannot_start_leaves_nothing(monkeypatch):
    monkeypatch.setattr(install, "find_java", lambda: "uninstalled/java")
    with pytest.raises(FileNotFoundError, match="uninstalled"):
        load().predict(X)
    assert_nothing_is_left()


def test_weights_that_were_written_in_part_are_removed(monkeypatch):
    def fill_disk(folder, params, files):
        folder.mkdir()
        raise OSError("No space left on device")

    net = load()
    with monkeypatch.context() as patch:
        patch.setattr(dml_files, "write_weights", fill_disk)
        with pytest.raises(OSError, match="No space"):
            net.predict(X)
    assert list(SCRATCH.rglob(dml_files.WEIGHTS)) == []
    assert_predicts(net)


LOAD = f"import nnlib; net = nnlib.load('out', 'systemds', scratch={str(SCRATCH)!r})"
PROGRAMS = {
    "the C locale": f"{LOAD}; net.predict([[1, 2, 3]])",
    "an exit while a daemon thread trains": f"""
import atexit, time
atexit.register(time.sleep, 1)
{LOAD}
import glob, threading
arguments = dict(x=[[1, 2, 3]], y=[[1, 2]], epochs=10**6, loss="mse", optimizer="sgd", verbose=False)
threading.Thread(target=net.fit, kwargs=arguments, daemon=True).start()
while not glob.glob("*scratch*/*/job*/config.xml"):
    time.sleep(0.05)
""",
    "a net that is collected right after a fork": f"""
import gc, os
gc.disable()
os.register_at_fork(after_in_child=gc.collect)
{LOAD}
net.predict([[1, 2, 3]])
net.cycle = net
del net
if child := os.fork():
    os.waitpid(child, 0)
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_ends_quietly(name):
    Path("program.py").write_text(PROGRAMS[name], "utf-8")
    command = [sys.executable, "-W", "ignore", "program.py"]
    environment = os.environ | {"LC_ALL": "C"}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert_nothing_is_left()


def start_python(engine, scratch, afterwards):
    code = "import signal, nnlib; signal.signal(signal.SIGINT, signal.default_int_handler); "
    code += f"net = nnlib.load('out', {engine!r}, scratch={str(scratch)!r}); net.predict([[1, 2, 3]]); {afterwards}"
    return subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("afterwards", "status"), [("pass", 0), ("signal.raise_signal(signal.SIGKILL)", -signal.SIGKILL)]
)
def test_an_idle_jvm_goes_when_python_does(afterwards, status):
    assert start_python("systemds", SCRATCH, afterwards).wait() == status
    if status:
        wait_for(lambda: not any(SCRATCH.iterdir()))
    assert_nothing_is_left()


@pytest.mark.parametrize(
    ("engine", "ending"), [("systemds", signal.SIGINT), ("systemds", signal.SIGKILL), ("spark", signal.SIGINT)]
)
def test_a_run_that_is_cut_short_leaves_nothing(engine, ending):
    Path("out/dml/predict.dml").write_text("X = read($X)\nwrite(X, $Y)\ni = 0\nwhile (i >= 0) i = i + 1")
    scratch = Path("scratch")
    scratch.mkdir()
    with start_python(engine, scratch, "pass") as process:
        try:
            wait_for(lambda: any(scratch.glob("*/job*/Y.mtd")))
            assert len(find_jvms(scratch)) == 1
        finally:
            process.send_signal(ending)
    wait_for(lambda: not any(scratch.iterdir()))
    assert_nothing_is_left(scratch)
