"""`nn2dml sync`: what it writes, what it keeps, and what it refuses."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.editing import ACTIVATION, FIT, TANH, X, Y, edit, residual_net, settled, small_folder, with_numpy
from tests.support.finite_differences import assert_gradients
from tests.support.training import classifier, dense
from translator import TranslationError, sync, translate
from translator.cli import nn2dml

RELEASED = Path(__file__).parents[1] / "released"
IMAGES = normal((3, 3, 6, 6))


def contents(folder="out"):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_right_gradients(x=X, training=False):
    return assert_gradients(runpy.run_path("out/model.py"), nnlib.load("out").params, [x], training, directions=1)


def insert(*lines):
    """Put lines behind the activation, and let the next layer read `t.extra`."""
    text = "".join(f"    {line}\n" for line in lines)
    edit((ACTIVATION, ACTIVATION + text), ('nn.dense(t.act, p["scores', 'nn.dense(t.extra, p["scores'))


def refusal(**options):
    before = contents()
    with pytest.raises(TranslationError) as caught:
        sync("out", **options)
    assert contents() == before
    return str(caught.value)


@pytest.mark.parametrize("build", [small_folder, lambda target: translate(residual_net(), "out", target=target)])
def test_without_an_edit_the_script_and_the_weights_stay(build):
    build(target="all")
    before = contents()
    sync("out")
    after = contents()
    assert after.keys() == before.keys()
    assert [name for name in before if not name.endswith((".dml", ".json")) and before[name] != after[name]] == []


@pytest.mark.parametrize(
    ("twin", "change"), [({"activation": "TanH"}, TANH), ({"last": "TanH"}, ("sigmoid(t.scores)", "tanh(t.scores)"))]
)
def test_it_gives_the_folder_of_a_source_with_that_edit(twin, change):
    small_folder(target="all")
    edit(change)
    result = CliRunner().invoke(nn2dml, ["sync", "out", "--explain"], catch_exceptions=False)
    assert_names(result.output, "Synced out", "y (N, 3)", "Rewrites in model.py")
    small_folder(output="twin", target="all", **twin)
    ours, theirs = contents(), contents("twin")
    assert [name for name in theirs if ours[name] != theirs[name] and name != "model.json"] == []
    assert nnlib.load("out").fit(X, Y, **FIT) == nnlib.load("twin").fit(X, Y, **FIT)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_it_keeps_the_users_text(newline, mark):
    small_folder()
    own = 'SLOPE = 0.1  # Größe\n\n\ndef report(net):\n    return  "kept"\n\n\n# About backward.\ndef backward('
    edit(("nn.sigmoid(t.hidden)", "nn.relu(t.hidden, slope=SLOPE)  # mine"), ("def backward(", own))
    script = Path("out/model.py")
    before = mark + script.read_text().replace("\n", newline)
    script.write_bytes(before.encode())
    sync("out")
    old, new = "nn.sigmoid_backward(dx, t.act)", "nn.relu_backward(dx, t.hidden, slope=0.1)"
    assert script.read_bytes().decode() == before.replace(old, new)
    assert not Path("out/backup").exists()


@pytest.mark.parametrize(
    ("lines", "fresh", "shapes"),
    [
        (['t.extra = nn.dense(t.act, p["extra/kernel"], p["extra/bias"])'], {}, {"kernel": (5, 5), "bias": (5,)}),
        (['t.extra = nn.tanh(nn.dense(nn.elu(t.act), p["extra/kernel"]))'], {}, {"kernel": (5, 5)}),
        (['t.extra = nn.dense(t.act, p["extra/kernel"])'], {"extra": 7, "scores": None}, {"kernel": (7, 5)}),
        (['t.extra = nn.layer_norm(t.act, p["extra/g"], p["extra/b"])'], {}, {"g": (5,), "b": (5,)}),
        (['t.extra = t.act * p["extra/gain"] + t.hidden'], {"extra/gain": [5]}, {"gain": (5,)}),
        (["t.extra, t.mask = nn.dropout(t.act, rate=0.3, training=training, rng=rng)"], {}, {}),
        (
            [
                "t.extra, t.stats = nn.batch_norm(",
                '    t.act, p["extra/mean"], p["extra/variance"], p["extra/gamma"], momentum=0.5,',
                '    training=training and "extra" not in frozen,',
                ")",
            ],
            {},
            {"mean": (5,), "variance": (5,), "gamma": (5,)},
        ),
    ],
)
def test_a_new_layer_starts_afresh_and_trains(lines, fresh, shapes):
    small_folder(target="all")
    old = dict(nnlib.load("out").params)
    insert(*lines)
    summary = sync("out", fresh=fresh).summary
    net = nnlib.load("out")
    start = dict(net.params)
    assert {name[6:]: value.shape for name, value in start.items() if name not in old} == shapes
    assert_names(summary, *(f"extra/{role}" for role in shapes))
    assert np.array_equal(start["hidden/kernel"], old["hidden/kernel"])
    for training in False, True:
        assert_right_gradients(training=training)
    net.fit(X, Y, **FIT)
    assert [name for name in start if np.array_equal(net.params[name], start[name])] == []


def test_numbers_may_stand_on_either_side():
    small_folder()
    with_numpy(("nn.sigmoid(t.hidden)", "np.float32(2) * (np.sqrt(2) - 3 / t.sum) / np.float32(4)"))
    edit(("    t.act =", "    t.sum = 1 + nn.exp(-t.hidden)\n    t.act ="))
    sync("out")
    assert_right_gradients()


def test_a_block_is_edited_once_and_called_once_more():
    settled(translated(residual_net(strides={2: 2})))
    last = '    h = res_block(p, t, h, "res4", training, frozen)'
    edit(("nn.relu(", "nn.tanh("), (last, f"{last}\n{last.replace('res4', 'res5')}"))
    sync("out")
    net, twin = nnlib.load("out"), translated(residual_net(5, "TanH", {2: 2}), "twin")
    assert net.params.keys() == twin.params.keys()
    for name, value in net.params.items():
        twin.params[name] = value
    assert Path("out/model.py").read_text().count("_backward(p, t, g, dout") == 1
    assert net.fit(IMAGES, Y[:3], **FIT) == twin.fit(IMAGES, Y[:3], **FIT)
    assert np.array_equal(net.predict(IMAGES), twin.predict(IMAGES))


OWN_BLOCK = """
def gate(p, t, x, name, closed=False):
    t[f"{name}.sum"] = nn.dense(x, p["shared/kernel"], p[f"{name}/bias"])
    t[name] = nn.sigmoid(t[f"{name}.sum"]) * x
    return nn.stop_gradient(t[name]) * 0 + x if closed else t[name]


