"""Options that some Keras saves but does not apply, or applies but does not save."""

import pytest

from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.keras_oracle import chain, edited, randomize, saved, tf_keras, written_by
from translator import translate


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(("version", "applied"), [("2.0.8", 1), ("2.0.9", 2)])
def test_separable_convolution_ignores_its_dilation_before_2_0_9(version, applied, padding):
    layer = tf_keras.layers.SeparableConv2D(2, 3, padding=padding, dilation_rate=applied)
    model = randomize(chain(tf_keras, (7, 6, 2), layer))
    path = edited(saved(model), lambda config: config["layers"][1]["config"].update(dilation_rate=[2, 2]))
    assert_close(translated(written_by(version, path)).predict(x := normal((2, 7, 6, 2))), model(x))


@pytest.mark.parametrize(("version", "warns"), [("2.9.0", False), ("2.10.0", True), ("2.12.0", True)])
def test_a_normalization_that_may_be_inverted_is_warned_of(version, warns):
    model = chain(tf_keras, (2,), tf_keras.layers.Normalization(mean=1, variance=4, name="scaled"))
    path = edited(saved(model), lambda config: config["layers"][1]["config"].pop("invert"))
    warnings = translate(written_by(version, path), "out", target="python").warnings
    assert len(warnings) == warns
    for warning in warnings:
        assert_names(warning, "'scaled'", "invert=True")


def test_a_size_that_was_saved_as_a_whole_float():
    model = chain(tf_keras, (6, 6, 2), tf_keras.layers.AveragePooling2D(3))
    path = edited(saved(model), lambda config: config["layers"][1]["config"].update(pool_size=[3.0, 3.0]))
    assert_close(translated(path).predict(x := normal((2, 6, 6, 2))), model(x))
