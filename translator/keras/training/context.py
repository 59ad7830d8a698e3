"""What the readers of losses, metrics and regularisers share."""

from dataclasses import dataclass

from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import Definitions
from translator.keras.training.extra_heads import Heads


@dataclass
class TrainingContext:
    era: Era
    definitions: Definitions
    heads: Heads
    warnings: list[str]
