"""The command `predict`, which runs a model on files, and prints or saves its outputs."""

import contextlib
import math
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from nnlib.command import streaming
from nnlib.command.boxes import running, writers
from nnlib.command.boxes.detectors import Detector, TwoStageDetector, name_classes
from nnlib.command.flags.images import image_options, pop_image_options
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
from nnlib.command.results import printing
from nnlib.command.results.collector import OutputCollector
from nnlib.command.results.csv_writer import CsvWriter
from nnlib.command.results.png_writer import PngWriter
from nnlib.command.results.rendering import PIXEL_RULES
from nnlib.command.results.semantics import has_scores_for, infer_semantics
from nnlib.common.escaping import printable
from nnlib.data import array_files, image_files, label_files
from nnlib.data.detections import find_joiners
from nnlib.data.image_options import TrainedOn
from nnlib.data.input_files import InputFiles
from nnlib.data.table_columns import is_table
from nnlib.engines.selection import ON_JVM
from nnlib.net import Net
from nnlib.storage import folder
from nnlib.storage.manifest import Manifest

_PICTURES = (".png", "folder")
_THRESHOLD = 0.5
_DETECTION_TABLE = (1, 1, None, 7)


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


def _inspect_outputs(script: Path, net: Net, manifest: Manifest) -> tuple[Detector | None, dict[str, int]]:
    """Return the kind of detector that the model is, if any, and the number of classes of each ArgMax output."""
    from nnlib.command.boxes.recognition import recognise_detector  # these need the graph, which is slow to import
    from nnlib.graph_reading import count_argmax_classes, trace_forward

    graph = trace_forward(script, net, manifest)
    return (recognise_detector(graph), count_argmax_classes(graph)) if graph else (None, {})


def _is_for_images(path: Path) -> bool:
    return path.is_dir() or not (is_table(path) or path.suffix.lower() in (".npy", ".npz"))


def _has_image_output(manifest: Manifest) -> bool:
    return any(len(shape) == 4 and 1 not in (shape[0], shape[2]) for shape in manifest.outputs.values())


def _explain_no_boxes(detector: Detector | None) -> str:
    if detector:
        return "boxes lie in photographs, so give image files. For arrays, print the outputs or write a .npz"
    return (
        "boxes need an unedited `predict`, and a `forward` that only calls layers and gives one DetectionOutput, or "
        "Faster R-CNN's scores and deltas. For this model, print the outputs or write a .npz"
    )


def _make_box_writers(
    inputs: InputFiles,
    names: list[str],
    threshold: float,
    destination: Path | None,
    kind: str | None,
    cleanup: contextlib.ExitStack,
) -> list[writers.DetectionWriter]:
    if destination and kind == ".csv":
        scratch = cleanup.enter_context(folder.scratch_folder(destination.parent))
        return [writers.DetectionTable(inputs, names, scratch, destination)]
    pictures = [writers.DetectionPictures(inputs, names, destination, kind == ".png")] if destination else []
    return [writers.DetectionPrinter(inputs, names, threshold), *pictures]


