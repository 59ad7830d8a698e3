"""Checking a generated script's backward pass against its own forward pass, in float64."""

import numpy as np

STEP = 1e-6


def assert_gradients(script, params, inputs, training=False, directions=3, whole=()):
    """Compare each gradient with central differences along random directions, under a random upstream gradient."""
    rng = np.random.default_rng(1)
    params = {name: np.array(value, "float64") for name, value in params.items()}
    inputs = [np.array(x, "float64") for x in inputs]

    def forward():
        return script["forward"](params, *inputs, training=training, rng=np.random.default_rng(2))

    outputs, tensors = forward()
    douts = [rng.standard_normal(y.shape) for y in outputs]
    dinputs, grads = script["backward"](params, tensors, *douts)
    pairs = [*zip(inputs, dinputs, strict=True), *((params[name], gradient) for name, gradient in grads.items())]
    for position in reversed(np.flatnonzero(whole)):  # such an input cannot be nudged
        assert pairs.pop(position)[1] is None
    assert all(y.dtype in ("float64", "int64") for y in outputs)
    for array, gradient in pairs:
        gradient = np.zeros_like(array) if gradient is None else np.array(gradient)
        assert (gradient.shape, gradient.dtype) == (array.shape, "float64")
        original = array.copy()
        for _ in range(directions):
            direction = rng.standard_normal(array.shape)
            losses = []
            for sign in 1, -1:
                array[...] = original + sign * STEP * direction
                losses.append(sum(np.vdot(y, dout) for y, dout in zip(forward()[0], douts, strict=True)))
            array[...] = original
            np.testing.assert_allclose(np.vdot(gradient, direction), (losses[0] - losses[1]) / (2 * STEP), 1e-6, 1e-6)
    return grads
