"""The commands `train` and `evaluate`, which run Net.fit and Net.evaluate on files."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import click

from nnlib.command.messages import print_notes, report_errors
from nnlib.command.options import (
    FILE,
    check_not_inputs,
    column_options,
    engine_options,
    open_net,
    pop_column_options,
    streams_option,
)
from nnlib.common.errors import OtherRunError
from nnlib.data import image_files, label_files
from nnlib.data.sample_files import SampleReader
from nnlib.data.table_columns import parse_choices
from nnlib.net import Net, target_shapes
from nnlib.storage import folder
from nnlib.storage.folder import CHECKPOINT, HISTORY
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.storage.manifest import Manifest
from nnlib.training.choices import Choice, Loss, Metric, Optimizer, Schedule
from nnlib.training.logger import format_metrics

_Chosen = TypeVar("_Chosen", bound=Choice)
_COUNT = click.IntRange(min=1)
_FOLDER = click.Path(file_okay=False, path_type=Path)


class _ChoiceType(click.ParamType, Generic[_Chosen]):  # type: ignore[type-arg]
    """Parses a loss, a metric, an optimizer or a schedule from KIND,OPTION=VALUE,... A list is written as 100/200."""

    name = "KIND[,OPTION=VALUE...]"

    def __init__(self, choice_class: type[_Chosen]) -> None:
        self._choice_class = choice_class

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> _Chosen:
        kind, *entries = (entry.strip() for entry in value.split(","))
        options = {}
        for entry in entries:
            if "=" not in entry:
                self.fail(f"{entry!r} must be OPTION=VALUE", param, ctx)
            name, text = (part.strip() for part in entry.split("=", 1))
            options[name] = _parse_value(name, text)
        try:
            return self._choice_class(kind, **options)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _parse_value(name: str, text: str) -> object:
    """Return an option's value as a number, a boolean or a list of them, or else as text."""
    if name in ("of", "target", "name", "reduction", "schedule"):
        return text
    try:
        values = [json.loads(f"0{part}" if part.startswith(".") else part) for part in text.lower().split("/")]
    except ValueError:
        return text
    return values if len(values) > 1 else values[0]


def _split_names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",")]


def _collect_losses(
    context: click.Context, option: click.Parameter, values: tuple[Loss, ...]
) -> Loss | list[Loss] | None:
    if not values:
        return None
    return list(values) if len(values) > 1 else values[0]


