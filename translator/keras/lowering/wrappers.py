"""Rewrites the wrappers RNN(cell) and TimeDistributed in terms of plain layers."""

from dataclasses import replace
from typing import Any

from translator.keras.config.network import INPUT, CallSite, KerasLayer, Network, Result
from translator.keras.files.era import Era

KINDS = "RNN", "TimeDistributed"
FOLD = "TimeDistributed's start"
UNFOLD = "TimeDistributed's end"
COPY = "TimeDistributed's copy"
STACK = "StackedRNNCells"
CELLS = {"SimpleRNNCell": "SimpleRNN", "LSTMCell": "LSTM", "GRUCell": "GRU"}
_OWN_TO_A_LAYER = ("name", "trainable", "dtype")
# These treat the steps as they do the samples anyway.
_ALONG_THE_LAST_AXIS = ("Dense", "Activation")


def merge_rnn_cell(config: dict[str, Any], cell: KerasLayer, era: Era) -> tuple[str, dict[str, Any]]:
    """Return the kind and the options of the layer that RNN(cell) amounts to."""
    is_stack = cell.kind == STACK and not cell.custom
    for each in cell.config["cells"] if is_stack else [cell]:
        if each.custom or each.kind not in CELLS:
            return f"RNN with a {each.saved_class}", config
    cell_options = {key: value for key, value in cell.config.items() if key not in _OWN_TO_A_LAYER}
    # In Keras 3 a layer's flag only sets those of the layers in it.
    if era.version >= (3,):
        cell_options["trainable"] = is_stack or cell.trainable
    else:
        cell_options["trainable"] = cell.trainable and config.get("trainable", True)
    kind = STACK if is_stack else CELLS[cell.kind]
    return kind, {key: value for key, value in config.items() if key != "cell"} | cell_options


def expand_time_distributed(wrapper: KerasLayer, inner: KerasLayer) -> Network:
    """Return TimeDistributed as a network: fold the steps into the batch, call `inner`, and unfold them.

    An inner layer that is no model takes the wrapper's name.
    """
    if not inner.nested:
        inner = replace(inner, name=wrapper.name)
    source = Result(CallSite(KerasLayer(f"{wrapper.name}_input", INPUT, INPUT, wrapper.config)))
    layers = list(inner.leaves())
    kinds = {layer.kind for layer in layers}
    penalties = [layer.config.pop("activity_regularizer", None) for layer in (wrapper, *layers)]
    config = {"wrapper": wrapper.name, "penalizes": any(penalties) or "ActivityRegularization" in kinds}

    if inner.kind in _ALONG_THE_LAST_AXIS and not inner.custom:
        end = KerasLayer(f"{wrapper.name}_sequence", COPY, wrapper.saved_class, config)
        output = _result_of(end, _result_of(inner, source))
        return Network([inner, end], [("", source)], [("", output)], wrapped=inner)

    config["normalizes"] = "BatchNormalization" in kinds
    start = KerasLayer(f"{wrapper.name}_steps", FOLD, wrapper.saved_class, {})
    end = KerasLayer(f"{wrapper.name}_sequence", UNFOLD, wrapper.saved_class, config)
    output = _result_of(end, _result_of(inner, _result_of(start, source)), source)
    return Network([start, inner, end], [("", source)], [("", output)], wrapped=inner)


def _result_of(layer: KerasLayer, *arguments: Result) -> Result:
    return Result(CallSite(layer, list(arguments)))
