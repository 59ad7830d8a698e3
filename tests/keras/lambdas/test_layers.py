"""Lambda layers as Keras saves them: their inputs, results, values, masks and refusals."""

import marshal
from pathlib import Path

import numpy as np
import pytest

from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_files import dense, functional, layer, sequential, source, written
from tests.support.keras_oracle import assert_matches, both, chain, formats, keras, randomize, saved, tf, tf_keras
from tests.support.lambda_files import code_of, dump, fan_out, lambda_layer, one_lambda
from translator import plugin, translate
from translator.keras.files.era import Era
from translator.verify.keras.guard import check_holds_no_code
from translator.verify.oracle import NoOracleError

X = normal((2, 4, 6))


@both
@formats
def test_arguments_defaults_closures_and_several_tensors(k, path):
    weights = [0.5, -1.0, 2.0]
    axes = (1,)
    a, b = k.Input((4, 3)), k.Input((4, 3))
    hidden = k.layers.Dense(3)
    scaled = k.layers.Lambda(
        lambda inputs, scale: inputs[0] + inputs[1] * scale, output_shape=lambda s: s[0], arguments={"scale": 0.17}
    )([hidden(a), hidden(b)])
    left, right = k.layers.Lambda(lambda x, cut=1: [x[:, :cut] * weights, x[:, cut:]])(scaled)
    summed = k.layers.Lambda(
        lambda x, table: tf.reduce_sum(x - table, axes), arguments={"table": np.float32([1, 2, 3])}
    )
    assert_matches(k.Model([a, b], [k.layers.Dense(2)(left), summed(right)]), path)


@formats
def test_keras_3_s_dicts_and_named_functions(path):
    x = keras.Input((4,))
    named = [keras.layers.Lambda(f)(x) for f in (keras.ops.tanh, keras.activations.hard_sigmoid, tf.nn.softmax, tf.abs)]
    joined = keras.layers.Lambda(lambda pair: pair["b"] - 2 * pair["a"])({"b": named[0], "a": named[1]})
    assert_matches(keras.Model(x, [joined, *named[2:]]), path)


def test_a_library_s_own_function_in_tf_keras():
    x = tf_keras.Input((4, 4, 3))
    functions = {
        tf_keras.applications.vgg16.preprocess_input: {},
        tf_keras.applications.mobilenet_v2.preprocess_input: {},
        tf.nn.relu: {},
        tf.nn.lrn: {"depth_radius": 1},
    }
    outputs = [tf_keras.layers.Lambda(f, arguments=arguments)(x) for f, arguments in functions.items()]
    assert_matches(tf_keras.Model(x, outputs))
    assert "only a decorator" in refusal(saved(tf_keras.Model(x, tf_keras.layers.Lambda(tf.tanh)(x))))


def test_a_lambda_as_an_activation():
    assert_matches(chain(keras, (3,), keras.layers.Dense(3, lambda x: x * tf.sigmoid(1.5 * x))), "model.keras")


@both
def test_free_sizes_and_time_distributed(k):
    layers = [
        k.layers.TimeDistributed(k.layers.Lambda(lambda x: tf.reduce_max(x, axis=1) - 1)),
        k.layers.Lambda(lambda x: x / tf.cast(tf.shape(x)[1], "float32")),
        k.layers.Lambda(lambda x: tf.reshape(x, [tf.shape(x)[0], -1]) if x.shape[-1] is not None else x),
    ]
    assert_matches(chain(k, (None, 2, 3), *layers))


MASKING = {
    "dropped": lambda k: k.layers.Lambda(lambda x: x * 2),
    "dropped by a slice of all": lambda k: k.layers.Lambda(lambda x: x[:, :]),
    "kept by the identity": lambda k: k.layers.Lambda(lambda x: x),
    "passed on": lambda k: k.layers.Lambda(lambda x: x * 2, mask=lambda x, mask: mask),
    "computed": lambda k: k.layers.Lambda(
        lambda x: x[:, 1:], mask=lambda x, mask: None if mask is None else mask[:, 1:]
    ),
    "read": lambda k: k.layers.Lambda(
        lambda x, mask=None: x if mask is None else x + tf.cast(mask, "float32")[..., None]
    ),
}


@both
@pytest.mark.filterwarnings("ignore:Layer .* does not support masking")
@pytest.mark.parametrize("kind", MASKING)
def test_masks(k, kind):
    x = normal((2, 5, 3))
    x[0, 3:] = x[1, 2] = 0
    layers = k.layers.Masking(), k.layers.Dense(3), MASKING[kind](k), k.layers.GlobalAveragePooling1D()
    model = randomize(chain(k, (5, 3), *layers))
    assert_close(translated(saved(model, "model.keras")).predict(x), model(x))


def test_a_function_of_the_mode_is_translated_for_inference():
    model = chain(tf_keras, (3,), tf_keras.layers.Lambda(lambda x, training: x * 2 if training else x + 1, name="own"))
    (warning,) = translate(saved(model), "warned").warnings[:1]
    assert_names(warning, "'own'", "only its inference")
    assert_matches(model)
    x = tf_keras.Input((3,))
    assert_matches(tf_keras.Model(x, model.layers[1](x, training=True)))


def test_integers_keep_their_types():
    def model(text):
        first = lambda_layer("own", dump(text), batch_input_shape=[None, 3], dtype="uint8")
        return written("model.h5", sequential(first))

    pixels = np.uint8([[0, 200, 255]])
    assert_close(translated(**model("lambda x: K.cast(x, 'float32') / 255")).predict(pixels), pixels / 255)
    assert_names(refusal(**model("lambda x: K.cast(x - 128, 'float32')")), "uint8", "overflow")


