"""What is refused, each with its own message, and that no damage ends in anything but a refusal."""

import random
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
import tf_keras as k

from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import chain
from tests.support.saved_models import randomized, saved_with_metadata
from tests.support.tutorials import classes_for
from translator import TranslationError, translate
from translator.common import limits
from translator.common.protos import message_class

X = normal((2, 3, 4, 2))
SHARD = "variables/variables.data-00000-of-00001"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    block = classes_for(k).ConvBlock(2, name="block")
    model = randomized(chain(k, X.shape[1:], block, k.layers.Reshape((3, 8)), k.layers.GRU(2, name="reader")), [X])
    return Path(saved_with_metadata(model, str(tmp_path_factory.mktemp("original") / "saved"))), model(X)


@pytest.fixture
def folder(original):
    return shutil.copytree(original[0], Path("saved"))


def save_functions(**functions):
    module = tf.Module()
    module.count = tf.Variable(0.0)
    spec = tf.TensorSpec((None, 3), name="x")
    traces = {
        name: tf.function(lambda x, f=f: f(module, x)).get_concrete_function(spec) for name, f in functions.items()
    }
    tf.saved_model.save(module, "saved", traces)
    return "saved"


@pytest.mark.parametrize("path", ["saved", "saved/saved_model.pb", "saved/keras_metadata.pb"])
def test_the_folder_or_a_file_in_it_names_the_model(original, folder, path):
    assert_close(translated(path).predict(X), original[1])


@pytest.mark.parametrize("content", [b"\xff\xfe junk", None], ids=["junk", "a copy of the graph"])
def test_unusable_metadata_leaves_the_trace(original, folder, content):
    (folder / "keras_metadata.pb").write_bytes(content or (folder / "saved_model.pb").read_bytes())
    assert_names(translate(folder, "a").warnings[0], "keras_metadata.pb", "not used")
    assert_close(translated(folder).predict(X), original[1])


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (SHARD, None, [SHARD, "missing"]),
        ("variables/variables.index", None, ["variables.index", "missing"]),
        ("saved_model.pb", None, ["saved_model.pb", "missing"]),
        (SHARD, lambda data: data[:20] + bytes([data[20] ^ 1]) + data[21:], ["checksum"]),
        (SHARD, lambda data: LFS_POINTER, [SHARD, "LFS"]),
        ("saved_model.pb", lambda data: LFS_POINTER, ["saved_model.pb", "LFS"]),
        ("keras_metadata.pb", lambda data: LFS_POINTER, ["keras_metadata.pb", "LFS"]),
        ("saved_model.pb", lambda data: data[: len(data) // 2], ["saved_model.pb", "truncated"]),
    ],
)
def test_a_missing_or_damaged_file_is_named(folder, name, change, words):
    path = folder / name
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    assert_names(refusal(folder), *words)


def test_no_link_leads_out_of_the_folder(original, folder):
    (folder / SHARD).unlink()
    (folder / SHARD).symlink_to(original[0] / SHARD)
    assert_names(refusal(folder), SHARD, "leads out")


def test_the_variables_of_another_model_are_refused(folder):
    shutil.move(folder / "saved_model.pb", "graph.pb")
    save_functions(serving_default=lambda module, x: x * module.count)
    shutil.move("graph.pb", folder / "saved_model.pb")
    assert_names(refusal(folder), "variables/", "another model")


def test_tensorflow_1_graphs_are_named():
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder("float32", (None, 2))
        tf.compat.v1.saved_model.simple_save(session, "old", {"x": x}, {"y": x * 2})
    Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert_names(refusal("old"), "TensorFlow 1 graph", "model.h5")
    assert_names(refusal("frozen.pb"), "frozen graph of TensorFlow 1")


