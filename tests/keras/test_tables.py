"""The tabular and text tutorials, from frames and CSV files, against Keras."""

import keras
import pytest
import tf_keras

from tests.support import tables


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
