"""Keras's text and category layers, each with the inputs on which it is compared."""

import numpy as np

from tests.support.texts import WORDS, adapted, column, sentences

CORPUS = sentences(60, seed=1, spaces=" ")
TEXTS = column([*sentences(200), "", " ", "...", "\0 a\0"])
TOWNS = ["Köln", "=cmd()", "a b", "Paris", "東京"]
STRINGS = np.array([*TOWNS * 2, "", "[UNK]", "paris", "N/A", *WORDS[:16]], object).reshape(-1, 3)
INTEGERS = np.array([0, -1, 7, 12, 2**40, -5, 7, 36, 1138, -(2**63), 2**63 - 1, 3, 12, 12, 8]).reshape(-1, 3)
SMALL = np.array([[0, 1, 1], [4, 2, 0], [3, 3, 3], [4, 0, 2]])
FLOATS = np.array([-np.inf, -1.5, 0, -0.0, 0.1, 0.09999999, 1, 2.5, 3, np.inf, 0.5, 7], "float32").reshape(-1, 3)
TENTHS = np.arange(70, dtype="float32")[:, None] / 10
IDS = [12, 36, 1138, 7, 2**40]
IDF = [0.5, 1.0, 2.0, 0.25, 3.0]


def text(inputs=TEXTS, **options):
    return lambda layers: adapted(layers.TextVectorization(**options), CORPUS), [inputs]


def layer(kind, *inputs, **options):
    return lambda layers: getattr(layers, kind)(**options), inputs


def learned(kind, values, inputs, **options):
    return lambda layers: adapted(getattr(layers, kind)(**options), values), [inputs]


