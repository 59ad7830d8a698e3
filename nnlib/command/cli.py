"""The commands of a generated model.py."""

import click

from nnlib.command import check, predict, train


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def commands() -> None:
    """Run, check or train this translated model."""


commands.add_command(predict.predict)
commands.add_command(check.check)
commands.add_command(train.train)
commands.add_command(train.evaluate)
