"""Tells Keras's newer layers from a user's classes of the same names, which most files do not mark."""

from translator.common.errors import TranslationError
from translator.keras.files.era import Era
from translator.keras.lowering.options import Options

_ALSO_IN_JAVASCRIPT = ("LayerNormalization",)


class NotBuiltInError(TranslationError):
    def __init__(self, era: Era) -> None:
        super().__init__(f"this is not {era.label}'s own class, and its code is not in the file")


def check_built_in(options: Options, since: tuple[int, ...], *keys: str) -> None:
    """Check that the Keras which wrote the file had the class, and that the options it always saves are there."""
    era = options.era
    has_class = options.kind in _ALSO_IN_JAVASCRIPT if era.javascript else not era.standalone and era.version >= since
    if not has_class or not all(map(options.has, keys)):
        raise NotBuiltInError(options.era)
