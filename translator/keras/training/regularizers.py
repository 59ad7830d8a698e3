"""What the layers themselves say of training: frozen parameters, regularisers and constraints."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnlib.graph.core import Param, Tensor
from nnlib.training.choices import Loss
from translator.common.errors import TranslationError
from translator.keras.config.network import KerasLayer
from translator.keras.config.origins import Origin, origin_of
from translator.keras.layers.normalization import stores_deviation
from translator.keras.lowering.function_plugins import stub_for
from translator.keras.training import noting
from translator.keras.training.context import TrainingContext
from translator.keras.training.entries import (
    blaming_custom_code,
    config_of,
    custom_code,
    namesake_warnings,
    not_implemented,
    options_of,
)
from translator.plugins import Plugin
from translator.plugins.stubs import hint

_KINDS = ("l1", "l2", "l1l2", "l1l2regularizer", "weightregularizer", "activityregularizer")
# The layers whose kernels are Keras's, but with the last two axes in front.
_TRANSPOSED = re.compile(r"Dense|(Separable)?Conv\dD(Transpose)?|SimpleRNN|LSTM|GRU|Bidirectional")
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


def _covered(kind: str, role: str, lowered: Lowered) -> list[str]:
    """Return the roles of the parameters that Keras holds under one."""
    if kind == "MultiHeadAttention":
        return [own for own in lowered.params if own.endswith(f"_{role}")]
    others = [role.replace("bias", "recurrent_bias"), "embeddings" if role == "kernel" else role]
    return [own for own in lowered.params if own in (role, *others)]


class LayerSettings:
    """Collects frozen parameters, regularisers, and what cannot be honoured."""

    def __init__(self, context: TrainingContext) -> None:
        self.frozen: list[str] = []
        self.factors: dict[str, dict[str, float]] = {"l1": {}, "l2": {}}
        self.penalties: list[Loss] = []
        self.unsupported: dict[str, str] = {}
        self._context, self._era = context, context.era

    def add(self, layer: KerasLayer, lowered: Lowered, frozen: bool) -> None:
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
            self._add_penalties(layer.kind, lowered, side, config, frozen)

    def _add_penalties(self, kind: str, lowered: Lowered, side: str, options: Mapping[str, Any], frozen: bool) -> None:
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
                is_regularizer = key.endswith("_regularizer")
                if entry and is_regularizer and (plugin := self._context.definitions.find(entry)):
                    if role == "activity":
                        self._trace_activity(plugin, config_of(entry), lowered)
                    elif roles and not (frozen and self._era.version >= (3,)):
                        self._trace_weight(plugin, config_of(entry), kind, [lowered.params[each] for each in roles])
                    continue
                for each in roles if entry else ():
                    self._regularize(lowered, each, entry, is_regularizer)

    def _trace_activity(self, plugin: Plugin, config: Mapping[str, Any], lowered: Lowered) -> None:
        for result in lowered.results:
            head = self._context.heads.trace_regularizer(plugin, config, f"{lowered.name}_activity", result)
            self.penalties.append(Loss("penalty", of=head, linear=1, reduction=self._activity_reduction))

    def _trace_weight(self, plugin: Plugin, config: Mapping[str, Any], kind: str, params: Sequence[Param]) -> None:
        """The plug-in must see the weight as Keras's function did."""
        param, *others = params
        axes: tuple[int, ...] = ()
        if param.rank > 1 and kind not in ("Embedding", "PReLU"):
            axes = (*range(2, param.rank), 1, 0)
        is_reversible = _TRANSPOSED.fullmatch(kind) and not (self._era.theano or self._era.keras1_kernels)
        if others or (axes and not is_reversible) or param.name.endswith("/depthwise_kernel"):
            raise TranslationError(f"a plug-in cannot regularise {param.name!r}, which has lost Keras's layout")
        head = self._context.heads.trace_regularizer(plugin, config, f"{param.name}_penalty", param, axes)
        self.penalties.append(Loss("penalty", of=head, linear=1))

    def _regularize(self, lowered: Lowered, role: str, entry: Any, is_regularizer: bool) -> None:
        way_out = hint(stub_for(entry, "x")) if is_regularizer else ""
        # Keras's own regularisers are all classes. Old files store a function as its bare name.
        is_function = not isinstance(entry, dict) or entry.get("class_name") == "function"
        if is_regularizer and (is_function or origin_of(entry) is Origin.FOREIGN):
            raise custom_code(entry, way_out)
        options = options_of(entry, self._era)
        if options.kind not in _KINDS or not is_regularizer:
            raise not_implemented(entry, way_out)
        if self._era.version < (1, 1):
            raise TranslationError("those of Keras 1.0 changed from release to release, and are not implemented")
        own = [options.kind] if options.kind in self.factors else self.factors
        with blaming_custom_code(entry, way_out):
            factors = {key: factor for key in own if (factor := options.number(key))}
            options.ignore(*self.factors)
            options.check_all_read()
        self._context.warnings += namesake_warnings(entry, "regulariser", way_out)
        if role != "activity":
            for key, factor in factors.items():
                self.factors[key][lowered.params[role].name] = factor
            return
        for result in lowered.results if factors else ():
            head = self._context.heads.add(f"{lowered.name}_activity", result)
            self.penalties.append(Loss("penalty", of=head, reduction=self._activity_reduction, **factors))

    @property
    def _activity_reduction(self) -> str:
        return "batch" if self._era.tf_keras or self._era.version >= (3, 14) else "sum"
