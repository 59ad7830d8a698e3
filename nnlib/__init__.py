"""The runtime of translated models: `load` opens one, and the layers are what its script calls."""

from nnlib import builtins
from nnlib.command import main
from nnlib.common.errors import EngineError
from nnlib.common.params import until_changed
from nnlib.layers.activations import (
    absolute,
    absolute_backward,
    clip,
    clip_backward,
    cos,
    cos_backward,
    elu,
    elu_backward,
    erf,
    erf_backward,
    exp,
    exp_backward,
    gelu,
    gelu_backward,
    hard_sigmoid,
    hard_sigmoid_backward,
    hard_silu,
    hard_silu_backward,
    log,
    log_backward,
    log_sigmoid,
    log_sigmoid_backward,
    mish,
    mish_backward,
    power,
    power_backward,
    prelu,
    prelu_backward,
    relu,
    relu_backward,
    rescale,
    rescale_backward,
    selu,
    selu_backward,
    shrink,
    shrink_backward,
    sigmoid,
    sigmoid_backward,
    silu,
    silu_backward,
    sin,
    sin_backward,
    softplus,
    softplus_backward,
    softsign,
    softsign_backward,
    sparse_plus,
    sparse_plus_backward,
    squareplus,
    squareplus_backward,
    tanh,
    tanh_backward,
)
from nnlib.layers.arithmetic import (
    add,
    add_backward,
    divide,
    divide_backward,
    maximum,
    maximum_backward,
    minimum,
    minimum_backward,
    mod,
    mod_backward,
    multiply,
    multiply_backward,
    scale,
    scale_backward,
    shift,
    shift_backward,
    subtract,
    subtract_backward,
)
from nnlib.layers.conditions import causal, causal_backward, check_exact, compare, rounded, where, where_backward
from nnlib.layers.crossentropy import (
    binary_crossentropy,
    binary_crossentropy_backward,
    negative_log_likelihood,
    negative_log_likelihood_backward,
    sparse_categorical_crossentropy,
    sparse_categorical_crossentropy_backward,
)
from nnlib.layers.detection import detect, detect_backward, prior_boxes
from nnlib.layers.distances import (
    class_hinge,
    class_hinge_backward,
    contrastive_loss,
    contrastive_loss_backward,
    euclidean_loss,
    euclidean_loss_backward,
)
from nnlib.layers.distributions import (
    log_softmax,
    log_softmax_backward,
    softmax,
    softmax_backward,
    sparsemax,
    sparsemax_backward,
)
from nnlib.layers.fused import fold_batch_norm, fold_scale, fused_conv, fused_dense, relu_max_pool
from nnlib.layers.indices import embedding, embedding_backward, one_hot, top_k
from nnlib.layers.linear import (
    conv,
    conv_backward,
    conv_transpose,
    conv_transpose_backward,
    dense,
    dense_backward,
    dot,
    dot_backward,
    matmul,
    matmul_backward,
)
from nnlib.layers.metrics import accuracy
from nnlib.layers.moving_statistics import update_averages, update_sums
from nnlib.layers.noise import alpha_dropout, dropout, dropout_backward, gaussian_dropout, gaussian_noise
from nnlib.layers.normalization import (
    batch_norm,
    batch_norm_backward,
    l2_normalize,
    l2_normalize_backward,
    lrn,
    lrn_backward,
    standardize,
    standardize_backward,
)
from nnlib.layers.pooling import (
    avg_pool,
    avg_pool_backward,
    global_avg_pool,
    global_avg_pool_backward,
    global_max_pool,
    global_max_pool_backward,
    max_pool,
    max_pool_backward,
)
from nnlib.layers.recurrent import gru, gru_backward, lstm, lstm_backward, rnn, rnn_backward
from nnlib.layers.reductions import reduce, reduce_backward
from nnlib.layers.resizing import resize, resize_backward
from nnlib.layers.shaping import (
    concat,
    concat_backward,
    crop,
    crop_backward,
    crop_like,
    crop_like_backward,
    flatten,
    fold_steps,
    pad,
    pad_backward,
    reshape,
    reshape_backward,
    split,
    split_backward,
    strided_slice,
    strided_slice_backward,
    tile,
    tile_backward,
    transpose,
    transpose_backward,
    unfold_steps,
)
from nnlib.layers.unpooling import max_pool_positions, unpool, unpool_backward
from nnlib.layers.upsampling import upsample, upsample_backward, upsample_linear, upsample_linear_backward
from nnlib.net import Net, load
from nnlib.training.choices import Loss, Metric, Optimizer, Schedule
from nnlib.training.setup import Training

