"""What a folder's `model.json` says of a model."""

import math

from nnlib.manifest import Fitting, Manifest
from nnlib.training.plan import layer_of
from translator.graph import ops
from translator.graph.builder import pruned
from translator.graph.core import Model, Objective
from translator.graph.shapes import count


def manifest_of(model: Model) -> Manifest:
    graph = model.graph
    sizes = [count((rows, *tensor.shape[1:])) for tensor, rows in graph.rows_per_sample.items() if tensor.batched]
    steps = [(rows, *t.shape[1:]) for t, rows in graph.rows_per_sample.items() if t.shape[1:].count(None) == 1]
    return Manifest(
        name=model.name,
        source=model.source,
        inputs=model.inputs,
        outputs={name: tensor.shape for name, tensor in graph.outputs.items()},
        independent_samples=graph.independent_samples,
        largest_tensor=max(filter(None, sizes), default=1),
        largest_step=max((math.prod(filter(None, shape)) for shape in steps), default=0),
        cannot_train=model.cannot_train,
        fitting=_fitting(model, model.objective) if model.objective else None,
    )


def _fitting(model: Model, objective: Objective) -> Fitting:
    graph = objective.training_graph
    modal = [node for node in graph.nodes if isinstance(node.op, ops.BatchNorm) and node.op.training is not False]
    needs = {name: set(pruned({}, {name: head}, graph.nodes).params) for name, head in graph.outputs.items()}
    fed = {param.name: tuple(name for name in needs if param in needs[name]) for param in model.params if param.learned}
    return Fitting(
        heads=objective.heads,
        targets={name: tensor.shape for name, tensor in graph.inputs.items() if name not in model.inputs},
        learned=tuple(fed),
        averaged=tuple(dict.fromkeys(layer_of(node.present[1].name) for node in modal)),
        independent_samples=graph.independent_samples,
        branches={name: heads for name, heads in fed.items() if len(heads) < len(needs)},
    )
