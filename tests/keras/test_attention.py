"""Attention and einsum against TensorFlow, in both Kerases."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import (
    KERASES,
    assert_matches,
    both,
    chain,
    edited,
    formats,
    keras,
    randomize,
    saved,
    tf_keras,
    written_by,
)

SCORES, CAUSAL = {"return_attention_scores": True}, {"use_causal_mask": True}
# Padding at the start leaves a causal query no key to see.
TOKENS = np.array([[3, 1, 2, 0, 0], [0, 0, 4, 1, 2]], "float32")
OTHER_TOKENS = np.array([[0, 2, 4, 0], [1, 3, 0, 0]], "float32")


def heads(k, **options):
    """Without biases by default: that of the keys has a gradient of zero, which both sides give as rounding noise."""
    return k.layers.MultiHeadAttention(2, 3, **{"use_bias": False} | options)


def embedded(k, length):
    tokens = k.Input((length,))
    return tokens, k.layers.Embedding(5, 4, mask_zero=True)(tokens)


@both
@pytest.mark.parametrize(
    ("shapes", "options", "keywords"),
    [
        ([(None, 4)], {}, CAUSAL),
        ([(5, 4), (None, 6)], {"value_dim": 5, "output_shape": (2, 7)}, SCORES | CAUSAL),
        ([(5, 4), (3, 6), (3, 2)], {"output_shape": 7, "dropout": 0.5}, {}),
        ([(3, None, 4), (2, 5, 6)], {}, SCORES),
        ([(3, 5, 4), (3, 2, 6)], {"attention_axes": 2}, SCORES),
    ],
    ids=str,
)
def test_multi_head(k, shapes, options, keywords):
    inputs = [k.Input(shape) for shape in shapes]
    arguments = inputs if len(inputs) > 1 else [inputs[0], inputs[0]]
    assert_matches(k.Model(inputs, heads(k, **options)(*arguments, **keywords)))


@both
@formats
def test_multi_head_with_biases_in_a_nested_model(k, path):
    x, memory = k.Input((5, 4)), k.Input((3, 4))
    layer = heads(k, use_bias=True)
    inner = k.Model([x, memory], layer(query=layer(x, x), value=memory))
    inputs = [k.Input((5, 4)), k.Input((3, 4))]
    # In training the oracle allows for a gradient of zero.
    model = k.Model(inputs, inner(inputs))
    net, arrays = assert_matches(model, path, training=True), [normal((2, 5, 4)), normal((2, 3, 4))]
    assert_close(net.predict(*arrays), randomize(model)(arrays))


def test_gate_and_sliding_window():
    x = keras.Input((5, 4))
    outputs = [heads(keras, use_gate=True, sliding_window=2)(x, x, **keywords) for keywords in ({}, CAUSAL)]
    assert_matches(keras.Model(x, outputs), "model.keras")


@both
def test_explicit_masks(k):
    x, memory, pairs, per_head = k.Input((5, 4)), k.Input((4, 3)), k.Input((5, 4)), k.Input((2, 1, 4))
    outputs = [
        heads(k)(x, memory, attention_mask=pairs),
        heads(k)(x, memory, attention_mask=pairs, **SCORES, **CAUSAL),
        heads(k)(x, memory, attention_mask=per_head, **CAUSAL),
    ]
    allowed = [(normal((2, *mask.shape[1:]), 3) > 0).astype("float32") for mask in (pairs, per_head)]
    allowed[0][0, 2] = 0
    arrays = [normal((2, 5, 4)), normal((2, 4, 3), 1), *allowed]
    assert_matches(k.Model([x, memory, pairs, per_head], tf.nest.flatten(outputs)), inputs=arrays, whole=(2, 3))


@pytest.mark.parametrize(
    ("k", "options", "keywords"),
    [
        *((k, {}, keywords) for k in KERASES.values() for keywords in ({}, SCORES | CAUSAL)),
        (keras, {"dropout": 0.5}, {}),
        (tf_keras, {"softmax_robust_masking": True}, CAUSAL),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_multi_head_reads_and_hands_on_masks(k, options, keywords):
    (tokens, x), (others, memory) = embedded(k, 5), embedded(k, None)
    outputs = tf.nest.flatten([heads(k, **options)(x, memory, **keywords)])
    model = k.Model([tokens, others], [*outputs, k.layers.GlobalAveragePooling1D()(outputs[0])])
    assert_matches(model, inputs=[TOKENS, OTHER_TOKENS])


@both
def test_masks_behind_a_residual_block(k):
    tokens, x = embedded(k, 5)
    for _ in range(2):
        x = k.layers.LayerNormalization()(k.layers.Add()([x, heads(k)(x, x)]))
    assert_matches(k.Model(tokens, k.layers.GlobalAveragePooling1D()(x)), inputs=[TOKENS])


def test_a_mask_that_a_parallel_branch_may_have_lost_is_refused():
    tokens, x = embedded(keras, 5)
    model = keras.Model(tokens, [heads(keras, name=name)(x, x) for name in ("left", "right")])
    assert_names(refusal(saved(model)), "left", "right", "mask")


def test_multi_head_ignores_masks_before_tf_keras_2_10():
    tokens, x = embedded(tf_keras, 5)
    model = randomize(tf_keras.Model(tokens, heads(tf_keras)(x, x)))
    unmasked = model.layers[1](TOKENS).numpy()
    net = translated(written_by("2.9.0", saved(model)))
    assert_close(net.predict(TOKENS), model.layers[2](unmasked, unmasked))


@both
def test_dropout_falls_on_the_weights_in_training_only(k):
    """With one key, each head's weight is 1, so a head's result is either dropped or doubled."""
    x = k.Input((1, 4))
    model = k.Model(x, k.layers.MultiHeadAttention(1, 3, dropout=0.5, use_bias=False)(x, x))
    net, ones = translated(saved(randomize(model))), np.ones((400, 1, 4), "float32")
    (in_training,), (in_inference,) = (net.gradients([ones], [ones], training=mode)[0] for mode in (True, False))
    factors = np.round(in_training / in_inference, 3)
    assert set(factors.ravel()) == {0, 2}
    assert not np.ptp(factors, axis=-1).any()
    assert factors.mean() == pytest.approx(1, abs=0.2)


@both
@formats
def test_one_head(k, path):
    query, value, key = inputs = [k.Input(shape) for shape in ((None, 4), (3, 4), (3, 4))]
    outputs = [
        k.layers.Attention(dropout=0.5)([query, value]),
        k.layers.Attention(use_scale=True)(inputs, **SCORES, **CAUSAL),
        k.layers.Attention(use_scale=True, score_mode="concat")(inputs),
        k.layers.AdditiveAttention()(inputs, **SCORES),
        k.layers.AdditiveAttention(use_scale=False)([query, key], **CAUSAL),
    ]
    assert_matches(k.Model(inputs, tf.nest.flatten(outputs)), path)


@both
def test_one_head_under_masks(k):
    (tokens, x), (others, memory) = embedded(k, 5), embedded(k, 4)
    plain, mask = k.Input((5, 4)), k.Input((5,), dtype="bool")
    outputs = [
        k.layers.Attention()([x, memory], **SCORES, **CAUSAL),
        k.layers.GlobalAveragePooling1D()(k.layers.AdditiveAttention()([x, memory])),
        k.layers.Attention()([plain, plain], mask=[None, mask]),
    ]
    model = randomize(k.Model([tokens, others, plain, mask], tf.nest.flatten(outputs)))
    arrays = [TOKENS, OTHER_TOKENS, normal((2, 5, 4)), TOKENS > 1]
    for got, want in zip(translated(saved(model)).predict(*arrays), model(arrays), strict=True):
        assert_close(got, want)
    assert_matches(k.Model([tokens, others], tf.nest.flatten(outputs[:2])), inputs=arrays[:2])


@both
def test_einsum_dense(k):
    x = k.Input((3, 4, 5))
    rows = [
        ("abcd,de->abce", (3, None, 6), "e"),
        ("abcd,dfe->abcef", (3, 4, 2, 6), "ef"),
        ("abcd,ecd->aeb", (6, 3), "e"),
        ("abcd,de->abce", (3, 4, 6), "be"),
        ("...x,xy->...y", 6, "y"),
        ("ab...,bc->ac...", 6, "c"),
        ("abcd,bde->abce", (3, 4, 6), None),
        ("abcd,c->abcd", (3, 4, 5), "d"),
        ("abcd,d->ab", 3, None),
    ]
    assert_matches(k.Model(x, [k.layers.EinsumDense(*row[:2], "tanh", row[2])(x) for row in rows]))


def test_attention_starts_afresh():
    x = keras.Input((5, 4))
    y = keras.layers.RMSNormalization(name="norm")(heads(keras, name="attention")(x, x))
    net = translated(saved(keras.Model(x, y)), skip_weights={"attention": None, "norm": None})
    assert_close(np.mean(net.predict(normal((2, 5, 4))) ** 2, axis=-1), np.ones((2, 5)), 1e-2)


@pytest.mark.parametrize("kind", ["Attention", "LayerNormalization", "MultiHeadAttention"])
def test_a_class_of_the_user_is_not_taken_for_the_built_in(kind):
    path = saved(chain(tf_keras, (5, 4), tf_keras.layers.Layer(name="mine")))
    edited(path, lambda config: config["layers"][1].update(class_name=kind))
    assert_names(refusal(path), "mine", kind, "own class")


def test_a_mask_over_two_axes_is_refused_where_its_weights_need_not_sum_to_one():
    x, mask = tf_keras.Input((2, 3, 4)), tf_keras.Input((2, 3, 2, 3))
    model = tf_keras.Model([x, mask], heads(tf_keras, name="grid")(x, x, attention_mask=mask))
    assert_names(refusal(saved(model)), "grid", "attention_axes")