def test_signatures_are_chosen_by_name():
    save_functions(double=lambda module, x: {"b": x * 2, "a": x + 1}, square=lambda module, x: x * x)
    assert_names(refusal("saved"), "serving_default", "--signature", "double", "square")
    net = translated("saved", signature="double")
    assert (list(net.inputs), list(net.outputs)) == (["x"], ["a", "b"])
    assert_close(net.predict(X[0, :, :3, 0])[1], 2 * X[0, :, :3, 0])


def scoped(name, function, x):
    with tf.name_scope(name):
        return function(x)


def test_unknown_ops_are_refused_with_their_layers_all_at_once():
    def function(module, x):
        tf.io.write_file("written", "by the model")
        y = scoped("first", tf.math.lgamma, x)
        return scoped("second", lambda y: tf.math.digamma(tf.numpy_function(abs, [y], "float32")), y)

    message = refusal(save_functions(serving_default=function))
    assert_names(message, "2 layers", "'first'", "Lgamma", "'second'", "PyFunc", "Digamma", "--outputs")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda module, x: (module.count.assign_add(1.0), x * module.count)[1], ["changes a variable"]),
        (lambda module, x: tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: -x), ["tf.cond", "input's values"]),
        (lambda module, x: tf.while_loop(lambda y: True, lambda y: [y], [x])[0], ["1,000 steps"]),
        (lambda module, x: x + tf.reduce_sum(tf.fill([2**20, 2**20], 1.0)), ["limit"]),
    ],
    ids=["state", "branch", "endless loop", "huge constant"],
)
def test_what_a_pure_script_cannot_do_is_refused(function, words):
    assert_names(refusal(save_functions(serving_default=function)), *words)


def edit_graph(folder, change):
    message = message_class("tensorflow", "SavedModel").FromString((folder / "saved_model.pb").read_bytes())
    change(message.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())


def test_a_function_that_calls_itself_is_refused(folder):
    def change(graph):
        for function in graph.graph_def.library.function:
            call = function.node_def.add(name="again", op="PartitionedCall")
            call.input.extend(argument.name for argument in function.signature.input_arg)
            call.attr["f"].func.name = function.signature.name

    edit_graph(folder, change)
    assert_names(refusal(folder), f"{limits.NESTING} deep")


def damage(message, draw):
    """Change one value somewhere in a message, or remove it."""
    field, value = draw.choice(message.ListFields())
    if hasattr(value, "keys"):
        key = draw.choice(sorted(value))
        is_leaf = not hasattr(value[key], "ListFields") or not value[key].ListFields() or draw.random() < 0.2
        return value.pop(key) if is_leaf else damage(value[key], draw)
    if hasattr(value, "append"):
        index = draw.randrange(len(value))
        if hasattr(value[index], "ListFields") and value[index].ListFields() and draw.random() < 0.9:
            return damage(value[index], draw)
        return value.pop(index)
    if hasattr(value, "ListFields"):
        return damage(value, draw) if value.ListFields() else message.ClearField(field.name)
    others = {int: [0, 1, -1, 7, 2**31 - 1], float: [0.0, -1.0, float("nan")], bool: [False], bytes: [b"", b"\xff" * 8]}
    return setattr(message, field.name, draw.choice(others.get(type(value), ["", "Mul", "While", "Reshape", "a:b:9"])))


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 600), marks=pytest.mark.slow)], ids=str)
def test_seeded_damage_is_translated_or_refused(original, folder, seeds):
    refused = 0
    for seed in seeds:
        draw = random.Random(seed)

        def change(graph, draw=draw):
            for function in graph.graph_def.library.function if draw.random() < 0.8 else ():
                damage(draw.choice([function, *function.node_def]), draw)
            damage(graph.object_graph_def, draw)

        shutil.copy(original[0] / "saved_model.pb", folder)
        edit_graph(folder, change)
        try:
            translate(folder, "out", force=True, signature=draw.choice([None, "serving_default"]))
        except TranslationError:
            refused += 1
    assert 0 < refused < len(seeds)