__all__ = [
    "EngineError", "Loss", "Metric", "Net", "Optimizer", "Schedule", "Training", "absolute", "absolute_backward",
    "accuracy", "add", "add_backward", "alpha_dropout", "avg_pool", "avg_pool_backward", "batch_norm",
    "batch_norm_backward", "binary_crossentropy", "binary_crossentropy_backward", "builtins", "causal",
    "causal_backward", "check_exact", "class_hinge", "class_hinge_backward", "clip", "clip_backward", "compare",
    "concat", "concat_backward", "contrastive_loss", "contrastive_loss_backward", "conv", "conv_backward",
    "conv_transpose", "conv_transpose_backward", "cos", "cos_backward", "crop", "crop_backward", "crop_like",
    "crop_like_backward", "dense", "dense_backward", "detect", "detect_backward", "divide", "divide_backward", "dot",
    "dot_backward", "dropout", "dropout_backward", "elu", "elu_backward", "embedding", "embedding_backward", "erf",
    "erf_backward", "euclidean_loss", "euclidean_loss_backward", "exp", "exp_backward", "flatten", "fold_batch_norm",
    "fold_scale", "fold_steps", "fused_conv", "fused_dense", "gaussian_dropout", "gaussian_noise", "gelu",
    "gelu_backward", "global_avg_pool", "global_avg_pool_backward", "global_max_pool", "global_max_pool_backward",
    "gru", "gru_backward", "hard_sigmoid", "hard_sigmoid_backward", "hard_silu", "hard_silu_backward", "l2_normalize",
    "l2_normalize_backward", "load", "log", "log_backward", "log_sigmoid", "log_sigmoid_backward", "log_softmax",
    "log_softmax_backward", "lrn", "lrn_backward", "lstm", "lstm_backward", "main", "matmul", "matmul_backward",
    "max_pool", "max_pool_backward", "max_pool_positions", "maximum", "maximum_backward", "minimum", "minimum_backward",
    "mish", "mish_backward", "mod", "mod_backward", "multiply", "multiply_backward", "negative_log_likelihood",
    "negative_log_likelihood_backward", "one_hot", "pad", "pad_backward", "power", "power_backward", "prelu",
    "prelu_backward", "prior_boxes", "reduce", "reduce_backward", "relu", "relu_backward", "relu_max_pool", "rescale",
    "rescale_backward", "reshape", "reshape_backward", "resize", "resize_backward", "rnn", "rnn_backward", "rounded",
    "scale", "scale_backward", "selu", "selu_backward", "shift", "shift_backward", "shrink", "shrink_backward",
    "sigmoid", "sigmoid_backward", "silu", "silu_backward", "sin", "sin_backward", "softmax", "softmax_backward",
    "softplus", "softplus_backward", "softsign", "softsign_backward", "sparse_categorical_crossentropy",
    "sparse_categorical_crossentropy_backward", "sparse_plus", "sparse_plus_backward", "sparsemax",
    "sparsemax_backward", "split", "split_backward", "squareplus", "squareplus_backward", "standardize",
    "standardize_backward", "strided_slice", "strided_slice_backward", "subtract", "subtract_backward", "tanh",
    "tanh_backward", "tile", "tile_backward", "top_k", "transpose", "transpose_backward", "unfold_steps", "unpool",
    "unpool_backward", "until_changed", "update_averages", "update_sums", "upsample", "upsample_backward",
    "upsample_linear", "upsample_linear_backward", "where", "where_backward",
]  # fmt: skip
