"""Tells the child what a Lambda gives, from our own reading of its bytecode, which Keras never gets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnlib.common import DType
from translator.common.errors import TranslationError
from translator.keras import reader
from translator.keras.config.network import INPUT
from translator.keras.files.container import KerasFile
from translator.keras.files.era import Era
from translator.keras.files.weight_stores import WeightStore
from translator.request import Request

_TYPES = {DType.FLOAT: "float32", DType.INTEGER: "int32", DType.BOOLEAN: "bool"}


def answer(question: dict[str, Any], lambdas: Sequence[dict[str, Any]], era: Era, request: Request) -> list[Any]:
    """Return the shape and type of each result of a Lambda, by reading a model that has no other layer."""
    entry = lambdas[question["number"]]
    name = str(entry["config"].get("name"))
    inputs = [
        {"class_name": INPUT, "name": str(position), "config": {"batch_input_shape": shape, "dtype": dtype}}
        for position, (shape, dtype) in enumerate(question["inputs"])
    ]
    call = {"name": name, "inbound_nodes": [{"args": [question["structure"]], "kwargs": {}}]}
    config = {
        "layers": [*inputs, entry | call],
        "input_layers": [[layer["name"], 0, 0] for layer in inputs],
        "output_layers": [[name, 0, 0]],
    }
    file = KerasFile({"class_name": "Functional", "config": config}, WeightStore(), None, None, None, 0)
    try:
        results = reader.read_model(Request(Path(), plugins=request.plugins), file, file, era).layers[-1].results
    except TranslationError as error:
        way_out = f"Or define its function in the file of --custom-objects, under the layer's name {name!r}."
        reasons, separator, stub = str(error).partition("\nOr ")
        raise TranslationError(f"{reasons}\n{way_out}{separator}{stub}") from error
    return [[list(y.shape), _TYPES[y.dtype]] if y else [[], "int32"] for y in results]
