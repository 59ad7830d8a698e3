"""Adding to a model the graph that trains, and what its losses and solver ask for."""

from dataclasses import replace

from nnlib.graph import Graph, ops
from nnlib.training import DataLayer, Training
from translator.caffe.graph import SubnetBuilder
from translator.caffe.net import data_layers
from translator.caffe.net.wiring import Wiring
from translator.caffe.subnet import Subnet
from translator.caffe.training import objective
from translator.caffe.training.solver import Solver
from translator.common.errors import TranslationError
from translator.model import heads
from translator.model.core import Model, Objective


def add_training(
    model: Model, test: Wiring, train: Wiring, builder: SubnetBuilder, solver: Solver | None, has_chosen_outputs: bool
) -> None:
    """Give the model its training graph and its objective. `has_chosen_outputs` tells that --outputs is given.

    What cannot be honoured is recorded in the model, which can still predict.
    """
    try:
        model.training_graph = _build_training_graph(model.graph, train, builder)
    except TranslationError as error:
        model.cannot_train = f"in the TRAIN phase, {error}"
        return
    goal = _choose_objective(model, test, train, builder, has_chosen_outputs)
    goal = objective.add_layer_settings(goal, train, builder.parameters)
    setup = replace(
        goal.setup,
        unsupported={**goal.setup.unsupported, **_refuse_regions(goal)},
        data_layers=_list_data_layers(goal, test, train, solver),
    )
    model.objective = replace(goal, setup=solver.configure_training(setup) if solver else setup)


def _list_data_layers(goal: Objective, test: Wiring, train: Wiring, solver: Solver | None) -> list[DataLayer]:
    """Leave out those of the TEST phase if the solver never runs it."""
    return [
        data_layers.describe_layer(layer, wiring.state.phase, goal.setup.batch_size)
        for wiring in ([train] if solver and not solver.has_tests else [train, test])
        for layer in wiring.layers
        if wiring.state.includes(layer) and data_layers.is_readable(layer)
    ]


def _refuse_regions(goal: Objective) -> dict[str, str]:
    """Return a reason not to train for each layer with regions, which `fit` would part from their images."""
    return {
        f"{node.layer}/regions": (
            f"The regions of layer {node.layer!r} name their images by their places in a batch, which shuffling and "
            "batching change. Keeping those together is not implemented"
        )
        for node in goal.training_graph.nodes
        if isinstance(node.op, ops.RegionOp)
    }


def _build_training_graph(graph: Graph, train: Wiring, builder: SubnetBuilder) -> Graph:
    """Build the TRAIN net between the inputs and outputs of the TEST net."""
    source = graph.hide_states()
    missing = [name for name in source.outputs if not train.has_name(name)]
    if missing:
        raise TranslationError(f"no layer gives {missing}. Use --outputs to cut the net where both phases have a blob")
    subnet = Subnet.from_output_names(train, source.outputs)
    subnet.check_translatable()
    if list(subnet.inputs) != list(source.inputs):
        raise TranslationError(f"the inputs are {list(subnet.inputs)}, not {list(source.inputs)}. Name them alike")
    training_graph = builder.build_graph(subnet).graph
    objective.check_same_states(graph, training_graph)
    return graph if training_graph.same_as(graph) else training_graph


def _choose_objective(
    model: Model, test: Wiring, train: Wiring, builder: SubnetBuilder, has_chosen_outputs: bool
) -> Objective:
    """Return the objective of the net's losses, or one without losses if they cannot be honoured.

    A net cut by --outputs keeps the losses only if it has all the parameters that they need.
    """
    unsupported = {}
    try:
        whole = objective.read_objective(model, test, train, builder)
        if not has_chosen_outputs or set(whole.training_graph.params + whole.graph.params) <= set(model.params):
            return whole
    except (TranslationError, ValueError) as error:
        unsupported = {} if has_chosen_outputs else {"loss": f"The losses: {error}"}
    return heads.build_objective(
        model.graph, model.training_graph, model.graph.outputs, Training(unsupported=unsupported)
    )