def forward("""


def test_a_users_own_function_gets_its_backward_beside_it():
    small_folder()
    edit(("\ndef forward(", OWN_BLOCK))
    insert("x = t.act", "for i in range(3):", '    x = gate(p, t, x, f"gate{i}")', 't.extra = gate(p, t, x, "z", True)')
    sync("out")
    names = [name for name in runpy.run_path("out/model.py") if name.startswith("gate") or name == "forward"]
    assert names == ["gate", "gate_backward", "gate_backward_2", "forward"]
    assert "shared/kernel" in assert_right_gradients()

    edit(("range(3)", "range(0)"), ('gate(p, t, x, "z", True)', "x"))
    assert_names(sync("out").summary, "dropped shared/kernel")
    assert "gate_backward" not in Path("out/model.py").read_text()
    assert "shared/kernel" in load_file("out/backup/1/weights.safetensors")
    assert_right_gradients()


def test_a_layer_that_is_only_bypassed_keeps_its_parameters():
    small_folder(target="all")
    start = dict(nnlib.load("out").params)
    edit(("[t.y]", "[t.act]"))
    net = nnlib.load(sync("out"))
    net.fit(X, np.zeros((6, 5)), **FIT)
    net.save()
    assert [name for name in start if np.array_equal(net.params[name], start[name])] == ["scores/bias", "scores/kernel"]
    edit(("[t.act]", "[t.y]"))
    sync("out")
    assert assert_right_gradients().keys() == start.keys()


def test_a_further_output_is_named_as_in_t():
    small_folder()
    edit(("[t.y]", "[t.act, t.y]"))
    net = nnlib.load(sync("out"))
    assert net.outputs == {"act": (None, 5), "y": (None, 3)}
    assert_right_gradients()
    act, y = net.predict(X)
    loss = net.fit(X, [act * 0, Y], **FIT)["loss"][0]
    assert loss == pytest.approx(np.mean(act**2) + np.mean((y - Y) ** 2))


def test_an_auxiliary_head_follows_the_one_forward():
    def build(activation, output):
        side = dense("side", "h", 3), layer("SoftmaxWithLoss", "loss_weight: 0.3", "side label", "side_loss")
        text = Path(classifier(*side)).read_text().replace("TanH", activation)
        return translated(net_file(text), output, outputs=())

    build("TanH", "out")
    assert Path("out/model.py").read_text().count("nn.tanh(") == 1
    edit(("nn.tanh(", "nn.sigmoid("))
    options = {"optimizer": "sgd", "epochs": 2, "verbose": False}
    x, labels = X[:5], np.arange(5) % 3
    got = nnlib.load(sync("out")).fit(x, labels, **options)
    assert got == build("Sigmoid", "twin").fit(x, labels, **options)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["t.extra = np.tanh(t.act)"], ["line 23", "NumPy", "by hand"]),
        (["t.extra = t.act[:, ::-1]"], ["line 23", "indexes"]),
        (["t.extra = nn.tanh(t.act"], ["line 23", "never closed"]),
        (["t.extra = nn.tahn(t.act)"], ["line 23", "module 'nnlib' has no attribute 'tahn'"]),
        (["t.extra = nn.tanh(t.akt)"], ["line 23", "`t` has no 'akt'"]),
        (["t.extra = nn.scale(t.act)"], ["line 23", "scale lacks its factor"]),
        (["t.extra = nn.relu(t.act, slop=1)"], ["line 23", "slop"]),
        (["t.extra = nn.concat(t.act, t.act)"], ["line 24", "takes 5 features", "--fresh"]),
        (['t.extra = t.act + p["new"]'], ["line 23", "--fresh new="]),
        (["t.extra, _ = nn.dropout(t.act, rate=0.5, training=training, rng=rng)"], ["line 23", "mask", "in `t`"]),
        (["t.extra = nn.tanh(t.act) if training else t.act"], ["line 23", "differs in training"]),
        (["t.extra = t.act * float(np.random.rand())"], ["line 23", "differs"]),
        (['t.extra, t.s = nn.batch_norm(t.act, p["n/m"], p["n/v"], training=training)'], ["'n' not in frozen"]),
    ],
)
def test_a_refusal_names_the_line_and_changes_nothing(lines, words):
    small_folder(target="all")
    with_numpy()
    insert(*lines)
    assert_names(refusal(), "out/model.py", *words)


def test_other_refusals():
    small_folder()
    assert_names(refusal(fresh=["hiden"]), "'hiden'")
    assert_names(refusal(fresh={"hidden": 0}), "positive")
    edit(("nn.Training()", 'nn.Training(frozen=["gone"])'))
    assert_names(refusal(), "TRAINING", "'gone'")
    Path("out/model.py").write_text(re.sub(r"\bnn\b", "lib", Path("out/model.py").read_text()))
    assert_names(refusal(), "import nnlib as nn")
    shutil.rmtree("out")
    shutil.copytree(RELEASED / "format_1/keras", "out")
    assert_names(refusal(), "earlier version", "load_weights")
    for arguments, status in (["sync", "nowhere"], 1), (["sync", "out", "--fresh", "a=b"], 2):
        assert CliRunner().invoke(nn2dml, arguments, catch_exceptions=False).exit_code == status


def test_it_keeps_a_copy_of_the_edits_that_it_overwrites():
    small_folder(target="all")
    edit(TANH, ("    g = {}\n", "    g = {}  # mine\n"))
    edit(("format = ", "# mine\nformat = "), path="out/dml/predict.dml")
    Path("out/dml/own.dml").write_text("print(1)")
    before = contents()
    assert_names(sync("out").summary, "out/backup/1/model.py", "out/backup/1/dml/predict.dml")
    assert contents("out/backup/1") == {name: before[name] for name in ("model.py", "dml/predict.dml")}
    assert contents()["dml/own.dml"] == b"print(1)"


@pytest.mark.parametrize("synced", [False, True])
def test_force_keeps_a_copy_of_an_edited_script(synced):
    small_folder(target="all")
    small_folder(target="all", last="TanH")
    assert not Path("out/backup").exists()
    edit(TANH)
    if synced:
        sync("out")
    edited = contents()["model.py"]
    assert_names(small_folder(target="all").summary, "out/backup/1/model.py")
    assert contents("out/backup") == {"1/model.py": edited}


def test_saving_an_earlier_net_keeps_a_copy_of_an_edited_script():
    net = nnlib.load(small_folder())
    edit(TANH)
    sync("out")
    edited = contents()["model.py"]
    with pytest.warns(UserWarning, match="backup/1/model.py"):
        net.save("out")
    assert contents("out/backup") == {"1/model.py": edited}


def test_a_new_convolution_keeps_its_inputs_shape_unless_told_otherwise():
    translated(net_file(data("x", 1, 3, 6, 6), layer("TanH")))
    edit(("nn.tanh(t.x)", 'nn.conv(t.x, p["c/kernel"], p["c/bias"], padding="same")'))
    assert nnlib.load(sync("out")).params["c/kernel"].shape == (3, 3, 3, 3)
    CliRunner().invoke(nn2dml, ["sync", "out/model.py", "--fresh", "c=8,5,1"], catch_exceptions=False)
    net = nnlib.load("out")
    assert (net.params["c/kernel"].shape, net.outputs) == ((8, 3, 5, 1), {"y": (None, 8, 6, 6)})
    assert_close(net.predict(IMAGES), nnlib.conv(IMAGES, net.params["c/kernel"], padding=(2, 0)))
