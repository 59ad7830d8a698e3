"""The commands train and evaluate."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from nnlib.command.options import FILE, check_not_read, engine_options, open_net, reporting_errors, tell
from nnlib.common.arrays import Array
from nnlib.common.errors import OtherRunError
from nnlib.data.input_files import read_inputs, read_targets
from nnlib.net import Net
from nnlib.storage import folder
from nnlib.storage.folder import CHECKPOINT, HISTORY
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.storage.manifest import Manifest
from nnlib.training.choices import Choice, Loss, Optimizer, Schedule
from nnlib.training.logger import format_metrics

_COUNT = click.IntRange(min=1)
_FOLDER = click.Path(file_okay=False, path_type=Path)


class _Chosen(click.ParamType):  # type: ignore[type-arg]
    """KIND,OPTION=VALUE,... in which a list is written as 100/200."""

    name = "KIND[,OPTION=VALUE...]"

    def __init__(self, kind: type[Choice]) -> None:
        self._kind = kind

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Choice:
        kind, *entries = (entry.strip() for entry in value.split(","))
        if malformed := [entry for entry in entries if "=" not in entry]:
            self.fail(f"{malformed[0]!r} must be OPTION=VALUE", param, ctx)
        pairs = ([part.strip() for part in entry.split("=", 1)] for entry in entries)
        try:
            return self._kind(kind, **{name: _value(name, text) for name, text in pairs})
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _value(name: str, text: str) -> object:
    if name in ("of", "target", "name", "reduction", "schedule"):
        return text
    try:
        values = [json.loads(f"0{part}" if part.startswith(".") else part) for part in text.lower().split("/")]
    except ValueError:
        return text
    return values if values[1:] else values[0]


def _names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",")]


def _losses(context: click.Context, option: click.Parameter, values: tuple[Loss, ...]) -> Loss | list[Loss] | None:
    return list(values) if values[1:] else next(iter(values), None)


def _shared(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("files", metavar="X... [Y...]", nargs=-1, required=True, type=FILE),
        click.option("--batch-size", type=_COUNT, help="The samples of one pass."),
        click.option(
            "--loss", multiple=True, type=_Chosen(Loss), callback=_losses, help="For all outputs, or one each."
        ),
        click.option(
            "--ignore", multiple=True, callback=_names, metavar="NAME", help="An unsupported setting to drop."
        ),
        click.option(
            "--weights",
            type=click.Path(path_type=Path),
            help="Start from this translated folder, checkpoint or .safetensors file.",
        ),
        click.option(
            "--skip-weights", multiple=True, callback=_names, metavar="A,B", help="Layers not to take from it."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return engine_options(command)


def _samples(script: Path, files: Sequence[Path]) -> tuple[list[Array], list[Array] | None]:
    """The first files are the inputs, one each, and the others the targets."""
    inputs = Manifest.read(script.parent / folder.MANIFEST).inputs
    count = min(len(inputs), len(files))
    batch = read_inputs(files[:count], inputs, None)
    targets = [read_targets(file, len(batch.arrays[0]), batch.notes) for file in files[count:]]
    tell(batch.notes)
    return batch.arrays, targets or None


def _opened(script: Path, options: dict[str, Any]) -> Net:
    net, weights, skip = open_net(script, options), options.pop("weights"), options.pop("skip_weights")
    if skip and not weights:
        raise click.UsageError("--skip-weights needs --weights. To start a layer afresh, translate with --skip-weights")
    if weights:
        net.load_weights(weights, skip=skip)
    return net


def _kinds(*choices: type[Choice]) -> str:
    return "\n\n".join(f"Kinds of {choice.__name__.lower()}: {', '.join(choice.kinds())}." for choice in choices)


@click.command(short_help="Train on files of inputs and targets.", epilog=_kinds(Loss, Optimizer, Schedule))
@_shared
@click.option(
    "-o", "--output", type=_FOLDER, help="Write the trained model here. [default: replace this one's weights]"
)
@click.option("--force", is_flag=True, help="Replace the model that --output holds.")
@click.option("--epochs", type=_COUNT, help="[default: the solver's max_iter steps, else 1]")
@click.option("--iter-size", type=_COUNT, help="How many passes one step averages.")
@click.option("--optimizer", type=_Chosen(Optimizer), help="As in adam, or sgd,momentum=0.9.")
@click.option("--learning-rate", type=float)
@click.option("--schedule", type=_Chosen(Schedule), help="As in cosine,steps=500, or constant.")
@click.option("--freeze", multiple=True, callback=_names, metavar="A,B", help="Layers not to train; * is a wildcard.")
@click.option(
    "--unfreeze", multiple=True, callback=_names, metavar="A,B", help="Layers to train that the source froze."
)
@click.option("--shuffle/--no-shuffle", default=True, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="For the order and dropout.")
@click.option("--validation", multiple=True, type=FILE, help="Once for each input and target, in their order.")
@click.option("--validation-split", type=float, default=0.0, help="Or hold out this last share of the samples.")
@click.option("--checkpoint", type=FILE, help=f"[default: {CHECKPOINT} in the folder that is written]")
@click.option("--checkpoint-every", type=_COUNT, metavar="STEPS", help="Besides at the end of each epoch.")
@click.option("--resume", is_flag=True, help="Carry on from the checkpoint, if there is one.")
@click.option("--history", "history_file", type=FILE, help=f"[default: {HISTORY} in the folder that is written]")
@click.pass_obj
def train(script: Path, /, files: tuple[Path, ...], output: Path | None, force: bool, **options: Any) -> None:
    """Train on a .npy, .npz or .csv file for each input, then one for each target.

    What no option says comes from TRAINING in this script. A .npy file may be larger than memory.
    """
    validation, resume, destination = options.pop("validation"), options.pop("resume"), output or script.parent
    # Without -o at first, or with an earlier version, a run kept its checkpoint beside the script.
    usual = [destination / CHECKPOINT, script.parent / CHECKPOINT]
    candidates = [options["checkpoint"]] if options["checkpoint"] else usual
    checkpoint = options["checkpoint"] = candidates[0]
    history = options["history_file"] = options["history_file"] or destination / HISTORY
    weights = [options["weights"]] if options["weights"] else []
    check_not_read([checkpoint], [*files, *validation, *([] if resume else weights)], "--checkpoint")
    check_not_read([history], [*files, *validation, *weights], "--history")
    with reporting_errors():
        source = next((path for path in candidates if resume and path.exists()), None)
        if resume and not source:
            tell([f"There is no {checkpoint} to resume from, so this is a new run."])
        _check_output(destination, script, force, source is not None, [checkpoint, history])
        net = _opened(script, options)
        held_out = _samples(script, validation) if validation else None
        fit = functools.partial(net.fit, *_samples(script, files), validation_data=held_out, verbose=True, **options)
        try:
            fit(resume=source or False)
        except OtherRunError:
            if source == checkpoint:
                raise
            _check_output(destination, script, force, False, [checkpoint, history])
            tell([f"There is no {checkpoint} to resume from, and {source} is another run's, so this is a new run."])
            fit()
        try:
            net.save(output)
        except OSError as error:
            raise OSError(f"cannot store the model: {error}. Its trained weights are in {checkpoint}") from error
    click.echo(f"Wrote the trained model to {destination}, and its history to {history}")


def _check_output(output: Path, script: Path, force: bool, resumes: bool, written: Sequence[Path]) -> None:
    """Find out now, not after hours of training."""
    if output.resolve() == script.parent.resolve():
        return
    folder.check_destination(output)
    if not folder.is_model_folder(output):
        usual = [output.resolve() / name for name in (CHECKPOINT, HISTORY)]
        for path in written:
            if path.resolve().is_relative_to(output.resolve()) and path.resolve() not in usual:
                raise ValueError(f"{path} must lie outside {output}, which holds no model yet")
    elif not force and not (resumes and LoadedFiles.read(script).is_stored_in(output)):
        raise ValueError(f"{output} holds a model, perhaps with trained weights. Pass --force to replace it")


@click.command(epilog=_kinds(Loss))
@_shared
@click.pass_obj
def evaluate(script: Path, /, files: tuple[Path, ...], **options: Any) -> None:
    """Print the loss and any accuracy, on files as for train."""
    with reporting_errors():
        net = _opened(script, options)
        click.echo(format_metrics(net.evaluate(*_samples(script, files), **options)))
