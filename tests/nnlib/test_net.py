"""Loading, checking, batching and saving."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal, translated
from tests.support.keras_oracle import chain, keras, saved

X = normal((2, 3, 5, 6))
CONV = layer("Convolution", 'convolution_param { num_output: 4 kernel_size: 2 weight_filler { type: "msra" } }')


@pytest.fixture
def net():
    return translated(net_file(data("x", *X.shape), CONV))


def test_shapes(net):
    assert (net.inputs, net.outputs) == ({"x": (None, 3, 5, 6)}, {"y": (None, 4, 4, 5)})


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, np.asfortranarray, np.uint8, np.float64, lambda x: x.astype(">f4")]
)
def test_any_real_array_is_taken(net, convert):
    x = abs(100 * X).round().clip(0, 255)
    assert_close(net.predict(convert(x)), net.predict(x), 1e-6)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (np.moveaxis(X, 1, -1), r"\(N, 3, 5, 6\), not \(2, 5, 6, 3\): its channels come last"),
        (X[0], "batch axis is missing"),
        (X[:, :2], r"must have shape \(N, 3, 5, 6\), not \(2, 2, 5, 6\)$"),
        (X[:0], "empty"),
        (X.astype(complex), "real numbers"),
        ("photo.png", "real numbers"),
    ],
)
def test_wrong_input(net, x, words):
    with pytest.raises(ValueError, match=words):
        net.predict(x)


def test_swapped_channels_are_noticed_where_they_would_fit():
    net = translated(net_file(data("x", 1, 3, 3, 6), CONV))
    with pytest.raises(ValueError, match="channels come last"):
        net.predict(normal((1, 3, 6, 3)))


def test_wrong_input_for_channels_last():
    net = translated(saved(chain(keras, (None, None, 1), keras.layers.Conv2D(2, 3))))
    for shape, words in [((2, 1, 8, 9), "channels come first"), ((2, 8, 9), "channel axis"), ((2, 2, 9, 1), "not fit")]:
        with pytest.raises(ValueError, match=words):
            net.predict(normal(shape))


def test_wrong_number_of_inputs_or_samples():
    net = translated(net_file(data("a", 1, 2), data("b", 1, 2), layer("Eltwise", "", "a b")))
    with pytest.raises(ValueError, match=r"\['a', 'b'\], but got 1"):
        net.predict(normal((3, 2)))
    with pytest.raises(ValueError, match="equally many"):
        net.predict(normal((3, 2)), normal((1, 2)))


def test_wrong_arguments_to_gradients(net):
    y = net.predict(X)
    with pytest.raises(TypeError, match="two lists"):
        net.gradients(X, y)
    with pytest.raises(ValueError, match=r"shape \(2, 4, 4, 5\), not \(1, 4, 4, 5\)"):
        net.gradients([X], [y[:1]])


@pytest.mark.parametrize(
    ("text", "sizes"),
    [(layer("TanH"), [1, 2, 2]), (layer("BatchNorm", "batch_norm_param { use_global_stats: false }"), [5])],
)
def test_predict_splits_a_batch_only_where_samples_are_independent(text, sizes, monkeypatch, capsys):
    x = normal((5, 4))
    whole = translated(net_file(data("x", 1, 4), text))
    expected = whole.predict(x)
    script = Path("out/model.py")
    script.write_text(script.read_text().replace("    return nn.predict(", "    print(len(x))\n    return nn.predict("))
    monkeypatch.setattr(nnlib.engines.cpu.device, "_MOST_BUDGET", 2 * 4)
    edited = nnlib.load("out")
    edited.predict(x)  # the first call also tries the edited `predict` on a few samples
    capsys.readouterr()
    assert_close(edited.predict(x), expected, 1e-6)
    assert list(map(int, capsys.readouterr().out.split())) == sizes


def test_results_share_no_memory():
    net = translated(
        net_file(data("a", 1, 2), data("b", 1, 2), layer("Eltwise", "", "a b"), layer("Flatten", "", "a", "z"))
    )
    x = normal((3, 2))
    dy = normal((3, 2), 1)
    arrays = [x, dy, *net.predict(x, x), *net.gradients([x, x], [dy, dy])[0]]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_dropout_is_seeded():
    net = translated(net_file(data("x", 1, 100), layer("Dropout")))
    ones = np.ones((1, 100))
    a, b, c = (net.gradients([ones], [ones], training=True, seed=seed)[0][0] for seed in (1, 1, 2))
    assert (np.array_equal(a, b), np.array_equal(a, c), set(a.flat)) == (True, False, {0, 2})


def test_params_are_read_only_and_assignable(net):
    before = net.predict(X)
    with pytest.raises(ValueError, match="read-only"):
        net.params["y/bias"][0] = 1
    with pytest.raises(ValueError, match=r"\(4,\), not \(5,\)"):
        net.params["y/bias"] = np.ones(5)
    with pytest.raises(KeyError, match="y/bias"):
        net.params["y/bais"] = np.ones(4)
    mine = np.ones(4, "float32")
    net.params["y/bias"] = mine
    mine[:] = 7
    assert_close(net.predict(X), before + 1)


def test_save(net):
    original = net.predict(X)
    net.params["y/kernel"] = np.asfortranarray(normal((4, 3, 2, 2)))
    for _ in range(2):
        net.save("deep/copy")
    assert_close(nnlib.load("deep/copy").predict(X), net.predict(X), 0)
    assert_close(nnlib.load("out").predict(X), original, 0)
    net.save()
    assert_close(nnlib.load("out").predict(X), net.predict(X), 0)
    assert {path.name for path in Path("out").iterdir()} == {path.name for path in Path("deep/copy").iterdir()}
    with pytest.raises(FileExistsError):
        net.save("deep")


def test_a_failed_save_keeps_the_old_weights(net, monkeypatch):
    def fail(arrays, path, metadata):
        Path(path).write_bytes(b"half")
        raise OSError("disk full")

    before = {path: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}
    monkeypatch.setattr("safetensors.numpy.save_file", fail)
    with pytest.raises(OSError, match="disk full"):
        net.save()
    assert {path: path.read_bytes() for path in Path("out").iterdir() if path.is_file()} == before


def test_editing_the_script_changes_what_runs():
    translated(net_file(data("x", 1, 4), layer("TanH")))
    script = Path("out/model.py")
    script.write_text(script.read_text().replace("nn.tanh(", "nn.relu("))
    assert nnlib.load("out").predict([[-1, 0, 1, 2]]).tolist() == [[0, 0, 1, 2]]


def test_a_moved_folder_runs_without_the_translator(net):
    shutil.move("out", "else where")
    code = "import sys, nnlib; nnlib.load('else where').predict([[[[1.] * 6] * 5] * 3]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"translator", "h5py", "jinja2", "google.protobuf", "scipy"}.intersection(modules)


def test_folders_that_cannot_be_loaded(net):
    with pytest.raises(FileNotFoundError, match=r"model\.json"):
        nnlib.load(".")
    with pytest.raises(ValueError, match="no engine 'tpu'"):
        nnlib.load("out", engine="tpu")
    Path("out/weights.safetensors").write_bytes(b"half")
    with pytest.raises(ValueError, match="damaged"):
        nnlib.load("out")
    Path("out/model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="upgrade"):
        nnlib.load("out")


@pytest.mark.parametrize("density", [0, 0.005, 0.5])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse.csc_array])
def test_sparse_input(form, density):
    fillers = 'weight_filler { type: "msra" } bias_filler { value: 1 }'
    net = translated(
        net_file(
            data("x", *X.shape), layer("Convolution", f"convolution_param {{ num_output: 4 kernel_size: 2 {fillers} }}")
        )
    )
    x = form(sparse.random_array((20, 90), density=density, rng=0))
    assert_close(net.predict(x), net.predict(x.toarray().reshape(20, 3, 5, 6)), 1e-6)
    with pytest.raises(ValueError, match=r"89 columns.*\(N, 3, 5, 6\)"):
        net.predict(form(x.tocsr()[:, 1:]))


def test_sparse_input_is_dense_a_batch_at_a_time_and_empty_rows_run_once(monkeypatch):
    net = translated(
        net_file(
            data("x", 1, 2**21),
            layer("TanH"),
            layer("InnerProduct", "inner_product_param { num_output: 1 }", "y", "z"),
        )
    )
    seen = []
    monkeypatch.setattr(nnlib, "tanh", lambda x: seen.append(len(x)) or np.tanh(x))
    assert len(net.predict(sparse.eye_array(12, 2**21, k=-3))) == 12
    assert sum(seen) == 9 + 1
    assert max(seen) <= 4
