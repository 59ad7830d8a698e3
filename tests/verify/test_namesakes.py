"""Keras loads its own function for a name that it knows, so --verify must not hand it a file that means another."""

import pytest

from tests.support.keras_oracle import chain, edited, keras, randomize, saved, tf_keras, written_by
from tests.support.own_code import activation_plugin, in_script, own_activation
from tests.support.verifying import unverified

pytestmark = pytest.mark.usefixtures("started")


def with_swish(k):
    return saved(randomize(chain(k, (4,), k.layers.Dense(4, own_activation("swish")))))


def test_an_own_activation():
    assert "a custom swish" in unverified(with_swish(keras))


def test_an_own_class():
    model = chain(keras, (4,), in_script(type("Dense", (keras.layers.Dense,), {}))(4))
    assert "a custom Dense" in unverified(saved(model, "model.keras"))


def test_an_activation_that_only_a_plug_in_or_the_version_shows_to_be_own():
    assert "a plug-in defines it" in unverified(with_swish(tf_keras), plugins=activation_plugin("swish"))
    assert "2.2.4 on tensorflow has none of that name" in unverified(written_by("2.2.4", "model.h5"))


def test_a_dilation_that_was_never_applied_cannot_be_judged():
    model = randomize(chain(tf_keras, (7, 6, 2), tf_keras.layers.SeparableConv2D(2, 3, padding="same")))
    path = edited(saved(model), lambda config: config["layers"][1]["config"].update(dilation_rate=[2, 2]))
    assert "saves but ignores" in unverified(written_by("2.0.8", path))
