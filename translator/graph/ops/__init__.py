"""Every op, declared once: its attributes, operands, shape rule and what its backward pass needs."""

from translator.graph.ops.activations import (
    Absolute,
    Clip,
    Elu,
    Exp,
    Gelu,
    HardSigmoid,
    HardSilu,
    LogSigmoid,
    Mish,
    Power,
    Relu,
    Rescale,
    Selu,
    Shrink,
    Sigmoid,
    Silu,
    Softplus,
    Softsign,
    SparsePlus,
    Squareplus,
    Tanh,
)
from translator.graph.ops.arithmetic import Add, Divide, Maximum, Minimum, Multiply, Prelu, Scale, Shift, Subtract
from translator.graph.ops.linear import Conv, ConvTranspose, Dense, Dot
from translator.graph.ops.losses import (
    Accuracy,
    BinaryCrossentropy,
    ClassHinge,
    ContrastiveLoss,
    EuclideanLoss,
    NegativeLogLikelihood,
    SparseCategoricalCrossentropy,
)
from translator.graph.ops.noise import AlphaDropout, Dropout, GaussianDropout, GaussianNoise, Noise
from translator.graph.ops.normalization import BatchNorm, L2Normalize, LogSoftmax, Lrn, Softmax, Sparsemax
from translator.graph.ops.shaping import Concat, CropLike, Flatten, Reshape, Split, StopGradient, Transpose
from translator.graph.ops.spatial import (
    AvgPool,
    Crop,
    GlobalAvgPool,
    GlobalMaxPool,
    MaxPool,
    Pad,
    Upsample,
    UpsampleLinear,
)

__all__ = [
    "Absolute", "Accuracy", "Add", "AlphaDropout", "AvgPool", "BatchNorm", "BinaryCrossentropy", "ClassHinge", "Clip",
    "Concat", "ContrastiveLoss", "Conv", "ConvTranspose", "Crop", "CropLike", "Dense", "Divide", "Dot", "Dropout",
    "Elu", "EuclideanLoss", "Exp", "Flatten", "GaussianDropout", "GaussianNoise", "Gelu", "GlobalAvgPool",
    "GlobalMaxPool", "HardSigmoid", "HardSilu", "L2Normalize", "LogSigmoid", "LogSoftmax", "Lrn", "MaxPool", "Maximum",
    "Minimum", "Mish", "Multiply", "NegativeLogLikelihood", "Noise", "Pad", "Power", "Prelu", "Relu", "Rescale",
    "Reshape", "Scale", "Selu", "Shift", "Shrink", "Sigmoid", "Silu", "Softmax", "Softplus", "Softsign",
    "SparseCategoricalCrossentropy", "SparsePlus", "Sparsemax", "Split", "Squareplus", "StopGradient", "Subtract",
    "Tanh", "Transpose", "Upsample", "UpsampleLinear",
]  # fmt: skip
