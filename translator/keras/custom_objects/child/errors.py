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
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    text = re.sub(r"\x1b\[\d*m", "", str(error))
    # AutoGraph puts the stack into the message, and Keras adds to it for each layer around.
    places += re.findall(r'File "(.*?)", line (\d+)', text)
    text = re.split(r"Exception encountered: |Exception encountered when calling .*\n", text)[-1]
    text = re.split(r"\n\s*(?:Call a|A)rguments received by", text)[0]
    text = " ".join(re.sub(r'in user code:|File ".*\n.*\n', "", text).split())
    if len(text) > 500:  # Keras quotes whole configs
        text = f"{text[:180]} ... {text[-315:]}"
    own = [f" ({Path(file).name}, line {line})" for file, line in places if _is_users(file)]
    kind = type(error).__name__
    return f"{kind}: {text.removeprefix(f'{kind}: ').rstrip('.')}{own[-1] if own else ''}"


def _is_users(file: str) -> bool:
    other_folders = str(Path(__file__).parent), sysconfig.get_path("stdlib")
    return not _NOT_THE_USERS.search(file) and not file.startswith(other_folders)


@contextlib.contextmanager
def explaining(what_failed: str, way_out: str, kind: type[ExportError] = ExportError) -> Iterator[None]:
    """Turn whatever Keras or the user's code raises into an ExportError."""
    try:
        yield
    except ExportError:
        raise
    except (Exception, SystemExit) as error:
        raise kind(f"{what_failed}: {describe(error)}. {way_out}") from error
