"""The command `predict`, which runs a model on files, and prints or saves its outputs."""

import contextlib
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnlib.command import streaming
from nnlib.command.boxes import choice, running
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
from nnlib.command.results.destination import Destination
from nnlib.command.results.png_writer import PngWriter
from nnlib.command.results.rendering import PIXEL_RULES
from nnlib.command.results.semantics import OutputSemantics, has_scores_for, infer_semantics
from nnlib.command.results.table_layout import KeptColumns, KeptText, TableLayout
from nnlib.common.arrays import Array
from nnlib.common.escaping import printable
from nnlib.data import array_files, image_files, label_files, parquet_paths
from nnlib.data.detections import find_joiners
from nnlib.data.image_options import ImageOptions, TrainedOn
from nnlib.data.input_files import InputFiles, OpenInputs
from nnlib.data.table_columns import ColumnOptions, is_table
from nnlib.engines.selection import ON_JVM
from nnlib.net import Net
from nnlib.storage import folder
from nnlib.storage.manifest import Manifest

if TYPE_CHECKING:
    from nnlib.arrow.parquet_files import ParquetTable

_THRESHOLD = 0.5


@click.command(short_help="Predict from arrays, tables, text or images.")
@click.argument("paths", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    help="FILE.npz takes all outputs, by name, and FILE.csv or FILE.parquet as a row for each sample. FOLDER takes "
    "the image-shaped ones as PNG files named after the inputs, and FILE.png a single one. A detector gives a row for "
    "each box, or the photographs with their boxes.",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="A,B",
    help="Columns of the input to copy into the table that is written, such as an id. [default: for FILE.parquet, all "
    "that the model does not read]",
)
@column_options
@click.option(
    "--labels",
    "labels_file",
    type=FILE,
    help="Print each sample's best classes, or add the best to a table. A name per line, as in synset_words.txt, or "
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
    """Predict from .npy, .npz, .csv, .parquet, text or image files, or folders of images or of Parquet files.

    A model with one input takes any number of them. One with several takes one for each, in order, or a .npz or a table
    with an array or a column named after each. A row is one sample, as is a line of text. Without -o or --labels,
    the outputs are printed.

    \b
    python model.py predict x.npy -o y.npz
    python model.py predict table.csv --keep id -o scores.csv
    python model.py predict table.parquet -o scores.parquet
    python model.py predict photos/ --preprocess caffe --labels classes.txt
    python model.py predict noisy/ --preprocess unit -o cleaned/
    python model.py predict street.jpg --labels classes.txt --threshold 0.3 -o boxes.png
    """
    destination = Destination.parse(output)
    if pixels and not destination.is_pictures:
        raise click.UsageError("--pixels needs -o FOLDER or -o FILE.png")
    if threshold is not None and (pixels or destination.kind == ".npz" or math.isnan(threshold)):
        raise click.UsageError("--threshold is a number for boxes. With --pixels or -o FILE.npz, the outputs stay raw")
    for_images = pop_image_options(options)
    on_jvm = options["engine"] in ON_JVM
    if destination.path and destination.kind != "folder":
        files_read = [path for path in (*paths, labels_file, for_images.mean) if isinstance(path, Path)]
        check_not_inputs([destination.path], files_read, "-o")

    with report_errors(), image_files.ignore_pillow_warnings(), contextlib.ExitStack() as cleanup:
        is_parquet = parquet_paths.are_parquet(paths)
        if keep and not (destination.is_table and (is_parquet or all(map(is_table, paths)))):
            raise click.UsageError("--keep needs CSV or Parquet files as the input, and -o FILE.csv or -o FILE.parquet")
        net = open_net(script, options)
        manifest = Manifest.read(script.parent / folder.MANIFEST)
        may_show_classes = destination.is_pictures or (
            labels_file and any(len(y) > 2 for y in manifest.outputs.values())
        )
        needs_graph = may_show_classes or not manifest.independent_samples
        detector, argmax_classes = _inspect_outputs(script, net, manifest) if needs_graph else (None, {})
        trained_on = TrainedOn.read(script.parent / folder.WEIGHTS)
        means_file = script.parent / folder.MEANS
        request = _Request(
            net=net,
            manifest=manifest,
            outputs=infer_semantics(manifest, argmax_classes),
            detector=detector,
            on_jvm=on_jvm,
            paths=paths,
            columns=replace(pop_column_options(manifest, options), trained_on=trained_on.columns),
            for_images=for_images,
            trained_with=trained_on.image_options,
            means=folder.read_weights(means_file) if means_file.exists() else {},
            destination=destination,
            keep=keep,
            labels=label_files.read(labels_file) if labels_file else _recall_labels(manifest, trained_on, destination),
            top=top,
            threshold=threshold,
            pixels=pixels,
            cleanup=cleanup,
        )
        for text in request.run_on_parquet() if is_parquet else request.run_on_files():
            click.echo(text)


def _inspect_outputs(script: Path, net: Net, manifest: Manifest) -> tuple[Detector | None, dict[str, int]]:
    """Return the kind of detector that the model is, if any, and the number of classes of each ArgMax output."""
    from nnlib.command.boxes.recognition import recognise_detector  # these need the graph, which is slow to import
    from nnlib.graph_reading import count_argmax_classes, trace_forward

    graph = trace_forward(script, net, manifest)
    return (recognise_detector(graph), count_argmax_classes(graph)) if graph else (None, {})


def _recall_labels(manifest: Manifest, trained_on: TrainedOn, destination: Destination) -> list[str]:
    """Return the classes that the model was trained on, if the output can show them."""
    shows_classes = destination.is_table or not destination.path
    is_usable = shows_classes and has_scores_for(manifest, len(trained_on.classes))
    return list(map(printable, trained_on.classes)) if is_usable else []


def _is_for_images(path: Path) -> bool:
    return path.is_dir() or not (is_table(path) or path.suffix.lower() in (".npy", ".npz"))


@dataclass(frozen=True)
class _Request:
    """The command's model and options. Running it yields the texts to print."""

    net: Net
    manifest: Manifest
    outputs: Sequence[OutputSemantics]
    detector: Detector | None
    on_jvm: bool
    paths: Sequence[Path]
    columns: ColumnOptions
    for_images: ImageOptions
    trained_with: ImageOptions
    means: Mapping[str, Array]
    destination: Destination
    keep: Sequence[str]
    labels: Sequence[str]
    top: int
    threshold: float | None
    pixels: str | None
    cleanup: contextlib.ExitStack

    def run_on_files(self) -> Iterator[str]:
        detector = self.detector
        wants_boxes = choice.wants_boxes(self.manifest, detector, self.destination, self.threshold, self.pixels)
        kept = array_files.read_text_columns(self.paths, self.keep, "--keep") if self.keep else {}
        lacks_image_info = len(self.manifest.inputs) == 2 and all(map(_is_for_images, self.paths))
        if isinstance(detector, TwoStageDetector) and wants_boxes and lacks_image_info:
            inputs = running.open_photographs(self.paths, self.manifest, detector, self.for_images, self.means)
        else:
            columns = replace(self.columns, reserved=list(kept))
            inputs = InputFiles(
                self.paths, self.manifest.inputs, self.for_images, self.means, columns, self.trained_with
            )
        if any(len(column) != inputs.primary.count for column in kept.values()):
            raise ValueError("--keep needs each CSV file to hold all of the inputs")
        self.destination.check_holds(inputs.primary.count)
        print_notes(inputs.notes)
        if detector and wants_boxes and inputs.primary.images == inputs.primary.files:
            threshold = _THRESHOLD if self.threshold is None else self.threshold
            names = name_classes(detector, self.labels)
            writers = choice.make_writers(inputs, names, threshold, self.destination, self.cleanup)
            return running.detect_in_photographs(self.net, self.manifest, inputs, detector, threshold, writers)
        choice.check_raw_outputs_will_do(self.manifest, detector, self.destination, self.threshold, wants_boxes)
        if self.destination.kind == ".parquet" and not kept:
            kept = self._read_unread_columns(inputs)
        sinks = self._make_sinks(inputs, KeptText(kept))
        return streaming.predict_in_pieces(self.net, self.manifest, inputs, sinks, self.on_jvm)

    def _read_unread_columns(self, inputs: InputFiles) -> dict[str, Array]:
        """Return the columns that feed no input, if each file is a CSV file that holds all of them."""
        if not all(map(is_table, self.paths)) or len(inputs.primary.paths) < len(self.paths):
            return {}
        unread = array_files.list_unread_columns(self.paths[0], self.manifest.inputs, self.columns)
        return array_files.read_text_columns(self.paths, unread, "Without --keep, -o") if unread else {}

    def run_on_parquet(self) -> Iterator[str]:
        from nnlib.command.parquet_input import ParquetInputs  # PyArrow is an extra

        wants_boxes = choice.wants_boxes(self.manifest, self.detector, self.destination, self.threshold, self.pixels)
        choice.check_raw_outputs_will_do(self.manifest, self.detector, self.destination, self.threshold, wants_boxes)
        inputs = ParquetInputs(
            self.paths,
            self.manifest,
            self.columns,
            self.for_images,
            self.trained_with,
            self.means,
            self.keep,
            self.destination,
        )
        self.destination.check_holds(inputs.primary.count)
        print_notes(inputs.notes)
        sinks = self._make_sinks(inputs, inputs, inputs.table)
        progress = streaming.PredictionProgress(inputs.primary.count, is_slow=self.on_jvm)
        return streaming.feed_sinks(inputs.predict(self.net, self.on_jvm, progress), sinks, progress)

    def _make_sinks(
        self, inputs: OpenInputs, kept: KeptColumns, table: "ParquetTable | None" = None
    ) -> list[streaming.ResultSink]:
        """`table` is where the `kept` columns come from, if that is Parquet."""
        manifest = self.manifest
        path = self.destination.path
        if len(inputs.primary.files) > 1 and not manifest.can_split_batch:
            print_notes(["All samples run as one batch: in this model, a result can depend on the other samples."])
        ranker = printing.TopKPrinter(inputs, self.outputs, self.labels, self.top) if self.labels else None
        sinks: list[streaming.ResultSink] = [ranker] if ranker and not self.destination.is_table else []
        if path and self.destination.is_pictures:
            is_file = self.destination.kind == ".png"
            sinks.append(PngWriter(inputs, self.outputs, path, is_file, self.pixels, len(self.labels)))
        elif path and self.destination.is_table:
            sinks.append(self._make_table_writer(path, TableLayout(inputs.primary, manifest, kept, ranker), table))
        elif path:
            scratch = self.cleanup.enter_context(folder.scratch_folder(path.parent))
            sinks.append(OutputCollector(inputs, scratch, path, find_joiners(manifest)))
        elif not ranker and inputs.primary.images and manifest.independent_samples:
            sinks.append(printing.SamplePrinter(inputs))
        elif not ranker:
            scratch = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
            sinks.append(OutputCollector(inputs, scratch, None, find_joiners(manifest)))
        return [*sinks, printing.NanReporter()]

    def _make_table_writer(self, path: Path, layout: TableLayout, table: "ParquetTable | None") -> streaming.ResultSink:
        scratch = self.cleanup.enter_context(folder.scratch_folder(path.parent))
        if self.destination.kind == ".csv":
            return CsvWriter(layout, scratch, path)
        from nnlib.command.results.parquet_writer import ParquetOutput, ParquetWriter  # PyArrow is an extra

        return ParquetWriter(
            layout, self.cleanup.enter_context(contextlib.closing(ParquetOutput(scratch, path))), table
        )
