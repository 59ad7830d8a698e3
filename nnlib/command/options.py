"""What the commands share: options, and how they speak to the user."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from nnlib.common.errors import EngineError
from nnlib.common.escaping import printable
from nnlib.engines.selection import ENGINES
from nnlib.net import Net

FILE = click.Path(dir_okay=False, path_type=Path)


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    if malformed := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{malformed[0]!r} must be NAME=VALUE")
    return dict(value.split("=", 1) for value in values) or None


def engine_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--engine", type=click.Choice(list(ENGINES)), default="cpu", show_default=True, help="What runs it."
        ),
        click.option("--memory", metavar="SIZE", help="SystemDS's heap, or that of Spark's driver, as in 8g."),
        click.option("--scratch", metavar="DIR", help="For SystemDS's files. Spark's executors must see it too."),
        click.option("--master", metavar="URL", help="Spark's master. [default: local[*]]"),
        click.option("--conf", multiple=True, callback=_pairs, metavar="NAME=VALUE", help="A Spark setting."),
        click.option("--tasks", type=click.IntRange(min=1), help="Into how many tasks a job or a step is split."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def open_net(script: Path, options: dict[str, Any]) -> Net:
    """Take the engine's options out of `options`."""
    own = {name: options.pop(name) for name in set().union(*ENGINES.values())}
    return Net(script, options.pop("engine"), **{name: value for name, value in own.items() if value is not None})


def check_not_read(written: Iterable[Path], read: Iterable[Path], option: str) -> None:
    """Files are compared themselves, since links and a file system that ignores case give one several names."""
    present = {_identity(path): path for path in written if path.exists()}
    for path in read if present else ():
        if path.exists() and (lost := present.get(_identity(path))):
            raise click.BadParameter(f"{lost} is also an input, and would be lost. Choose another", param_hint=option)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(printable(note), err=True)


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Show errors and warnings as messages, without the code that gave them."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: tell([f"Warning: {message}"])
            yield
    except BrokenPipeError:  # as after `| head`, which click ends quietly
        raise
    except (EngineError, FloatingPointError, MemoryError, OSError, ValueError) as error:
        raise click.ClickException("\n".join(map(printable, (str(error) or "out of memory").split("\n")))) from error
