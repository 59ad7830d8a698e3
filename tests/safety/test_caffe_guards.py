"""What a stranger's Caffe files must not do: run code, reach other files, or take the machine's memory."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from nnlib.storage.folder import MEANS
from tests.support.caffe_oracle import data, hdf5_weights, layer, mean_file, net_file, v0, weights_file
from tests.support.compare import assert_names, normal, refusal
from tests.support.memory import call_allocating_less_than
from translator import plugin, translate
from translator.caffe.files import schema
from translator.common import limits

INPUT = data("x", 1, 3)
DENSE = layer("InnerProduct", "inner_product_param { num_output: 2 bias_term: false }")
SECRET = normal((2, 3))
RULES = " base_lr: 0.1 lr_policy: 'fixed'"


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """A folder beside the working directory, and so outside it."""
    for name in "work", "elsewhere":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "elsewhere"


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are opened through Path."""
    names = []
    original = Path.open

    def open_and_record(path, *args, **options):
        names.append(path.resolve().name)
        return original(path, *args, **options)

    monkeypatch.setattr(Path, "open", open_and_record)
    return names


def test_a_python_layer_s_module_is_never_imported(monkeypatch):
    Path("strangers_layer.py").write_text("open('marker', 'w').close()\nclass Own: pass\n")
    monkeypatch.syspath_prepend(Path.cwd())
    code = "python_param { module: 'strangers_layer' layer: 'Own' param_str: 'open(\\'marker\\', \\'w\\')' }"
    path = net_file(INPUT, layer("Python", code))
    assert "never run" in refusal(path)
    translate(path, target="python", plugins=plugin("Own")(lambda layer, x: 2 * x))
    assert "strangers_layer" not in sys.modules
    assert not Path("marker").exists()


def test_a_layer_s_type_is_only_looked_up(monkeypatch):
    Path("strangers_type.py").write_text("open('marker', 'w').close()\n")
    monkeypatch.syspath_prepend(Path.cwd())
    assert "not supported" in refusal(net_file(INPUT, layer("strangers_type.Layer")))
    assert not Path("marker").exists()


@pytest.mark.parametrize("kind", ["pickle", "npz"])
def test_pickled_weights_are_not_unpickled(kind):
    class Marker:
        def __reduce__(self):
            return open, ("marker", "w")

    with Path("weights").open("wb") as file:
        if kind == "pickle":
            np.array([Marker()]).dump(file)
        else:
            np.savez(file, y=np.array([Marker()]))
    assert "no .caffemodel" in refusal(net_file(INPUT, DENSE), weights="weights")
    assert not Path("marker").exists()


def virtual(file, name):
    layout = h5py.VirtualLayout(SECRET.shape, "float32")
    layout[:] = h5py.VirtualSource("other.h5", "data/y/0", SECRET.shape)
    file.create_virtual_dataset(name, layout)


def external(file, name):
    file[name] = h5py.ExternalLink("other.h5", name)


def soft(file, name):
    file["door"] = h5py.ExternalLink("other.h5", "/")
    file[name] = h5py.SoftLink(f"/door/{name}")


def stored_outside(file, name):
    file.create_dataset(name, SECRET.shape, "float32", external=[("other.raw", 0, SECRET.nbytes)])


@pytest.mark.parametrize(
    ("write", "name"),
    [(write, name) for write in (external, soft) for name in ("data", "data/y", "data/y/0")]
    + [(virtual, "data/y/0"), (stored_outside, "data/y/0")],
)
def test_hdf5_weights_reach_no_other_file(write, name, monkeypatch):
    hdf5_weights({"y": [SECRET]}, "other.h5")
    SECRET.tofile("other.raw")
    with h5py.File("net.caffemodel.h5", "w") as file:
        write(file, name)
    with h5py.File("net.caffemodel.h5") as file:
        np.testing.assert_array_equal(file["data/y/0"], SECRET)  # what a plain reader gets
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *_: pytest.fail("an array was read"))
    assert_names(refusal(net_file(INPUT, DENSE)), "net.caffemodel.h5", "never")


