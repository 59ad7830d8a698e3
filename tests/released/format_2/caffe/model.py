"""The network small, translated by nn2dml from small.prototxt (Caffe).

Input   x (N, 1, 4, 4)
Output  scores_prob (N, 3)

`p` maps names to the parameters in weights.safetensors. Run this file with --help, or load its folder with nnlib.load.
To change the network, edit `forward`. Then `nn2dml sync` on this folder writes the gradients and the DML anew.
"""

import nnlib as nn

# A formatter would spread each layer over many lines.
# fmt: off


def forward(p, x, *, training=False, rng=None, frozen=()):
    """Return a list of the outputs, and `t`, which holds every layer's result."""
    t = nn.Tensors(x=x)
    t.edges = nn.conv(t.x, p["edges/kernel"], p["edges/bias"])  # (N, 2, 2, 2)
    t.drop, t.drop_mask = nn.dropout(t.edges, rate=0.5, training=training, rng=rng)  # (N, 2, 2, 2)
    t.scores = nn.dense(t.drop, p["scores/kernel"], p["scores/bias"], axis=1)  # (N, 3)
    t.scores_prob = nn.softmax(t.scores)  # (N, 3)
    return [t.scores_prob], t


def backward(p, t, dscores_prob, *, from_logits=False, wanted=None):
    """From `t` of `forward` and each output's gradient, return the gradients of the inputs and parameters.

    With a set of parameter names as `wanted`, it may stop once it has those. `fit` so skips frozen layers.
    """
    g = {}
    dh = dscores_prob if from_logits else nn.softmax_backward(dscores_prob, t.scores_prob)  # scores_prob
    dh, g["scores/kernel"], g["scores/bias"] = nn.dense_backward(dh, t.drop, p["scores/kernel"], p["scores/bias"])
    if wanted and wanted <= g.keys():
        return None, g
    dh = nn.dropout_backward(dh, t.drop_mask)  # drop
    dx, g["edges/kernel"], g["edges/bias"] = nn.conv_backward(dh, t.x, p["edges/kernel"], p["edges/bias"])
    return [dx], g


def predict(p, x):
    """Return the output of `forward` in inference mode, with its layers fused."""
    return nn.predict(forward, p, x)


# How `fit` and the command `train` train this network, on every engine, unless their arguments say otherwise.
TRAINING = nn.Training(
    optimizer=nn.Optimizer(
        "sgd", learning_rate=0.1, momentum=0.9, schedule=nn.Schedule("exponential", gamma=0.5, every=4, staircase=True),
    ),
    losses=[nn.Loss("sparse_categorical_crossentropy", of="scores_prob", target="label", axis=1, ceiling=87.33655)],
    batch_size=1,
    decay=0.01,
)


if __name__ == "__main__":
    nn.main(__file__)
