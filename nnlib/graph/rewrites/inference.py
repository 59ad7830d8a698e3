"""The graph that `predict` runs, for each target."""

from collections.abc import Sequence
from dataclasses import replace

from nnlib.graph import ops
from nnlib.graph.core import Graph
from nnlib.graph.op import ModalOp
from nnlib.graph.rewrites.concatenation import share_buffers
from nnlib.graph.rewrites.rewriter import Event, Rule, rewrite
from nnlib.graph.rewrites.rules.chaining import ChainElementwise, FuseActivation, PrecomputeBatchNorm
from nnlib.graph.rewrites.rules.folding import FoldBatchNormIntoLinear, FoldScaleIntoLinear
from nnlib.graph.rewrites.rules.fusing import FuseRelu, FuseReluWithMaxPool, FuseResidual
from nnlib.graph.rewrites.rules.identities import DropIdentity, DropTrainingOnly
from nnlib.graph.rewrites.rules.padding import MergePadding

UNFUSED = (DropTrainingOnly(),)
_COMMON = (*UNFUSED, DropIdentity(), MergePadding(), FuseReluWithMaxPool())
PYTHON = (*_COMMON, FoldBatchNormIntoLinear(), FoldScaleIntoLinear(), FuseResidual(), FuseRelu())
_CHAINS = PrecomputeBatchNorm(), FuseActivation(), ChainElementwise()
# A DML kernel has a row per output only where it is not transposed. SystemDS cannot fuse a residual sum or a ReLU.
DML = (*_COMMON, FoldBatchNormIntoLinear((ops.Conv, ops.Dense)), FoldScaleIntoLinear((ops.Conv, ops.Dense)))
# A runtime folds and fuses for itself, and the stored parameters keep their names.
ONNX = (*UNFUSED, DropIdentity(), MergePadding())


def for_inference(graph: Graph, rules: Sequence[Rule]) -> tuple[Graph, list[Event]]:
    """Fix each node's mode, and apply `rules`."""
    nodes = [
        replace(node, op=replace(node.op, training=bool(node.op.training))) if isinstance(node.op, ModalOp) else node
        for node in graph.nodes
    ]
    return rewrite(Graph(graph.inputs, graph.outputs, nodes), rules)


def for_python(graph: Graph, fuse: bool) -> tuple[Graph, list[Event]]:
    if not fuse:
        return for_inference(graph, UNFUSED)
    graph, fusions = for_inference(graph, PYTHON)
    graph, chains = rewrite(graph, _CHAINS)
    graph, concatenations = share_buffers(graph)
    return graph, fusions + chains + concatenations
