"""What verifying needs to know of the SavedModel that a model was read from."""

from collections.abc import Mapping
from dataclasses import dataclass

from nnlib.graph import Tensor
from translator.keras.files.weight_stores import Assignment
from translator.keras.saved_model.file import SavedModel
from translator.keras.traces.variables import SavedVariable


@dataclass(frozen=True)
class SavedOrigin:
    saved: SavedModel
    stored: Assignment
    """The arrays of the layers that were read from their configs."""
    variables: Mapping[Tensor, SavedVariable]
    """The source of each parameter that a trace reads."""
