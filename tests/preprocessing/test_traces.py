"""String ops and lookup tables in SavedModels."""

import random
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.support.compare import assert_names, refusal, slow_after, translated
from tests.support.keras_oracle import both
from tests.support.preprocessing_cases import CASES, INTEGERS, STRINGS, TEXTS, TOWNS
from tests.support.saved_models import exported, saved_with_metadata
from tests.support.texts import adapted, assert_predicts_as, column, model_of
from translator import TranslationError
from translator.keras.traces.regular_expressions import convert_replacement


def traced(function, x, *held):
    module = tf.Module()
    module.held = list(held)
    module.serve = tf.function(function, [tf.TensorSpec((None, *x.shape[1:]), tf.constant(x).dtype)], autograph=False)
    tf.saved_model.save(module, "saved")
    return "saved"


def table_of(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


@pytest.mark.parametrize("case", slow_after(4, CASES))
def test_an_exported_layer_matches_keras(case):
    make, inputs = CASES[case]
    model = model_of(keras, make(keras.layers), *inputs)
    assert_predicts_as(translated(exported(model, list(map(tf.constant, inputs)))), model, *inputs)


@pytest.mark.parametrize("case", slow_after(2, CASES))
def test_a_saved_layer_matches_tf_keras_by_its_config_and_by_its_trace(case):
    make, inputs = CASES[case]
    model = model_of(tf_keras, make(tf_keras.layers), *inputs)
    saved_with_metadata(model)
    for signature in None, "serving_default":
        assert_predicts_as(translated("saved", signature=signature), model, *inputs)


STRING_OPS = {
    "lower": lambda x: tf.strings.lower(x, "utf-8"),
    "strip": tf.strings.strip,
    "join": lambda x: tf.strings.join(["[START]", x, "[END]", x], " ") + "\\1",
    "replace": lambda x: tf.strings.regex_replace(tf.strings.regex_replace(x, "[.?!,¿]", r" \0 "), r"[^ a-z.]|\s$", ""),
    "compare": lambda x: tf.cast(x == "...", "int32") + 2 * tf.cast(x != "", "int32"),
}


@pytest.mark.parametrize("name", STRING_OPS)
def test_a_string_op_matches_tensorflow(name):
    assert_predicts_as(translated(traced(STRING_OPS[name], TEXTS)), STRING_OPS[name], TEXTS)


@pytest.mark.parametrize(
    ("keys", "values", "default", "x"),
    [
        (TOWNS, np.array([9, 3, 3, 70, -2]), -1, STRINGS),
        (TOWNS, np.array([0.5, 3, 3, 7, -2], "float32"), 0.25, STRINGS),
        (np.array([12, 7]), np.array([0, 1]), -1, INTEGERS),
    ],
)
def test_a_table_of_any_numbers_matches_tensorflow(keys, values, default, x):
    table = table_of(keys, values, default)
    assert_predicts_as(translated(traced(lambda x: table[x], x, table)), table.lookup, x)


def test_a_split_at_a_separator_matches_keras():
    texts = column(["a|b", "", "b||c d|", "c d"])
    layer = keras.layers.TextVectorization(standardize=None, split=lambda x: tf.strings.split(x, "|"))
    model = model_of(keras, adapted(layer, ["a|b", "c d"]), texts)
    assert_predicts_as(translated(exported(model, [tf.constant(texts)])), model, texts)


@both
def test_a_vocabulary_in_an_asset(k):
    Path("towns.txt").write_bytes("\r\n".join(TOWNS).encode())
    model = model_of(k, k.layers.StringLookup(vocabulary="towns.txt", mask_token="", num_oov_indices=2), STRINGS)
    if k is keras:
        exported(model, [tf.constant(STRINGS)])
    else:
        saved_with_metadata(model)
    assert_predicts_as(translated("saved"), model, STRINGS)
    Path("saved/assets/towns.txt").write_bytes(b"a\nb\nc\nb\nd")
    assert_names(refusal("saved"), "duplicates", "'b'")
    Path("saved/assets/towns.txt").write_bytes(b"a\nb\nc\nK\xf6ln\nd")
    assert_names(refusal("saved"), "not UTF-8", "K\\xf6ln")
    Path("saved/assets/towns.txt").unlink()
    assert_names(refusal("saved"), "towns.txt")


def test_an_exported_lookup_without_buckets_refuses_an_unknown_token():
    model = model_of(keras, keras.layers.StringLookup(vocabulary=TOWNS, num_oov_indices=0), column(TOWNS))
    net = translated(exported(model, [tf.constant(column(TOWNS))]))
    with pytest.raises(ValueError, match="'Rome' is not in the vocabulary"):
        net.predict(column(["Paris", "Rome"]))


def test_a_table_that_the_function_changes_is_refused():
    table = tf.lookup.experimental.MutableHashTable("string", "int64", -1)
    table.insert(TOWNS, np.arange(5))

    def remember(x):
        table.insert("Paris", np.int64(0))
        return table.lookup(x)

    assert_names(refusal(traced(remember, STRINGS, table)), "LookupTableFindV2")


def test_random_patterns_replace_as_in_tensorflow_or_are_refused():
    rng = random.Random(0)
    atoms = [*"abé. ^$|-]{", r"\s", r"\S", r"\w", r"\b", r"\d", r"\.", r"\x41", "[^a]", r"[\S]", "[a-c]", "[]a-]"]
    atoms += ["[[:punct:]]", r"[^\s\d]", "(a|b)", "(?:ab)", "(b*)", "[a&&b]", "{,2}", r"\z", "(a|)"]
    repetitions = ["", "", "", "*", "+", "?", "+?", "*?", "{2}", "{0,1}"]
    texts = ["".join(rng.choices("aabbé .A1\n\v-]{😀", k=rng.randrange(9))) for _ in range(60)]
    compared = 0
    for _ in range(1500):
        pattern = "".join(rng.choice(atoms) + rng.choice(repetitions) for _ in range(rng.randrange(1, 4)))
        rewrite = rng.choice(["", "", "_", r"<\0>", r"\1\\"])
        try:
            expression, replacement = convert_replacement(pattern, rewrite)
        except TranslationError:
            continue
        want = [text.decode() for text in tf.strings.regex_replace(texts, pattern, rewrite).numpy()]
        assert [re.sub(expression, replacement, text, flags=re.ASCII) for text in texts] == want, (pattern, rewrite)
        compared += 1
    assert compared > 700


@pytest.mark.parametrize(
    ("pattern", "cause"), [(r"\p{L}", r"\p{L}"), ("(?i)a", "flags"), ("(a+)+b", "repetition"), ("a*", "empty")]
)
def test_a_pattern_that_python_would_match_otherwise_is_refused(pattern, cause):
    assert_names(refusal(traced(lambda x: tf.strings.regex_replace(x, pattern, "_"), TEXTS)), cause, "not implemented")
