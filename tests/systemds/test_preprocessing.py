"""DML starts behind the layers for text and categories, which the engine runs on the host."""

from pathlib import Path

import keras
import numpy as np
import pytest

import nnlib
from tests.support.compare import assert_close, assert_names, normal, refusal, slow_after
from tests.support.keras_oracle import saved
from tests.support.text_tutorials import LABELS, TUTORIALS
from translator import translate


@pytest.mark.parametrize("name", slow_after(1, ["pet_adoption", "averaged_embeddings", "tf_idf"]))
def test_predicting_and_training_match_the_cpu(name):
    model, inputs = TUTORIALS[name](keras)
    model.compile(keras.optimizers.SGD(0.1), "binary_crossentropy")
    translate(saved(model, "model.keras"), "out")
    assert_names(Path("out/dml/predict.dml").read_text(), "starts behind", "`preprocess` in model.py")
    cpu, dml = nnlib.load("out"), nnlib.load("out", "systemds")
    assert_close(dml.predict(*inputs), cpu.predict(*inputs))
    want, got = (net.gradients(inputs, [normal(LABELS.shape)])[1] for net in (cpu, dml))
    for key in want:
        assert_close(got[key], want[key], what=key)
    x = inputs if len(inputs) > 1 else inputs[0]
    want, got = (net.fit(x, LABELS, epochs=2, batch_size=20, shuffle=False)["loss"] for net in (cpu, dml))
    assert_close(np.array(got), want)


@pytest.mark.slow
def test_a_free_length_has_no_dml():
    model, _ = TUTORIALS["masked_lstm"](keras)
    assert_names(refusal(saved(model, "model.keras"), target="dml"), "DML needs fixed sizes", "output_sequence_length")
