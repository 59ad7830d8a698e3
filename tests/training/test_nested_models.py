"""A nested model's name stands for its layers, as in transfer learning."""

import numpy as np
import pytest

from tests.support.compare import assert_close, normal, refusal, translated
from tests.support.keras_oracle import both, chain, keras, randomize, saved

X = normal((8, 3))
SGD = {"loss": "mse", "optimizer": "sgd", "batch_size": 8}


def transfer_model(k):
    """Two layers are named "dense", so they go by their paths."""
    block = k.Sequential([k.Input((3,)), k.layers.Dense(3, name="dense")], name="block")
    steps = [k.Input((3,)), block, k.layers.BatchNormalization(name="norm"), k.layers.Dense(3, "tanh", name="top")]
    base = k.Sequential(steps, name="densenet")
    return randomize(chain(k, (3,), base, k.layers.Dense(3, name="dense"))), base


def changed_layers(before, after):
    return {name.rpartition("/")[0] for name in before if not np.array_equal(before[name], after[name])}


def assert_trains_as(net, model, **options):
    net.fit(X, X, epochs=3, **SGD, **options)
    model.compile("sgd", "mse")
    model.fit(X, X, epochs=3, batch_size=8, verbose=0)
    assert_close(net.predict(X), model(X))


@both
def test_freezing_it_trains_as_keras_does(k):
    model, base = transfer_model(k)
    net = translated(saved(model, "model.keras"))
    base.trainable = False
    assert_trains_as(net, model, freeze=["densenet"])


@both
def test_unfreezing_it_keeps_the_stored_statistics_and_says_so(k):
    model, base = transfer_model(k)
    base.trainable = False
    net = translated(saved(model, "model.keras"))
    base.trainable = True
    x = k.Input((3,))
    in_inference = k.Model(x, model.layers[-1](base(x, training=False)))
    with pytest.warns(UserWarning, match="'norm', but the stored statistics"):
        assert_trains_as(net, in_inference, unfreeze=["densenet"])


@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("block", {"norm", "top", "dense"}),
        ("densenet/block", {"norm", "top", "dense"}),
        ("*net", {"dense"}),
        ("dense*", {"norm", "top"}),  # a pattern that fits layers means only those
    ],
)
def test_names_of_inner_models(name, trained):
    net = translated(saved(transfer_model(keras)[0]))
    before = dict(net.params)
    net.fit(X, X, freeze=[name], **SGD)
    assert changed_layers(before, net.params) == trained


def test_an_unknown_name_is_answered_with_the_models_too():
    with pytest.raises(ValueError, match=r"nested models 'densenet', "):
        translated(saved(transfer_model(keras)[0])).fit(X, X, freeze=["base"], **SGD)


@pytest.mark.parametrize("path", ["model.h5", "model.keras"])
def test_skipping_its_weights(path):
    inner = {"densenet/block/dense", "norm", "top"}
    whole = translated(saved(transfer_model(keras)[0], path))
    fresh = translated(path, "fresh", skip_weights=["densenet"])
    assert changed_layers(whole.params, fresh.params) == inner
    fresh.load_weights("out", skip=["block"])
    assert changed_layers(whole.params, fresh.params) == {"densenet/block/dense"}
    assert "width" in refusal(path, skip_weights={"densenet": 2})
