"""Compares many Lambdas with TensorFlow in one translation, and names those that differ."""

import numpy as np
import tensorflow as tf

from tests.support.compare import as_list, assert_close, normal


def assert_computes(net, functions, x):
    """The net has an output for each of the functions, by name. Compare each one's values and input gradient."""
    tensor = tf.constant(x)
    outputs = dict(zip(functions, as_list(net.predict(x)), strict=True))
    faults = []
    for name, function in functions.items():
        with tf.GradientTape() as tape:
            tape.watch(tensor)
            want = function(tensor)
        douts = {key: np.zeros(y.shape, "float32") for key, y in outputs.items()} | {name: normal(want.shape, 1)}
        try:
            assert (outputs[name].dtype.kind == "i") == want.dtype.is_integer, f"{name} has another type"
            assert_close(outputs[name].astype("float64"), want.numpy().astype("float64"), what=name)
            if want.dtype.is_floating:
                gradient = tape.gradient(want, tensor, tf.constant(douts[name]), "zero")
                (got,), _ = net.gradients([x], list(douts.values()))
                assert_close(np.zeros(x.shape) if got is None else got, tf.convert_to_tensor(gradient), what=f"d{name}")
        except AssertionError as error:
            faults.append(str(error).splitlines()[0])
    assert faults == []
