"""The network sequential, translated by nn2dml from words.keras (Keras 3.16.0).

Input   input_layer (N, 1), string
Input   gru_h_prev (N, 2)
Output  dense (N, 3)
Output  gru_h_next (N, 2)

`p` maps names to the parameters in weights.safetensors. Run this file with --help, or load its folder with nnlib.load.
"""

from types import SimpleNamespace

import nnlib as nn

VOCABULARIES = nn.Vocabularies(__file__)  # in vocabularies.json

# A formatter would spread each layer over many lines.
# fmt: off


def preprocess(p, input_layer):
    """Return the inputs of the DML scripts, which start behind these layers. The other functions include them."""
    x = nn.standardize_text(input_layer, lower=True, strip_punctuation=True)  # text_vectorization (N, 1)
    x = nn.reshape(x, shape=())  # text_vectorization (N,)
    text_vectorization = nn.token_indices(x, vocabulary=VOCABULARIES["text_vectorization"], length=3)  # (N, 3)
    return text_vectorization


def predict(p, input_layer, gru_h_prev):
    """Return the outputs in inference mode."""
    x = nn.standardize_text(input_layer, lower=True, strip_punctuation=True)  # text_vectorization (N, 1)
    x = nn.reshape(x, shape=())  # text_vectorization (N,)
    x = nn.token_indices(x, vocabulary=VOCABULARIES["text_vectorization"], length=3)  # text_vectorization (N, 3)
    x = nn.embedding(x, p["embedding/embeddings"])  # embedding (N, 3, 2)
    x = nn.dense(x, p["gru/kernel"], p["gru/bias"])  # gru (N, 3, 6)
    _, gru, _ = nn.gru(  # gru (N, 3, 2), (N, 2)
        x, p["gru/recurrent_kernel"], p["gru/recurrent_bias"], gru_h_prev, reset_after=True,
    )
    x = nn.dense(gru, p["dense/kernel"], p["dense/bias"])  # dense (N, 3)
    dense = nn.softmax(x)  # (N, 3)
    return (dense, gru)


def forward(p, input_layer, gru_h_prev, *, training=False, rng=None, frozen=()):
    """Return a list of the outputs, and `t`, which holds every layer's result."""
    t = SimpleNamespace(input_layer=input_layer, gru_h_prev=gru_h_prev)
    t.text_vectorization_standardized = nn.standardize_text(t.input_layer, lower=True, strip_punctuation=True)  # (N, 1)
    t.text_vectorization_reshape = nn.reshape(t.text_vectorization_standardized, shape=())  # (N,)
    t.text_vectorization = nn.token_indices(  # (N, 3)
        t.text_vectorization_reshape, vocabulary=VOCABULARIES["text_vectorization"], length=3,
    )
    t.embedding = nn.embedding(t.text_vectorization, p["embedding/embeddings"])  # (N, 3, 2)
    t.gru_dense = nn.dense(t.embedding, p["gru/kernel"], p["gru/bias"])  # (N, 3, 6)
    t.gru_sequence, t.gru, t.gru_sequence_steps = nn.gru(  # (N, 3, 2), (N, 2)
        t.gru_dense, p["gru/recurrent_kernel"], p["gru/recurrent_bias"], t.gru_h_prev, reset_after=True, rng=rng,
    )
    t.gru_h_next = t.gru  # no gradient flows back from gru
    t.dense_dense = nn.dense(t.gru, p["dense/kernel"], p["dense/bias"])  # (N, 3)
    t.dense = nn.softmax(t.dense_dense)  # (N, 3)
    return [t.dense, t.gru_h_next], t


def backward(p, t, ddense, dgru_h_next, *, from_logits=False, wanted=None):
    """From `t` of `forward` and each output's gradient, return the gradients of the inputs and parameters.

    With a set of parameter names as `wanted`, it may stop once it has those. `fit` so skips frozen layers.
    """
    g = {}
    dx = ddense if from_logits else nn.softmax_backward(ddense, t.dense)  # dense
    dgru, g["dense/kernel"], g["dense/bias"] = nn.dense_backward(dx, t.gru, p["dense/kernel"], p["dense/bias"])  # dense
    if wanted and wanted <= g.keys():
        return None, g
    dx, g["gru/recurrent_kernel"], g["gru/recurrent_bias"], dgru_h_prev = nn.gru_backward(  # gru
        [None, dgru], t.gru_sequence_steps,
    )
    del dgru
    if wanted and wanted <= g.keys():
        return None, g
    dx, g["gru/kernel"], g["gru/bias"] = nn.dense_backward(dx, t.embedding, p["gru/kernel"], p["gru/bias"])  # gru
    g["embedding/embeddings"] = nn.embedding_backward(dx, t.text_vectorization, p["embedding/embeddings"])  # embedding
    return [None, dgru_h_prev], g


# How `fit` and the command `train` train this network, on every engine, unless their arguments say otherwise.
TRAINING = nn.Training(
    optimizer=nn.Optimizer("sgd", learning_rate=0.5),
    losses=[nn.Loss("sparse_categorical_crossentropy", of="dense")],
    batch_size=4,
)


def fit_forward(p, input_layer, gru_h_prev, *, training, rng=None, frozen=()):
    """Return the heads that losses judge, and `t`. For an output that ends in a softmax or sigmoid, its logits."""
    _, t = forward(p, input_layer, gru_h_prev, training=training, rng=rng, frozen=frozen)
    return {"dense": t.dense_dense, "gru_h_next": t.gru_h_next}, t


def fit_backward(p, t, dheads, *, wanted=None):
    """From each head's gradient, return those of the parameters."""
    _, g = backward(p, t, dheads["dense"], dheads["gru_h_next"], from_logits=True, wanted=wanted)
    return g


if __name__ == "__main__":
    nn.main(__file__)
