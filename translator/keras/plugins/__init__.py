"""Matches the user's plug-ins to Keras layers, and lowers a layer by tracing its plug-in."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nnlib.graph import Tensor
from translator.common.errors import TranslationError
from translator.common.quoting import python_string
from translator.keras.architecture import is_own_functional
from translator.keras.config.network import CallSite, KerasLayer, Network, Slot
from translator.keras.config.nodes import own_keywords
from translator.keras.config.origins import Origin, module_origin, without_package
from translator.keras.files.era import Era
from translator.keras.files.weight_stores import WeightStore
from translator.keras.lowering.function_plugins import namesake_warning
from translator.keras.lowering.inline import FlatNetwork
from translator.keras.lowering.table import Call
from translator.keras.plugins.binding import Binder
from translator.keras.plugins.holders import LayerContents
from translator.keras.plugins.sublayers import KerasPluginLayer
from translator.keras.prepare import PreparedLayer
from translator.plugins import Plugin, tracing

PluginLayers = dict[KerasLayer, tuple[str, PreparedLayer]]
"""The layers that have a plug-in, each with the plug-in's name."""

_MAX_DECORATORS_SHOWN = 3


def _prepare_plugin(
    plugin: Plugin, layer: KerasLayer, keywords: set[str], store: WeightStore, era: Era
) -> PreparedLayer:
    slots = [Slot(i, role, role not in plugin.fixed) for i, role in enumerate(plugin.weights)]
    layer.is_opaque = layer.kind != "Lambda"

    def build(call: Call, *inputs: Tensor) -> list[Tensor]:
        if call.fresh:
            raise TranslationError("a plug-in's layer cannot start afresh. Leave it out of --skip-weights")
        call.integer_type = "int64"  # nothing says that its function keeps a narrower type
        binder = Binder(plugin.name, LayerContents.read(store, layer, call.stored), call.warnings)
        handle = KerasPluginLayer(layer, call, binder, era)
        call.stored = list(binder.bind_weights(plugin.weights).values())
        for slot, array in zip(slots, call.stored, strict=True):
            param = call.param(replace(slot, role=_role_of(slot.role, plugin)), array.shape)
            handle.weights[slot.role] = tracing.Value(handle, param)
        input_masks = [call.masks.get(x) for x in inputs]
        handle.masks = [tracing.Value(handle, mask) if mask else None for mask in input_masks]
        passed = own_keywords(call.keywords)
        results = tracing.trace_layer(plugin, handle, inputs, {key: call.keywords[key] for key in passed})
        binder.check_all_taken()
        # Keras leaves on a result the mask that a sub-layer has put there.
        inner_masks = [None if y in inputs else call.masks.get(y) for y in results]
        # Any other Lambda drops a mask, and never sees it.
        may_keep = layer.kind != "Lambda" or layer.config.get("mask") or set(results) & set(inputs)
        if handle.result_mask is not None:
            call.result_masks = [handle.result_mask.tensor]
        elif any(inner_masks) and plugin.keeps_mask is not False:
            call.result_masks = inner_masks
        elif any(input_masks) and may_keep and plugin.keeps_mask is None:
            raise TranslationError("an input has a mask. Give the plug-in keeps_mask=True or keeps_mask=False")
        elif plugin.keeps_mask:
            call.result_masks = input_masks[:1]
        return results

    return PreparedLayer(build, slots, [], keywords, binds_arrays=True)


def _role_of(weight: str, plugin: Plugin) -> str:
    """Return the last part of a weight's name as a parameter. After a slash it would count as another layer's."""
    role = weight.replace("/", "_")
    return weight if role in plugin.weights else role


def match_plugins(
    plugins: Mapping[str, Plugin], flat: FlatNetwork, sites: Sequence[CallSite], store: WeightStore, era: Era
) -> PluginLayers:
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
            plugin_layers[layer] = key, _prepare_plugin(plugins[key], layer, keywords[layer], store, era)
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
        if not read.isdisjoint(layer.leaves()):
            for name in dict.fromkeys(layer.namesakes):
                is_whole_layer = layer.origin is Origin.SCRIPT and name == layer.saved_class
                users[name].append(name if is_whole_layer else flat.names.get(layer, layer.name))
    for name, keys in users.items():
        shown = list(dict.fromkeys(keys))[:_MAX_DECORATORS_SHOWN]
        decorators = " and ".join(f"`@plugin({python_string(key)})`" for key in shown)
        yield namesake_warning("class", name, f"To define it, pass --plugin FILE with {decorators}")


def _walk_layers(network: Network) -> Iterator[KerasLayer]:
    for layer in network.layers:
        yield layer
        if layer.nested:
            yield from _walk_layers(layer.nested)
