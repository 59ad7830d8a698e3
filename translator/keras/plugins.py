"""Letting the user's plug-ins stand for Keras layers."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from translator.errors import TranslationError
from translator.graph.core import Tensor
from translator.keras.inline import Flat
from translator.keras.lowering import Call
from translator.keras.network import ALL_BELOW, Layer, Network, Result, Slot, Use
from translator.keras.nodes import found, own_keywords
from translator.keras.prepare import Prepared
from translator.keras.stores import Store
from translator.plugins import Plugin, tracing
from translator.plugins.stubs import MOST_STUBS, Stub

Plugged = dict[Layer, tuple[str, Prepared]]
"""The layers that have a plug-in, each with that one's name."""

_UNTELLING = ("name", "trainable", "dtype", "batch_input_shape", "function", "function_type", "module")


def _prepared(plugin: Plugin, layer: Layer, keywords: set[str]) -> Prepared:
    slots = [Slot(i, role, role not in plugin.fixed, ALL_BELOW) for i, role in enumerate(plugin.weights)]

    def build(call: Call, *inputs: Tensor) -> list[Tensor]:
        if call.fresh:
            raise TranslationError("a plug-in's layer cannot start afresh. Leave it out of --skip-weights")
        add = functools.partial(call.builder.add, call.name)
        handle = tracing.Layer(call.name, layer.config, call.builder, call.training, add)
        for slot in slots:
            handle.weights[slot.role] = tracing.Value(handle, call.param(slot, call.stored[slot.position].shape))
        given = [call.masks.get(x) for x in inputs]
        handle.masks = [tracing.Value(handle, mask) if mask else None for mask in given]
        own = own_keywords(call.keywords)
        results = tracing.traced(plugin, handle, inputs, {key: call.keywords[key] for key in own})
        # Any other Lambda drops a mask, and never sees it.
        may_keep = layer.kind != "Lambda" or layer.config.get("mask") or set(results) & set(inputs)
        if handle.result_mask is not None:
            call.result_masks = [handle.result_mask.tensor]
        elif any(given) and may_keep and plugin.keeps_mask is None:
            raise TranslationError("an input has a mask. Give the plug-in keeps_mask=True or keeps_mask=False")
        elif plugin.keeps_mask:
            call.result_masks = given[:1]
        return results

    return Prepared(build, slots, [], keywords)


def plugged_in(plugins: Mapping[str, Plugin], flat: Flat, uses: Sequence[Use]) -> Plugged:
    plugged, keywords = {}, defaultdict[Layer, set[str]](set)
    for use in uses:
        keywords[use.layer].update(use.keywords)
    for layer, name in flat.names.items():
        keys = name, layer.name, layer.saved_class, layer.saved_class.rpartition(">")[2]  # without its package
        if key := next((key for key in keys if key in plugins), None):
            plugged[layer] = key, _prepared(plugins[key], layer, keywords[layer])
    return plugged


def _tells(key: str, value: object) -> bool:
    untelling = key in _UNTELLING or key.endswith("_initializer") or key.startswith("output_shape")
    return not untelling and value not in (None, {}, [])


def stubs(uses: Sequence[Use], flat: Flat, network: Network, store: Store) -> list[Stub]:
    """Return one for each class, or for each layer whose class says nothing."""
    made: dict[str, Stub] = {}
    for use in uses:
        layer = use.layer
        name = flat.names[layer] if layer.kind == "Lambda" or layer.kind != layer.saved_class else layer.saved_class
        if name not in made:
            arrays = store.arrays_of(network, layer) if len(made) < MOST_STUBS else []  # the others are only counted
            config = {key: value for key, value in layer.config.items() if _tells(key, value)}
            made[name] = Stub(name, len(found(Result, use.positional)), arrays, config, own_keywords(use.keywords))
    return list(made.values())
