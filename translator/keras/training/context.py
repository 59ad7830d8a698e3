"""What the readers of losses, metrics and regularisers share."""

from dataclasses import dataclass

from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import FunctionPlugins
from translator.keras.training.extra_heads import ExtraHeads


@dataclass
class TrainingContext:
    era: Era
    function_plugins: FunctionPlugins
    heads: ExtraHeads
    warnings: list[str]
