"""A recurrent Caffe net, and data for three of its batches."""

import numpy as np

from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import normal

STEPS = normal((9, 2, 4))
FLAGS = np.array([[0, 0], [1, 1], [1, 1], [1, 0], [1, 1], [0, 1], [1, 1], [1, 1], [1, 1]], "float32")
TARGETS = normal((9, 2, 2), 1)


def caffe_regressor():
    """An LSTM and an RNN on two streams, with batches of three steps."""
    filler = "weight_filler { type: 'uniform' min: -1 max: 1 }"
    return net_file(
        data("x", 3, 2, 4),
        data("flags", 3, 2),
        data("target", 3, 2, 2),
        layer("LSTM", f"recurrent_param {{ num_output: 3 {filler} }}", "x flags", "lstm"),
        layer("RNN", f"recurrent_param {{ num_output: 2 {filler} }}", "lstm flags", "y"),
        layer("EuclideanLoss", "", "y target", "loss"),
    )
