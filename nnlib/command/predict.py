"""The command `predict`, which runs a model on files, and prints or saves its outputs."""

import contextlib
import os
import re
import tempfile
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from nnlib.command import streaming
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
from nnlib.command.results import printing
from nnlib.command.results.collector import OutputCollector
from nnlib.command.results.csv_writer import CsvWriter
from nnlib.command.results.png_writer import PngWriter
from nnlib.command.results.rendering import PIXEL_RULES
from nnlib.command.results.semantics import infer_semantics
from nnlib.data import array_files, image_files, label_files
from nnlib.data.detections import find_joiners
from nnlib.data.input_files import InputFiles
from nnlib.data.preprocessing import NORMALIZATIONS, RESIZE_METHODS, ImageOptions, ResizeOption
from nnlib.data.table_columns import is_table
from nnlib.engines.selection import ON_JVM
from nnlib.storage import folder
from nnlib.storage.manifest import Manifest


def _parse_numbers(text: str) -> tuple[float, ...] | None:
    try:
        return tuple(float(Fraction(part)) for part in text.strip("[]() ").split(","))
    except (ValueError, ArithmeticError):
        return None


def _parse_mean(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | Path | None:
    if text is None:
        return None
    if numbers := _parse_numbers(text):
        return numbers
    if not Path(text).is_file():
        raise click.BadParameter(f"{text!r} is neither a file nor numbers such as 104,117,123")
    return Path(text)


def _parse_scale(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    factors = _parse_numbers(text)
    if factors is None or 0 in factors:
        raise click.BadParameter(f"{text!r} must be a number other than 0, such as 0.017 or 1/255, or one per channel")
    return factors


def _parse_resize(context: click.Context, option: click.Parameter, text: str | None) -> ResizeOption | None:
    if text is None:
        return None
    if text.lower() == "none":
        return ResizeOption(never=True)
    side = r"([1-9]\d{0,4})"
    methods = "|".join(RESIZE_METHODS)
    match = re.fullmatch(rf"(?:{side}x{side}(?:,|$))?({methods})?", text.lower().replace(" ", ""))
    if not match or not match[0]:
        raise click.BadParameter(
            f"{text!r} must be a size such as 256x256, one of {list(RESIZE_METHODS)}, both, or none"
        )
    height, width, method = match.groups()
    return ResizeOption((int(height), int(width)) if height else None, method)


def _output_kind_of(output: str | None) -> str | None:
    """Return ".npz", ".csv", ".png" or "folder"."""
    if output is None:
        return None
    path = Path(output)
    looks_like_folder = path.is_dir() or output.endswith(("/", os.sep)) or not path.suffix
    if output and looks_like_folder and not path.is_file():
        return "folder"
    if path.suffix.lower() not in (".npz", ".csv", ".png"):
        raise click.BadParameter(
            f"{output!r} must end in .npz, .csv or .png, or be a folder, as in out/", param_hint="-o"
        )
    return path.suffix.lower()


@click.command(short_help="Predict from arrays, CSV files, text or images.")
@click.argument("paths", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    help="FILE.npz takes all outputs, by name, and FILE.csv as a row for each sample. FOLDER takes the image-shaped "
    "ones as PNG files named after the inputs, and FILE.png a single one.",
)
@click.option("--keep", multiple=True, metavar="A,B", help="Columns of the input to copy into FILE.csv, such as an id.")
@column_options
@click.option(
    "--labels",
    "labels_file",
    type=FILE,
    help="Print each sample's best classes, or add the best to FILE.csv. A name per line, as in synset_words.txt, or "
    ".json, as in imagenet_class_index.json. A single sigmoid or logit takes two names.",
)
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, help="How many classes to print.")
@click.option(
    "--preprocess",
    type=click.Choice(list(NORMALIZATIONS)),
    help="How images become numbers. raw: RGB from 0 to 255. unit: RGB from 0 to 1. tf, caffe, torch: those modes of "
    "Keras's preprocess_input. [default: Caffe's transform_param, else 0 to 255, as BGR for Caffe]",
)
@click.option(
    "--mean",
    metavar="FILE|B,G,R",
    callback=_parse_mean,
    help="Subtract this from pixels of 0 to 255 instead: a .binaryproto or .npy image, or numbers in the model's order "
    "of channels.",
)
@click.option(
    "--scale", metavar="FACTOR", callback=_parse_scale, help="Then multiply by this instead, as in 0.017 or 1/255."
)
@click.option(
    "--resize",
    metavar="HxW,METHOD",
    callback=_parse_resize,
    help="A size for images, a method, both, or the word none. After a size, the centre is cropped to fit the model. "
    f"The methods are {', '.join(RESIZE_METHODS)}. "
    "[default: the source's size; nearest for Keras, as in load_img, and opencv for Caffe]",
)
@click.option(
    "--pixels",
    type=click.Choice(PIXEL_RULES),
    help="How outputs become pictures: undo the input's preprocessing or a named one, stretch each from its least to "
    "its greatest number, or show each pixel's class. [default: classes after a softmax or for many channels, unit "
    "after a sigmoid, input if the channels match, else stretch]",
)
@streams_option
@engine_options
@click.pass_obj
def predict(
    script: Path,
    /,
    paths: tuple[Path, ...],
    output: str | None,
    keep: tuple[str, ...],
    labels_file: Path | None,
    top: int,
    pixels: str | None,
    **options: Any,
) -> None:
    """Predict from .npy, .npz, .csv, text or image files, or folders of images.

    A model with one input takes any number of them. One with several takes one for each, in order, or a .npz or .csv
    with an array or a column named after each. A CSV row is one sample, as is a line of text. Without -o or --labels,
    the outputs are printed.

    \b
    python model.py predict x.npy -o y.npz
    python model.py predict table.csv --keep id -o scores.csv
    python model.py predict photos/ --preprocess caffe --labels classes.txt
    python model.py predict noisy/ --preprocess unit -o cleaned/
    """
    kind = _output_kind_of(output)
    destination = Path(output) if output else None
    if pixels and kind not in (".png", "folder"):
        raise click.UsageError("--pixels needs -o FOLDER or -o FILE.png")
    if keep and (kind != ".csv" or not all(map(is_table, paths))):
        raise click.UsageError("--keep needs CSV files as the input, and -o FILE.csv")
    image_options = ImageOptions(*map(options.pop, ("preprocess", "mean", "scale", "resize")))
    on_jvm = options["engine"] in ON_JVM
    if destination and kind != "folder":
        files_read = [path for path in (*paths, labels_file, image_options.mean) if isinstance(path, Path)]
        check_not_inputs([destination], files_read, "-o")

    with report_errors(), image_files.ignore_pillow_warnings(), contextlib.ExitStack() as cleanup:
        net = open_net(script, options)
        manifest = Manifest.read(script.parent / folder.MANIFEST)
        if kind == ".csv" and manifest.whole_batch_outputs:
            raise ValueError(
                f"output {manifest.whole_batch_outputs[0]!r} lists boxes, and not a row per sample. Write a .npz"
            )
        outputs = infer_semantics(manifest)
        labels = label_files.read(labels_file) if labels_file else []
        means_file = script.parent / folder.MEANS
        means = folder.read_weights(means_file) if means_file.exists() else {}
        kept = array_files.read_text_columns(paths, keep, "--keep") if keep else {}
        columns = replace(pop_column_options(manifest, options), reserved=list(kept))
        inputs = InputFiles(paths, manifest.inputs, image_options, means, columns)
        if any(len(column) != inputs.primary.count for column in kept.values()):
            raise ValueError("--keep needs each CSV file to hold all of the inputs")
        print_notes(inputs.notes)
        if len(inputs.primary.files) > 1 and not manifest.can_split_batch:
            print_notes(["All samples run as one batch: in this model, a result can depend on the other samples."])

        sinks: list[streaming.ResultSink] = []
        ranker = printing.TopKPrinter(inputs, outputs, labels, top) if labels else None
        if ranker and kind != ".csv":
            sinks.append(ranker)
        if destination and kind == ".csv":
            scratch = cleanup.enter_context(folder.scratch_folder(destination.parent))
            sinks.append(CsvWriter(inputs, scratch, destination, kept, ranker))
        elif destination and kind == ".npz":
            scratch = cleanup.enter_context(folder.scratch_folder(destination.parent))
            sinks.append(OutputCollector(inputs, scratch, destination, find_joiners(manifest)))
        elif destination:
            sinks.append(PngWriter(inputs, outputs, destination, kind == ".png", pixels, len(labels)))
        elif not labels and inputs.image_sources and manifest.independent_samples:
            sinks.append(printing.SamplePrinter(inputs))
        elif not labels:
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            sinks.append(OutputCollector(inputs, scratch, None, find_joiners(manifest)))
        sinks.append(printing.NanReporter())
        for text in streaming.predict_in_pieces(net, manifest, inputs, sinks, on_jvm):
            click.echo(text)
