"""Every op, declared once: its attributes, operands, shape rule and what its backward pass needs."""

from nnlib.graph.ops.activations import (
    Absolute,
    Clip,
    Cos,
    Elu,
    Erf,
    Exp,
    Gelu,
    HardSigmoid,
    HardSilu,
    Log,
    LogSigmoid,
    Mish,
    Power,
    Relu,
    Rescale,
    Selu,
    Shrink,
    Sigmoid,
    Silu,
    Sin,
    Softplus,
    Softsign,
    SparsePlus,
    Squareplus,
    Tanh,
)
from nnlib.graph.ops.arithmetic import Add, Divide, Maximum, Minimum, Mod, Multiply, Prelu, Scale, Shift, Subtract
from nnlib.graph.ops.conditions import Causal, CheckExact, Compare, Rounded, Where
from nnlib.graph.ops.detection import Detect, PriorBoxes
from nnlib.graph.ops.indices import Embedding, OneHot, TopK
from nnlib.graph.ops.linear import Conv, ConvTranspose, Dense, Dot, Matmul
from nnlib.graph.ops.losses import (
    Accuracy,
    BinaryCrossentropy,
    ClassHinge,
    ContrastiveLoss,
    EuclideanLoss,
    NegativeLogLikelihood,
    SparseCategoricalCrossentropy,
)
from nnlib.graph.ops.noise import AlphaDropout, Dropout, GaussianDropout, GaussianNoise, Noise
from nnlib.graph.ops.normalization import (
    BatchNorm,
    L2Normalize,
    LogSoftmax,
    Lrn,
    Reduce,
    Softmax,
    Sparsemax,
    Standardize,
)
from nnlib.graph.ops.recurrent import Gru, Lstm, Rnn
from nnlib.graph.ops.shaping import (
    Concat,
    CropLike,
    Flatten,
    FoldSteps,
    Reshape,
    Split,
    StopGradient,
    StridedSlice,
    Tile,
    Transpose,
    UnfoldSteps,
)
from nnlib.graph.ops.spatial import (
    AvgPool,
    Crop,
    GlobalAvgPool,
    GlobalMaxPool,
    MaxPool,
    MaxPoolPositions,
    Pad,
    Resize,
    Unpool,
    Upsample,
    UpsampleLinear,
)

__all__ = [
    "Absolute", "Accuracy", "Add", "AlphaDropout", "AvgPool", "BatchNorm", "BinaryCrossentropy", "Causal", "CheckExact",
    "ClassHinge", "Clip", "Compare", "Concat", "ContrastiveLoss", "Conv", "ConvTranspose", "Cos", "Crop", "CropLike",
    "Dense", "Detect", "Divide", "Dot", "Dropout", "Elu", "Embedding", "Erf", "EuclideanLoss", "Exp", "Flatten",
    "FoldSteps", "GaussianDropout", "GaussianNoise", "Gelu", "GlobalAvgPool", "GlobalMaxPool", "Gru", "HardSigmoid",
    "HardSilu", "L2Normalize", "Log", "LogSigmoid", "LogSoftmax", "Lrn", "Lstm", "Matmul", "MaxPool",
    "MaxPoolPositions", "Maximum", "Minimum", "Mish", "Mod", "Multiply", "NegativeLogLikelihood", "Noise", "OneHot",
    "Pad", "Power", "Prelu", "PriorBoxes", "Reduce", "Relu", "Rescale", "Reshape", "Resize", "Rnn", "Rounded", "Scale",
    "Selu", "Shift", "Shrink", "Sigmoid", "Silu", "Sin", "Softmax", "Softplus", "Softsign",
    "SparseCategoricalCrossentropy", "SparsePlus", "Sparsemax", "Split", "Squareplus", "Standardize", "StopGradient",
    "StridedSlice", "Subtract", "Tanh", "Tile", "TopK", "Transpose", "UnfoldSteps", "Unpool", "Upsample",
    "UpsampleLinear", "Where",
]  # fmt: skip
