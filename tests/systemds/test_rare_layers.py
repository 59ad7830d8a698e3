"""Keras's rarer layers run on SystemDS as they do on the CPU."""

import pytest

from tests.support import rare_models
from tests.support.dml import assert_matches_cpu
from tests.support.keras_oracle import keras, randomize, saved, tf_keras
from translator import translate

MODELS = {
    "conv_lstm": lambda: rare_models.convolutional(keras, steps=2),
    "channels_first": rare_models.convolutional_with_channels_first,
    "stacked": lambda: rare_models.stacked(keras),
    "activations": lambda: rare_models.with_layers_as_activations(tf_keras),
    "locally_connected": lambda: rare_models.locally_connected(2),
    "grouped_attention": rare_models.grouped_attention,
    "adaptive_pooling": rare_models.pooled,
    "ternary": rare_models.ternary,
    "auto_contrast": rare_models.auto_contrast,
    "mel": lambda: rare_models.mel_spectrograms(50),
    "stft": rare_models.stft_spectrograms,
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("name", MODELS)
def test_a_rare_layer(name):
    assert_matches_cpu(translate(saved(randomize(MODELS[name]()), "model.keras")).folder)
