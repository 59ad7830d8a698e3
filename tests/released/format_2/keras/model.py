"""The network functional, translated by nn2dml from small.keras (Keras 3.16.0).

Input   input_layer (N, 6, 6, 1)
Output  dense (N, 3)

`p` maps names to the parameters in weights.safetensors. Run this file with --help, or load its folder with nnlib.load.
To change the network, edit `forward`. Then `nn2dml sync` on this folder writes the gradients and the DML anew.
"""

import nnlib as nn

# A formatter would spread each layer over many lines.
# fmt: off


def forward(p, input_layer, *, training=False, rng=None, frozen=()):
    """Return a list of the outputs, and `t`, which holds every layer's result."""
    t = nn.Tensors(input_layer=input_layer)
    t.conv2d = nn.conv(t.input_layer, p["conv2d/kernel"], channels_last=True)  # (N, 4, 4, 2)
    t.batch_normalization, t.batch_normalization_stats = nn.batch_norm(  # (N, 4, 4, 2)
        t.conv2d, p["batch_normalization/moving_mean"], p["batch_normalization/moving_variance"],
        p["batch_normalization/gamma"], p["batch_normalization/beta"], momentum=0.99,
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
    dx, g["dense/kernel"], g["dense/bias"] = nn.dense_backward(dx, t.flatten, p["dense/kernel"], p["dense/bias"])
    if wanted and wanted <= g.keys():
        return None, g
    dx = nn.reshape_backward(dx, t.max_pooling2d)  # flatten
    dx = nn.max_pool_backward(dx, t.re_lu, t.max_pooling2d, window=2, stride=2, channels_last=True)  # max_pooling2d
    dx = nn.relu_backward(dx, t.batch_normalization)  # re_lu
    dx, g["batch_normalization/gamma"], g["batch_normalization/beta"] = nn.batch_norm_backward(
        dx, t.conv2d, t.batch_normalization_stats, p["batch_normalization/gamma"], p["batch_normalization/beta"],
    )
    if wanted and wanted <= g.keys():
        return None, g
    dinput_layer, g["conv2d/kernel"], _ = nn.conv_backward(dx, t.input_layer, p["conv2d/kernel"], channels_last=True)
    return [dinput_layer], g


def predict(p, input_layer):
    """Return the output of `forward` in inference mode, with its layers fused."""
    return nn.predict(forward, p, input_layer)


# How `fit` and the command `train` train this network, on every engine, unless their arguments say otherwise.
TRAINING = nn.Training(
    optimizer=nn.Optimizer("adam", learning_rate=0.02),
    losses=[nn.Loss("sparse_categorical_crossentropy", of="dense")],
    metrics=[nn.Metric("accuracy", of="dense", name="accuracy")],
)


if __name__ == "__main__":
    nn.main(__file__)
