"""Rewrites from one layer graph to another that computes the same."""

# What the translator uses.
from nnlib.graph.rewrites.inference import DML, ONNX, UNFUSED, for_inference, for_python
from nnlib.graph.rewrites.layout import channels_first
from nnlib.graph.rewrites.rewriter import Event, RewriteError
