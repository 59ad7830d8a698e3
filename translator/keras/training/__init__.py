"""From a Keras file's compile settings and layer options to a training set-up."""

import contextlib
from collections.abc import Iterator

from translator.errors import TranslationError


@contextlib.contextmanager
def noting(unsupported: dict[str, str], key: str, subject: str) -> Iterator[None]:
    """A setting that cannot be honoured does not stop the translation: it is kept for `fit` to refuse."""
    try:
        yield
    except (TranslationError, ValueError) as error:
        unsupported[key] = f"{subject}: {error}"
    except (AttributeError, LookupError, TypeError, ZeroDivisionError) as error:
        unsupported[key] = f"{subject}: its settings are damaged ({error!r})"