@pytest.mark.parametrize("way", ["absolute", "upwards", "from above", "link"])
def test_a_net_and_a_solver_reach_no_file_elsewhere(way, elsewhere, opened):
    def named(name):
        if way == "link":
            Path(name).symlink_to(elsewhere / name)
        folder = {"absolute": elsewhere, "upwards": "../elsewhere", "from above": "elsewhere", "link": "."}[way]
        return f"'{folder}/{name}'"

    mean_file(normal((3, 1, 1)), elsewhere / "mean")
    weights_file({"y": [SECRET]}, elsewhere / "weights")
    net_file("password", path=elsewhere / "notes.txt")
    opened.clear()
    net_file(layer("ImageData", f"transform_param {{ crop_size: 1 mean_file: {named('mean')} }}", "", "x"), DENSE)
    result = translate("net.prototxt", target="python")
    assert "lies outside" in result.summary
    assert not (result.folder / MEANS).exists()
    for fields in f"net: 'net.prototxt' weights: {named('weights')}", f"net: {named('notes.txt')}":
        assert "lies outside" in refusal(net_file(fields, RULES, path="solver.prototxt"))
    assert "net.prototxt" in opened
    assert {"mean", "weights", "notes.txt"}.isdisjoint(opened)


def test_a_solver_may_name_a_prototxt_elsewhere(elsewhere):
    path = net_file(INPUT, DENSE, path=elsewhere / "net.prototxt")
    assert translate(net_file(f"net: '{path}'", RULES, path="solver.prototxt"), target="python").warnings == ()


def test_a_pipe_or_a_folder_is_never_read(opened):
    """To open the pipe would wait for ever."""
    os.mkfifo("pipe")
    Path("folder").mkdir()
    path = net_file(INPUT, DENSE)
    for name in "pipe", "folder":
        for fields in "net: '{}'", "net: 'net.prototxt' test_net: '{}'", "net: 'net.prototxt' weights: '{}'":
            assert "no regular file" in refusal(net_file(fields.format(name), RULES, path="solver.prototxt"))
    for message in refusal("pipe", framework="caffe"), refusal(path, weights="pipe"), refusal(path, solver="pipe"):
        assert "pipe or a device" in message
    net_file(layer("ImageData", "transform_param { crop_size: 1 mean_file: 'pipe' }", "", "x"), DENSE)
    assert "--mean FILE" in translate(path, target="python").summary
    assert {"pipe", "folder"}.isdisjoint(opened)


def test_a_file_of_no_size_is_not_opened(opened):
    """The kernel's files state no size, and to read some of them waits for ever."""
    Path("nothing").touch()
    assert "empty" in refusal(net_file("net: 'nothing'", RULES, path="solver.prototxt"))
    assert "nothing" not in opened


def lean_refusal(path, **options):
    return call_allocating_less_than(30 * 2**20, lambda: refusal(path, **options))


def wide(count, units=2**14):
    settings = f"inner_product_param {{ num_output: {units} bias_term: false }}"
    return net_file(data("x", 1, units), *(layer("InnerProduct", settings, "x", "x", f"f{i}") for i in range(count)))


def test_the_budget_is_for_all_fillers_together_and_comes_before_any():
    assert_names(lean_refusal(wide(1, 2**16)), "'f0'", f"{limits.PARAMETER_VALUES:,}")
    assert_names(lean_refusal(wide(9)), "'f8'", f"{limits.PARAMETER_VALUES:,}")


def test_weights_that_declare_much_and_store_nothing():
    net = schema.new_message("NetParameter")
    with h5py.File("hollow.h5", "w") as file:
        for i in range(9):
            file.create_dataset(f"data/f{i}/0", (2**14, 2**14), "float32", chunks=True)
            net.layer.add(name=f"f{i}").blobs.add().shape.dim[:] = 2**14, 2**14
    Path("hollow.bin").write_bytes(net.SerializeToString())
    for weights, lack in {"hollow.h5": "no values", "hollow.bin": "holds 0"}.items():
        assert "the layer needs (3, 3)" in lean_refusal(wide(1, 3), weights=weights)
        assert_names(lean_refusal(wide(1), weights=weights), "f0/kernel", weights, lack)
        assert f"{limits.PARAMETER_VALUES:,}" in lean_refusal(wide(9), weights=weights)


