"""`nn2dml export --like`: edited and released folders, the files that it may touch, and the command."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import nnlib
from tests.support.caffe_oracle import data, layer, net_file, opencv
from tests.support.compare import assert_close, assert_names, translated
from tests.support.editing import ACTIVATION, X, edit, small_folder, with_numpy
from tests.support.keras_oracle import chain, keras, saved
from tests.support.released import FOLDERS, copied
from tests.support.training import dense
from tests.support.write_back import perturb, refused
from translator import export, sync, translate
from translator.caffe.files.caffemodel import ProtoBlob
from translator.cli import nn2dml

EXAMPLES = Path(__file__).parents[2] / "examples"
NET = "net.prototxt"
TANH = ACTIVATION, ACTIVATION.replace("sigmoid", "tanh")
EXTRA = '    t.extra = nn.dense(t.hidden, p["extra/kernel"])\n    t.act = nn.sigmoid(t.extra)\n'


@pytest.mark.parametrize("is_synced", [False, True])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (TANH, ["t.act (line", "the source does not compute this"]),
        (("return [t.y], t", "return [t.scores], t"), ["the output 'y'", "further layers"]),
    ],
)
def test_an_edit_that_the_source_lacks_is_refused(change, words, is_synced):
    small_folder()
    edit(change)
    if is_synced:
        sync("out")
    assert_names(refused("x.caffemodel", NET), *words)


def test_a_new_layer_is_refused_with_its_parameter():
    small_folder()
    edit((ACTIVATION, EXTRA))
    assert "Run `nn2dml sync` first" in refused("x.caffemodel", NET)
    sync("out")
    assert_names(refused("x.caffemodel", NET), "'extra/kernel': the source has no such parameter", "t.extra (line")


def test_ones_own_numpy_and_an_edited_predict_are_refused():
    small_folder()
    with_numpy((ACTIVATION, "    t.act = np.sin(t.hidden)\n"))
    assert_names(refused("x.caffemodel", NET), "model.py: line", "the source cannot compute the same")
    small_folder()
    edit(("def predict(p, a):\n", "def predict(p, a):\n    a = a * 2\n"))
    assert "`predict` is edited" in refused("x.caffemodel", NET)


@pytest.mark.parametrize(
    ("change", "activation"),
    [
        (TANH, "TanH"),
        (
            (ACTIVATION, f"{ACTIVATION}    t.act, t.mask = nn.dropout(t.act, rate=0.5, training=training, rng=rng)\n"),
            "Sigmoid",
        ),
    ],
    ids=["in the source too", "only in training"],
)
def test_an_edit_that_changes_no_prediction_of_the_source_passes(change, activation):
    small_folder()
    edit(change)
    small_folder(activation, output="unused")
    net = perturb()
    export("out", "x.caffemodel", like=NET)
    assert_close(net.predict(X), opencv(NET, "x.caffemodel", {"a": X}, ["y"])[0])


def released_source(kind):
    """Build again what tests/released/make_folders.py translated."""
    if kind == "caffe":
        edges = layer("Convolution", "convolution_param { num_output: 2 kernel_size: 3 }", "x", "edges")
        return net_file(
            data("x", 1, 1, 4, 4), edges, dense("scores", "edges", 3), layer("Softmax", "", "scores", "scores_prob")
        )
    keras.backend.clear_session()  # for the layers' names
    layers = keras.layers
    steps = layers.Conv2D(2, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()
    return saved(chain(keras, (6, 6, 1), *steps, layers.Flatten(), layers.Dense(3, "softmax")), "small.keras")


@pytest.mark.parametrize(
    "released", [each for each in FOLDERS if each.name != "text"], ids=lambda path: "-".join(path.parts[-2:])
)
def test_a_released_folder(released):
    x, _, _ = copied(released)
    source = released_source(released.name)
    net = perturb()
    if released.name == "caffe":
        export("out", "new.caffemodel", like=source)
        assert_close(net.predict(x), opencv(source, "new.caffemodel", {"x": x}, net.outputs)[0])
    else:
        assert_close(net.predict(x), keras.models.load_model(export("out", "new.keras", like=source).folder)(x))
    edit(("nn.softmax(", "nn.sigmoid("))
    assert_names(refused("edited", source), "differ" if released.parent.name == "format_1" else "does not compute")


@pytest.mark.parametrize(
    ("output", "like", "force", "words"),
    [
        ("denoiser.h5", "denoiser.h5", True, ["is the source"]),
        ("link.h5", "denoiser.h5", True, ["is the source"]),
        ("taken.h5", "denoiser.h5", False, ["exists", "--force"]),
        ("dangling.h5", "denoiser.h5", False, ["exists", "--force"]),
        ("out", "denoiser.h5", True, ["is a folder"]),
        ("out/weights.safetensors", "denoiser.h5", True, ["serves another purpose"]),
        ("taken.h5/x.h5", "denoiser.h5", True, ["cannot write"]),
        ("x.keras", "denoiser.h5", False, ["end in .h5"]),
        ("x.pb", "denoiser.h5", False, ["end in .h5"]),
        ("x.onnx", "denoiser.h5", False, ["Leave out --like"]),
        ("x.h5", None, False, ["--like"]),
        ("x.h5", "missing.h5", False, ["missing.h5", "cannot open it"]),
        ("x.h5", "taken.h5", False, ["taken.h5", "truncated or damaged"]),
        ("x.caffemodel", EXAMPLES / "classifier.caffemodel", False, ["the folder is from a Keras model"]),
    ],
)
def test_wrong_files(output, like, force, words):
    translated(shutil.copy(EXAMPLES / "denoiser.h5", "."))
    Path("link.h5").symlink_to("denoiser.h5")
    Path("dangling.h5").symlink_to("elsewhere.h5")
    Path("taken.h5").write_bytes(Path("denoiser.h5").read_bytes()[:3000])
    assert_names(refused(output, like, force=force), *words)


def test_a_keras_file_is_not_taken_for_caffes_hdf5():
    small_folder()
    assert "the folder is from a Caffe net" in refused("x.caffemodel", EXAMPLES / "denoiser.h5")


def test_a_folder_without_python_is_refused():
    translate(EXAMPLES / "denoiser.h5", "out", target="dml")
    assert_names(refused("x.h5", EXAMPLES / "denoiser.h5"), "model.py", "--target all")


def test_a_copy_that_reads_back_wrongly_does_not_replace_the_old_file(monkeypatch):
    small_folder()
    export("out", "x.caffemodel", like=NET)
    write = ProtoBlob.write
    monkeypatch.setattr(ProtoBlob, "write", lambda blob, values: write(blob, values.T))
    assert_names(refused("x.caffemodel", NET, force=True), "is not kept", "'hidden/kernel'", "'scores/kernel'")


def test_the_command():
    translated(EXAMPLES / "classifier.prototxt")
    command = ["export", "out", "new/x.caffemodel", "--like", str(EXAMPLES / "classifier.caffemodel")]
    results = [CliRunner().invoke(nn2dml, arguments) for arguments in (command, command, [*command, "--force"])]
    assert [result.exit_code for result in results] == [0, 1, 0]
    assert_names(results[0].stdout, "Exported out as new/x.caffemodel", "classifier.prototxt", "0 differ")
    assert CliRunner().invoke(nn2dml, ["export", "out", "x.onnx", "--level", "0"]).exit_code == 2


def test_no_framework_is_imported():
    translated(EXAMPLES / "denoiser.h5")
    perturb()
    code = f"import sys, translator; translator.export('out', 'x.h5', like={str(EXAMPLES / 'denoiser.h5')!r}); "
    code += "print(sorted(sys.modules.keys() & {'cv2', 'keras', 'onnx', 'tensorflow', 'tf_keras'}))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("x.caffemodel", "OUT.caffemodel --like SOURCE"),
        ("x.H5", "--like"),
        ("x.keras", "--like"),
        ("x.onnx", "OUT.onnx$"),
    ],
)
def test_save_under_a_files_name_still_writes_a_folder_and_points_to_the_command(name, advice):
    net = nnlib.load(small_folder())
    with pytest.warns(UserWarning, match=f"nn2dml export {name} .*{advice}"):
        net.save(name)
    assert_close(nnlib.load(name).predict(X), net.predict(X))
