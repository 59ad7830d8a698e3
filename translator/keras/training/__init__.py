"""Reads a Keras file's compile settings and layer options into a training set-up."""

import contextlib
from collections.abc import Iterator

from translator.common.errors import TranslationError

DAMAGE_ERRORS = ArithmeticError, AttributeError, LookupError, TypeError
"""What reading settings of the wrong structure raises."""


class PluginError(TranslationError):
    """A mistake in a plug-in, which unlike an unsupported setting stops the translation."""


@contextlib.contextmanager
def record_unsupported(unsupported: dict[str, str], key: str, subject: str) -> Iterator[None]:
    """Catch the refusal of a setting and record it under `key`, so that `fit` refuses but the translation goes on."""
    try:
        yield
    except PluginError:
        raise
    except (TranslationError, ValueError) as error:
        unsupported[key] = f"{subject}: {error}"
    except DAMAGE_ERRORS as error:
        unsupported[key] = f"{subject}: its settings are damaged ({error!r})"