def test_the_scripts_show_the_code_and_the_summary_what_was_assumed():
    text = "def scaled(x, scale, shift=1):\n    y = K.tanh(x)\n    return y * scale + shift"
    config = functional(
        source(2), lambda_layer("own", dump(text, [1]), "x", arguments={"scale": 0.5}), dense("d", 2, "own")
    )
    translate(**written("model.h5", config, {"d": [np.eye(2)]}), output="out")
    shown = "# | def scaled(x, scale, shift):", "# |     y = K.tanh(x)", "# | where shift = 1, scale = 0.5"
    for script in ("model.py", "dml/predict.dml", "dml/gradients.dml"):
        assert_names(Path("out", script).read_text(), *shown)
    assert "K is taken to be keras.backend" in Path("out/README.md").read_text()


def test_the_code_stays_text():
    escape = "\nopen('ran', 'w')\r# noqa \u2028*/"
    code = code_of(f"lambda x, unused=0: tf.tanh(x, name={escape!r})").replace(b"unused", b"a\nb\r#c")
    net = translated(**one_lambda(dump(code, [escape])))
    assert_close(net.predict(X), np.tanh(X))
    lines = [line.strip() for line in Path("out/model.py").read_text().splitlines() if "open(" in line]
    assert {(line[:4], line.count("#")) for line in lines} == {("# | ", 1)}
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "entry",
    [
        lambda_layer("own", dump("lambda x: x")),
        layer("Activation", "own", activation={"value": dump("lambda x: x")}),
        layer("Activation", "own", activation={"class_name": "__lambda__", "config": {"value": dump("lambda x: x")}}),
    ],
)
def test_what_is_translated_is_still_kept_from_keras(entry):
    config = sequential(source(2), entry)
    translated(**written("model.h5", config))
    with pytest.raises(NoOracleError, match="holds or names code"):
        check_holds_no_code(config, Era((2, 15, 0), True, "tensorflow", "tf.keras", False))


def test_a_plug_in_wins():
    net = translated(**one_lambda("lambda x: x + 1"), plugins=[plugin("own")(lambda layer, x: x * 2)])
    assert_close(net.predict(X), X * 2)


def test_all_lambdas_with_unknown_names_come_in_one_refusal():
    functions = {
        "sample": dump("lambda x: x + K.random_normal((batch_size, latent_dim))"),
        "fine": dump("lambda x: x if K.backend() == 'tensorflow' else T.tanh(x)"),
        "scaled": dump("lambda x: preprocess_input(x)"),
        "ctc": dump("lambda x: K.ctc_batch_cost(*x)"),
        "looped": dump("lambda x: [helper(x[:, i]) for i in range(3)]"),
        "imported": dump("def f(x):\n import os\n return os.system(x)"),
    }
    message = refusal(**written("model.h5", fan_out(functions)))
    assert_names(message, "5 layers", "'batch_size'", "'latent_dim'", "`lambda x: preprocess_input(x)`", "'helper'")
    assert_names(message, "CTC loss", "--outputs", "`arguments`", "uses os,", '@plugin("sample")')
    assert "'fine'" not in message


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("lambda x: x if K.sum(x) > 0 else -x", "branches on a tensor"),
        ("lambda x: [row for row in x]", "`x` or `[x]`"),
        ("lambda x: x[0]", "`x` or `[x]`"),
        ("lambda x: x.numpy()", ".numpy of a tensor"),
        ("lambda x: x.__class__", ".__class__ of a tensor"),
        ("lambda x: np.tanh(x)", "gives a tensor to NumPy"),
        ("lambda x: x * k", "'k' (taken to be a module)"),
        ("lambda x: x[:, [0, 1]]", "a list as index 1"),
        ("lambda x: 3", "returns 3"),
        ("lambda x: K.sum(x, axis=7)", "axis"),
        ("lambda x: tf.transpose(x, [0, 2, 1], True)", "only 2 are read by position"),
        ("lambda x, *, scale=2: x * scale", "'scale', whose default is not in the file"),
        ("def f(x):\n assert K.ndim(x) == 2\n return x", "raises an error"),
        ("def f(x):\n y = x * 2\n try:\n  return y\n except ValueError:\n  return x", "y = x * 2"),
        ("def f(x):\n y = x * 2\n return {y}", "y = x * 2"),
        (dump("lambda x, f: f(x)", ["helper"]), "calls 'helper', whose code is not in the file"),
        (dump("lambda x, f: f(x)", [{"class_name": "Dense", "config": {}}]), "'Dense'"),
        (dump("lambda x, mean: x - mean * 2", [[0.5, 1.0, 2.0]]), "whether that was an array"),
        (["not base64", None, None], "damaged"),
        (dump(b"\xe3 nothing"), "damaged"),
        (7, "neither code nor"),
    ],
)
def test_refusals_give_the_cause_and_a_stub(function, words):
    assert_names(refusal(**one_lambda(function)), "'own'", words, '@plugin("own")', "--outputs")


def test_a_bare_name_is_refused():
    config = functional(source(2), layer("Lambda", "own", "x", function="helper", function_type="function"))
    assert_names(refusal(**written("model.h5", config)), "'helper', whose code is not in the file")


def test_lambdas_that_a_loop_made_get_a_warning():
    def made_with(index):
        return lambda x: x[:, index]

    function = dump(marshal.dumps(made_with(0).__code__), closure=[3])
    model = written("model.h5", fan_out(dict.fromkeys("ab", function)), version="2.2.4")
    (warning,) = translate(**model, output="out", backend="tensorflow").warnings
    assert_names(warning, "'a'", "a loop")
