"""Parses a model's saved config into a Network."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from translator.common import limits
from translator.common.errors import TranslationError
from translator.keras import bare
from translator.keras.config import keras1
from translator.keras.config.network import (
    ADD_LOSS,
    ADD_METRIC,
    INPUT,
    CallSite,
    KerasLayer,
    Network,
    Result,
    in_running_order,
)
from translator.keras.config.nodes import (
    Reference,
    find_leaves,
    history_entries,
    iter_leaves,
    map_leaves,
    parse_node,
    parse_structure,
    saved_input_shapes,
    unwrap_objects,
)
from translator.keras.config.origins import Origin, module_origin
from translator.keras.files.era import Era
from translator.keras.lowering import wrappers

_GRAPH_MODELS = ("Model", "Functional", "Container", "Network")
_GRAPH_KEYS = {"layers", "input_layers", "output_layers"}
_ALIASES = dict.fromkeys(
    ("BatchNormalizationV1", "BatchNormalizationV2", "SyncBatchNormalization"), "BatchNormalization"
)


@contextlib.contextmanager
def _refuse_if_damaged(place: str) -> Iterator[None]:
    """Turn the errors that a malformed config causes in the parser into a refusal."""
    try:
        yield
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise TranslationError(f"{place} is damaged ({cause}). Save the model again") from error


def _check_call_count(count: int) -> None:
    if count > limits.LAYERS:
        raise TranslationError(
            f"it calls {count:,} layers or more, those of nested models included, and the limit is {limits.LAYERS:,}. "
            "Save it in parts"
        )


def _duplicate_name_error(layer: KerasLayer) -> TranslationError:
    return TranslationError(f"two layers are named {layer.name!r}. Give each its own name")


def is_own_functional(model: dict[str, Any]) -> bool:
    """Whether a user's class was called as Model(inputs, outputs) is, and saved nothing but that graph."""
    config = model.get("config")
    if not isinstance(config, dict) or not _GRAPH_KEYS <= config.keys() <= _GRAPH_KEYS | {"name", "trainable", "dtype"}:
        return False
    return model.get("class_name") not in _GRAPH_MODELS or module_origin(model) is Origin.FOREIGN


def own_class_warnings(model: dict[str, Any]) -> list[str]:
    if not is_own_functional(model):
        return []
    return [
        f"The model's class {model.get('class_name')!r:.80} is custom code, and the file holds only its graph of "
        "layers. If the class overrides call, the results differ. If it overrides train_step, as most do, they are "
        "the same, but training here takes Keras's usual step"
    ]


def parse(config: dict[str, Any], era: Era, plugins: Collection[str] = ()) -> Network:
    """Parse a model's config. `plugins` names the layers and classes that plug-ins define."""
    with _refuse_if_damaged("the architecture"):
        entry = {"class_name": "Functional", "config": config["config"]} if is_own_functional(config) else config
        network = _Parser(era, plugins).parse_network(entry)
    if network is None and config["class_name"] == "FeatureSpace":
        raise TranslationError(
            "it is a FeatureSpace by itself, which holds no graph of its layers. Save "
            "keras.Model(space.get_inputs(), space.get_encoded_features()), or the model that you built on those"
        )
    if network is None:
        raise TranslationError(
            f"the model's class is {config['class_name']!r}, whose layers are wired by code that the file does not "
            "hold. Pass the Python file that defines it as --custom-objects FILE. Or rebuild it as a Sequential or "
            "functional model, and save that"
        )
    settings = config["config"] if isinstance(config["config"], dict) else {}
    network.name = str(settings.get("name") or "")
    network.trainable = bool(settings.get("trainable", True))
    return network


