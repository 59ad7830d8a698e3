"""What the readers of losses, metrics and regularisers share."""

from dataclasses import dataclass

from translator.keras.definitions import Definitions
from translator.keras.era import Era
from translator.keras.training.traced import Heads


@dataclass
class Context:
    era: Era
    definitions: Definitions
    heads: Heads
    warnings: list[str]
