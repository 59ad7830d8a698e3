"""What a folder's `model.json` says of a model."""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator

from nnlib.common import DType
from nnlib.graph import Graph, Tensor, growth, largest_array, ops
from nnlib.storage import Fitting, Manifest
from nnlib.training import layer_of
from translator.model.core import Model, Objective
from translator.model.scores import single_scores


def manifest_of(model: Model) -> Manifest:
    graph = model.graph
    weighted = {layer_of(param.name) for param in model.params}
    submodels = {name: tuple(filter(weighted.__contains__, layers)) for name, layers in model.submodels.items()}
    return Manifest(
        name=model.name,
        source=model.source,
        inputs=model.inputs,
        outputs={name: tensor.shape for name, tensor in graph.outputs.items()},
        independent_samples=graph.independent_samples,
        largest_tensor=largest_array(graph),
        cannot_train=model.cannot_train,
        fitting=_fitting(model, model.objective) if model.objective else None,
        growth=growth(graph),
        single_scores=single_scores(model),
        output_types={name: y.dtype for name, y in graph.outputs.items() if y.dtype is not DType.FLOAT},
        submodels={name: layers for name, layers in submodels.items() if layers},
    )


def _fitting(model: Model, objective: Objective) -> Fitting:
    graph = objective.training_graph
    modal = [node for node in graph.nodes if isinstance(node.op, ops.BatchNorm) and node.op.training is not False]
    learned, fed = [param for param in model.params if param.learned], _heads_fed(graph)
    feeds = {param.name: fed[param] for param in learned if fed[param].bit_count() < len(graph.outputs)}
    return Fitting(
        heads=objective.heads,
        targets={name: tensor.shape for name, tensor in graph.inputs.items() if name not in model.inputs},
        learned=tuple(param.name for param in learned),
        averaged=tuple(dict.fromkeys(layer_of(node.present[1].name) for node in modal)),
        independent_samples=graph.independent_samples,
        # A run starts or stops where a bit differs from the one before it.
        feeds={name: tuple(_positions(bits ^ (bits << 1))) for name, bits in feeds.items()},
    )


def _heads_fed(graph: Graph) -> dict[Tensor, int]:
    """Give each tensor a number in which bit i is set if output i depends on it."""
    fed: dict[Tensor, int] = defaultdict(int)
    for position, head in enumerate(graph.outputs.values()):
        fed[head] |= 1 << position
    for node in reversed(graph.nodes):
        bits = functools.reduce(operator.or_, (fed[result] for result in node.results))
        for operand in node.present:
            fed[operand] |= bits
    return fed


def _positions(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
