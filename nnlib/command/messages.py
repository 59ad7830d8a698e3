"""Showing notes, warnings and errors to the user of a command."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator

import click

from nnlib.common.errors import EngineError
from nnlib.common.escaping import printable


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(printable(note), err=True)


@contextlib.contextmanager
def report_errors() -> Iterator[None]:
    """Show errors and warnings as messages, without a traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print_notes([f"Warning: {message}"])
            yield
    except BrokenPipeError:  # as after `| head`, which click ends quietly
        raise
    except (EngineError, FloatingPointError, MemoryError, ModuleNotFoundError, OSError, ValueError) as error:
        lines = (str(error) or "out of memory").split("\n")
        raise click.ClickException("\n".join(map(printable, lines))) from error
