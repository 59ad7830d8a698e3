"""Adding to a model the graph that trains, and what its losses and solver ask for."""

from dataclasses import replace

from nnlib.graph.core import Graph
from nnlib.training.setup import Training
from translator.caffe.graph import Graphs
from translator.caffe.net.wiring import Wiring
from translator.caffe.subnet import Cut
from translator.caffe.training import objective
from translator.caffe.training.solver import Solver
from translator.common.errors import TranslationError
from translator.model import heads
from translator.model.core import Model, Objective


def add(model: Model, test: Wiring, train: Wiring, graphs: Graphs, solver: Solver | None, is_cut: bool) -> None:
    """What cannot be honoured is recorded, and leaves predicting alone. `is_cut` tells that --outputs is given."""
    try:
        model.training_graph = _training_graph(model.graph, train, graphs)
    except TranslationError as error:
        model.cannot_train = f"in the TRAIN phase, {error}"
        return
    judged = objective.with_layer_settings(_objective(model, test, train, graphs, is_cut), train, graphs.parameters)
    model.objective = replace(judged, setup=solver.applied_to(judged.setup)) if solver else judged


def _training_graph(graph: Graph, train: Wiring, graphs: Graphs) -> Graph:
    """Build the TRAIN net between the inputs and outputs of the TEST net."""
    if missing := [name for name in graph.outputs if not train.has(name)]:
        raise TranslationError(f"no layer gives {missing}. Use --outputs to cut the net where both phases have a blob")
    cut = Cut.at(train, graph.outputs)
    cut.check()
    if list(cut.inputs) != list(graph.inputs):
        raise TranslationError(f"the inputs are {list(cut.inputs)}, not {list(graph.inputs)}. Name them alike")
    training_graph = graphs.build(cut).graph
    return graph if training_graph.same_as(graph) else training_graph


def _objective(model: Model, test: Wiring, train: Wiring, graphs: Graphs, is_cut: bool) -> Objective:
    """A cut network keeps the losses only if it has all the parameters that they need."""
    unsupported = {}
    try:
        whole = objective.read(model, test, train, graphs)
        if not is_cut or set(whole.training_graph.params + whole.graph.params) <= set(model.params):
            return whole
    except (TranslationError, ValueError) as error:
        unsupported = {} if is_cut else {"loss": f"The losses: {error}"}
    return heads.objective(model.graph, model.training_graph, model.graph.outputs, Training(unsupported=unsupported))
