"""Matches the user's plug-ins to Keras layers, and makes stubs for the layers that need one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnlib.graph import Tensor
from translator.common.errors import TranslationError
from translator.common.quoting import python_string
from translator.keras.architecture import is_own_functional
from translator.keras.config.network import ALL_BELOW, CallSite, KerasLayer, Network, Result, Slot
from translator.keras.config.nodes import find_leaves, own_keywords
from translator.keras.config.origins import Origin, module_origin, without_package
from translator.keras.files.weight_stores import WeightStore
from translator.keras.lowering.function_plugins import namesake_warning
from translator.keras.lowering.inline import FlatNetwork
from translator.keras.lowering.table import Call
from translator.keras.prepare import PreparedLayer
from translator.plugins import Plugin, tracing
from translator.plugins.stubs import MAX_STUBS, Stub

PluginLayers = dict[KerasLayer, tuple[str, PreparedLayer]]
"""The layers that have a plug-in, each with the plug-in's name."""

_OMITTED_FROM_STUBS = ("name", "trainable", "dtype", "batch_input_shape", "function", "function_type", "module")


def _prepare_plugin(plugin: Plugin, layer: KerasLayer, keywords: set[str]) -> PreparedLayer:
    slots = [Slot(i, role, role not in plugin.fixed, ALL_BELOW) for i, role in enumerate(plugin.weights)]

    def build(call: Call, *inputs: Tensor) -> list[Tensor]:
        if call.fresh:
            raise TranslationError("a plug-in's layer cannot start afresh. Leave it out of --skip-weights")
        call.integer_type = "int64"  # nothing says that its function keeps a narrower type
        handle = tracing.PluginLayer(call.name, layer.config, call.builder, call.training)
        for slot in slots:
            handle.weights[slot.role] = tracing.Value(handle, call.param(slot, call.stored[slot.position].shape))
        input_masks = [call.masks.get(x) for x in inputs]
        handle.masks = [tracing.Value(handle, mask) if mask else None for mask in input_masks]
        passed = own_keywords(call.keywords)
        results = tracing.trace_layer(plugin, handle, inputs, {key: call.keywords[key] for key in passed})
        # Any other Lambda drops a mask, and never sees it.
        may_keep = layer.kind != "Lambda" or layer.config.get("mask") or set(results) & set(inputs)
        if handle.result_mask is not None:
            call.result_masks = [handle.result_mask.tensor]
        elif any(input_masks) and may_keep and plugin.keeps_mask is None:
            raise TranslationError("an input has a mask. Give the plug-in keeps_mask=True or keeps_mask=False")
        elif plugin.keeps_mask:
            call.result_masks = input_masks[:1]
        return results

    return PreparedLayer(build, slots, [], keywords)


def match_plugins(plugins: Mapping[str, Plugin], flat: FlatNetwork, sites: Sequence[CallSite]) -> PluginLayers:
    """Find each layer's plug-in, by the layer's name or else by its class."""
    plugin_layers = {}
    keywords = defaultdict[KerasLayer, set[str]](set)
    for site in sites:
        keywords[site.layer].update(site.keywords)
    own_classes = {layer.saved_class for layer in flat.names if layer.origin.is_own}
    for layer, name in flat.names.items():
        keys = [name, layer.name]
        # Where the file tells the user's class from Keras's of the same name, a plug-in means the user's.
        if layer.origin is not Origin.KERAS or layer.saved_class not in own_classes:
            keys += [layer.saved_class, without_package(layer.saved_class)]
        if key := next((key for key in keys if key in plugins), None):
            plugin_layers[layer] = key, _prepare_plugin(plugins[key], layer, keywords[layer])
    return plugin_layers


def layer_keys(plugin_layers: PluginLayers) -> set[str]:
    """Return the plug-ins that are meant for a layer, and so not for a function that happens to have its name."""
    return {key for layer, (key, _) in plugin_layers.items() if layer.config.get("activation") != key}


def namesake_warnings(
    config: dict[str, Any], network: Network, flat: FlatNetwork, read: set[KerasLayer]
) -> Iterator[str]:
    """Warn of the user's classes that are read as Keras's layers and models of the same names.

    `read` holds the layers that the outputs need and that no plug-in defines.
    """
    if module_origin(config) is Origin.SCRIPT and not is_own_functional(config):
        way_out = "If it overrides call or train_step, save its layers as a plain model"
        yield namesake_warning("model's class", str(config["class_name"]), way_out)
    users = defaultdict[str, list[str]](list)
    for layer in _walk_layers(network):
        if not read.isdisjoint(layer.nested.leaves() if layer.nested else [layer]):
            for name in dict.fromkeys(layer.namesakes):
                is_whole_layer = layer.origin is Origin.SCRIPT and name == layer.saved_class
                users[name].append(name if is_whole_layer else flat.names.get(layer, layer.name))
    for name, keys in users.items():
        decorators = " and ".join(f"`@plugin({python_string(key)})`" for key in list(dict.fromkeys(keys))[:MAX_STUBS])
        yield namesake_warning("class", name, f"To define it, pass --plugin FILE with {decorators}")


def _walk_layers(network: Network) -> Iterator[KerasLayer]:
    for layer in network.layers:
        yield layer
        if layer.nested:
            yield from _walk_layers(layer.nested)


def _belongs_in_stub(key: str, value: object) -> bool:
    is_omitted = key in _OMITTED_FROM_STUBS or key.endswith("_initializer") or key.startswith("output_shape")
    return not is_omitted and value not in (None, {}, [])


def make_stubs(sites: Sequence[CallSite], flat: FlatNetwork, network: Network, store: WeightStore) -> list[Stub]:
    """Return a stub for each class, or for each layer whose class does not tell what it computes, as with Lambda."""
    stubs: dict[str, Stub] = {}
    for site in sites:
        layer = site.layer
        name = flat.names[layer] if layer.kind == "Lambda" or layer.kind != layer.saved_class else layer.saved_class
        if name not in stubs:
            arrays = store.arrays_of(network, layer) if len(stubs) < MAX_STUBS else []  # the others are only counted
            config = {key: value for key, value in layer.config.items() if _belongs_in_stub(key, value)}
            stubs[name] = Stub(
                name, len(find_leaves(Result, site.positional)), arrays, config, own_keywords(site.keywords)
            )
    return list(stubs.values())
