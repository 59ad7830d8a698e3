"""From a Keras file's compile settings and layer options to a training set-up."""

import contextlib
from collections.abc import Iterator

from translator.common.errors import TranslationError

DAMAGE = ArithmeticError, AttributeError, LookupError, TypeError
"""What settings of the wrong structure raise."""


class PluginError(TranslationError):
    """A mistake in a plug-in, which unlike an unsupported setting stops the translation."""


@contextlib.contextmanager
def noting(unsupported: dict[str, str], key: str, subject: str) -> Iterator[None]:
    """A setting that cannot be honoured does not stop the translation: it is kept for `fit` to refuse."""
    try:
        yield
    except PluginError:
        raise
    except (TranslationError, ValueError) as error:
        unsupported[key] = f"{subject}: {error}"
    except DAMAGE as error:
        unsupported[key] = f"{subject}: its settings are damaged ({error!r})"
