"""Preparing the job with which TensorFlow verifies a model that was read from a SavedModel."""

import itertools
import math
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnlib.common import Array, DType
from nnlib.graph import ops
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.handover.copies import copy_checkpoint
from translator.keras.saved_model.entry_points import find_entry_point
from translator.keras.saved_model.lookup_tables import read_table, table_types
from translator.keras.saved_model.origin import SavedOrigin
from translator.model.core import Model, SourceLayer
from translator.request import Request
from translator.verify.oracle import RECORD_ELSEWHERE, NoOracleError, Oracle, tensorflow_environment
from translator.verify.saved_model.clean_copy import write_clean_copy

_TIMEOUT = 1800


def _find_positions(ours: Sequence[str], theirs: Sequence[str]) -> list[int]:
    """Return where the function has each of our inputs or outputs: by name, or else in order."""
    return [theirs.index(name) for name in ours] if set(ours) <= set(theirs) else list(range(len(ours)))


class SavedModelSource:
    """The `OracleModel` of a SavedModel, which may hold the traces of the user's custom code."""

    def __init__(self, model: Model, request: Request) -> None:
        self._model = model
        self._request = request
        self._origin: SavedOrigin = model.origin
        saved = self._origin.saved
        if request.weights and request.custom_objects is None:
            raise NoOracleError(f"TensorFlow would run it on its own variables, not on --weights. {RECORD_ELSEWHERE}")
        for number in range(len(saved.objects)):
            if saved.metadata(number).get("is_stand_in"):
                raise NoOracleError(
                    f"Keras is never given the bytecode of {saved.metadata(number)['name']!r}. {RECORD_ELSEWHERE}. "
                    "Or, for a Lambda layer, define its function under that name in the file of --custom-objects"
                )
        try:
            self._entry = find_entry_point(saved, request.signature)
        except TranslationError as error:
            raise NoOracleError(f"It holds no traced function for TensorFlow to run. {RECORD_ELSEWHERE}") from error
        self._positions = _find_positions(list(model.inputs), self._entry.inputs)
        specs = [spec for _, spec in self._entry.modes.inference.inputs]
        if len(specs) != len(model.inputs) and not set(model.inputs) <= set(self._entry.inputs):
            raise NoOracleError(f"Its function takes {self._entry.inputs}, and not {list(model.inputs)}")
        shapes = {name: specs[position].shape for name, position in zip(model.inputs, self._positions, strict=True)}
        self.first_axes = {name: shape[0] for name, shape in shapes.items() if shape and shape[0]}
        self.flags = [name for name, x in model.graph.inputs.items() if x.dtype is DType.BOOLEAN]
        self._names = {layer: str(position) for position, layer in enumerate(model.layers)}
        self._numbers = {node.array: number for number, node in enumerate(saved.checkpoint.objects) if node.array}

    def name_of(self, layer: SourceLayer) -> str:
        """Return a key of its own for each call, since a graph knows no layers."""
        return self._names[layer]

    def oracles(self, inputs: Sequence[Array], scratch: Path) -> list[Oracle]:
        model = self._model
        saved = self._origin.saved
        function = self._entry.modes.inference
        try:
            write_clean_copy(saved, function, scratch / "model")
            tables = {n: self._describe_table(n) for n in function.captures if saved.objects[n].HasField("resource")}
        except TranslationError as error:
            raise NoOracleError(f"It is not given to TensorFlow: {error}. {RECORD_ELSEWHERE}") from error
        arrays = {
            number: saved.checkpoint.objects[number].array
            for number in function.captures
            if saved.objects[number].HasField("variable")
        }
        last_runs = {(layer.name, layer.nodes[0].scopes): layer for layer in model.layers if layer.nodes}
        places = {y: [self.name_of(layer), i] for layer in last_runs.values() for i, y in enumerate(layer.results)}
        job = {
            "model": str(scratch / "model"),
            "checkpoint": copy_checkpoint(saved.checkpoint.files, scratch),
            "variables": {str(number): array.name for number, array in arrays.items() if array},
            "tables": tables,
            "positions": self._positions,
            "outputs": _find_positions(list(model.graph.outputs), self._entry.outputs),
            "cuts": [places.get(y) for y in model.graph.outputs.values()] if self._request.outputs else None,
            "no_gradients": self._explain_no_gradients(),
            "layers": {self.name_of(layer): self._describe(layer) for layer in last_runs.values()},
            "weights": {self.name_of(layer): self._learned_variables(layer) for layer in model.layers},
        }
        environment = tensorflow_environment(model.graph)
        script = Path(__file__).with_name("child.py")
        return [Oracle("TensorFlow", script, job, lambda *_: None, environment=environment, timeout=_TIMEOUT)]

    def _describe_table(self, number: int) -> dict[str, Any]:
        entries = read_table(self._origin.saved, number)
        return {"columns": [list(entries), list(entries.values())], "types": table_types(self._origin.saved, number)}

    def _explain_no_gradients(self) -> str:
        if self._request.outputs:
            return "the model is cut"
        warps = (node.layer for node in self._model.graph.nodes if isinstance(node.op, ops.WarpPerspective))
        return next((f"it only approximates that of the warp in {layer!r}" for layer in warps), "")

    def _describe(self, layer: SourceLayer) -> dict[str, Any]:
        """Return how the child finds a layer's results: by the scope that hands them on, and by their shapes."""
        is_whole_layer = layer.kind == layer.origin.saved_class
        if is_whole_layer:
            scope = layer.origin.config.get("wrapper", layer.origin.name)
        else:
            scope = layer.nodes[0].scopes[-1].name
        return {"scope": posixpath.basename(scope), "shapes": [y and list(y.shape) for y in layer.results]}

    def _learned_variables(self, layer: SourceLayer) -> list[str]:
        """Return the numbers of the variables that hold just the values which the layer learns, if there are such."""
        learned = [param for param in layer.params if param.learned]
        traced = self._origin.variables
        arrays: list[StoredArray] = list(dict.fromkeys(traced[param].array for param in learned if param in traced))
        arrays = arrays or self._origin.stored.get(layer.origin, [])  # where statistics come last
        totals = list(itertools.accumulate(math.prod(array.shape) for array in arrays))
        size = sum(param.value.size for param in learned)
        return [str(self._numbers[array]) for array in arrays[: totals.index(size) + 1]] if size in totals else []
