"""Reads the layers' own training options: frozen parameters, regularisers and constraints."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnlib.graph import Param, Tensor
from nnlib.training import Constraint, Loss
from translator.common.errors import TranslationError
from translator.keras.config.network import KerasLayer
from translator.keras.config.origins import Origin, is_saved_object, origin_of
from translator.keras.layers.normalization import stores_deviation
from translator.keras.lowering.function_plugins import stub_for
from translator.keras.lowering.wrappers import STACK
from translator.keras.training import record_unsupported
from translator.keras.training.constraints import read_constraint
from translator.keras.training.context import TrainingContext
from translator.keras.training.entries import (
    blame_custom_code,
    config_of,
    custom_code_error,
    namesake_warnings,
    not_implemented_error,
    options_of,
)
from translator.plugins import Plugin
from translator.plugins.stubs import hint

_KINDS = ("l1", "l2", "l1l2", "l1l2regularizer", "weightregularizer", "activityregularizer")
# The layers whose kernels are Keras's, but with the last two axes in front.
_TRANSPOSED = re.compile(
    r"Dense|(Separable)?Conv\dD(Transpose)?|ConvLSTM\dD|SimpleRNN|LSTM|GRU|Bidirectional|StackedRNNCells"
)
_ROLE_OF_PREFIX = {
    "W": "kernel",
    "U": "recurrent_kernel",
    "recurrent": "recurrent_kernel",
    "b": "bias",
    "alpha": "slope",
    "depthwise": "depthwise_kernel",
    "pointwise": "pointwise_kernel",
}


@dataclass(frozen=True)
class LoweredLayer:
    """A layer's name in the graph, its parameters by role, and the results of all its calls."""

    name: str
    params: Mapping[str, Param]
    results: list[Tensor]


def _split_role(kind: str, role: str, lowered: LoweredLayer) -> list[str]:
    """Return the roles of our parameters for what Keras holds as one weight."""
    if kind in ("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention"):
        return [own for own in lowered.params if own.endswith(f"_{role}")]
    candidates = {role, role.replace("bias", "recurrent_bias")}
    if role == "kernel":
        candidates.add("embeddings")
    return [own for own in lowered.params if own in candidates]


def _role_of_option(kind: str, key: str) -> str:
    """Return the role that an option such as kernel_regularizer is about."""
    prefix = key.rpartition("_")[0]
    role = _ROLE_OF_PREFIX.get(prefix, prefix)
    if kind.startswith("Depthwise"):  # Keras reads only the depthwise_ options of its kernel
        return {"depthwise_kernel": "kernel", "kernel": ""}.get(role, role)
    return role


