"""The lowerings, a file per layer family. Importing a file fills its part of the table."""

from translator.caffe.layers import (
    activations,
    arithmetic,
    convolution,
    detection,
    inner_product,
    losses,
    normalization,
    pooling,
    recurrent,
    reductions,
    regions,
    resizing,
    shape,
    volumes,
)
from translator.caffe.lowering.table import TABLE

UNCHECKED: frozenset[str] = frozenset({
    "Axpy", "BN", "Clip", "Convolution3D", "Deconvolution3D", "NdConvolution", "NdPooling", "Padding", "Pooling3D",
    "ROIAlign", "RoIAlign", "Swish", "Upsample",
})  # fmt: skip
"""The types that neither OpenCV nor results recorded from Caffe have checked, only their definitions."""

__all__ = [
    "TABLE", "UNCHECKED", "activations", "arithmetic", "convolution", "detection", "inner_product", "losses",
    "normalization", "pooling", "recurrent", "reductions", "regions", "resizing", "shape", "volumes",
]  # fmt: skip
