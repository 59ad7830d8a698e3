"""Letting the user's plug-ins stand for Keras layers."""

from collections.abc import Mapping, Sequence

from translator.errors import TranslationError
from translator.graph.core import Tensor
from translator.keras.inline import Flat
from translator.keras.lowering import Call
from translator.keras.network import ALL_BELOW, Layer, Network, Result, Slot, Use
from translator.keras.nodes import found, leaves
from translator.keras.prepare import Prepared
from translator.keras.stores import Store
from translator.plugins import Plugin, tracing
from translator.plugins.stubs import Stub

_NOT_THE_LAYERS_OWN = ("training", "name", "mask")
_UNTELLING = ("name", "trainable", "dtype", "batch_input_shape", "function", "function_type", "module")


def _keywords(given: Mapping[str, object]) -> list[str]:
    return [
        key
        for key, value in given.items()
        if key not in _NOT_THE_LAYERS_OWN and any(v is not None for _, v in leaves(value))
    ]


def _prepared(plugin: Plugin, layer: Layer, uses: Sequence[Use]) -> Prepared:
    slots = [Slot(i, role, role not in plugin.fixed, ALL_BELOW) for i, role in enumerate(plugin.weights)]

    def build(call: Call, *inputs: Tensor) -> list[Tensor]:
        if call.fresh:
            raise TranslationError("a plug-in's layer cannot start afresh. Leave it out of --skip-weights")
        handle = tracing.Layer(call.name, layer.config, call.builder, call.training)
        for slot in slots:
            handle.weights[slot.role] = tracing.Value(handle, call.param(slot, call.stored[slot.position].shape))
        given = [call.masks.get(x) for x in inputs]
        handle.masks = [tracing.Value(handle, mask) if mask else None for mask in given]
        results = tracing.traced(plugin, handle, inputs, {key: call.keywords[key] for key in _keywords(call.keywords)})
        # Any other Lambda drops a mask, and never sees it.
        may_keep = layer.kind != "Lambda" or layer.config.get("mask") or set(results) & set(inputs)
        if handle.result_mask is not None:
            call.result_masks = [handle.result_mask.tensor]
        elif any(given) and may_keep and plugin.keeps_mask is None:
            raise TranslationError("an input has a mask. Give the plug-in keeps_mask=True or keeps_mask=False")
        elif plugin.keeps_mask:
            call.result_masks = given[:1]
        return results

    return Prepared(build, slots, [], {key for use in uses if use.layer is layer for key in use.keywords})


def plugged_in(plugins: Mapping[str, Plugin], flat: Flat, uses: Sequence[Use]) -> dict[Layer, tuple[str, Prepared]]:
    """Return the layers that have a plug-in, each with that one's name."""
    plugged = {}
    for layer, name in flat.names.items():
        keys = name, layer.name, layer.saved_class, layer.saved_class.rpartition(">")[2]  # without its package
        if key := next((key for key in keys if key in plugins), None):
            plugged[layer] = key, _prepared(plugins[key], layer, uses)
    return plugged


def stub(use: Use, name: str, network: Network, store: Store) -> Stub:
    layer, arrays = use.layer, store.arrays_of(network, use.layer)
    by_name = layer.kind == "Lambda" or layer.kind != layer.saved_class
    config = {
        key: value for key, value in layer.config.items() if key not in _UNTELLING and value not in (None, {}, [])
    }
    config = {
        key: value
        for key, value in config.items()
        if not key.endswith("_initializer") and not key.startswith("output_shape")
    }
    inputs = len(found(Result, use.positional))
    return Stub(name if by_name else layer.saved_class, inputs, arrays, config, _keywords(use.keywords))