def test_mean_images_count_towards_the_budget(monkeypatch):
    monkeypatch.setattr(limits, "PARAMETER_VALUES", 100)
    source = f"transform_param {{ mean_file: '{mean_file(normal((1, 6, 6)))}' }}"
    text = [layer("Data", source, "", name) for name in "abc"]
    assert_names(refusal(net_file(*text, layer("Eltwise", "", "a b c"))), "mean file", "108")


def reshape(dims):
    return layer("Reshape", f"reshape_param {{ shape {{ dim: {dims} }} }}")


MANY = limits.LAYERS + 1
BEYOND = {
    "bytes": (lambda: INPUT + DENSE + "#" * limits.PROTOTXT_BYTES, limits.PROTOTXT_BYTES),
    "string": (lambda: INPUT + layer("ReLU", name="\\n" * limits.PROTOTXT_STRING), limits.PROTOTXT_STRING),
    "nesting": (lambda: INPUT + layer("Warp", "a { " * limits.NESTING + "} " * limits.NESTING), limits.NESTING),
    "nesting in a solver": (lambda: RULES + " a <" * 3000, limits.NESTING),
    "layers": (lambda: layer("ReLU") * MANY, limits.LAYERS),
    "V0 layers": (lambda: v0("relu") * MANY, limits.LAYERS),
    "layers in a solver": (lambda: f"net_param {{ {layer('ReLU') * MANY} }}", limits.LAYERS),
    "inputs": (lambda: "input: 'x'\n" * MANY + DENSE, limits.LAYERS),
    "a list of inputs": (lambda: f"input: {['x'] * MANY}", limits.LAYERS),
    "axes of an input": (lambda: data("x", *[1] * (limits.AXES + 1)) + DENSE, limits.AXES),
    "axes of a Reshape": (lambda: INPUT + reshape([1] * 1000), limits.AXES),
    "axes that add up": (
        lambda: data("x", *[1] * 32) + layer("Embed", "embed_param { input_dim: 1 num_output: 1 }"),
        32,
    ),
    "values of an input": (lambda: data("x", 1, 2**20, 2**20) + layer("Split"), limits.TENSOR_VALUES),
    "values of a result": (
        lambda: data("x", 1, 99) + layer("Tile", "tile_param { tiles: 2000000000 }"),
        limits.TENSOR_VALUES,
    ),
    "boxes": (
        lambda: INPUT + layer("PriorBox", f"prior_box_param {{ {'min_size: 1 aspect_ratio: 2 ' * 99} }}", "x x"),
        limits.PRIOR_BOXES,
    ),
}


@pytest.mark.parametrize(("text", "limit"), BEYOND.values(), ids=BEYOND)
def test_text_beyond_a_limit(text, limit):
    assert_names(refusal(net_file(text())), "net.prototxt", "limit", f"{limit:,}")


def test_text_at_the_limits():
    depth = limits.NESTING - 1
    unused = layer("Warp", "a { " * depth + "} " * depth + f"note: '{'{' * limits.PROTOTXT_STRING}'", tops="z")
    translate(net_file(data("x", *[1] * limits.AXES), unused, layer("ReLU")), target="python", outputs=["y"])


def test_weights_beyond_a_limit():
    path = net_file(INPUT, DENSE)
    weights = Path("weights.caffemodel")
    assert f"limit is {limits.BLOBS}" in refusal(path, weights=weights_file({"y": [SECRET] * (limits.BLOBS + 1)}))
    assert f"limit is {limits.BLOBS}" in refusal(path, weights=hdf5_weights({"y": [0] * (limits.BLOBS + 1)}))
    assert f"limit is {limits.AXES}" in refusal(path, weights=weights_file({"y": [np.ones((1,) * (limits.AXES + 1))]}))
    weights.write_bytes(Path(weights_file({"": []})).read_bytes() * 2 * MANY)
    assert f"limit is {2 * limits.LAYERS:,}" in refusal(path, weights=weights)
    os.truncate(weights, limits.CAFFEMODEL_BYTES + 1)
    assert f"limit is {limits.CAFFEMODEL_BYTES:,}" in lean_refusal(path, weights=weights)
