"""Chooses the function that stands for a whole SavedModel, and presents it as a model of one layer."""

import re
from dataclasses import dataclass
from typing import Any

from nnlib.storage import Keys
from translator.common.errors import TranslationError
from translator.keras.config.keys import make_keys
from translator.keras.config.network import INPUT
from translator.keras.config.nodes import find_leaves, history_entries, iter_leaves
from translator.keras.saved_model.file import ROOT, SavedModel
from translator.keras.saved_model.functions import (
    ConcreteFunction,
    Modes,
    concrete_functions,
    pair_modes,
    traces_of_call,
)
from translator.keras.saved_model.metadata import OBJECT, TRACED
from translator.keras.saved_model.structures import TensorSpec

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True)
class EntryPoint:
    label: str
    modes: Modes
    inputs: list[str]
    outputs: list[str]


def find_entry_point(saved: SavedModel, signature: str | None) -> EntryPoint:
    """Return the function of that name. By default it is the Keras model's `call`, or else the default signature."""
    if signature is None and (entry := _call_of_model(saved)):
        return entry
    signatures = saved.children(saved.find(ROOT, "signatures"))
    methods = {name: each for name, each in saved.children(ROOT).items() if saved.objects[each].HasField("function")}
    choices = {name: each for name, each in (methods | signatures).items() if not name.startswith("call_and_return")}
    choices.pop("_default_save_signature", None)
    if signature is None:
        defaults = [name for name in (DEFAULT_SIGNATURE, "__call__") if name in choices]
        only = [next(iter(names)) for names in (signatures, choices) if len(names) == 1]
        signature = next(iter(defaults + only), None)
    if signature not in choices:
        problem = f"it has no signature {signature or DEFAULT_SIGNATURE!r}"
        way_out = f"Pass --signature with one of {list(choices)[:20]}" if choices else "Save it with a signature"
        raise TranslationError(f"{problem}. {way_out}")
    pairs = pair_modes(concrete_functions(saved, choices[signature]))
    if not pairs:
        raise TranslationError(
            f"its function {signature!r} was never called, or only with training=True, so it has no trace of "
            "prediction. Call it, and save"
        )
    if len(pairs) > 1:
        saved.warnings.append(f"{signature!r} has traces for {len(pairs)} sets of arguments, and the first is read")
    return _entry_point(signature, pairs[0])


def _entry_point(label: str, modes: Modes) -> EntryPoint:
    function = modes.inference
    inputs = [name for name, _ in function.inputs]
    outputs = [key or f"output_{position + 1}" for position, key in enumerate(function.outputs)]
    return EntryPoint(label, modes, inputs, outputs)


def _call_of_model(saved: SavedModel) -> EntryPoint | None:
    """Return a Keras model's `call` on the inputs that it was saved for, under the names that Keras gives them."""
    pairs = traces_of_call(saved, ROOT)
    served = concrete_functions(saved, saved.find(ROOT, "_default_save_signature"))
    if served:
        specs = [spec for _, spec in served[0].inputs]
        pairs = [pair for pair in pairs if [spec for _, spec in pair.inference.inputs] == specs]
    if not pairs:
        return None
    entry = _entry_point("call", pairs[0])
    inputs = [name for name, _ in served[0].inputs] if served else entry.inputs
    outputs = _output_layers(saved)
    if len(outputs) != len(entry.outputs) or any(pairs[0].inference.outputs):
        outputs = entry.outputs
    return EntryPoint(entry.label, entry.modes, inputs, outputs)


def find_input_keys(saved: SavedModel, entry: EntryPoint, names: list[str], kept: list[str]) -> Keys:
    """Return the other names of the entry point's inputs, and their declared order.

    A signature takes flat tensors by sorted name. The function that it wraps, such as `serve`, still has the user's
    dict or list of them. A list tells the declared order, but a dict is saved without one.
    """
    own = entry.modes.inference
    is_signature = entry.label in saved.children(saved.find(ROOT, "signatures"))
    if not is_signature:
        aliases = [(spec.name, name) for name, (_, spec) in zip(names, own.inputs, strict=True) if spec.name]
        return make_keys(names, kept, aliases, None if _takes_dict(own) else names)
    name_of = {_fold_name(name): name for name in names}
    for number in saved.children(ROOT).values():
        for function in concrete_functions(saved, number):
            tensor_names = [spec.name for spec in find_leaves(TensorSpec, list(function.arguments.values()))]
            own_names = {name: name if name in names else name_of.get(_fold_name(name), "") for name in tensor_names}
            if len(tensor_names) != len(names) or set(own_names.values()) != set(names):
                continue
            aliases = [(key, own_names[spec.name]) for key, spec in function.inputs] + list(own_names.items())
            is_lost = _takes_dict(function) or _may_be_flattened_dict(tensor_names)
            return make_keys(names, kept, aliases, None if is_lost else list(own_names.values()))
    return make_keys(names, kept, [], None)


def _fold_name(name: str) -> str:
    """Return what stays of a name in a signature, whose arguments are identifiers in lower case."""
    return re.sub(r"\W", "_", name.lower()).removeprefix("arg_")


def _may_be_flattened_dict(names: list[str]) -> bool:
    """tf.keras exports a dict as a list, by sorted key. Names that only differ in a number are Keras's own."""
    return names == sorted(names) and len({name.rstrip("_0123456789") for name in names}) > 1


def _takes_dict(function: ConcreteFunction) -> bool:
    leaves = iter_leaves(list(function.arguments.values()))
    return any(key is not None and isinstance(leaf, TensorSpec) for key, leaf in leaves)


def _output_layers(saved: SavedModel) -> list[str]:
    try:
        config = saved.metadata(ROOT)["model_config"]["config"]
        if "output_layers" in config:
            return [name for name, *_ in history_entries(config["output_layers"])]
        return [str(config["layers"][-1]["config"]["name"])]
    except (LookupError, TypeError):
        return []


def config_of_one_layer(name: str, inputs: dict[str, dict[str, Any]], outputs: list[str]) -> dict[str, Any]:
    """Return the config of a functional model whose only layer is the root object. `inputs` are their configs."""
    layers = [{"class_name": INPUT, "name": key, "config": config} for key, config in inputs.items()]
    references = [[key, 0, 0] for key in inputs]
    traced = {"class_name": "Function", "module": TRACED, "name": name, "config": {OBJECT: ROOT, "trainable": True}}
    return {
        "class_name": "Functional",
        "config": {
            "name": name,
            "layers": [*layers, traced | {"inbound_nodes": [references]}],
            "input_layers": references,
            "output_layers": [{key: [name, 0, position]} for position, key in enumerate(outputs)],
        },
    }