def _inner_configs(kind: str, config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the config of each layer inside a layer, with the prefix of its parameters' roles."""
    activation = config.get("activation")
    if isinstance(activation, dict) and isinstance(activation.get("config"), dict):
        yield f"{prefix}activation_", activation["config"]
    if kind == "Bidirectional":
        forward = config["layer"]
        for direction, inner in ("forward_", forward), ("backward_", config.get("backward_layer") or forward):
            yield direction, inner.config
            yield from _inner_configs(inner.kind, inner.config, direction)
    if kind == "SpectralNormalization":
        yield prefix, config["layer"].config
    if kind == STACK:
        for number, cell in enumerate(config["cells"]):
            yield f"{prefix}cell_{number}_", cell.config


class LayerSettings:
    """Collects frozen parameters, regularisers, constraints, and what cannot be honoured."""

    def __init__(self, context: TrainingContext) -> None:
        self.frozen: list[str] = []
        self.factors: dict[str, dict[str, float]] = {"l1": {}, "l2": {}}
        self.penalties: list[Loss] = []
        self.constraints: dict[str, Constraint] = {}
        self.unsupported: dict[str, str] = {}
        self._context = context
        self._era = context.era

    def add(self, layer: KerasLayer, lowered: LoweredLayer, is_frozen: bool) -> None:
        name = lowered.name
        learned = [param.name for param in lowered.params.values() if param.learned]
        if layer.kind == "Bidirectional" and self._era.version >= (3,):
            is_frozen = False  # the inner layers' flags decide
        if is_frozen and learned:
            self.frozen += [name] if len(learned) == len(lowered.params) else learned
        if layer.kind == "BatchNormalization" and stores_deviation(self._era):
            self.unsupported[f"{name}/moving_variance"] = (
                f"Layer {name!r}: Keras 1.0 averages deviations, not variances"
            )
        self._read_options(layer.kind, lowered, "", layer.config, is_frozen)
        if layer.config.get("lora_rank") and not is_frozen:
            self.frozen += [lowered.params[role].name for role in _split_role(layer.kind, "kernel", lowered)]
        for prefix, config in _inner_configs(layer.kind, layer.config):
            if not is_frozen and not config.get("trainable", True):
                self.frozen += [param for param in learned if param.startswith(f"{name}/{prefix}")]
            self._read_options(layer.kind, lowered, prefix, config, is_frozen)

    def _read_options(
        self, kind: str, lowered: LoweredLayer, prefix: str, config: Mapping[str, Any], is_frozen: bool
    ) -> None:
        """Read the regularisers and constraints in a config. The roles of an inner layer start with `prefix`."""
        entries = {key: value for key, value in config.items() if key.endswith(("_regularizer", "_constraint"))}
        if kind == "ActivityRegularization":
            entries["activity_regularizer"] = {"name": "L1L2"} | {key: config.get(key) for key in self.factors}
        for key, entry in entries.items():
            if not entry:
                continue
            role = _role_of_option(kind, key)
            params = [lowered.params[each] for each in _split_role(kind, prefix + role, lowered)]
            with record_unsupported(self.unsupported, f"{lowered.name}/{key}", f"The {key} of layer {lowered.name!r}"):
                if prefix and role == "activity":
                    raise TranslationError("one inside Bidirectional, a cell or an activation is not implemented")
                if key.endswith("_constraint"):
                    if params:
                        self._add_constraint(f"{lowered.name}/{key}", entry, kind, params)
                elif role == "activity":
                    self._regularize_activity(entry, lowered)
                else:
                    self._regularize_weight(entry, kind, params, is_frozen)

    def _add_constraint(self, name: str, entry: Any, kind: str, params: Sequence[Param]) -> None:
        constraint = read_constraint(entry, self._find_keras_axes(kind, params), self._context)
        for param in params:
            self.constraints[param.name] = constraint.changed(name=None if name == f"{param.name}_constraint" else name)

    def _find_keras_axes(self, kind: str, params: Sequence[Param]) -> tuple[int, ...] | None:
        """Return for each axis of a weight of Keras's that of our parameter, or None if the layout is lost."""
        param, *others = params
        if others or param.name.endswith("/depthwise_kernel"):
            return None
        if param.rank < 2 or kind in ("Embedding", "PReLU"):
            return tuple(range(param.rank))
        if not _TRANSPOSED.fullmatch(kind) or (self._era.keras1_kernels and kind != "Dense"):
            return None
        return (*range(2, param.rank), 1, 0)

    def _regularize_activity(self, entry: Any, lowered: LoweredLayer) -> None:
        heads = self._context.heads
        name = f"{lowered.name}_activity"
        reduction = "batch" if self._era.tf_keras or self._era.version >= (3, 14) else "sum"
        if plugin := self._context.function_plugins.find(entry):
            config = config_of(entry)
            for result in lowered.results:
                head = heads.trace_regularizer(plugin, config, name, result)
                self.penalties.append(Loss("penalty", of=head, linear=1, reduction=reduction))
        elif factors := self._read_factors(entry):
            for result in lowered.results:
                self.penalties.append(Loss("penalty", of=heads.add(name, result), reduction=reduction, **factors))

    def _regularize_weight(self, entry: Any, kind: str, params: Sequence[Param], is_frozen: bool) -> None:
        """`params` are ours for one weight of Keras's."""
        plugin = self._context.function_plugins.find(entry)
        if not params:
            return
        if not plugin:
            for key, factor in self._read_factors(entry).items():
                self.factors[key] |= {param.name: factor for param in params}
        elif not (is_frozen and self._era.version >= (3,)):
            self._trace_weight(plugin, config_of(entry), kind, params)

    def _trace_weight(self, plugin: Plugin, config: Mapping[str, Any], kind: str, params: Sequence[Param]) -> None:
        """Trace a plug-in's penalty on a weight, which it sees in Keras's layout."""
        param = params[0]
        axes = self._find_keras_axes(kind, params)
        if axes == tuple(range(param.rank)):
            axes = ()
        if axes is None or (axes and (self._era.theano or self._era.keras1_kernels)):
            raise TranslationError(f"a plug-in cannot regularise {param.name!r}, which has lost Keras's layout")
        head = self._context.heads.trace_regularizer(plugin, config, f"{param.name}_penalty", param, axes)
        self.penalties.append(Loss("penalty", of=head, linear=1))

    def _read_factors(self, entry: Any) -> dict[str, float]:
        """Read one of Keras's L1 and L2 regularisers, and return those of its factors that are not zero."""
        way_out = hint(stub_for(entry, "x"))
        # Keras's own regularisers are all classes.
        if not is_saved_object(entry) or origin_of(entry) is Origin.FOREIGN:
            raise custom_code_error(entry, way_out)
        options = options_of(entry, self._era)
        if options.kind not in _KINDS:
            raise not_implemented_error(entry, way_out)
        if self._era.version < (1, 1):
            raise TranslationError("those of Keras 1.0 changed from release to release, and are not implemented")
        keys = [options.kind] if options.kind in self.factors else self.factors
        with blame_custom_code(entry, way_out):
            factors = {key: options.number(key) for key in keys if options.number(key)}
            options.ignore(*self.factors)
            options.check_all_read()
        self._context.warnings += namesake_warnings(entry, "regulariser", way_out)
        return factors
