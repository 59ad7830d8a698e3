"""Reading a net's objective: its losses and metrics, and its parameters' lr_mult and decay_mult."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import TypeVar

from nnlib.common import show_shape
from nnlib.graph import Graph
from nnlib.training import Criterion, Loss, Metric, Training, bind_criteria, resolve_metrics
from translator.caffe import loss_outputs
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.graph import SubnetBuilder
from translator.caffe.layers.losses import LOSS_OPS
from translator.caffe.lowering.fields import read_floats
from translator.caffe.lowering.parameters import Parameters
from translator.caffe.net.inputs import declared_shape_of, is_input
from translator.caffe.net.wiring import Blob, Wiring, tops_of
from translator.caffe.subnet import Subnet, explain_unsupported
from translator.common.errors import TranslationError, about
from translator.common.floats import shortest_decimal
from translator.model import heads
from translator.model.core import Model, Objective

CriterionT = TypeVar("CriterionT", bound=Criterion)
# SystemML gives a loss layer no bottom for its labels.
_IMPLIED_TARGET = "label"


def read_objective(model: Model, test: Wiring, train: Wiring, builder: SubnetBuilder) -> Objective:
    """Return the objective that the loss and Accuracy layers of both phases define.

    Raises TranslationError or ValueError if it cannot be honoured.
    """
    outputs = list(model.graph.hide_states().outputs)
    inputs = model.graph.inputs
    train_criteria = _PhaseCriteria(train, outputs, inputs)
    test_criteria = _PhaseCriteria(test, outputs, inputs)
    train_losses = train_criteria.read_losses()
    test_losses = test_criteria.read_losses()
    losses_differ = train_losses and test_losses and test_losses != train_losses
    setup = Training(
        losses=train_losses or test_losses,
        validation_losses=test_losses if losses_differ else None,
        metrics=test_criteria.read_metrics() or train_criteria.read_metrics() or None,
    )
    extra_outputs = dict.fromkeys([*train_criteria.extra_outputs, *test_criteria.extra_outputs])
    test_graph = _build_phase_graph(test, model.graph, [*outputs, *extra_outputs], builder)
    train_graph = _build_phase_graph(train, model.graph, [*outputs, *extra_outputs], builder)
    if list(test_graph.inputs) != list(train_graph.inputs):
        raise TranslationError(f"in TEST they read {list(test_graph.inputs)}, and in TRAIN {list(train_graph.inputs)}")
    objective = heads.build_objective(test_graph, train_graph, outputs, setup)
    metrics = resolve_metrics(setup.metrics or None, setup.losses, objective.heads, outputs)
    for criterion in [*train_losses, *test_losses, *metrics]:
        bind_criteria([criterion], objective.heads, "loss")  # fails now, if it would in `fit`
    return objective


def _build_phase_graph(wiring: Wiring, prediction: Graph, outputs: list[str], builder: SubnetBuilder) -> Graph:
    """Build a phase's graph of `outputs`, with the inputs of `prediction` before any others."""
    graph = builder.build_graph(Subnet.from_output_names(wiring, outputs)).graph
    check_same_states(prediction, graph)
    inputs = prediction.inputs
    missing = [name for name in inputs if name not in graph.inputs]
    if missing:
        raise TranslationError(f"in {wiring.state.phase} they do not read the inputs {missing}")
    return replace(graph, inputs={name: graph.inputs[name] for name in inputs} | graph.inputs)


def check_same_states(prediction: Graph, graph: Graph) -> None:
    """Refuse a graph for training that carries other states than `prediction`, since a Net holds one set."""
    own, other = (
        ", ".join(f"{name} {show_shape(x.shape)}" for name, x in each.states.items()) or "none"
        for each in (prediction, graph)
    )
    if own != other:
        raise TranslationError(f"the states are {other}, but those of prediction {own}. Translate without --stateful")


