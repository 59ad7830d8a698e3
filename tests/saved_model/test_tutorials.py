"""The usual tutorials' models, saved each way in both Kerases, against TensorFlow."""

import keras
import pytest
import tf_keras

from tests.support.compare import translated
from tests.support.saved_models import (
    assert_same_function,
    call,
    exported,
    learned_weights,
    randomized,
    saved_as,
    saved_with_metadata,
)
from tests.support.tutorials import TUTORIALS, classes_for


def with_custom_objects(k, suffix):
    return k, lambda model, inputs: (saved_as(model, f"model{suffix}"), {"custom_objects": vars(classes_for(k))})


WAYS = {
    "tf_keras saved": (tf_keras, lambda model, inputs: (saved_with_metadata(model), {})),
    "tf_keras exported": (tf_keras, lambda model, inputs: (exported(model, inputs), {})),
    "keras3 exported": (keras, lambda model, inputs: (exported(model, inputs), {})),
    "tf_keras h5": with_custom_objects(tf_keras, ".h5"),
    "tf_keras archive": with_custom_objects(tf_keras, ".keras"),
    "tf_keras live": (tf_keras, lambda model, inputs: (model, {})),
    "keras3 h5": with_custom_objects(keras, ".h5"),
    "keras3 archive": with_custom_objects(keras, ".keras"),
    "keras3 live": (keras, lambda model, inputs: (model, {})),
}
QUICK = {("transformer", "keras3 exported"), ("siamese", "tf_keras saved"), ("u_net", "tf_keras exported")}


@pytest.mark.parametrize(
    ("name", "way"),
    [
        pytest.param(name, way, marks=() if (name, way) in QUICK else pytest.mark.slow)
        for name in TUTORIALS
        for way in WAYS
        if name != "subclassed" or not way.endswith("h5")  # which cannot hold one
    ],
)
def test_outputs_and_gradients(name, way):
    k, save = WAYS[way]
    model, inputs = TUTORIALS[name](k, classes_for(k))
    randomized(model, inputs)
    path, options = save(model, inputs)
    net = translated(path, **options)
    assert_same_function(net, lambda *xs: call(model, xs, training=False), inputs, learned_weights(model))