def _collect_metrics(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> list[Metric | str] | None:
    """A bare kind stays text, since it is reported under that spelling, and "accuracy" depends on the loss."""
    return [_ChoiceType(Metric).convert(text, option, context) if "," in text else text for text in values] or None


def _parse_class_weights(context: click.Context, option: click.Parameter, text: str | None) -> dict[int, float] | None:
    if text is None:
        return None
    try:
        return {int(label): float(weight) for label, weight in (entry.split("=") for entry in text.split(","))}
    except ValueError:
        raise click.BadParameter(f"{text!r} must be CLASS=WEIGHT,... as in 0=1,1=3.5") from None


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("files", metavar="X... [Y...]", nargs=-1, required=True, type=FILE),
        click.option(
            "--target",
            "targets",
            multiple=True,
            metavar="[NAME=]A,B",
            help="The CSV columns of a target. [default: those named after it]",
        ),
        click.option("--labels", "labels_file", type=FILE, help="The classes in order, if the targets name them."),
        click.option("--batch-size", type=_COUNT, help="The samples of one pass."),
        click.option(
            "--loss",
            multiple=True,
            type=_ChoiceType(Loss),
            callback=_collect_losses,
            help="For all outputs, or one each.",
        ),
        click.option(
            "--metric",
            "metrics",
            multiple=True,
            metavar=_ChoiceType.name,
            callback=_collect_metrics,
            help="Once for each, as in auc. [default: the source's]",
        ),
        click.option(
            "--ignore", multiple=True, callback=_split_names, metavar="NAME", help="An unsupported setting to drop."
        ),
        click.option(
            "--weights",
            type=click.Path(path_type=Path),
            help="Start from this translated folder, checkpoint or .safetensors file.",
        ),
        click.option(
            "--skip-weights", multiple=True, callback=_split_names, metavar="A,B", help="Layers not to take from it."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return engine_options(streams_option(column_options(command)))


def _make_reader(net: Net, script: Path, options: dict[str, Any]) -> SampleReader:
    """Return the reader of the command's files, and remove the options that it uses from `options`."""
    manifest = Manifest.read(script.parent / folder.MANIFEST)
    targets = target_shapes(net, loss=options["loss"], ignore=options["ignore"])
    chosen = parse_choices("--target", options.pop("targets"), targets, manifest.output_keys)
    labels_file = options.pop("labels_file")
    labels = label_files.read(labels_file) if labels_file else []
    return SampleReader(manifest, targets, pop_column_options(manifest, options), chosen, labels)


def _read_samples(reader: SampleReader, files: Sequence[Path]) -> tuple[Any, Any]:
    notes: list[str] = []
    with image_files.ignore_pillow_warnings():
        samples = reader.read(files, notes)
    print_notes(notes)
    return samples


def _open_with_weights(script: Path, options: dict[str, Any]) -> Net:
    """Load the net with any --weights, and remove the options that this uses from `options`."""
    net = open_net(script, options)
    weights = options.pop("weights")
    skip = options.pop("skip_weights")
    if skip and not weights:
        raise click.UsageError("--skip-weights needs --weights. To start a layer afresh, translate with --skip-weights")
    if weights:
        net.load_weights(weights, skip=skip)
    return net


def _list_kinds(*choices: type[Choice]) -> str:
    return "\n\n".join(f"Kinds of {choice.__name__.lower()}: {', '.join(choice.kinds())}." for choice in choices)


@click.command(
    short_help="Train on files of inputs and targets.", epilog=_list_kinds(Loss, Metric, Optimizer, Schedule)
)
@_shared_options
@click.option(
    "-o", "--output", type=_FOLDER, help="Write the trained model here. [default: replace this one's weights]"
)
@click.option("--force", is_flag=True, help="Replace the model that --output holds.")
@click.option("--epochs", type=_COUNT, help="[default: the solver's max_iter steps, else 1]")
@click.option("--class-weight", callback=_parse_class_weights, metavar="CLASS=WEIGHT,...", help="As in 0=1,1=3.5.")
@click.option("--iter-size", type=_COUNT, help="How many passes one step averages.")
@click.option("--optimizer", type=_ChoiceType(Optimizer), help="As in adam, or sgd,momentum=0.9.")
@click.option("--learning-rate", type=float)
@click.option("--schedule", type=_ChoiceType(Schedule), help="As in cosine,steps=500, or constant.")
@click.option(
    "--freeze", multiple=True, callback=_split_names, metavar="A,B", help="Layers not to train; * is a wildcard."
)
@click.option(
    "--unfreeze", multiple=True, callback=_split_names, metavar="A,B", help="Layers to train that the source froze."
)
@click.option("--shuffle/--no-shuffle", default=True, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="For the order and dropout.")
@click.option("--validation", multiple=True, type=FILE, help="Once for each file, as for training.")
@click.option("--validation-split", type=float, default=0.0, help="Or hold out this last share of the samples.")
@click.option("--checkpoint", type=FILE, help=f"[default: {CHECKPOINT} in the folder that is written]")
@click.option("--checkpoint-every", type=_COUNT, metavar="STEPS", help="Besides at the end of each epoch.")
@click.option("--resume", is_flag=True, help="Carry on from the checkpoint, if there is one.")
@click.option("--history", "history_file", type=FILE, help=f"[default: {HISTORY} in the folder that is written]")
@click.pass_obj
def train(script: Path, /, files: tuple[Path, ...], output: Path | None, force: bool, **options: Any) -> None:
    """Train on a .npy, .npz, .csv or text file for each input, then one for each target.

    Or give one CSV file with a named column for each of them. What no option says comes from TRAINING in this script.
    A .npy file may be larger than memory.

    \b
    python model.py train x.npy y.npy --epochs 5
    python model.py train table.csv --target price
    """
    validation = options.pop("validation")
    resume = options.pop("resume")
    destination = output or script.parent
    if options["checkpoint"]:
        candidates = [options["checkpoint"]]
    else:
        # Without -o at first, or with an earlier version, a run kept its checkpoint beside the script.
        candidates = [destination / CHECKPOINT, script.parent / CHECKPOINT]
    checkpoint = candidates[0]
    history = options["history_file"] or destination / HISTORY
    options.update(checkpoint=checkpoint, history_file=history)
    data_files = [*files, *validation, *filter(None, [options["labels_file"]])]
    weights = [options["weights"]] if options["weights"] else []
    check_not_inputs([checkpoint], data_files if resume else data_files + weights, "--checkpoint")
    check_not_inputs([history], data_files + weights, "--history")

    with report_errors():
        resume_from = next((path for path in candidates if path.exists()), None) if resume else None
        missing = f"There is no {checkpoint} to resume from"
        if resume and not resume_from:
            print_notes([f"{missing}, so this is a new run."])
        _check_output(destination, script, force, [checkpoint, history], resumes=resume_from is not None)
        net = _open_with_weights(script, options)
        reader = _make_reader(net, script, options)
        validation_data = _read_samples(reader, validation) if validation else None
        x, y = _read_samples(reader, files)
        fit = functools.partial(net.fit, x, y, validation_data=validation_data, verbose=True, **options)
        try:
            fit(resume=resume_from or False)
        except OtherRunError:
            if resume_from == checkpoint:
                raise
            _check_output(destination, script, force, [checkpoint, history], resumes=False)
            print_notes([f"{missing}, and {resume_from} is another run's, so this is a new run."])
            fit()
        try:
            net.save(output)
        except OSError as error:
            raise OSError(f"cannot store the model: {error}. Its trained weights are in {checkpoint}") from error
    click.echo(f"Wrote the trained model to {destination}, and its history to {history}")


def _check_output(output: Path, script: Path, force: bool, written: Sequence[Path], resumes: bool) -> None:
    """Check that the trained model can be saved in `output`, before hours of training."""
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


@click.command(epilog=_list_kinds(Loss, Metric))
@_shared_options
@click.pass_obj
def evaluate(script: Path, /, files: tuple[Path, ...], **options: Any) -> None:
    """Print the loss and the metrics, on files as for train."""
    with report_errors():
        net = _open_with_weights(script, options)
        x, y = _read_samples(_make_reader(net, script, options), files)
        click.echo(format_metrics(net.evaluate(x, y, **options)))
