"""The commands `train` and `evaluate`, which run Net.fit and Net.evaluate on files."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from nnlib.command.flags.images import image_options, pop_image_options
from nnlib.command.flags.setup import (
    ChoiceType,
    collect_losses,
    collect_metrics,
    parse_class_weights,
    parse_plateau,
    split_names,
)
from nnlib.command.flags.shared import (
    FILE,
    check_not_inputs,
    column_options,
    engine_options,
    open_net,
    pop_column_options,
    streams_option,
)
from nnlib.command.messages import print_notes, report_errors
from nnlib.command.training_data import find_source
from nnlib.common.errors import OtherRunError
from nnlib.data import image_files, label_files
from nnlib.data.image_options import ImageOptions
from nnlib.data.parquet_paths import are_parquet
from nnlib.data.sample_files import SampleReader
from nnlib.data.sources import TableSource
from nnlib.data.table_columns import parse_choices
from nnlib.net import Net, target_shapes
from nnlib.storage import folder
from nnlib.storage.folder import CHECKPOINT, HISTORY, PLOT
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.storage.manifest import Manifest
from nnlib.training.callbacks import Callback, EarlyStopping, KeepBest, ReduceLROnPlateau
from nnlib.training.choices import Choice, Loss, Metric, Optimizer, Schedule
from nnlib.training.logger import format_metrics

_COUNT = click.IntRange(min=1)
_PATH = click.Path(path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("files", metavar="[DATA...]", nargs=-1, type=_PATH),
        click.option(
            "--target",
            "targets",
            multiple=True,
            metavar="[NAME=]A,B",
            help="The table's columns for a target. [default: those named after it]",
        ),
        click.option(
            "--labels", "labels_file", type=FILE, help="The classes in order, if the targets or the folders name them."
        ),
        click.option("--batch-size", type=_COUNT, help="The samples of one pass."),
        click.option(
            "--loss",
            multiple=True,
            type=ChoiceType(Loss),
            callback=collect_losses,
            help="For all outputs, or one each.",
        ),
        click.option(
            "--metric",
            "metrics",
            multiple=True,
            metavar=ChoiceType.name,
            callback=collect_metrics,
            help="Once for each, as in auc. [default: the source's]",
        ),
        click.option(
            "--ignore", multiple=True, callback=split_names, metavar="NAME", help="An unsupported setting to drop."
        ),
        click.option(
            "--weights",
            type=_PATH,
            help="Start from this translated folder, checkpoint or .safetensors file.",
        ),
        click.option(
            "--skip-weights", multiple=True, callback=split_names, metavar="A,B", help="Layers not to take from it."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return engine_options(streams_option(image_options(column_options(command))))


def _make_reader(net: Net, script: Path, options: dict[str, Any]) -> Callable[[Sequence[Path]], tuple[Any, Any]]:
    """Return a function from the command's paths to (x, y), and remove the options that it uses from `options`."""
    manifest = Manifest.read(script.parent / folder.MANIFEST)
    targets = target_shapes(net, loss=options["loss"], ignore=options["ignore"])
    chosen = parse_choices("--target", options.pop("targets"), targets, manifest.output_keys)
    labels_file = options.pop("labels_file")
    labels = label_files.read(labels_file) if labels_file else []
    columns = pop_column_options(manifest, options)
    reader = SampleReader(manifest, targets, columns, chosen, labels)
    for_images = pop_image_options(options)

    def read(paths: Sequence[Path]) -> tuple[Any, Any]:
        if are_parquet(paths):
            return TableSource(
                tuple(paths), columns.chosen, chosen, None, for_images, tuple(labels), columns.fills
            ), None
        if paths and (source := find_source(paths, manifest, for_images, labels)):
            return source, None
        if for_images != ImageOptions():
            raise ValueError("--preprocess and the like are for a folder or a list of images that you give")
        if not paths:
            return None, None
        notes: list[str] = []
        samples = reader.read(paths, notes)
        print_notes(notes)
        return samples

    return read


