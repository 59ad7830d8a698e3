"""Putting the compile settings and the layers' own together."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nnlib.training.choices import Loss
from nnlib.training.setup import Training
from nnlib.training.terms import wired
from translator.errors import TranslationError
from translator.graph import heads, ops
from translator.graph.builder import UniqueNames, pruned
from translator.graph.core import Graph, Objective, Param, Tensor
from translator.keras.era import Era
from translator.keras.layers.normalization import stores_deviation
from translator.keras.network import Layer, Network
from translator.keras.training import logits, losses, metrics, noting, optimizer
from translator.keras.training.entries import not_implemented, options_of

_ROLES = {
    "W": "kernel",
    "U": "recurrent_kernel",
    "recurrent": "recurrent_kernel",
    "b": "bias",
    "alpha": "slope",
    "depthwise": "depthwise_kernel",
    "pointwise": "pointwise_kernel",
}


@dataclass(frozen=True)
class Lowered:
    """What became of a layer."""

    name: str
    params: Mapping[str, Param]
    results: list[Tensor]


def objective(
    compiled: Any,
    network: Network,
    layers: Mapping[Layer, Lowered],
    graph: Graph,
    ends: Mapping[str, str | None],
    copied: Collection[str],
    untrainable: Mapping[str, str],
    warnings: list[str],
    era: Era,
) -> Objective:
    """`ends` gives for each of the source's outputs its name in `graph`, or None if that is cut before it.

    `copied` names the outputs that Keras passes through a layer which only copies them.
    """
    reader = _Layers(graph, era)
    frozen = set(_frozen(network, not network.trainable, era))
    for layer, lowered in layers.items():
        reader.add(layer, lowered, layer in frozen)
    judged = pruned(graph.inputs, graph.outputs | reader.activities, graph.nodes)
    result = heads.objective(judged, judged, graph.outputs, Training())
    compiled, unsupported = compiled if isinstance(compiled, dict) else {}, reader.unsupported | dict(untrainable)
    rule, terms = None, []
    if entry := compiled.get("optimizer_config") or compiled.get("optimizer"):
        with noting(unsupported, "optimizer", "The optimizer"):
            rule = optimizer.read(entry, era, unsupported, warnings)
    if None not in ends.values():
        if added := [layer.name for layer in network.leaves() if layer.kind == "AddLoss"]:
            unsupported["add_loss"] = f"The term that layer {added[0]!r} adds to the loss is not implemented"
        with noting(unsupported, "loss", "The loss"):
            entries, weights = (losses.per_output(compiled.get(key), list(ends)) for key in ("loss", "loss_weights"))
            makers = {node.results[0]: node for node in graph.nodes}
            read = [
                losses.read(
                    entries[end],
                    name,
                    result.heads[name],
                    1 if weights[end] is None else weights[end],
                    era,
                    logits.route(makers, graph.outputs[name], name in copied, era),
                )
                for end, name in ends.items()
                if name and entries[end] is not None
            ]
            wired(read, result.heads, "loss")  # which checks that they fit their outputs
            terms = read
    setup = Training(
        optimizer=rule,
        losses=[*terms, *reader.penalties],
        metrics=metrics.accuracies(
            [compiled.get("metrics"), compiled.get("weighted_metrics")], terms, result.heads, era
        ),
        frozen=reader.frozen,
        l1=reader.factors["l1"],
        l2=reader.factors["l2"],
        penalize_frozen=era.version < (3,) or not any(reader.factors.values()),
        unsupported=unsupported,
    )
    return replace(result, setup=setup)


def doubts(trained: Objective, era: Era) -> Iterator[str]:
    if not (rule := trained.setup.optimizer):
        return
    clips = any("clip" in name for name in rule.options)
    if clips and era.tf_keras and era.version < (2, 4):
        yield "Training clips the gradients as the file says, but TensorFlow 2.0 and 2.1 take other steps than that"
    tables = [node for node in trained.training_graph.nodes if isinstance(node.op, ops.Embedding)]
    layers = [n.layer for n in tables if isinstance(table := n.present[1], Param) and table.learned]
    alike = (rule.kind == "sgd" and not rule.get("momentum")) or (era.tf_keras and rule.kind in ("adam", "adagrad"))
    if set(layers) - set(trained.setup.frozen) and not era.standalone and (clips or not alike):
        yield (
            "Training steps an embedding by its whole gradient. On TensorFlow, this optimizer can take each use of a "
            "row apart or skip the unused rows, so Keras's own curve differs a little"
        )


def _frozen(network: Network, inside_frozen: bool, era: Era) -> Iterator[Layer]:
    """In Keras 3, a nested model's flag only sets those of its layers, which can be set back."""
    for layer in network.layers:
        if layer.nested:
            yield from _frozen(layer.nested, inside_frozen or (not layer.trainable and era.version < (3,)), era)
        elif inside_frozen or not layer.trainable:
            yield layer


