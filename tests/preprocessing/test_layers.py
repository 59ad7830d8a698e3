"""Keras's text and category layers, read from their configs."""

import random

import pytest
import tensorflow as tf

from nnlib.common.hashing import hash_keys
from tests.support.compare import slow_after, translated
from tests.support.keras_oracle import both, saved
from tests.support.preprocessing_cases import CASES
from tests.support.texts import assert_predicts_as, model_of


@both
@pytest.mark.parametrize("case", slow_after(12, CASES))
def test_a_layer_in_an_archive_matches_keras(k, case):
    make, inputs = CASES[case]
    model = model_of(k, make(k.layers), *inputs)
    assert_predicts_as(translated(saved(model, "model.keras")), model, *inputs)


def test_hashes_of_keys_of_every_length_match_tensorflow():
    rng = random.Random(0)
    keys = [rng.randbytes(length) for length in [*range(300), *range(300), 5000]]
    rng.shuffle(keys)
    bins = 2**63 - 1
    assert (hash_keys(keys) % bins).tolist() == tf.strings.to_hash_bucket_fast(keys, bins).numpy().tolist()
    salted = tf.strings.to_hash_bucket_strong(keys, bins, [2**62, 7])
    assert (hash_keys(keys, [2**62, 7]) % bins).tolist() == salted.numpy().tolist()
