"""What a net's loss layers judge, and how its layers want their parameters treated."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import TypeVar

from nnlib.training import criteria
from nnlib.training.choices import Criterion, Loss, Metric
from nnlib.training.setup import Training
from translator.caffe import loss_outputs
from translator.caffe.cut import Cut, unsupported
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.graph import Graphs
from translator.caffe.layers.measures import MEASURES
from translator.caffe.lowering.parameters import Parameters
from translator.caffe.net.inputs import declared, is_input
from translator.caffe.net.wiring import Blob, Wiring
from translator.common.errors import TranslationError, about
from translator.common.floats import shortest_decimal
from translator.model import heads
from translator.model.core import Model, Objective

M = TypeVar("M", bound=Criterion)
# SystemML gives a loss layer no bottom for its labels.
_IMPLIED_TARGET = "label"


def read(model: Model, test: Wiring, train: Wiring, graphs: Graphs) -> Objective:
    """Raise TranslationError or ValueError if the losses cannot be honoured."""
    outputs, inputs = list(model.graph.outputs), model.graph.inputs
    trained, tested = (_Judges(wiring, outputs, inputs) for wiring in (train, test))
    own, validation = trained.losses(), tested.losses()
    setup = Training(
        losses=own or validation,
        validation_losses=validation if own and validation and validation != own else None,
        metrics=tested.metrics() or trained.metrics() or None,
    )
    extra = list(dict.fromkeys([*trained.extra, *tested.extra]))
    both = []
    for wiring in test, train:
        graph = graphs.build(Cut.at(wiring, [*outputs, *extra])).graph
        if missing := [name for name in inputs if name not in graph.inputs]:
            raise TranslationError(f"in {wiring.state.phase} they do not read the inputs {missing}")
        both.append(replace(graph, inputs={name: graph.inputs[name] for name in inputs} | graph.inputs))
    if list(both[0].inputs) != list(both[1].inputs):
        raise TranslationError(f"in TEST they read {list(both[0].inputs)}, and in TRAIN {list(both[1].inputs)}")
    objective = heads.objective(both[0], both[1], outputs, setup)
    for measure in [*own, *validation, *(setup.metrics or criteria.default_metrics(setup.losses, objective.heads))]:
        criteria.bind_criteria([measure], objective.heads, "loss")  # as `fit` will, so that it can
    return objective


class _Judges:
    """Turns one phase's loss and accuracy layers into measures of named heads."""

    def __init__(self, wiring: Wiring, outputs: Sequence[str], inputs: Collection[str]) -> None:
        self.wiring, self._inputs = wiring, inputs
        self.extra: list[str] = []
        self._outputs = {wiring.named(name): name for name in outputs}
        self._output_names = set(self._outputs.values())
        self._softmaxes = {
            (*wiring.bottoms(blob.writer), blob.writer.spec.softmax_param.axis): name
            for blob, name in reversed(self._outputs.items())
            if blob.writer.spec.type == "Softmax" and all(blob.writer.spec.propagate_down)
        }
        self._own = [layer for layer in wiring.layers if wiring.state.keeps(layer)]

    def metrics(self) -> list[Metric]:
        layers = [layer for layer in self._own if layer.spec.type == "Accuracy"]
        names = [next(iter(layer.spec.top), layer.name) if len(layers) > 1 else None for layer in layers]
        return [self._measure(Metric, layer).changed(name=name) for layer, name in zip(layers, names, strict=True)]

    def losses(self) -> list[Loss]:
        found = []
        for layer in self._own:
            weights = [shortest_decimal("loss_weight", weight) for weight in layer.spec.loss_weight]
            if loss_outputs.is_measure(layer) and layer.spec.type != "Accuracy":
                found.append(self._measure(Loss, layer).changed(weight=next(iter(weights), 1)))
            elif layer.spec.type != "Accuracy":
                tops = [(Blob(layer, i), weight) for i, weight in enumerate(weights[: len(layer.spec.top)]) if weight]
                found += [Loss("penalty", of=self._head(top), linear=1, weight=weight) for top, weight in tops]
        return found

    def _measure(self, kind: type[M], layer: CaffeLayer) -> M:
        with about(f"layer {layer.name!r}"):
            if reason := unsupported(layer):
                raise TranslationError(reason)
            op, bottoms = MEASURES[layer.spec.type](layer.spec), self.wiring.bottoms(layer)
            judged, targets = bottoms[: len(op.operands) - 1], bottoms[len(op.operands) - 1 :]
            if len(judged) < len(op.operands) - 1 or len(targets) > 1:
                raise TranslationError(f"it takes {len(op.operands)} bottoms, not {list(layer.spec.bottom)}")
            flows = zip(op.operands, bottoms, layer.spec.propagate_down, strict=False)
            if any(not on and role not in op.fixed and not is_input(blob.writer) for role, blob, on in flows):
                raise TranslationError("propagate_down: false on a loss is not implemented")
            options = asdict(op)
            if probabilities := self._probabilities(layer, judged[0]):
                of, options = [probabilities], options | ({"from_logits": None} if kind is Loss else {})
            else:
                of = list(map(self._head, judged))
            target = self._target(targets[0]) if targets else _IMPLIED_TARGET
            return kind(op.name, of=of[0] if len(of) == 1 else tuple(of), target=target, **options)

    def _probabilities(self, layer: CaffeLayer, scores: Blob) -> str | None:
        """Return the output that is the softmax of `scores`, for a layer that can judge that in their place."""
        axes = {"SoftmaxWithLoss": layer.spec.softmax_param.axis, "Accuracy": layer.spec.accuracy_param.axis}
        return self._softmaxes.get((scores, axes[layer.spec.type])) if layer.spec.type in axes else None

    def _head(self, blob: Blob) -> str:
        if blob in self._outputs:
            return self._outputs[blob]
        if self.wiring.latest[blob.name] != blob or blob.name in self._output_names:
            raise TranslationError(f"a later layer overwrites {blob.name!r} in place, which is not implemented")
        self.extra.append(blob.name)
        return blob.name

    def _target(self, blob: Blob) -> str:
        return blob.name if is_input(blob.writer) and blob.name not in self._inputs else self._head(blob)


def with_layer_settings(objective: Objective, wiring: Wiring, parameters: Parameters) -> Objective:
    """Add each parameter's lr_mult and decay_mult, and for a net that was made to train, its batch size."""
    learned = [param for param in objective.training_graph.params if param.learned]
    trained = set(wiring.layers)
    rates, decays = (
        {p.name: _multiplier(parameters.specs[p], trained, field) for p in learned}
        for field in ("lr_mult", "decay_mult")
    )
    first = next(iter(objective.training_graph.inputs))
    blobs = (Blob(x, i) for x in wiring.layers if is_input(x) for i, top in enumerate(x.spec.top) if top == first)
    setup = replace(
        objective.setup,
        batch_size=declared(next(blobs)).batch if objective.setup.losses else Training.batch_size,
        frozen=[name for name, rate in rates.items() if not rate],
        rate_factors={name: rate for name, rate in rates.items() if rate not in (0, 1)},
        decay_factors={name: decay for name, decay in decays.items() if decay != 1},
    )
    return replace(objective, setup=setup)


def _multiplier(specs: Sequence[tuple[CaffeLayer, Message]], trained: set[CaffeLayer], field: str) -> float:
    """Of the TRAIN layers that share a parameter, the first to state it."""
    stated = (getattr(spec, field) for layer, spec in specs if layer in trained and spec.HasField(field))
    return shortest_decimal(field, next(stated, 1))