def _pop_callbacks(options: dict[str, Any]) -> list[Callback]:
    monitor, patience, plateau = map(options.pop, ("monitor", "early_stopping", "reduce_on_plateau"))
    callbacks: list[Callback] = [KeepBest(monitor)] if options.pop("keep_best") else []
    if patience is not None:
        callbacks.append(EarlyStopping(monitor, patience=patience))
    if plateau:
        callbacks.append(ReduceLROnPlateau(monitor, **plateau))
    if monitor and not callbacks:
        raise click.UsageError("--monitor needs --early-stopping, --reduce-on-plateau or --keep-best")
    return callbacks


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
    short_help="Train on images, arrays, tables or a Caffe net's own data.",
    epilog=_list_kinds(Loss, Metric, Optimizer, Schedule),
)
@_shared_options
@click.option(
    "-o", "--output", type=_FOLDER, help="Write the trained model here. [default: replace this one's weights]"
)
@click.option("--force", is_flag=True, help="Replace the model that --output holds.")
@click.option("--epochs", type=_COUNT, help="[default: the solver's max_iter steps, else 1]")
@click.option("--steps-per-epoch", type=_COUNT, help="[default: the solver's test_interval, else a pass over the data]")
@click.option("--class-weight", callback=parse_class_weights, metavar="CLASS=WEIGHT,...", help="As in 0=1,1=3.5.")
@click.option("--iter-size", type=_COUNT, help="How many passes one step averages.")
@click.option("--optimizer", type=ChoiceType(Optimizer), help="As in adam, or sgd,momentum=0.9.")
@click.option("--learning-rate", type=float)
@click.option("--schedule", type=ChoiceType(Schedule), help="As in cosine,steps=500, or constant.")
@click.option(
    "--freeze", multiple=True, callback=split_names, metavar="A,B", help="Layers not to train; * is a wildcard."
)
@click.option(
    "--unfreeze", multiple=True, callback=split_names, metavar="A,B", help="Layers to train that the source froze."
)
@click.option("--shuffle/--no-shuffle", default=True, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="For the order and dropout.")
@click.option("--validation", multiple=True, type=_PATH, help="Once for each file or folder, as for training.")
@click.option("--validation-split", type=float, default=0.0, help="Or hold out this last share of the samples.")
@click.option("--validation-steps", type=_COUNT, help="How many batches to validate on. [default: all]")
@click.option(
    "--early-stopping", type=click.IntRange(min=0), metavar="EPOCHS", help="Stop after so many without a gain."
)
@click.option(
    "--reduce-on-plateau",
    callback=parse_plateau,
    metavar="EPOCHS[,FACTOR]",
    help="After so many without a gain, multiply the rate by the factor, or by 0.1.",
)
@click.option("--keep-best", is_flag=True, help="Store the weights of the best epoch, and not of the last.")
@click.option("--monitor", metavar="NAME", help="The measure for those three. [default: val_loss, else loss]")
@click.option("--checkpoint", type=FILE, help=f"[default: {CHECKPOINT} in the folder that is written]")
@click.option("--checkpoint-every", type=_COUNT, metavar="STEPS", help="Besides at the end of each epoch.")
@click.option("--resume", is_flag=True, help="Carry on from the checkpoint, if there is one.")
@click.option("--history", "history_file", type=FILE, help=f"[default: {HISTORY} in the folder that is written]")
@click.option("--plot", "plot_file", type=FILE, help=f"Draw the history in this page, such as {PLOT}.")
@click.pass_obj
def train(script: Path, /, files: tuple[Path, ...], output: Path | None, force: bool, **options: Any) -> None:
    """Train on a folder of images with a sub-folder for each class, or on one of images and one of masks.

    Or give a .npy, .npz, .csv or text file for each input and then for each target, one CSV or Parquet table with a
    named column for each of them, a list of images with their labels, a Caffe database, or HDF5 files. Without any, a
    Caffe net reads its own data layers. What no option says comes from TRAINING in this script.

    \b
    python model.py train photos/ --validation-split 0.2 --epochs 5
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
    plots = [options["plot_file"]] if options["plot_file"] else []
    check_not_inputs(plots, data_files + weights, "--plot")
    written = [checkpoint, history, *plots]

    with report_errors(), image_files.ignore_pillow_warnings():
        resume_from = next((path for path in candidates if path.exists()), None) if resume else None
        missing = f"There is no {checkpoint} to resume from"
        if resume and not resume_from:
            print_notes([f"{missing}, so this is a new run."])
        _check_output(destination, script, force, written, resumes=resume_from is not None)
        net = _open_with_weights(script, options)
        read = _make_reader(net, script, options)
        validation_data = read(validation) if validation else None
        x, y = read(files)
        options["callbacks"] = _pop_callbacks(options)
        fit = functools.partial(net.fit, x, y, validation_data=validation_data, verbose=True, **options)
        try:
            fit(resume=resume_from or False)
        except OtherRunError:
            if resume_from == checkpoint:
                raise
            _check_output(destination, script, force, written, resumes=False)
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
        usual = [output.resolve() / name for name in (CHECKPOINT, HISTORY, PLOT)]
        for path in written:
            if path.resolve().is_relative_to(output.resolve()) and path.resolve() not in usual:
                raise ValueError(f"{path} must lie outside {output}, which holds no model yet")
    elif not force and not (resumes and LoadedFiles.read(script).is_stored_in(output)):
        raise ValueError(f"{output} holds a model, perhaps with trained weights. Pass --force to replace it")


@click.command(epilog=_list_kinds(Loss, Metric))
@_shared_options
@click.pass_obj
def evaluate(script: Path, /, files: tuple[Path, ...], **options: Any) -> None:
    """Print the loss and the metrics, on data as for train. Without any, a Caffe net reads its TEST layers."""
    with report_errors(), image_files.ignore_pillow_warnings():
        net = _open_with_weights(script, options)
        x, y = _make_reader(net, script, options)(files)
        click.echo(format_metrics(net.evaluate(x, y, verbose=True, **options)))
