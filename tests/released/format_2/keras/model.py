"""The network functional, translated by nn2dml from small.keras (Keras 3.16.0).

Input   input_layer (N, 6, 6, 1)
Output  dense (N, 3)

`p` maps names to the parameters in weights.safetensors. Run this file with --help, or load its folder with nnlib.load.
"""

from types import SimpleNamespace

import nnlib as nn

# A formatter would spread each layer over many lines.
# fmt: off


@nn.until_changed
def folded(p):
    """Return for `predict` the kernels and biases that also do the work of the layers named."""
    w = {}
    w["conv2d/kernel"], w["conv2d/bias"] = nn.fold_batch_norm(  # batch_normalization
        p["conv2d/kernel"], p["batch_normalization/moving_mean"], p["batch_normalization/moving_variance"],
        p["batch_normalization/gamma"], p["batch_normalization/beta"],
    )
    return w


def predict(p, input_layer):
    """Return the output in inference mode."""
    w = folded(p)
    x = nn.fused_conv(  # conv2d + batch_normalization + re_lu (N, 4, 4, 2)
        input_layer, w["conv2d/kernel"], w["conv2d/bias"], relu=True, channels_last=True,
    )
    x = nn.max_pool(x, window=2, stride=2, channels_last=True)  # max_pooling2d (N, 2, 2, 2)
    x = nn.flatten(x)  # flatten (N, 8)
    x = nn.dense(x, p["dense/kernel"], p["dense/bias"])  # dense (N, 3)
    dense = nn.softmax(x)  # (N, 3)
    return dense


def forward(p, input_layer, *, training=False, rng=None, frozen=()):
    """Return a list of the outputs, and `t`, which holds every layer's result."""
    t = SimpleNamespace(input_layer=input_layer)
    t.conv2d = nn.conv(t.input_layer, p["conv2d/kernel"], channels_last=True)  # (N, 4, 4, 2)
    t.batch_normalization, t.batch_normalization_stats = nn.batch_norm(  # (N, 4, 4, 2)
        t.conv2d, p["batch_normalization/moving_mean"], p["batch_normalization/moving_variance"],
        p["batch_normalization/gamma"], p["batch_normalization/beta"],
        training=training and "batch_normalization" not in frozen,
    )
    t.re_lu = nn.relu(t.batch_normalization)  # (N, 4, 4, 2)
    t.max_pooling2d = nn.max_pool(t.re_lu, window=2, stride=2, channels_last=True)  # (N, 2, 2, 2)
    t.flatten = nn.flatten(t.max_pooling2d)  # (N, 8)
    t.dense_dense = nn.dense(t.flatten, p["dense/kernel"], p["dense/bias"])  # (N, 3)
    t.dense = nn.softmax(t.dense_dense)  # (N, 3)
    return [t.dense], t


def backward(p, t, ddense, *, from_logits=False, wanted=None):
    """From `t` of `forward` and each output's gradient, return the gradients of the inputs and parameters.

    With a set of parameter names as `wanted`, it may stop once it has those. `fit` so skips frozen layers.
    """
    g = {}
    dx = ddense if from_logits else nn.softmax_backward(ddense, t.dense)  # dense
    dx, g["dense/kernel"], g["dense/bias"] = nn.dense_backward(  # dense
        dx, t.flatten, p["dense/kernel"], p["dense/bias"],
    )
    if wanted and wanted <= g.keys():
        return None, g
    dx = nn.reshape_backward(dx, t.max_pooling2d)  # flatten
    dx = nn.max_pool_backward(dx, t.re_lu, t.max_pooling2d, window=2, stride=2, channels_last=True)  # max_pooling2d
    dx = nn.relu_backward(dx, t.batch_normalization)  # re_lu
    dx, g["batch_normalization/gamma"], g["batch_normalization/beta"] = nn.batch_norm_backward(  # batch_normalization
        dx, t.conv2d, t.batch_normalization_stats, p["batch_normalization/gamma"], p["batch_normalization/beta"],
    )
    if wanted and wanted <= g.keys():
        return None, g
    dinput_layer, g["conv2d/kernel"], _ = nn.conv_backward(  # conv2d
        dx, t.input_layer, p["conv2d/kernel"], channels_last=True,
    )
    return [dinput_layer], g


# How `fit` and the command `train` train this network, on every engine, unless their arguments say otherwise.
TRAINING = nn.Training(
    optimizer=nn.Optimizer("adam", learning_rate=0.02),
    losses=[nn.Loss("sparse_categorical_crossentropy", of="dense")],
    metrics=[nn.Metric("accuracy", of="dense", name="accuracy")],
)


def fit_forward(p, input_layer, *, training, rng=None, frozen=()):
    """Return the heads that losses judge, and `t`. For an output that ends in a softmax or sigmoid, its logits."""
    _, t = forward(p, input_layer, training=training, rng=rng, frozen=frozen)
    return {"dense": t.dense_dense}, t


def fit_backward(p, t, dheads, *, wanted=None):
    """From each head's gradient, return those of the parameters."""
    _, g = backward(p, t, dheads["dense"], from_logits=True, wanted=wanted)
    return g


def update_statistics(p, t, updates):
    """After training pass number `updates`, move the statistics that batch normalisations store in `p`."""
    nn.update_averages(
        p, "batch_normalization/moving_mean", "batch_normalization/moving_variance", t.batch_normalization_stats,
        momentum=0.99,
    )


if __name__ == "__main__":
    nn.main(__file__)
