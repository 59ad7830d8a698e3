"""The errors that the parent shows to the user."""

from __future__ import annotations

import contextlib
import re
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path

_NOT_THE_USERS = re.compile(r"(site|dist)-packages|__autograph_generated|^<")


class ExportError(Exception):
    """Its message is complete."""


class OtherKerasError(ExportError):
    """The user's code does not work with this Keras, but may with the other."""


def describe(error: BaseException) -> str:
    """Return an error as one short line, with the last place in the user's code that it passed."""
    text = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())
    text = text.rpartition("Exception encountered: ")[2]  # Keras wraps it once for each layer around
    if len(text) > 500:  # Keras quotes whole configs
        text = f"{text[:180]} ... {text[-315:]}"
    return f"{type(error).__name__}: {text}{_locate(error)}".rstrip(". ")


def _locate(error: BaseException) -> str:
    ours = str(Path(__file__).parent), sysconfig.get_path("stdlib")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not _NOT_THE_USERS.search(frame.filename) and not frame.filename.startswith(ours):
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""


@contextlib.contextmanager
def explaining(what_failed: str, way_out: str, kind: type[ExportError] = ExportError) -> Iterator[None]:
    """Turn whatever Keras or the user's code raises into an ExportError."""
    try:
        yield
    except ExportError:
        raise
    except (Exception, SystemExit) as error:
        raise kind(f"{what_failed}: {describe(error)}. {way_out}") from error
