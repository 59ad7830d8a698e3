"""Recognising a detector by its graph, so that neither its names nor the age of its folder matter."""

from nnlib.command.boxes.detectors import Detector, SingleShotDetector, TwoStageDetector
from nnlib.data.by_name import sample_size
from nnlib.graph import Graph, Tensor, ops
from nnlib.graph_reading import find_origin


def recognise_detector(graph: Graph) -> Detector | None:
    return _recognise_single_shot(graph) or _recognise_two_stages(graph)


def _recognise_single_shot(graph: Graph) -> SingleShotDetector | None:
    makers = {name: graph.makers[y].op for name, y in graph.outputs.items() if y in graph.makers}
    detectors = [
        SingleShotDetector(name, op.classes, op.background) for name, op in makers.items() if isinstance(op, ops.Detect)
    ]
    return detectors[0] if len(detectors) == 1 else None


def _recognise_two_stages(graph: Graph) -> TwoStageDetector | None:
    proposals = [node for node in graph.nodes if isinstance(node.op, ops.ProposeRegions)]
    if len(proposals) != 1:
        return None
    regions = proposals[0].results[0]
    image_info = [name for name, x in graph.inputs.items() if x is proposals[0].present[2]]
    pooled: set[Tensor] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.RegionOp) and node.present[1] is not regions:
            return None  # as in a cascade, whose deltas move other boxes
        if isinstance(node.op, ops.RegionOp) or not pooled.isdisjoint(node.present):
            pooled.update(node.results)
    widths = {name: sample_size(y.shape) or 0 for name, y in graph.outputs.items() if y in pooled}
    origins = {name: find_origin(graph, graph.outputs[name]) for name in widths}
    scores = [name for name, node in origins.items() if node and isinstance(node.op, ops.Softmax)]
    if not image_info or len(scores) != 1:
        return None
    classes = widths.pop(scores[0])
    deltas = [name for name, width in widths.items() if width in (4, 8, 4 * classes)]
    return TwoStageDetector(scores[0], deltas[0], image_info[0], classes) if classes and len(deltas) == 1 else None
