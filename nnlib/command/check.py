"""The command `check`, which compares an engine's outputs with the source's stored ones."""

from pathlib import Path
from typing import Any

import click

from nnlib.command.flags.shared import engine_options, open_net
from nnlib.command.messages import report_errors
from nnlib.common.tolerance import UNVERIFIED


class _UnverifiedError(click.ClickException):
    exit_code = UNVERIFIED


@click.command()
@engine_options
@click.pass_obj
def check(script: Path, /, **options: Any) -> None:
    """Prove that an engine gives the source's outputs.

    Translating with --verify stored those here, so it needs no Keras or Caffe. The exit status is 3 if an output
    differs, or if nothing could be compared.
    """
    engine = options["engine"]
    try:
        with report_errors():
            errors = open_net(script, options).check()
    except click.ClickException as error:
        raise _UnverifiedError(error.message) from error
    for output, relative in errors.items():
        click.echo(f"{relative:.1e}  {output!r}")
    click.echo(f"The engine {engine} gives the source's outputs. Errors are relative to each output's largest value.")