class _PhaseCriteria:
    """Turns one phase's loss and Accuracy layers into losses and metrics on named heads."""

    def __init__(self, wiring: Wiring, outputs: Sequence[str], inputs: Collection[str]) -> None:
        self.extra_outputs: list[str] = []
        """The blobs that the criteria read so far need, besides the model's outputs."""
        self._wiring = wiring
        self._inputs = inputs
        self._outputs = {wiring.find_blob(name): name for name in outputs}
        self._output_names = set(self._outputs.values())
        self._softmaxes: dict[tuple[Blob | int, ...], str] = {}
        """The name of the first output that is a softmax, by its scores and its axis."""
        for blob, name in reversed(self._outputs.items()):
            spec = blob.producer.spec
            if spec.type == "Softmax" and all(spec.propagate_down):
                self._softmaxes[(*wiring.bottoms_of(blob.producer), spec.softmax_param.axis)] = name
        self._layers = [layer for layer in wiring.layers if wiring.state.includes(layer)]

    def read_metrics(self) -> list[Metric]:
        """Return a metric for each Accuracy. Where there are several, each is named after its top."""
        layers = [layer for layer in self._layers if layer.spec.type == "Accuracy"]
        metrics = []
        for layer in layers:
            name = next(iter(layer.spec.top), layer.name) if len(layers) > 1 else None
            metrics.append(self._read_criterion(Metric, layer).changed(name=name))
        return metrics

    def read_losses(self) -> list[Loss]:
        """Return a loss for each loss layer, and for each top of another layer that has a loss_weight."""
        losses = []
        for layer in self._layers:
            weights = read_floats(layer.spec, "loss_weight")
            if loss_outputs.is_loss(layer):
                losses.append(self._read_criterion(Loss, layer).changed(weight=weights[0] if weights else 1))
            elif layer.spec.type != "Accuracy":
                for top, weight in zip(tops_of(layer), weights, strict=False):
                    if weight:
                        losses.append(Loss("penalty", of=self._register_head(top), linear=1, weight=weight))
        return losses

    def _read_criterion(self, kind: type[CriterionT], layer: CaffeLayer) -> CriterionT:
        with about(f"layer {layer.name!r}"):
            if reason := explain_unsupported(layer):
                raise TranslationError(reason)
            if layer.spec.type not in LOSS_OPS:
                raise TranslationError("training with a plug-in as a loss is not implemented")
            op = LOSS_OPS[layer.spec.type](layer.spec)
            bottoms = self._wiring.bottoms_of(layer)
            prediction_count = len(op.operands) - 1
            predictions = bottoms[:prediction_count]
            targets = bottoms[prediction_count:]
            if len(predictions) < prediction_count or len(targets) > 1:
                raise TranslationError(f"it takes {len(op.operands)} bottoms, not {list(layer.spec.bottom)}")
            for role, blob, propagates in zip(op.operands, bottoms, layer.spec.propagate_down, strict=False):
                if not propagates and role not in op.fixed and not is_input(blob.producer):
                    raise TranslationError("propagate_down: false on a loss is not implemented")
            options = asdict(op)
            probabilities = self._find_softmax_output(layer, predictions[0])
            if probabilities:
                head_names = [probabilities]
                if kind is Loss:
                    options["from_logits"] = None
            else:
                head_names = [self._register_head(blob) for blob in predictions]
            of = head_names[0] if len(head_names) == 1 else tuple(head_names)
            target = self._name_target(targets[0]) if targets else _IMPLIED_TARGET
            return kind(op.name, of=of, target=target, **options)

    def _find_softmax_output(self, layer: CaffeLayer, scores: Blob) -> str | None:
        """Return the output that is the softmax of `scores`, for a layer that can judge that in their place."""
        axes = {"SoftmaxWithLoss": layer.spec.softmax_param.axis, "Accuracy": layer.spec.accuracy_param.axis}
        return self._softmaxes.get((scores, axes[layer.spec.type])) if layer.spec.type in axes else None

    def _register_head(self, blob: Blob) -> str:
        """Return the output name of a blob that a criterion reads, and add it to `extra_outputs` if it has none."""
        if blob in self._outputs:
            return self._outputs[blob]
        if self._wiring.latest[blob.name] != blob or blob.name in self._output_names:
            raise TranslationError(f"a later layer overwrites {blob.name!r} in place, which is not implemented")
        self.extra_outputs.append(blob.name)
        return blob.name

    def _name_target(self, blob: Blob) -> str:
        """Return the name of a criterion's target: an input that only the losses read, or else a head."""
        if is_input(blob.producer) and blob.name not in self._inputs:
            return blob.name
        return self._register_head(blob)


def add_layer_settings(objective: Objective, wiring: Wiring, parameters: Parameters) -> Objective:
    """Add each parameter's lr_mult and decay_mult, and for a net that was made to train, its batch size."""
    learned = [param for param in objective.training_graph.params if param.learned]
    layers = set(wiring.layers)
    rates = {param.name: _read_multiplier(parameters.specs[param], layers, "lr_mult") for param in learned}
    decays = {param.name: _read_multiplier(parameters.specs[param], layers, "decay_mult") for param in learned}
    batch_size = Training.batch_size
    if objective.setup.losses:
        first_input = next(iter(objective.training_graph.inputs))
        input_blobs = (top for layer in wiring.layers if is_input(layer) for top in tops_of(layer))
        batch_size = declared_shape_of(next(blob for blob in input_blobs if blob.name == first_input)).batch
    setup = replace(
        objective.setup,
        batch_size=batch_size,
        frozen=[name for name, rate in rates.items() if not rate],
        rate_factors={name: rate for name, rate in rates.items() if rate not in (0, 1)},
        decay_factors={name: decay for name, decay in decays.items() if decay != 1},
    )
    return replace(objective, setup=setup)


def _read_multiplier(specs: Sequence[tuple[CaffeLayer, Message]], layers: set[CaffeLayer], field: str) -> float:
    """Return a parameter's lr_mult or decay_mult, from the first of the `layers` that states it."""
    stated = (getattr(spec, field) for layer, spec in specs if layer in layers and spec.HasField(field))
    return shortest_decimal(field, next(stated, 1))
