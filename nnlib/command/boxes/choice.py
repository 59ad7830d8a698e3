"""Choosing whether `predict` gives a detector's boxes or its raw outputs, and where the boxes go."""

import contextlib
from collections.abc import Sequence

from nnlib.command.boxes import writers
from nnlib.command.boxes.detectors import Detector, TwoStageDetector
from nnlib.command.messages import print_notes
from nnlib.command.results.destination import Destination
from nnlib.data.input_files import InputFiles
from nnlib.storage import folder
from nnlib.storage.manifest import Manifest

_DETECTION_TABLE = (1, 1, None, 7)


def wants_boxes(
    manifest: Manifest, detector: Detector | None, destination: Destination, threshold: float | None, pixels: str | None
) -> bool:
    """Whether the options ask for boxes, should the model have any."""
    if threshold is not None:
        return True
    if pixels or destination.kind == ".npz":
        return False
    # An SSD that also segments has pictures of its own, and programs rely on getting those.
    if destination.is_pictures and not isinstance(detector, TwoStageDetector) and _has_image_output(manifest):
        if detector:
            print_notes(["The pictures show the image-shaped outputs. For the boxes, give --threshold."])
        return False
    return True


def _has_image_output(manifest: Manifest) -> bool:
    return any(len(shape) == 4 and 1 not in (shape[0], shape[2]) for shape in manifest.outputs.values())


def check_raw_outputs_will_do(
    manifest: Manifest, detector: Detector | None, destination: Destination, threshold: float | None, wanted: bool
) -> None:
    """Raise ValueError if a run without boxes cannot give what is asked. `wanted` is what `wants_boxes` said."""
    lists_boxes = detector or _DETECTION_TABLE in manifest.outputs.values()
    needs_boxes = threshold is not None or (lists_boxes and wanted and destination.path)
    if needs_boxes and detector:
        raise ValueError("boxes lie in photographs, so give image files. For arrays, print the outputs or write a .npz")
    if needs_boxes:
        raise ValueError(
            "boxes need an unedited `predict`, and a `forward` that only calls layers and gives one DetectionOutput, "
            "or Faster R-CNN's scores and deltas. For this model, print the outputs or write a .npz"
        )
    if destination.is_table and manifest.whole_batch_outputs:
        raise ValueError(
            f"output {manifest.whole_batch_outputs[0]!r} lists boxes, and not a row per sample. Write a .npz"
        )


def make_writers(
    inputs: InputFiles, names: Sequence[str], threshold: float, destination: Destination, cleanup: contextlib.ExitStack
) -> list[writers.DetectionWriter]:
    path = destination.path
    printer = writers.DetectionPrinter(inputs, names, threshold)
    if path is None:
        return [printer]
    if destination.is_pictures:
        return [printer, writers.DetectionPictures(inputs, names, path, destination.kind == ".png")]
    scratch = cleanup.enter_context(folder.scratch_folder(path.parent))
    if destination.kind == ".csv":
        return [writers.DetectionTable(inputs, names, scratch, path)]
    from nnlib.command.results.parquet_writer import ParquetOutput  # PyArrow is an extra

    file = cleanup.enter_context(contextlib.closing(ParquetOutput(scratch, path)))
    return [writers.DetectionParquetTable(inputs, names, file)]