CASES = {
    "text": text(output_sequence_length=6, max_tokens=30),
    "text tf_idf": text(output_mode="tf_idf", ngrams=2, max_tokens=80),
    "strings in buckets": layer("StringLookup", STRINGS, vocabulary=TOWNS, num_oov_indices=3, mask_token="N/A"),
    "adapted integers": learned("IntegerLookup", IDS, INTEGERS, output_mode="multi_hot", num_oov_indices=2),
    "crossing": layer("HashedCrossing", STRINGS[:5, :1], INTEGERS[:, :1], num_bins=1000),
    "hashing with salt and mask": layer("Hashing", STRINGS, num_bins=97, salt=[133, 137], mask_value=""),
    "text of free length": text(),
    "text without an axis": text(TEXTS[:, 0], output_sequence_length=20),
    "text lower": text(standardize="lower", output_sequence_length=9),
    "text stripped": text(standardize="strip_punctuation", output_sequence_length=9),
    "text as it is": text(standardize=None, output_sequence_length=9),
    "text trigrams": text(ngrams=3, output_sequence_length=25),
    "text chosen n-grams": text(ngrams=(3, 1)),
    "text characters": text(split="character", output_sequence_length=30),
    "text character n-grams": text(split="character", ngrams=2, output_mode="count"),
    "text unsplit": text(STRINGS, split=None),
    "text unsplit and padded": text(STRINGS, split=None, output_sequence_length=5),
    "text unsplit and cut": text(STRINGS, split=None, output_sequence_length=2),
    "text unsplit count": text(STRINGS, split=None, output_mode="count"),
    "text multi_hot": text(output_mode="multi_hot", ngrams=2),
    "text count padded": text(output_mode="count", max_tokens=500, pad_to_max_tokens=True),
    "text tf_idf padded": text(output_mode="tf_idf", max_tokens=500, pad_to_max_tokens=True),
    "text given": layer("TextVectorization", TEXTS, vocabulary=["film", "été", "the"], output_sequence_length=8),
    "text given in full": layer("TextVectorization", TEXTS, vocabulary=["", "[UNK]", "film", "was"]),
    "strings": layer("StringLookup", STRINGS, vocabulary=TOWNS),
    "strings adapted": learned("StringLookup", TOWNS, STRINGS, mask_token=""),
    "strings without buckets": layer("StringLookup", column(TOWNS), vocabulary=TOWNS[::-1], num_oov_indices=0),
    "strings one_hot": layer("StringLookup", STRINGS[:, :1], vocabulary=TOWNS, output_mode="one_hot"),
    "strings one_hot without an axis": layer("StringLookup", STRINGS[:, 0], vocabulary=TOWNS, output_mode="one_hot"),
    "strings multi_hot": learned("StringLookup", TOWNS, STRINGS, output_mode="multi_hot", num_oov_indices=4),
    "strings count": layer("StringLookup", STRINGS, vocabulary=TOWNS, output_mode="count", num_oov_indices=2),
    "strings tf_idf": learned("StringLookup", STRINGS[:3], STRINGS, output_mode="tf_idf"),
    "strings given tf_idf": layer("StringLookup", STRINGS, vocabulary=TOWNS, output_mode="tf_idf", idf_weights=IDF),
    "strings inverted": layer("StringLookup", SMALL * 2 - 1, vocabulary=TOWNS, invert=True, mask_token=""),
    "strings adapted and inverted": learned("StringLookup", TOWNS, SMALL * 2, invert=True, oov_token="?"),
    "integers": layer("IntegerLookup", INTEGERS, vocabulary=IDS),
    "integers in buckets": layer("IntegerLookup", INTEGERS, vocabulary=IDS, num_oov_indices=3, mask_token=0),
    "integers from floats": layer("IntegerLookup", SMALL.astype("float32") * 3.6, vocabulary=IDS),
    "integers one_hot": layer("IntegerLookup", INTEGERS[:, :1], vocabulary=IDS, output_mode="one_hot"),
    "integers count": learned(
        "IntegerLookup", IDS, INTEGERS, output_mode="count", max_tokens=9, pad_to_max_tokens=True
    ),
    "integers tf_idf": layer("IntegerLookup", INTEGERS, vocabulary=IDS, output_mode="tf_idf", idf_weights=IDF),
    "integers inverted": layer("IntegerLookup", SMALL * 2, vocabulary=IDS, invert=True, oov_token=-7),
    "categories multi_hot": layer("CategoryEncoding", SMALL, num_tokens=5),
    "categories count": layer("CategoryEncoding", SMALL.astype("int32"), num_tokens=6, output_mode="count"),
    "categories one_hot": layer("CategoryEncoding", SMALL[:, :1], num_tokens=5, output_mode="one_hot"),
    "categories one_hot without an axis": layer("CategoryEncoding", SMALL[:, 0], num_tokens=5, output_mode="one_hot"),
    "buckets": layer("Discretization", FLOATS, bin_boundaries=[0.0, 0.1, 1.0, 3.0]),
    "buckets adapted": learned("Discretization", np.tile(TENTHS[:, 0], 10), TENTHS, num_bins=7),
    "buckets of integers": layer("Discretization", SMALL, bin_boundaries=[0.5, 2.0, 3.5]),
    "buckets one_hot": layer("Discretization", FLOATS[:, :1], bin_boundaries=[0.0, 1.0], output_mode="one_hot"),
    "buckets count": layer("Discretization", FLOATS, bin_boundaries=[0.0, 1.0], output_mode="count"),
    "hashing": layer("Hashing", TEXTS, num_bins=2**31 - 1),
    "hashing integers": layer("Hashing", INTEGERS, num_bins=11, mask_value=0, salt=5),
    "hashing one_hot": layer("Hashing", STRINGS[:, :1], num_bins=7, output_mode="one_hot"),
    "hashing count": layer("Hashing", INTEGERS, num_bins=4, output_mode="count"),
    "crossing one_hot": layer("HashedCrossing", *STRINGS.T[:2, :, None], num_bins=9, output_mode="one_hot"),
    "crossing integers": layer("HashedCrossing", SMALL[:, :1], SMALL[:, 1:2] - 2, num_bins=20),
}