class _Parser:
    def __init__(self, era: Era, plugins: Collection[str]) -> None:
        self._era = era
        self._plugins = plugins
        self._shared: dict[int, KerasLayer] = {}
        self._listed_calls = 0

    def parse_network(self, entry: dict[str, Any]) -> Network | None:
        """Parse a Sequential or functional model, or return None if the entry is neither."""
        kind = entry["class_name"]
        config = entry.get("config", {})
        if module_origin(entry) is Origin.FOREIGN:
            return None
        if kind == "Sequential" or (kind == "Pipeline" and self._era.version >= (3,) and "layers" in config):
            network = Network([], [], [], sequential=True)
            last = self._parse_sequential(entry, network)
            network.outputs.append((last.site.layer.name, last))
            called = [site.layer for site in in_running_order([last]) if site.layer.kind != INPUT]
            return _measure_network(network, called)
        return self._parse_functional(config) if kind in _GRAPH_MODELS and "input_layers" in config else None

    def _count_calls(self, calls: int) -> None:
        self._listed_calls += calls
        _check_call_count(self._listed_calls)

    def _parse_layer(self, entry: dict[str, Any]) -> KerasLayer:
        shared_id = entry.get("shared_object_id")
        if shared_id in self._shared:
            return self._shared[shared_id]
        saved = entry["config"] if isinstance(entry["config"], dict) else {}
        name = entry.get("name") or saved.get("name") or "sequential"
        if not isinstance(name, str) or not isinstance(entry["class_name"], str):
            raise TypeError(f"a layer's name or class is not text: {name!r}")
        with _refuse_if_damaged(f"layer {name!r}"):
            if not isinstance(entry["config"], dict) and entry["class_name"] != "Sequential":
                raise TypeError(f"its config is {entry['config']!r:.80}")
            kind, config = self._upgrade_config(
                entry["class_name"], {key: unwrap_objects(value) for key, value in saved.items()}
            )
            layer = KerasLayer(name, kind, entry["class_name"], config, origin=module_origin(entry))
            layer.input_shapes = saved_input_shapes(entry)
            is_defined = name in self._plugins or layer.saved_class in self._plugins
            layer.custom = layer.origin is Origin.FOREIGN or (layer.origin is Origin.SCRIPT and is_defined)
            if not layer.custom:
                layer.nested = self.parse_network(entry)
                layer.namesakes = (layer.saved_class,) if layer.origin is Origin.SCRIPT else ()
                self._parse_inner_layers(layer)
        if shared_id is not None:
            self._shared[shared_id] = layer
        return layer

    def _parse_inner_layers(self, layer: KerasLayer) -> None:
        """Parse the cell or the layers that a wrapper holds. A custom class with a wrapper's name may hold none."""
        keys = [key for key in ("cell", "layer", "backward_layer") if isinstance(layer.config.get(key), dict)]
        if layer.kind == "RNN" and "cell" in keys:
            cell = self._parse_layer(layer.config["cell"])
            layer.kind, layer.config = wrappers.merge_rnn_cell(layer.config, cell, self._era)
            layer.namesakes += cell.namesakes
        elif layer.kind == wrappers.STACK:
            layer.config["cells"] = [self._parse_layer(cell) for cell in layer.config["cells"]]
            layer.namesakes += tuple(name for cell in layer.config["cells"] for name in cell.namesakes)
        elif layer.kind == "TimeDistributed" and "layer" in keys:
            inner = self._parse_layer(layer.config.pop("layer"))
            layer.nested = _measure_network(wrappers.expand_time_distributed(layer, inner), [inner])
        elif layer.kind in ("Bidirectional", "SpectralNormalization"):
            layer.config |= {key: self._parse_layer(layer.config[key]) for key in keys}
            layer.namesakes += tuple(name for key in keys for name in layer.config[key].namesakes)

    def _upgrade_config(self, kind: str, config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return a layer's kind and options under their current names."""
        if kind == "Merge":
            return keras1.upgrade_merge(config)
        if self._era.version < (2,):
            return keras1.upgrade_layer(kind, config)
        return bare.recognize_op(kind, config, self._era) or (_ALIASES.get(kind, kind), config)

    def _parse_sequential(self, model: dict[str, Any], network: Network) -> Result:
        """Add a Sequential's layers to `network`, and return its last result."""
        config = model["config"]
        entries = config if isinstance(config, list) else config["layers"]
        self._count_calls(len(entries))
        first = self._parse_layer(entries[0])
        if first.kind == INPUT:
            arguments = []
        elif entries[0]["class_name"] == "Merge" and "layers" in entries[0]["config"]:
            arguments = [self._parse_sequential(branch, network) for branch in entries[0]["config"]["layers"]]
        else:
            implied = {"batch_input_shape": _implied_input_shape(model, first), "dtype": _implied_input_type(first)}
            source = KerasLayer(f"{first.name}_input", INPUT, INPUT, implied)
            arguments = [Result(CallSite(source))]
            network.inputs.append((source.name, arguments[0]))
        result = Result(CallSite(first, list(arguments)))
        if first.kind == INPUT:
            network.inputs.append((first.name, result))
        layers: dict[str | int, tuple[KerasLayer, Any]] = {first.name: (first, entries[0]["config"])}
        for position, entry in enumerate(entries[1:]):
            layer = self._parse_layer(entry)
            # A name repeats where one layer was added twice; nested models without names merely look alike.
            key = layer.name if "name" in entry["config"] else position
            known, settings = layers.setdefault(key, (layer, entry["config"]))
            if known is not layer and (known.kind, settings) != (layer.kind, entry["config"]):
                raise _duplicate_name_error(layer)
            result = Result(CallSite(known, [result]))
        network.layers += [layer for layer, _ in layers.values()]
        return result

    def _parse_functional(self, config: dict[str, Any]) -> Network:
        self._count_calls(sum(len(entry.get("inbound_nodes", [])) or 1 for entry in config["layers"]))
        layers = [self._parse_layer(entry) for entry in config["layers"]]
        sites: dict[str, list[CallSite]] = {}
        for layer, entry in zip(layers, config["layers"], strict=True):
            if layer.name in sites:
                raise _duplicate_name_error(layer)
            sites[layer.name] = _parse_call_sites(layer, entry)

        graph_models = {layer.name for layer in layers if layer.saved_class in _GRAPH_MODELS}
        inputs = self._parse_endpoints(config["input_layers"], graph_models)
        outputs = self._parse_endpoints(config["output_layers"], graph_models)
        all_sites = [site for layer_sites in sites.values() for site in layer_sites]
        references = [reference for _, reference in inputs + outputs]
        references += find_leaves(Reference, [[site.positional, site.keywords] for site in all_sites])
        resolve = _Resolver(sites, references)
        for site in all_sites:
            site.positional, site.keywords = map_leaves(Reference, resolve, [site.positional, site.keywords])

        network = Network(
            layers,
            inputs=[(name, resolve(reference)) for name, reference in inputs],
            outputs=[(name, resolve(reference)) for name, reference in outputs],
            added=[site for site in all_sites if site.layer.kind in (ADD_LOSS, ADD_METRIC) and not site.layer.custom],
        )
        once_per_call = [layer for layer in layers for _ in range(len(sites[layer.name]) or 1)]
        return _measure_network(network, once_per_call)

    def _parse_endpoints(self, saved: Any, graph_models: set[str]) -> list[tuple[str, Reference]]:
        """Parse a functional model's inputs or outputs into names and references."""
        ends = []
        for _, (key, reference) in zip(history_entries(saved), iter_leaves(parse_structure(saved)), strict=True):
            if not isinstance(reference, Reference):
                raise TypeError(f"{reference!r} names no layer")
            # Keras 3 counts a nested model's calls from 1 here, but from 0 in inbound_nodes.
            if self._era.version >= (3,) and reference.layer in graph_models:
                reference = reference._replace(call=reference.call - 1)
            ends.append((key or reference.layer, reference))
        return ends


def _parse_call_sites(layer: KerasLayer, entry: dict[str, Any]) -> list[CallSite]:
    """Parse a layer's calls in a functional model. Their arguments still hold References."""
    sites = [CallSite(layer)] if layer.kind == INPUT else []
    if layer.saved_class == "TFOpLambda" and layer.kind == "op einsum":
        raise TranslationError(
            f"layer {layer.name!r} is tf.einsum outside any layer, whose operands tf.keras leaves out of the file. "
            "Call it inside a Lambda, and save the model again"
        )
    with _refuse_if_damaged(f"a call of layer {layer.name!r}"):
        constants = entry["config"].get("constants", {}) if layer.saved_class == "TensorFlowOpLayer" else None
        sites += [CallSite(layer, *parse_node(node, constants)) for node in entry.get("inbound_nodes", [])]
    is_time_distributed = layer.nested and layer.nested.wrapped
    if is_time_distributed and any(len(find_leaves(Reference, site.positional)) > 1 for site in sites):
        layer.kind = "TimeDistributed with several inputs"
        layer.nested = None
    return sites


def _measure_network(network: Network, called: Sequence[KerasLayer]) -> Network:
    """Record a network's number of calls and its depth, and check both against the limits.

    Models that share models inline to far more calls than the file lists, so this counts without inlining.
    """
    network.calls = sum(layer.nested.calls if layer.nested else 1 for layer in called) or 1
    network.depth = 1 + max((layer.nested.depth for layer in called if layer.nested), default=0)
    _check_call_count(network.calls)
    if network.depth > limits.NESTING:
        raise TranslationError(f"its models nest more than {limits.NESTING} deep, which is the limit. Flatten them")
    return network


def _implied_input_shape(model: dict[str, Any], first: KerasLayer) -> Any:
    """Find the input shape of a Sequential that has no InputLayer."""
    if first.nested and not first.nested.wrapped:
        return input_shape(first.nested.inputs[0][1].site.layer)
    built = model["config"].get("build_input_shape") if isinstance(model["config"], dict) else None
    saved = first.config.get("batch_input_shape") or unwrap_objects(
        built or (model.get("build_config") or {}).get("input_shape")
    )
    splits_text = first.kind == "TextVectorization" and first.config.get("split")
    return [None] if splits_text and not saved else saved


def _implied_input_type(first: KerasLayer) -> Any:
    """Find the input type of a Sequential that has no InputLayer. None stands for floats."""
    if first.nested and not first.nested.wrapped:
        takes_text = first.nested.inputs[0][1].site.layer.config.get("dtype") == "string"
        return "string" if takes_text else None
    if first.kind == "Lambda":  # which computes in its input's type
        return first.config.get("input_dtype") or first.config.get("dtype")
    if first.kind in ("TextVectorization", "StringLookup") and not first.config.get("invert"):
        return "string"
    return "int64" if first.kind in ("StringLookup", "IntegerLookup", "Hashing") else None


def input_shape(layer: KerasLayer) -> Any:
    return layer.config.get("batch_shape") or layer.config.get("batch_input_shape")


def _number_sites(sites: list[CallSite], numbers: set[int]) -> dict[int, CallSite]:
    """Key a layer's calls by the `numbers` that the file refers to them by."""
    if len(numbers) == len(sites):
        return dict(zip(sorted(numbers), sites, strict=True))
    counts_from_one = sites and sites[0].layer.nested and 0 not in numbers
    return dict(enumerate(sites, start=1 if counts_from_one else 0))


class _Resolver:
    """Resolves a Reference to the Result that it points to.

    Versions of Keras number a layer's calls from 0, from 1 or with gaps, but always in order, and every saved call has
    a reader.
    """

    def __init__(self, sites: dict[str, list[CallSite]], references: list[Reference]) -> None:
        numbers = defaultdict(set)
        for reference in references:
            numbers[reference.layer].add(reference.call)
        self._sites = {name: _number_sites(own, numbers[name]) for name, own in sites.items()}

    def __call__(self, reference: Reference) -> Result:
        if reference.call not in self._sites.get(reference.layer, {}):
            raise TranslationError(
                f"the architecture refers to call {reference.call} of a layer {reference.layer!r}, which it does not "
                "hold. HDF5 garbles a layer that is shared between nested models: save the model as .keras"
            )
        return Result(self._sites[reference.layer][reference.call], reference.tensor)
