"""The options that the commands share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from nnlib.data.table_columns import ColumnOptions, parse_choices
from nnlib.engines.selection import ENGINES
from nnlib.net import Net
from nnlib.storage.manifest import Manifest

FILE = click.Path(dir_okay=False, path_type=Path)


def _parse_settings(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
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
        click.option("--conf", multiple=True, callback=_parse_settings, metavar="NAME=VALUE", help="A Spark setting."),
        click.option("--tasks", type=click.IntRange(min=1), help="Into how many tasks a job or a step is split."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def streams_option(command: Callable[..., None]) -> Callable[..., None]:
    meaning = "Start a stateful model from zeros, with this many rows in a batch. [default: the source's]"
    return click.option("--streams", type=click.IntRange(min=1), help=meaning)(command)


def column_options(command: Callable[..., None]) -> Callable[..., None]:
    column = click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="[INPUT=]A,B",
        help="The table's columns for an input. [default: those named after it]",
    )
    fill = click.option(
        "--fill",
        "fills",
        multiple=True,
        metavar="[COLUMN=]VALUE",
        help="What stands for a missing value in this column, or in all columns of numbers.",
    )
    return column(fill(command))


def pop_column_options(manifest: Manifest, options: dict[str, Any]) -> ColumnOptions:
    keys = manifest.input_keys
    chosen = parse_choices("--column", options.pop("columns"), manifest.inputs, keys)
    return ColumnOptions(keys, chosen, options.pop("fills"))


def open_net(script: Path, options: dict[str, Any]) -> Net:
    """Load the net on the chosen engine, and remove the engine's options and --streams from `options`."""
    engine = options.pop("engine")
    settings = {name: options.pop(name) for name in set().union(*ENGINES.values())}
    net = Net(script, engine, **{name: value for name, value in settings.items() if value is not None})
    if streams := options.pop("streams", None):
        net.reset_states(streams)
    return net


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path], option: str) -> None:
    """Refuse to write over an input. Inodes are compared, since links and ignored case give a file several names."""
    existing = {_inode_of(path): path for path in outputs if path.exists()}
    if not existing:
        return
    for path in inputs:
        if path.exists() and _inode_of(path) in existing:
            lost = existing[_inode_of(path)]
            raise click.BadParameter(f"{lost} is also an input, and would be lost. Choose another", param_hint=option)


def _inode_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
