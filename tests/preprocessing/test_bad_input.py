"""Vocabularies that are missing or damaged, and text that a model cannot take."""

from pathlib import Path

import keras
import numpy as np
import pytest

import nnlib
from tests.support.compare import assert_names, refusal, translated
from tests.support.keras_files import members_of, zipped
from tests.support.keras_oracle import edited, saved
from tests.support.text_tutorials import clean_review
from tests.support.texts import adapted, assert_predicts_as, column, model_of

TEXTS = column(["b a", "a c a"])


def vectorizing(path="model.keras", **options):
    layer = adapted(keras.layers.TextVectorization(name="words", **options), TEXTS)
    return saved(model_of(keras, layer, TEXTS), path)


def with_vocabulary(listing):
    """Return an archive whose vocabulary.txt holds `listing`, or is lost."""
    members = members_of(vectorizing())
    for name in [name for name in members if name.endswith("vocabulary.txt")]:
        if listing is None:
            del members[name]
        else:
            members[name] = listing
    return zipped("edited.keras", members)


@pytest.mark.parametrize(
    "listing",
    [b"\n[UNK]\na\nc\nb", b"\r\n[UNK]\r\na\r\nc\r\nb", b"\n[UNK]\na\nc\nb\n", b"\r\n[UNK]\r\na\r\nc\r\nb\r\n"],
)
def test_a_vocabulary_may_have_any_line_ends(listing):
    assert translated(with_vocabulary(listing)).predict(TEXTS).tolist() == [[4, 2, 0], [2, 3, 2]]


@pytest.mark.parametrize(
    ("listing", "words"),
    [
        (None, ["vocabulary is missing"]),
        (b"", ["vocabulary is missing"]),
        (b"\n[UNK]\na\nc\na", ["duplicates", "'a'"]),
        (b"\n[UNK]\na\nc", ["4 entries", "says 5"]),
        (b"\n[UNK]\na\nc\n\xe9", ["not UTF-8", "\\xe9"]),
    ],
)
def test_a_damaged_vocabulary_is_refused(listing, words):
    assert_names(refusal(with_vocabulary(listing)), "'words'", *words)


@pytest.mark.parametrize(
    ("path", "options", "words"),
    [
        ("model.h5", {}, ["vocabulary is missing", "model.keras"]),
        ("model.keras", {"ragged": True}, ["ragged", "output_sequence_length"]),
        ("model.keras", {"standardize": clean_review}, ["clean_review", "SavedModel"]),
    ],
)
def test_what_a_file_does_not_hold_is_refused(path, options, words):
    assert_names(refusal(vectorizing(path, **options)), "'words'", *words)


def test_a_damaged_dtype_of_an_encoding_is_ignored_like_that_of_a_lookup():
    indices = np.array([[0, 2], [1, 1]])
    model = model_of(keras, keras.layers.CategoryEncoding(3), indices)
    path = edited(saved(model), lambda config: config["layers"][1]["config"].update(dtype={"config": 3}))
    assert_predicts_as(translated(path), model, indices)


@pytest.mark.parametrize(
    ("texts", "message"), [([[b"K\xf6ln"]], "not UTF-8"), ([["a\udcf6"]], "no UTF-8 form"), ([[" ."]], "holds a token")]
)
def test_text_that_cannot_be_read_is_refused(texts, message):
    with pytest.raises(ValueError, match=message):
        translated(vectorizing()).predict(np.array(texts, object))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda path: path.unlink(), "vocabularies.json is missing"),
        (lambda path: path.write_text(path.read_text()[:-9]), "vocabularies.json"),
        (lambda path: path.write_text(path.read_text().replace('"c"', '"a"')), "duplicates"),
    ],
)
def test_a_folder_with_a_damaged_vocabulary_says_so(edit, message):
    translated(vectorizing())
    edit(Path("out/vocabularies.json"))
    with pytest.raises(ValueError, match=message):
        nnlib.load("out").predict(TEXTS)