def _covered(kind: str, role: str, lowered: Lowered) -> list[str]:
    """Return the roles of the parameters that Keras holds under one."""
    if kind == "MultiHeadAttention":
        return [own for own in lowered.params if own.endswith(f"_{role}")]
    others = [role.replace("bias", "recurrent_bias"), "embeddings" if role == "kernel" else role]
    return [own for own in lowered.params if own in (role, *others)]


class _Layers:
    """Collects frozen parameters, regularisers, and what cannot be honoured."""

    def __init__(self, graph: Graph, era: Era) -> None:
        self.frozen: list[str] = []
        self.factors: dict[str, dict[str, float]] = {"l1": {}, "l2": {}}
        self.activities: dict[str, Tensor] = {}
        self.penalties: list[Loss] = []
        self.unsupported: dict[str, str] = {}
        self._era, self._names = era, UniqueNames(*graph.outputs)

    def add(self, layer: Layer, lowered: Lowered, frozen: bool) -> None:
        name, learned = lowered.name, [param.name for param in lowered.params.values() if param.learned]
        frozen &= layer.kind != "Bidirectional" or self._era.version < (3,)  # there the inner flags decide
        if frozen and learned:
            self.frozen += [name] if len(learned) == len(lowered.params) else learned
        if layer.kind == "BatchNormalization" and stores_deviation(self._era):
            self.unsupported[f"{name}/moving_variance"] = (
                f"Layer {name!r}: Keras 1.0 averages deviations, not variances"
            )
        sides = [("", layer.config)]
        if layer.kind == "Bidirectional":
            inner = layer.config["layer"]
            sides += [("forward_", inner.config), ("backward_", (layer.config.get("backward_layer") or inner).config)]
            if not frozen:
                cold = tuple(f"{name}/{side}" for side, config in sides[1:] if not config.get("trainable", True))
                self.frozen += [param for param in learned if param.startswith(cold)]
        for side, config in sides:
            self._add_penalties(layer.kind, lowered, side, config)

    def _add_penalties(self, kind: str, lowered: Lowered, side: str, options: Mapping[str, Any]) -> None:
        config = {key: value for key, value in options.items() if key.endswith(("_regularizer", "_constraint"))}
        if kind == "ActivityRegularization":
            config["activity_regularizer"] = {"name": "L1L2"} | {key: options.get(key) for key in self.factors}
        for key, entry in config.items():
            role = key.rpartition("_")[0]
            role = _ROLES.get(role, role)
            if kind.startswith("Depthwise"):  # Keras reads only the depthwise_ options of its kernel
                role = {"depthwise_kernel": "kernel", "kernel": ""}.get(role, role)
            roles = [role] if role == "activity" else _covered(kind, side + role, lowered)
            with noting(self.unsupported, f"{lowered.name}/{key}", f"The {key} of layer {lowered.name!r}"):
                if entry and side and role == "activity":
                    raise TranslationError("one inside Bidirectional is not implemented")
                for each in roles if entry else ():
                    self._regularize(lowered, each, entry)

    def _regularize(self, lowered: Lowered, role: str, entry: Any) -> None:
        options = options_of(entry, self._era)
        if options.kind not in ("l1", "l2", "l1l2", "l1l2regularizer", "weightregularizer", "activityregularizer"):
            raise not_implemented(entry)
        if self._era.version < (1, 1):
            raise TranslationError("those of Keras 1.0 changed from release to release, and are not implemented")
        own = [options.kind] if options.kind in self.factors else self.factors
        factors = {key: factor for key in own if (factor := options.number(key))}
        if role != "activity":
            for key, factor in factors.items():
                self.factors[key][lowered.params[role].name] = factor
            return
        per_sample = self._era.tf_keras or self._era.version >= (3, 14)
        for result in lowered.results if factors else ():
            self.activities[head := self._names.take(f"{lowered.name}_activity")] = result
            self.penalties.append(Loss("penalty", of=head, reduction="batch" if per_sample else "sum", **factors))
