"""Layers that hold another, in the normal form."""

from dataclasses import replace
from typing import Any

from translator.keras.config.network import INPUT, CallSite, KerasLayer, Network, Result
from translator.keras.files.era import Era

KINDS = "RNN", "TimeDistributed"
FOLD, UNFOLD, COPY = "TimeDistributed's start", "TimeDistributed's end", "TimeDistributed's copy"
_CELLS = {"SimpleRNNCell": "SimpleRNN", "LSTMCell": "LSTM", "GRUCell": "GRU"}
_OWN_TO_A_LAYER = ("name", "trainable", "dtype")
# These treat the steps as they do the samples anyway.
_ALONG_THE_LAST_AXIS = ("Dense", "Activation")


def merge_rnn_cell(config: dict[str, Any], cell: KerasLayer, era: Era) -> tuple[str, dict[str, Any]]:
    """Return the kind and the options of the layer that RNN(cell) amounts to."""
    if cell.custom or cell.kind not in _CELLS:
        return f"RNN with a {cell.saved_class}", config
    own = {key: value for key, value in cell.config.items() if key not in _OWN_TO_A_LAYER}
    # In Keras 3 a layer's flag only sets those of the layers in it.
    own["trainable"] = cell.trainable and (era.version >= (3,) or config.get("trainable", True))
    return _CELLS[cell.kind], {key: value for key, value in config.items() if key != "cell"} | own


def expand_time_distributed(wrapper: KerasLayer, inner: KerasLayer) -> Network:
    """Return TimeDistributed as a network, in which a plain layer has the wrapper's name."""
    inner = inner if inner.nested else replace(inner, name=wrapper.name)
    source = Result(CallSite(KerasLayer(f"{wrapper.name}_input", INPUT, INPUT, wrapper.config)))
    layers = list(inner.nested.leaves()) if inner.nested else [inner]
    penalties = [layer.config.pop("activity_regularizer", None) for layer in (wrapper, *layers)]
    facts = {
        "wrapper": wrapper.name,
        "penalizes": any(penalties) or "ActivityRegularization" in (x.kind for x in layers),
    }
    if inner.kind in _ALONG_THE_LAST_AXIS and not inner.custom:
        end = KerasLayer(f"{wrapper.name}_sequence", COPY, wrapper.saved_class, facts)
        return Network(
            [inner, end],
            [("", source)],
            [("", Result(CallSite(end, [Result(CallSite(inner, [source]))])))],
            wrapped=inner,
        )
    start = KerasLayer(f"{wrapper.name}_steps", FOLD, wrapper.saved_class, {})
    facts["normalizes"] = any(layer.kind == "BatchNormalization" for layer in layers)
    end = KerasLayer(f"{wrapper.name}_sequence", UNFOLD, wrapper.saved_class, facts)
    result = Result(CallSite(inner, [Result(CallSite(start, [source]))]))
    return Network([start, inner, end], [("", source)], [("", Result(CallSite(end, [result, source])))], wrapped=inner)
