"""`nn2dml export`, with the source framework as the oracle."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.editing import ACTIVATION, FIT, X, Y, edit, small_folder
from tests.support.keras_oracle import chain, keras, randomize, saved, tf, tf_keras
from tests.support.onnx_runs import count_nodes, exported
from tests.support.released import copied, every_released
from tests.support.training import XAVIER
from translator import TranslationError, export, translate
from translator.cli import keras2dml, nn2dml
from translator.onnx import exporting
from translator.onnx.table import SPELLINGS

layers = keras.layers


def test_a_u_net_keeps_its_names_and_free_sizes_and_transposes_only_at_its_edges():
    image = keras.Input((None, None, 3), name="image")
    fine = layers.PReLU(shared_axes=(1, 2))(layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(image)))
    coarse = layers.Conv2DTranspose(2, 3, 2, "same")(layers.SeparableConv2D(3, 3, 2, "same", activation="gelu")(fine))
    model = keras.Model(
        image, layers.Conv2D(3, 1, activation="softmax", name="mask")(layers.Concatenate()([fine, coarse]))
    )
    session = exported(model)
    for shape in (1, 4, 6, 3), (3, 10, 2, 3):
        assert_close(session.run(["mask"], {"image": normal(shape)})[0], model(normal(shape)))
    assert count_nodes("Transpose") == 2


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_text_model(is_masked):
    layers = tf_keras.layers  # Keras 3 drops the mask behind a recurrent layer
    tokens = tf_keras.Input((None,), dtype="int32", name="tokens")
    steps = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(
        layers.Embedding(7, 4, mask_zero=is_masked)(tokens)
    )
    model = tf_keras.Model(tokens, layers.GRU(2)(layers.LayerNormalization()(steps)))
    x = np.array([[1, 2, 3, 0, 0], [0, 6, 0, 5, 4]], "int32")
    assert_close(exported(model).run(None, {"tokens": x})[0], model(x))
    native = [count_nodes(kind) for kind in ("LSTM", "GRU", "LayerNormalization", "MatMul")]
    assert native == [2, 1, 1, 0]


def test_states_become_inputs_and_outputs():
    model = keras.Sequential([keras.Input(batch_shape=(2, 3, 4), name="x"), layers.LSTM(5, stateful=True)])
    session = exported(model)
    x = normal((2, 3, 4))
    first, *states = session.run(None, {"x": x})
    names = [each.name for each in session.get_overridable_initializers()]
    second, *_ = session.run(None, {"x": x, **dict(zip(sorted(names, reverse=True), states, strict=True))})
    assert_close(first, model(x))
    assert_close(second, model(x))


def test_booleans_keep_their_type():
    flag = keras.Input((3,), dtype="bool", name="flag")
    negated = keras.ops.logical_not(flag)
    model = keras.Model(flag, [negated, keras.ops.cast(negated, "float32")])
    outputs = exported(model).run(None, {"flag": np.array([[True, False, True]])})
    assert [(y.dtype, y.tolist()) for y in outputs] == [(bool, [[False, True, False]]), ("float32", [[0, 1, 0]])]


def test_integers_keep_their_types():
    pixels = keras.Input((4,), dtype="uint8", name="pixels")
    counts = keras.Input((4,), dtype="int64", name="counts")
    scores = layers.Dense(3)(keras.ops.cast(pixels, "float32"))
    outputs = [
        keras.ops.argmax(scores, -1),
        counts * 2,
        layers.Reshape((2, 2))(pixels),
        keras.ops.cast(counts, "int16"),
    ]
    model = keras.Model([pixels, counts], outputs)
    feeds = {"pixels": np.array([[0, 255, 7, 9]], "uint8"), "counts": np.array([[-3, 0, 5, 300]])}
    for got, want in zip(exported(model).run(None, feeds), model.predict(list(feeds.values()), verbose=0), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_signatures_integers_keep_their_types():
    module = tf.Module()
    module.serve = tf.function(
        lambda x: {"wide": tf.argmax(x, 1), "narrow": x + 1}, input_signature=[tf.TensorSpec((None, 2), "int32", "x")]
    )
    tf.saved_model.save(module, "saved", module.serve)
    translated("saved")
    narrow, wide = exported().run(["narrow", "wide"], {"x": np.array([[1, 5]], "int32")})
    assert (narrow.dtype, narrow.tolist(), wide.dtype, wide.tolist()) == ("int32", [[2, 6]], "int64", [1])


def test_the_transposes_before_flatten_go_into_the_dense_kernels():
    image, table = keras.Input((6, 5, 2), name="image"), keras.Input((3,), name="table")
    towers = [layers.Flatten()(layers.Conv2D(filters, 3)(image)) for filters in (3, 4)]
    features = layers.Concatenate()([towers[0], table, layers.ReLU()(layers.Dropout(0.5)(towers[1]))])
    features = layers.BatchNormalization()(features)
    model = keras.Model([image, table], [layers.Dense(2)(features), layers.Dense(4)(features)])
    feeds = {"image": normal((2, 6, 5, 2)), "table": normal((2, 3))}
    for got, want in zip(exported(model).run(None, feeds), model(list(feeds.values())), strict=True):
        assert_close(got, want)
    assert count_nodes("Transpose") == 1


@every_released
def test_a_released_folder(released):
    x, _, _ = copied(released)
    session = exported()
    (edge,) = session.get_inputs()
    x = x[: edge.shape[0]] if released.name == "text" else x  # its streams are fixed
    got = session.run(None, {edge.name: x.astype(object if edge.type == "tensor(string)" else "float32")})[0]
    assert_close(got, nnlib.load("out").predict(x))


def test_a_random_output_is_not_compared():
    x = keras.Input((4,))
    hidden = layers.Dense(3, name="hidden")(x)
    model = keras.Model(x, [hidden, layers.Dropout(0.5, name="sample")(hidden, training=True)])
    translated(saved(randomize(model), "model.keras"))
    assert "apart from the random 'sample'" in export("out", "out.onnx").summary


def test_a_fully_convolutional_caffe_net_takes_other_sizes():
    conv = layer("Convolution", f"convolution_param {{ num_output: 2 kernel_size: 3 {XAVIER} }}", "x", "conv")
    pool = layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 pad: 1 }", "conv", "y")
    net = translated(net_file(data("x", 1, 3, 9, 9), conv, pool))
    session = exported()
    for x in normal((2, 3, 9, 9)), normal((1, 3, 8, 13)):
        assert_close(session.run(None, {"x": x})[0], net.predict(x))


def test_a_crop_that_does_not_fit_a_free_size_fails_the_run():
    pool = layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", "x", "pool")
    up = layer(
        "Deconvolution", f"convolution_param {{ num_output: 2 kernel_size: 3 stride: 2 {XAVIER} }}", "pool", "up"
    )
    crop = 'layer { name: "y" type: "Crop" bottom: "up" bottom: "x" top: "y" crop_param { offset: 2 } }'
    net = translated(net_file(data("x", 1, 3, 9, 9), pool, up, crop))
    session = exported()
    x = normal((2, 3, 5, 7))
    assert_close(session.run(None, {"x": x})[0], net.predict(x))
    with pytest.raises(Exception, match="cannot be reshaped"):
        session.run(None, {"x": normal((2, 3, 5, 8))})


def test_an_input_may_be_an_output_but_not_share_its_name_with_another():
    translated(net_file(data("x", 1, 3), data("label", 1, 1), layer("TanH", "", "x", "y")), outputs=["y", "label"])
    assert exported().run(["label"], {"x": normal((1, 3)), "label": np.float32([[7]])})[0].tolist() == [[7]]
    translated(net_file(data("x", 1, 3), layer("TanH", "", "x", "x")))
    with pytest.raises(TranslationError, match="'x' names an input and a different output"):
        export("out", "new.onnx")


def test_edits_and_trained_weights_are_exported():
    net = nnlib.load(small_folder())
    net.fit(X, Y, **FIT)
    net.save()
    edit((ACTIVATION, ACTIVATION.replace("nn.sigmoid(t.hidden)", "2 * nn.tanh(t.hidden)")))
    p = net.params
    hidden = 2 * np.tanh(X @ p["hidden/kernel"].T + p["hidden/bias"])
    assert_close(exported().run(None, {"a": X})[0], 1 / (1 + np.exp(-hidden @ p["scores/kernel"].T - p["scores/bias"])))


def test_large_weights_go_beside_the_file(monkeypatch):
    monkeypatch.setattr(exporting, "_MOST_INLINE_BYTES", 1000)
    model = chain(keras, (40,), layers.Dense(30))
    session = exported(model)
    assert Path("out.onnx").stat().st_size < 4800 <= Path("out.onnx.data").stat().st_size
    assert Path("out.onnx").stat().st_mode == Path("out.onnx.data").stat().st_mode
    assert_close(session.run(None, {session.get_inputs()[0].name: normal((2, 40))})[0], model(normal((2, 40))))


@pytest.mark.parametrize("name", ["out.onnx", "elsewhere/out.onnx", "v1..2.onnx"])
def test_large_weights_are_replaced_only_with_force(monkeypatch, name):
    monkeypatch.setattr(exporting, "_MOST_INLINE_BYTES", 1000)
    translated(saved(randomize(chain(keras, (40,), layers.Dense(30))), "model.keras"))
    Path("elsewhere").mkdir()
    weights = Path(f"{name}.data")
    for file in weights, Path("out.onnx.data"):
        file.write_text("earlier")
    with pytest.raises(TranslationError, match=r"\.data exists. Pass --force"):
        export("out", name)
    assert (Path(name).exists(), weights.read_text()) == (False, "earlier")
    assert "it gives the CPU engine's outputs" in export("out", name, force=True).summary
    assert weights.stat().st_size == 4800


def test_a_backward_slice_may_start_before_a_short_sequence():
    steps = keras.Input((None, 2), name="steps")
    model = keras.Model(steps, [keras.ops.concatenate([steps, steps[:, -3:stop:-2]], 1) for stop in (None, -6, 1)])
    session = exported(model)
    for length in 1, 2, 3, 8:
        x = normal((2, length, 2))
        for got, want in zip(session.run(None, {"steps": x}), model(x), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_new_parameters_and_an_edited_predict_are_named_at_once():
    small_folder()
    edit((ACTIVATION, ACTIVATION.replace("t.hidden)", 'nn.dense(t.hidden, p["new/kernel"], p["new/bias"]))')))
    script = Path("out/model.py")
    head, tail = script.read_text().split("def predict(")
    script.write_text(f"{head}def predict({tail.replace('    return ', '    return 2 * ', 1)}")
    with pytest.raises(TranslationError) as caught:
        export("out", "out.onnx")
    assert_names(str(caught.value), "'new/kernel'", "'new/bias'", "`predict` is edited")


def test_an_export_that_differs_is_not_kept(monkeypatch):
    small_folder()
    Path("out.onnx").write_text("earlier")
    before = set(Path().iterdir())
    monkeypatch.setitem(SPELLINGS, nnlib.graph.ops.Sigmoid, lambda op, x: x.op("Tanh"))
    with pytest.raises(TranslationError, match="'y' differs from the CPU engine's"):
        export("out", "out.onnx", force=True)
    assert (set(Path().iterdir()), Path("out.onnx").read_text()) == (before, "earlier")


def test_target_onnx_writes_only_the_file():
    model = randomize(chain(keras, (4,), layers.Dense(3, "softmax")))
    saved(model, "my model.h5")
    assert CliRunner().invoke(keras2dml, ["my model.h5", "--target", "onnx"]).exit_code == 0
    assert {path.name for path in Path().iterdir()} == {"my model.h5", "my model.onnx"}
    session = onnxruntime.InferenceSession("my model.onnx")
    assert_close(session.run(None, {session.get_inputs()[0].name: X})[0], model(X))
    assert "exists. Pass --force" in refusal_of("my model.h5")
    saved(keras.Sequential([keras.Input((4,), dtype="int64"), layers.Hashing(3, name="bins")]), "hash.keras")
    assert refusal_of("hash.keras").startswith("hash.keras: these layers cannot be exported:\n  'bins'")


def test_target_onnx_never_replaces_its_source():
    source = Path(saved(randomize(chain(keras, (4,), layers.Dense(3))), "model.h5")).rename("model.onnx")
    before = source.read_bytes()
    with pytest.raises(TranslationError, match="is the source"):
        translate(source, target="onnx", force=True)
    assert source.read_bytes() == before


def refusal_of(path):
    with pytest.raises(TranslationError) as caught:
        translate(path, target="onnx")
    return str(caught.value)


def test_without_the_runtime_it_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "onnxruntime is not installed" in export(small_folder(), "deep/er/out.onnx").summary
    assert onnx.load("deep/er/out.onnx").graph.output[0].name == "y"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out", "old.onnx"], "old.onnx exists. Pass --force"),
        (["out", "dangling.onnx"], "dangling.onnx exists. Pass --force"),
        (["out", "out/dml/new.onnx", "--force"], "serves another purpose"),
        (["out", "new.h5"], "must end in .onnx"),
        ([".", "new.onnx"], "is not a folder from keras2dml"),
    ],
)
def test_wrong_arguments(arguments, message):
    small_folder()
    Path("old.onnx").touch()
    Path("dangling.onnx").symlink_to("nowhere")
    result = CliRunner().invoke(nn2dml, ["export", *arguments], catch_exceptions=False)
    assert result.exit_code == 1
    assert message in result.output
