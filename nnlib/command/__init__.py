"""The command line of a generated model.py."""

import os
from pathlib import Path


def main(script: str | os.PathLike[str]) -> None:
    """Run the command line of the model whose script this is."""
    from nnlib.command.cli import commands  # click and Pillow are not needed to import nnlib

    commands(obj=Path(script))
