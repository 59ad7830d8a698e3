"""The command check."""

from pathlib import Path
from typing import Any

import click

from nnlib.command.options import engine_options, open_net, reporting_errors
from nnlib.common.tolerance import UNVERIFIED


class _Unverified(click.ClickException):
    exit_code = UNVERIFIED


@click.command()
@engine_options
@click.pass_obj
def check(script: Path, /, **engine: Any) -> None:
    """Prove that an engine gives the source's outputs.

    Translating with --verify stored those here, so it needs no Keras or Caffe. The exit status is 3 if an output
    differs, or if nothing could be compared.
    """
    name = engine["engine"]
    try:
        with reporting_errors():
            errors = open_net(script, engine).check()
    except click.ClickException as error:
        raise _Unverified(error.message) from error
    for output, relative in errors.items():
        click.echo(f"{relative:.1e}  {output!r}")
    click.echo(f"The engine {name} gives the source's outputs. Errors are relative to each output's largest value.")
