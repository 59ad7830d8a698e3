"""Text stays on the host, and its indices go to the device."""

import keras
import numpy as np
import pytest

import nnlib
from tests.support.compare import assert_close, slow_after, translated
from tests.support.keras_oracle import saved
from tests.support.text_tutorials import LABELS, TUTORIALS


@pytest.mark.usefixtures("cupy")
@pytest.mark.parametrize("name", slow_after(1, ["pet_adoption", "masked_lstm", "tf_idf"]))
def test_predicting_and_training_match_the_cpu(name):
    model, inputs = TUTORIALS[name](keras)
    model.compile(keras.optimizers.SGD(0.1), "binary_crossentropy")
    cpu, gpu = translated(saved(model, "model.keras")), nnlib.load("out", "gpu")
    assert_close(gpu.predict(*inputs), cpu.predict(*inputs))
    x = inputs if len(inputs) > 1 else inputs[0]
    want, got = (net.fit(x, LABELS, epochs=2, batch_size=20, shuffle=False)["loss"] for net in (cpu, gpu))
    assert_close(np.array(got), want)
