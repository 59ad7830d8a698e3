"""The network small, translated by nn2dml from small.prototxt (Caffe).

Input   x (N, 1, 4, 4)
Output  scores_prob (N, 3)

`p` maps names to the parameters in weights.safetensors. Run this file with --help, or load its folder with nnlib.load.
"""

from types import SimpleNamespace

import nnlib as nn

# A formatter would spread each layer over many lines.
# fmt: off


def predict(p, x):
    """Return the output in inference mode."""
    h = nn.conv(x, p["edges/kernel"], p["edges/bias"])  # edges (N, 2, 2, 2)
    h = nn.dense(h, p["scores/kernel"], p["scores/bias"], axis=1)  # scores (N, 3)
    scores_prob = nn.softmax(h)  # (N, 3)
    return scores_prob


def forward(p, x, *, training=False, rng=None, frozen=()):
    """Return a list of the outputs, and `t`, which holds every layer's result."""
    t = SimpleNamespace(x=x)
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
    dh, g["scores/kernel"], g["scores/bias"] = nn.dense_backward(  # scores
        dh, t.drop, p["scores/kernel"], p["scores/bias"],
    )
    if wanted and wanted <= g.keys():
        return None, g
    dh = nn.dropout_backward(dh, t.drop_mask)  # drop
    dx, g["edges/kernel"], g["edges/bias"] = nn.conv_backward(dh, t.x, p["edges/kernel"], p["edges/bias"])  # edges
    return [dx], g


# How `fit` and the command `train` train this network, on every engine, unless their arguments say otherwise.
TRAINING = nn.Training(
    optimizer=nn.Optimizer(
        "sgd", learning_rate=0.1, momentum=0.9, schedule=nn.Schedule("exponential", gamma=0.5, every=4, staircase=True),
    ),
    losses=[nn.Loss("sparse_categorical_crossentropy", of="scores_prob", target="label", axis=1, ceiling=87.33655)],
    batch_size=1,
    decay=0.01,
)


def fit_forward(p, x, *, training, rng=None, frozen=()):
    """Return the heads that losses judge, and `t`. For an output that ends in a softmax or sigmoid, its logits."""
    _, t = forward(p, x, training=training, rng=rng, frozen=frozen)
    return {"scores_prob": t.scores}, t


def fit_backward(p, t, dheads, *, wanted=None):
    """From each head's gradient, return those of the parameters."""
    _, g = backward(p, t, dheads["scores_prob"], from_logits=True, wanted=wanted)
    return g


if __name__ == "__main__":
    nn.main(__file__)
