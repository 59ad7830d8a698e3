"""The tabular and text tutorials on SystemDS, from frames and CSV files, against Keras."""

import keras
import pytest

from tests.support import tables


@pytest.mark.slow
@pytest.mark.parametrize(
    "build", [tables.with_preprocessing_layers, tables.with_feature_space, tables.with_text_vectorization]
)
def test_tutorials_predict_and_train(build):
    tables.assert_runs_on_tables_as(build(keras), "systemds")
