"""The layer graph: what readers make and emitters read. It knows neither a source nor a target."""

# What the translator uses.
from nnlib.graph.attributes import keyword_defaults
from nnlib.graph.builder import GraphBuilder, pruned
from nnlib.graph.core import Graph, Node, Scope
from nnlib.graph.names import UniqueNames, shortened
from nnlib.graph.op import Family, ModalOp, Op
from nnlib.graph.shape_rules import axis_of, channels_of, count, replaced, unify
from nnlib.graph.sizes import growth, largest_array
from nnlib.graph.tensors import Param, StateInput, Tensor
