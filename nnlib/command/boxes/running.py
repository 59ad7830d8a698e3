"""Running a detector over photographs."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from nnlib.command import streaming
from nnlib.command.boxes import writers
from nnlib.command.boxes.detectors import Detector, TwoStageDetector
from nnlib.command.boxes.placement import Placement, ignore_declared_size
from nnlib.command.messages import print_notes
from nnlib.common.arrays import Array
from nnlib.common.shapes import Shape
from nnlib.data import image_files
from nnlib.data.by_name import list_names, sample_size
from nnlib.data.file_errors import name_file_in_errors
from nnlib.data.image_options import ImageOptions
from nnlib.data.input_files import InputFiles, InputSource
from nnlib.layers.detection import record_regions
from nnlib.net import Net
from nnlib.storage.manifest import Manifest


class DetectionSink:
    """Decodes each photograph's detections, and hands them to the writers."""

    def __init__(
        self,
        inputs: InputFiles,
        detector: Detector,
        threshold: float,
        detection_writers: Sequence[writers.DetectionWriter],
    ) -> None:
        self._source = inputs.primary
        self._detector = detector
        self._threshold = threshold
        self._writers = detection_writers

    def add(self, rows: range, results: Mapping[str, Array]) -> str:
        texts = []
        for sample, row in enumerate(rows):
            with name_file_in_errors(self._source.files[row]):
                placement = _place_input(self._source, row)
                detections = self._detector.decode(results, sample, placement, self._threshold)
                texts += [writer.add(row, detections) for writer in self._writers]
        return "\n".join(filter(None, texts))

    def finish(self) -> str:
        return "\n".join(filter(None, [writer.finish() for writer in self._writers]))


def open_photographs(
    paths: Sequence[Path],
    manifest: Manifest,
    detector: TwoStageDetector,
    options: ImageOptions,
    means: Mapping[str, Array],
) -> InputFiles:
    """Open the inputs of a Faster R-CNN that is given no im_info, and so gets one made for each photograph."""
    ((name, spec),) = (item for item in manifest.inputs.items() if item[0] != detector.image_info)
    inputs = InputFiles(paths, {name: spec}, options, means)
    source = inputs.primary
    assert source.preprocessing
    declared = source.preprocessing.describe()
    source.preprocessing = ignore_declared_size(source.preprocessing, options.resize)
    inputs.notes = [note.replace(declared, source.preprocessing.describe()) for note in inputs.notes]
    return inputs


def detect_in_photographs(
    net: Net,
    manifest: Manifest,
    inputs: InputFiles,
    detector: Detector,
    threshold: float,
    detection_writers: Sequence[writers.DetectionWriter],
) -> Iterator[str]:
    """Yield the texts to print. Faster R-CNN takes one photograph at a time, since each has its own size."""
    if others := [name for name in manifest.outputs if name not in detector.outputs]:
        print_notes([f"The boxes come from {list_names(detector.outputs)}. For {list_names(others)}, write a .npz."])
    sink = DetectionSink(inputs, detector, threshold, detection_writers)
    if not isinstance(detector, TwoStageDetector):
        return streaming.predict_in_pieces(net, manifest, inputs, [sink], on_jvm=False)
    predict = functools.partial(_predict_with_regions, net, inputs, detector)
    progress = streaming.PredictionProgress(inputs.primary.count)
    predictions = streaming.predict_each(predict, inputs.read_pieces(lambda *_: 1), inputs, progress)
    return streaming.feed_sinks(predictions, [sink], progress)


def _predict_with_regions(
    net: Net, inputs: InputFiles, detector: TwoStageDetector, rows: range, arrays: Mapping[str, Array]
) -> dict[str, Array]:
    if detector.image_info not in arrays:
        shape = net.inputs[detector.image_info]
        arrays = {**arrays, detector.image_info: _make_image_info(_place_input(inputs.primary, rows.start), shape)}
    with record_regions() as recorded:
        results = net.predict(arrays)
    if len(recorded) != 1:
        raise ValueError(f"model.py proposes regions {len(recorded)} times, so its boxes are unknown. Write a .npz")
    return results | {detector.regions: recorded[0]}


def _make_image_info(placement: Placement, shape: Shape) -> Array:
    """Return the input's height, width and scale. Where there is room, as in PVANet, each axis has its own scale."""
    count = sample_size(shape) or 3
    scales = np.resize(placement.scale[::-1], count - 2) if count > 3 else [placement.scale.min()]
    return np.array([[*placement.cropped[::-1], *scales]], "float32")


def _place_input(source: InputSource, row: int) -> Placement:
    assert source.preprocessing
    return Placement.of(source.preprocessing, *image_files.read_header(source.files[row]).upright_size)
