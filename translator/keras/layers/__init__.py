"""The lowerings, a file per layer family. Importing a file fills its part of the table."""

from translator.keras.layers import activations, convolution, dense, merging, noise, normalization, pooling, shaping
from translator.keras.lowering import TABLE

__all__ = ["TABLE", "activations", "convolution", "dense", "merging", "noise", "normalization", "pooling", "shaping"]
