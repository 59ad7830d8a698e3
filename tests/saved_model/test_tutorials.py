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
    saved_with_metadata,
)
from tests.support.tutorials import TUTORIALS, classes_for

WAYS = {
    "tf_keras saved": (tf_keras, lambda model, inputs: (saved_with_metadata(model), {})),
    "tf_keras exported": (tf_keras, lambda model, inputs: (exported(model, inputs), {})),
    "keras3 exported": (keras, lambda model, inputs: (exported(model, inputs), {})),
}
QUICK = {("transformer", "keras3 exported"), ("siamese", "tf_keras saved"), ("u_net", "tf_keras exported")}


@pytest.mark.parametrize(
    ("name", "way"),
    [
        pytest.param(name, way, marks=[pytest.mark.slow] * ((name, way) not in QUICK))
        for name in TUTORIALS
        for way in WAYS
    ],
)
def test_outputs_and_gradients(name, way):
    k, save = WAYS[way]
    model, inputs = TUTORIALS[name](k, classes_for(k))
    randomized(model, inputs)
    path, options = save(model, inputs)
    net = translated(path, **options)
    assert_same_function(net, lambda *xs: call(model, xs, training=False), inputs, learned_weights(model))