@click.command(short_help="Predict from arrays, CSV files, text or images.")
@click.argument("paths", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    help="FILE.npz takes all outputs, by name, and FILE.csv as a row for each sample. FOLDER takes the image-shaped "
    "ones as PNG files named after the inputs, and FILE.png a single one. A detector gives a row for each box, or "
    "the photographs with their boxes.",
)
@click.option("--keep", multiple=True, metavar="A,B", help="Columns of the input to copy into FILE.csv, such as an id.")
@column_options
@click.option(
    "--labels",
    "labels_file",
    type=FILE,
    help="Print each sample's best classes, or add the best to FILE.csv. A name per line, as in synset_words.txt, or "
    ".json, as in imagenet_class_index.json, or SSD's labelmap.prototxt. A single sigmoid or logit takes two names. "
    "[default: the folders that it was trained on]",
)
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, help="How many classes to print.")
@click.option(
    "--threshold",
    type=float,
    metavar="SCORE",
    help=f"The least score of a box that a detector reports. [default: {_THRESHOLD}]",
)
@image_options
@click.option(
    "--pixels",
    type=click.Choice(PIXEL_RULES),
    help="How outputs become pictures: undo the input's preprocessing or a named one, stretch each from its least to "
    "its greatest number, or show each pixel's class. [default: classes after a softmax or an ArgMax or for many "
    "channels, unit after a sigmoid, input if the channels match, else stretch]",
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
    threshold: float | None,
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
    python model.py predict street.jpg --labels classes.txt --threshold 0.3 -o boxes.png
    """
    kind = _output_kind_of(output)
    destination = Path(output) if output else None
    if pixels and kind not in _PICTURES:
        raise click.UsageError("--pixels needs -o FOLDER or -o FILE.png")
    if threshold is not None and (pixels or kind == ".npz" or math.isnan(threshold)):
        raise click.UsageError("--threshold is a number for boxes. With --pixels or -o FILE.npz, the outputs stay raw")
    if keep and (kind != ".csv" or not all(map(is_table, paths))):
        raise click.UsageError("--keep needs CSV files as the input, and -o FILE.csv")
    for_images = pop_image_options(options)
    on_jvm = options["engine"] in ON_JVM
    if destination and kind != "folder":
        files_read = [path for path in (*paths, labels_file, for_images.mean) if isinstance(path, Path)]
        check_not_inputs([destination], files_read, "-o")

    with report_errors(), image_files.ignore_pillow_warnings(), contextlib.ExitStack() as cleanup:
        net = open_net(script, options)
        manifest = Manifest.read(script.parent / folder.MANIFEST)
        may_show_classes = kind in _PICTURES or (labels_file and any(len(y) > 2 for y in manifest.outputs.values()))
        needs_graph = may_show_classes or not manifest.independent_samples
        detector, argmax_classes = _inspect_outputs(script, net, manifest) if needs_graph else (None, {})
        # An SSD that also segments has pictures of its own, and programs rely on getting those.
        has_own_pictures = (
            kind in _PICTURES and not isinstance(detector, TwoStageDetector) and _has_image_output(manifest)
        )
        wants_boxes = threshold is not None or not (kind == ".npz" or pixels or has_own_pictures)
        if detector and has_own_pictures and not (wants_boxes or pixels):
            print_notes(["The pictures show the image-shaped outputs. For the boxes, give --threshold."])
        outputs = infer_semantics(manifest, argmax_classes)
        trained_on = TrainedOn.read(script.parent / folder.WEIGHTS)
        labels = label_files.read(labels_file) if labels_file else []
        if not labels_file and kind in (None, ".csv") and has_scores_for(manifest, len(trained_on.classes)):
            labels = list(map(printable, trained_on.classes))
        means_file = script.parent / folder.MEANS
        means = folder.read_weights(means_file) if means_file.exists() else {}
        kept = array_files.read_text_columns(paths, keep, "--keep") if keep else {}
        columns = replace(pop_column_options(manifest, options), reserved=list(kept))
        lacks_image_info = len(manifest.inputs) == 2 and all(map(_is_for_images, paths))
        if isinstance(detector, TwoStageDetector) and wants_boxes and lacks_image_info:
            inputs = running.open_photographs(paths, manifest, detector, for_images, means)
        else:
            inputs = InputFiles(paths, manifest.inputs, for_images, means, columns, trained_on.image_options)
        if any(len(column) != inputs.primary.count for column in kept.values()):
            raise ValueError("--keep needs each CSV file to hold all of the inputs")
        if kind == ".png" and inputs.primary.count > 1:
            raise ValueError(f"{destination} holds one picture, not {inputs.primary.count:,}. Give -o a folder")
        print_notes(inputs.notes)
        if detector and wants_boxes and inputs.primary.images == inputs.primary.files:
            threshold = _THRESHOLD if threshold is None else threshold
            box_writers = _make_box_writers(
                inputs, name_classes(detector, labels), threshold, destination, kind, cleanup
            )
            for text in running.detect_in_photographs(net, manifest, inputs, detector, threshold, box_writers):
                click.echo(text)
            return
        lists_boxes = detector or _DETECTION_TABLE in manifest.outputs.values()
        if threshold is not None or (lists_boxes and wants_boxes and destination):
            raise ValueError(_explain_no_boxes(detector))
        if kind == ".csv" and manifest.whole_batch_outputs:
            raise ValueError(
                f"output {manifest.whole_batch_outputs[0]!r} lists boxes, and not a row per sample. Write a .npz"
            )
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
