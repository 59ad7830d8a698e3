"""The network sequential, translated by nn2dml from words.keras (Keras 3.16.0).

Input   input_layer_1 (N, 1), string
Input   gru_h_prev (N, 2)
Output  dense_1 (N, 3)
Output  gru_h_next (N, 2)

`p` maps names to the parameters in weights.safetensors. Run this file with --help, or load its folder with nnlib.load.
To change the network, edit `forward`. Then `nn2dml sync` on this folder writes the gradients and the DML anew.
"""

import nnlib as nn

VOCABULARIES = nn.Vocabularies(__file__)  # in vocabularies.json

# A formatter would spread each layer over many lines.
# fmt: off


def forward(p, input_layer_1, gru_h_prev, *, training=False, rng=None, frozen=()):
    """Return a list of the outputs, and `t`, which holds every layer's result."""
    t = nn.Tensors(input_layer_1=input_layer_1, gru_h_prev=gru_h_prev)
    t.text_vectorization_standardized = nn.standardize_text(  # (N, 1)
        t.input_layer_1, lower=True, strip_punctuation=True,
    )
    t.text_vectorization_reshape = nn.reshape(t.text_vectorization_standardized, shape=())  # (N,)
    t.text_vectorization = nn.token_indices(  # (N, 3)
        t.text_vectorization_reshape, vocabulary=VOCABULARIES["text_vectorization"], length=3,
    )
    t.embedding = nn.embedding(t.text_vectorization, p["embedding/embeddings"])  # (N, 3, 2)
    t.gru_dense = nn.dense(t.embedding, p["gru/kernel"], p["gru/bias"])  # (N, 3, 6)
    t.gru_sequence, t.gru, t.gru_sequence_steps = nn.gru(  # (N, 3, 2), (N, 2)
        t.gru_dense, p["gru/recurrent_kernel"], p["gru/recurrent_bias"], t.gru_h_prev, reset_after=True, rng=rng,
    )
    t.gru_h_next = nn.stop_gradient(t.gru)  # (N, 2)
    t.dense_1_dense = nn.dense(t.gru, p["dense_1/kernel"], p["dense_1/bias"])  # (N, 3)
    t.dense_1 = nn.softmax(t.dense_1_dense)  # (N, 3)
    return [t.dense_1, t.gru_h_next], t


def backward(p, t, ddense_1, dgru_h_next, *, from_logits=False, wanted=None):
    """From `t` of `forward` and each output's gradient, return the gradients of the inputs and parameters.

    With a set of parameter names as `wanted`, it may stop once it has those. `fit` so skips frozen layers.
    """
    g = {}
    dx = ddense_1 if from_logits else nn.softmax_backward(ddense_1, t.dense_1)  # dense_1
    dgru, g["dense_1/kernel"], g["dense_1/bias"] = nn.dense_backward(dx, t.gru, p["dense_1/kernel"], p["dense_1/bias"])
    if wanted and wanted <= g.keys():
        return None, g
    dx, g["gru/recurrent_kernel"], g["gru/recurrent_bias"], dgru_h_prev = nn.gru_backward(
        [None, dgru], t.gru_sequence_steps,
    )
    if wanted and wanted <= g.keys():
        return None, g
    dx, g["gru/kernel"], g["gru/bias"] = nn.dense_backward(dx, t.embedding, p["gru/kernel"], p["gru/bias"])
    g["embedding/embeddings"] = nn.embedding_backward(dx, t.text_vectorization, p["embedding/embeddings"])
    return [None, dgru_h_prev], g


def predict(p, input_layer_1, gru_h_prev):
    """Return the outputs of `forward` in inference mode, with its layers fused."""
    return nn.predict(forward, p, input_layer_1, gru_h_prev)


def preprocess(p, input_layer_1):
    """Return the inputs of the DML scripts, which start behind these layers of `forward`."""
    t = nn.Tensors(input_layer_1=input_layer_1)
    t.text_vectorization_standardized = nn.standardize_text(  # (N, 1)
        t.input_layer_1, lower=True, strip_punctuation=True,
    )
    t.text_vectorization_reshape = nn.reshape(t.text_vectorization_standardized, shape=())  # (N,)
    t.text_vectorization = nn.token_indices(  # (N, 3)
        t.text_vectorization_reshape, vocabulary=VOCABULARIES["text_vectorization"], length=3,
    )
    return t.text_vectorization


# How `fit` and the command `train` train this network, on every engine, unless their arguments say otherwise.
TRAINING = nn.Training(
    optimizer=nn.Optimizer("sgd", learning_rate=0.5),
    losses=[nn.Loss("sparse_categorical_crossentropy", of="dense_1")],
    batch_size=4,
)


if __name__ == "__main__":
    nn.main(__file__)
