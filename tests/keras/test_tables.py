"""The tabular and text tutorials, from frames and CSV files, against Keras."""

from pathlib import Path

import keras
import pandas as pd
import pytest
import tf_keras

from nnlib.command import streaming
from tests.support import tables
from tests.support.command import predicted, printed
from translator import translate


@pytest.mark.parametrize(
    ("k", "build"),
    [
        (keras, tables.with_preprocessing_layers),
        (keras, tables.with_text_vectorization),
        pytest.param(keras, tables.with_feature_space, marks=pytest.mark.slow),
        pytest.param(tf_keras, tables.with_preprocessing_layers, marks=pytest.mark.slow),
        pytest.param(tf_keras, tables.with_text_vectorization, marks=pytest.mark.slow),
    ],
)
def test_tutorials_predict_and_train(k, build):
    tables.assert_runs_on_tables_as(build(k), "cpu")


def test_entries_of_a_vocabulary_stay_text_in_every_output(monkeypatch):
    entries = ["=1+1", "@x", "-1", 'a,"b"\n']
    index = keras.Input((1,), dtype="int64", name="index")
    keras.Model(index, keras.layers.StringLookup(vocabulary=entries, invert=True, name="word")(index)).save("m.keras")
    translate("m.keras", "out")
    Path("x.csv").write_text("index\n1\n2\n3\n4\n")
    monkeypatch.setattr(streaming, "_PIECE", 2)
    assert predicted("x.csv")[:, 0].tolist() == entries
    assert "['=1+1']" in printed("x.csv")
    printed("x.csv", "-o", "y.csv")
    assert pd.read_csv("y.csv")["word"].tolist() == ["'=1+1", "'@x", *entries[2:]]
