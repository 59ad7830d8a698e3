"""The commands and their options."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from nnlib import folder
from nnlib.command import display, images, training
from nnlib.command.inputs import read_inputs
from nnlib.command.options import FILE, engine_options, open_net, reporting_errors
from nnlib.manifest import Manifest


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def commands() -> None:
    """Run or train this translated model."""


@commands.command()
@click.argument("files", metavar="INPUT...", nargs=-1, required=True, type=FILE)
@click.option("-o", "--output", type=FILE, help="Save the outputs, by name, in this .npz file.")
@engine_options
@click.option(
    "--preprocess",
    type=click.Choice(list(images.CONVENTIONS)),
    help="How image files become numbers: "
    + "; ".join(f"{name} gives {convention.description}" for name, convention in images.CONVENTIONS.items())
    + ". Default: as the source's data layer says, else raw.",
)
@click.option("--labels", type=FILE, help="A class name per line; prints each sample's best classes.")
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, help="How many classes to print.")
@click.pass_obj
def predict(
    script: Path,
    /,
    files: tuple[Path, ...],
    output: Path | None,
    preprocess: str | None,
    labels: Path | None,
    top: int,
    **engine: Any,
) -> None:
    """Predict from .npy, .npz, .csv or image files.

    A model with one input takes any number of files and joins their samples. One with several takes a file for each,
    in order, or one .npz with an array named after each. A CSV row is one sample, flattened.
    """
    if output and output.suffix != ".npz":
        raise click.BadParameter(f"{output} must end in .npz", param_hint="-o")
    if output and output.resolve() in {file.resolve() for file in files}:
        raise click.BadParameter(f"{output} is also an input, and would be lost", param_hint="-o")
    with reporting_errors():
        net = open_net(script, engine)
        names = display.read_labels(labels) if labels else None
        batch = read_inputs(files, Manifest.read(script.parent / folder.MANIFEST).inputs, preprocess)
        for note in batch.notes:
            click.echo(note, err=True)
        result = net.predict(*batch.arrays)
        outputs = dict(zip(net.outputs, result if isinstance(result, tuple) else [result], strict=True))
        if output:
            display.save(output, outputs)
        if names:
            click.echo(display.top_classes(outputs, batch.sample_names, names, top))
        elif not output:
            with np.printoptions(precision=5, threshold=200, linewidth=120):
                click.echo(display.values(outputs))
        if output:
            click.echo(f"Wrote {', '.join(f'{name!r} {y.shape}' for name, y in outputs.items())} to {output}")


commands.add_command(training.train)
commands.add_command(training.evaluate)
