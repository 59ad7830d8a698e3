"""Plug-ins that bind weights by name and call built-in sub-layers, against the custom layers that they stand for."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import nnlib
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import (
    assert_matches,
    both,
    chain,
    each_format_once,
    formats,
    inputs_for,
    keras,
    randomize,
    saved,
    tf_keras,
)
from tests.support.plugin_files import stubs_for, write_manual_s_plugins
from translator import plugin, translate

TOKENS = np.float32([[3, 1, 2, 0, 0], [4, 4, 1, 2, 0]])


def custom(k, make, call, name="Own", **options):
    """Return a layer of a new class. `make` gives its attributes, and `call` takes it and its input."""

    class Base(k.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            for attribute, value in make(self).items():
                setattr(self, attribute, value)

        def call(self, x):
            return call(self, x)

        def get_config(self):
            return {"name": self.name, "trainable": self.trainable}

    return type(name, (Base,), {})(**options)


def block(k, **options):
    def make(self):
        return {
            "att": k.layers.MultiHeadAttention(2, 3, use_bias=False),
            "ffn": k.Sequential([k.layers.Dense(4, activation="relu"), k.layers.Dense(4)]),
            "layernorm1": k.layers.LayerNormalization(epsilon=1e-6),
            "layernorm2": k.layers.LayerNormalization(epsilon=1e-6),
            "dropout": k.layers.Dropout(0.1),
        }

    def call(self, x):
        y = self.layernorm1(x + self.dropout(self.att(x, x)))
        return self.layernorm2(y + self.dropout(self.ffn(y)))

    return custom(k, make, call, "TransformerBlock", **options)


def embedding(k):
    return custom(
        k,
        lambda self: {"token_emb": k.layers.Embedding(5, 4), "pos_emb": k.layers.Embedding(5, 4)},
        lambda self, x: self.token_emb(x) + self.pos_emb(tf.range(5)),
        "TokenAndPositionEmbedding",
    )


@each_format_once
def test_the_manual_s_transformer(k, path):
    model = chain(k, (5,), embedding(k), chain(k, (5, 4), block(k), k.layers.Dense(4), block(k)))
    assert_matches(model, path, inputs=[TOKENS], plugins=write_manual_s_plugins())


@each_format_once
def test_the_transformer_s_stubs_need_only_their_options_and_calls(k, path):
    model = randomize(chain(k, (5,), embedding(k), block(k)))
    stub = stubs_for(saved(model, path))
    assert_names(stub, "x is (N, 5)", '"MultiHeadAttention"),  # (4, 2, 3)', "epsilon=...")
    assert ("x is (N, 5, 4)" in stub) == (k is keras or path == "model.keras")
    Path("layers.py").write_text(stub)
    assert_names(refusal(path, plugins="layers.py"), "mask_zero", "Fill it in")

    calls = {
        "model.h5": ("own.embedding", "own.embedding_2", "own.multi_head_attention", "own.layer_normalization",
                     "own.layer_normalization_2", "own.dense_2(own.dense(y))"),
        "model.keras": ("own.token_emb", "own.pos_emb", "own.att", "own.layernorm1", "own.layernorm2", "own.ffn(y)"),
    }  # fmt: skip
    tokens, positions, attention, first, second, dense = calls[path]
    fillings = [
        *["False"] * 2,
        f"{tokens}(x) + {positions}([0, 1, 2, 3, 4])",
        *["'relu'", "None", "1e-6", "1e-6"],
        f"{second}((y := {first}(x + {attention}(x, x))) + {dense})",
    ]
    Path("layers.py").write_text(re.sub(r"(?<=[=n][=\s]|\w=)\.\.\.", lambda _: fillings.pop(0), stub))
    assert_close(translated(path, plugins="layers.py").predict(TOKENS), model(TOKENS))


def test_every_missing_class_gets_a_stub_with_its_input_s_shape():
    x = tf_keras.Input((6,))
    hidden = tf_keras.layers.Dense(3)(x)
    model = tf_keras.Model(x, [custom(tf_keras, lambda _: {}, lambda _, x: -x, f"Own{i}")(hidden) for i in range(5)])
    assert refusal(saved(model)).count("# x is (N, 3)") == 5


# The class, the options that the plug-in gives too, the sizes that it leaves out, and the shape of a sample.
BUILT_INS = [
    ("Conv2D", {"padding": "same", "strides": (2, 1)}, {"filters": 3, "kernel_size": (2, 3)}, (4, 5, 2)),
    ("LSTM", {"return_sequences": True}, {"units": 3}, (4, 2)),
    ("BatchNormalization", {}, {}, (4, 2)),
    ("MultiHeadAttention", {}, {"num_heads": 2, "key_dim": 3, "value_dim": 1, "output_shape": 5}, (4, 2)),
    ("GRU", {}, {"units": 3}, (4, 2)),
    ("GRU", {"go_backwards": True}, {"units": 3, "reset_after": False}, (4, 2)),
    ("SimpleRNN", {}, {"units": 3, "use_bias": False}, (4, 2)),
    ("Conv1D", {"groups": 2}, {"filters": 4, "kernel_size": 2, "use_bias": False}, (4, 2)),
    ("Conv2DTranspose", {"strides": 2}, {"filters": 3, "kernel_size": 2}, (3, 3, 2)),
    ("DepthwiseConv2D", {}, {"kernel_size": 2, "depth_multiplier": 2}, (3, 3, 2)),
    ("SeparableConv2D", {}, {"filters": 3, "kernel_size": 2}, (3, 3, 2)),
    ("EinsumDense", {"equation": "ab,bc->ac", "output_shape": (3,), "bias_axes": "c"}, {}, (4,)),
    ("GroupNormalization", {}, {}, (3, 64)),
    ("LayerNormalization", {}, {}, (3, 4)),
    ("LayerNormalization", {"center": False}, {}, (3, 4)),
    ("AdditiveAttention", {}, {}, (3, 4)),
    ("Attention", {}, {}, (3, 4)),
    ("PReLU", {}, {}, (3, 4)),
    ("Reshape", {"target_shape": (4, 3)}, {}, (3, 4)),
    ("Activation", {"activation": "gelu"}, {}, (3,)),
    *((kind, {}, {}, (4, 4, 2)) for kind in ("MaxPooling2D", "UpSampling2D", "Flatten", "GlobalAveragePooling2D")),
    *((kind, {}, {}, (4, 2)) for kind in ("LeakyReLU", "ELU", "ReLU", "Softmax", "UnitNormalization")),
]


def call_on(kind, sublayer, x):
    if kind == "MultiHeadAttention":
        return sublayer(x, x, use_causal_mask=True)
    return sublayer([x, x]) if kind.endswith("Attention") else sublayer(x)


@each_format_once
@pytest.mark.parametrize("rows", [BUILT_INS[:4], pytest.param(BUILT_INS[4:], marks=pytest.mark.slow)], ids=len)
def test_built_ins_have_keras_s_defaults_and_their_arrays_sizes(k, path, rows):
    def pair(name, kind, options, sizes):
        @plugin(name)
        def own(layer, x):
            return call_on(kind, layer.sublayers(sub=layer.builtin(kind, **options)).sub, x)

        sublayer = getattr(k.layers, kind)(**options, **sizes)
        return custom(k, lambda _: {"sub": sublayer}, lambda self, x: call_on(kind, self.sub, x), name), own

    layers, plugins = zip(*(pair(f"Own{i}", *row[:3]) for i, row in enumerate(rows)), strict=True)
    inputs = [k.Input(row[3]) for row in rows]
    model = randomize(k.Model(inputs, [layer(x) for layer, x in zip(layers, inputs, strict=True)]))
    result = translate(saved(model, path), "out", plugins=plugins, target="python")
    assert result.warnings == ()
    arrays = inputs_for(model)
    for row, got, want in zip(rows, nnlib.load(result).predict(*arrays), model(arrays), strict=True):
        assert_close(got, want, what=row[0])


@each_format_once
def test_variables_lists_other_classes_and_frozen_layers_in_training(k, path):
    L = k.layers

    def inner():
        make = lambda self: {"gain": self.add_weight(name="gain", shape=(4,)), "dense": L.Dense(4)}  # noqa: E731
        return custom(k, make, lambda self, x: self.dense(x) * self.gain, "Inner")

    def make(self):
        return {
            "W": self.add_weight(name="W", shape=(4, 4)),
            "frozen": L.Dense(4, trainable=False),
            "many": [L.Dense(4), L.Dense(4)],
            "both": L.Bidirectional(L.LSTM(2, return_sequences=True)),
            "norm": L.BatchNormalization(),
            "inner": inner(),
        }

    def call(own, x, W, inner):
        return inner(own.norm(own.both(own.many[0](own.many[1](own.many[0](own.frozen(x @ W)))))))

    @plugin("Own", weights=["inner/gain", "W"])
    def own(layer, x):
        dense = layer.builtin("Dense")
        own = layer.sublayers(
            frozen=layer.builtin("Dense", trainable=False),
            many=[dense, dense],
            both=layer.builtin("Bidirectional", layer=layer.builtin("LSTM", return_sequences=True)),
            norm=layer.builtin("BatchNormalization"),
            inner={"dense": dense},
        )
        return call(own, x, layer.weights["W"], lambda x: own.inner.dense(x) * layer.weights["inner/gain"])

    model = chain(k, (3, 4), custom(k, make, lambda self, x: call(self, x, self.W, self.inner)))
    assert_matches(model, path, training=True, plugins=own)


@both
def test_masks_pass_through_sublayers(k):
    L = k.layers
    first = custom(k, lambda _: {"table": L.Embedding(5, 4, mask_zero=True)}, lambda self, x: self.table(x), "First")
    second = custom(k, lambda _: {"pool": L.GlobalAveragePooling1D()}, lambda self, x: self.pool(x), "Second")
    plugins = [
        plugin("First")(lambda layer, x: layer.sublayers(table=layer.builtin("Embedding", mask_zero=True)).table(x)),
        plugin("Second", keeps_mask=False)(lambda layer, x: layer.builtin("GlobalAveragePooling1D")(x)),
    ]
    assert_matches(chain(k, (5,), first, L.Dense(3), second), inputs=[TOKENS], plugins=plugins)


def two_dense(k, **names):
    make = lambda _: {f"dense_{i}": k.layers.Dense(2, name=names.get(f"dense_{i}")) for i in (1, 2)}  # noqa: E731
    return randomize(chain(k, (2,), custom(k, make, lambda self, x: self.dense_2(self.dense_1(x)), name="Own")))


def declaring(*names, order=None):
    @plugin("Own")
    def own(layer, x):
        sublayers = vars(layer.sublayers(**dict.fromkeys(names, layer.builtin("Dense"))))
        return functools.reduce(lambda x, name: sublayers[name](x), order or names, x)

    return own


@pytest.mark.parametrize(
    ("path", "given", "names", "warns"),
    [
        ("model.h5", {}, ("dense_1", "dense_2"), True),  # the file's made-up names are dense and dense_1
        ("model.h5", {"dense_1": "a", "dense_2": "b"}, ("b", "a"), False),
        ("model.keras", {}, ("dense_2", "dense_1"), False),
    ],
)
def test_names_decide_and_an_order_is_stated(path, given, names, warns):
    tf_keras.backend.clear_session()
    model = two_dense(tf_keras, **given)
    result = translate(saved(model, path), "out", plugins=declaring(*names, order=sorted(names)), target="python")
    assert_close(nnlib.load(result).predict(x := normal((3, 2))), model(x))
    assert ["in the order" in warning for warning in result.warnings] == ([True] if warns else [])


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (declaring("dense", "dense_1"), ["which Dense is which", "['dense_1', 'dense_2']"]),
        (declaring("dense_1"), ["beyond what the plug-in names", "(2, 2), (2,) for 'dense_2'"]),
        (declaring("a", "b", "c"), ["['a', 'b', 'c']", "2 of the file's"]),
        (plugin("Own", weights=["W"])(print), ["['W']", "for 'dense_1'"]),
        (plugin("Own")(lambda layer, x: layer.builtin("Dense")(x)), ["layer.sublayers"]),
        (plugin("Own")(lambda layer, x: layer.builtin("Dens")), ["['Dense']"]),
        (plugin("Own")(lambda layer, x: layer.builtin("ReLU", top=6)(x)), ["sub-layer 'ReLU'", "top = 6"]),
        (plugin("Own")(lambda layer, x: layer.builtin("Dense", kernel_regularizer="l2")), ["kernel_regularizer"]),
        (plugin("Own")(lambda layer, x: layer.sublayers(a="Dense")), ["'a'", "layer.builtin"]),
        (plugin("Own")(lambda layer, x: layer.sublayers(dense_1=layer.builtin("LSTM")).dense_1(x)), ["'dense_1'"]),
    ],
)
def test_what_does_not_fit_is_refused(own, words):
    assert_names(refusal(saved(two_dense(tf_keras), "model.keras"), plugins=own), *words)


@formats
@pytest.mark.parametrize("names", [["a", "b"], ["b", "a"]], ids="".join)
def test_a_layer_s_own_variables(path, names):
    make = lambda self: {name: self.add_weight(name=name, shape=(2,)) for name in "ab"}  # noqa: E731
    model = randomize(chain(keras, (2,), custom(keras, make, lambda self, x: x * self.a + self.b)))
    own = plugin("Own", weights=names)(lambda layer, x: x * layer.weights["a"] + layer.weights["b"])
    result = translate(saved(model, path), "out", plugins=own, target="python")
    assert bool(result.warnings) == (path == "model.keras" or names == ["b", "a"])
    if path == "model.h5" or names == ["a", "b"]:
        assert_close(nnlib.load(result).predict(x := normal((3, 2))), model(x))


def test_a_checkpoint_a_frozen_block_and_dml():
    model = randomize(chain(tf_keras, (5,), embedding(tf_keras), block(tf_keras, trainable=False)))
    Path("model.json").write_text(model.to_json())
    model.save_weights("checkpoint/weights")
    net = nnlib.load(translate("model.json", "out", weights="checkpoint/weights", plugins=write_manual_s_plugins()))
    assert_close(net.predict(TOKENS), model(TOKENS))
    assert Path("out/dml/train.dml").exists()
    before = {name: value.copy() for name, value in net.params.items()}
    net.fit(TOKENS, normal((2, 5, 4)), loss="mse", optimizer="sgd")
    changed = [name.rpartition("/")[2] for name in before if not np.array_equal(before[name], net.params[name])]
    assert sorted(changed) == ["pos_emb_embeddings", "token_emb_embeddings"]
