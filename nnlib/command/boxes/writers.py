"""Printing each photograph's detections, or writing them as a table or as pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from nnlib.command.boxes.detectors import Detection
from nnlib.command.boxes.drawing import draw_detections
from nnlib.command.results.csv_writer import format_text
from nnlib.command.results.destination import move_into_place
from nnlib.command.results.png_writer import choose_paths, write_png
from nnlib.data import image_files
from nnlib.data.input_files import InputFiles

if TYPE_CHECKING:
    from nnlib.command.results.parquet_writer import ParquetOutput

_COLUMNS = ("file", "label", "score", "left", "top", "right", "bottom")


class DetectionWriter(Protocol):
    """Both methods return any text to print."""

    def add(self, row: int, detections: Sequence[Detection]) -> str | None:
        """Take the detections of one photograph."""

    def finish(self) -> str | None: ...


class DetectionPrinter:
    def __init__(self, inputs: InputFiles, names: Sequence[str], threshold: float) -> None:
        self._source = inputs.primary
        self._names = names
        self._threshold = threshold

    def add(self, row: int, detections: Sequence[Detection]) -> str:
        file = self._source.locate_sample(row)
        label_width = max(map(len, self._names))
        lines = []
        for number, score, box in detections:
            corners = " ".join(f"{side:7.1f}" for side in box)
            lines.append(f"{file}  {self._names[number]:{label_width}}  {score:.4f} {corners}")
        return "\n".join(lines) or f"{file}  nothing scores {self._threshold:g} or more"

    def finish(self) -> None:
        pass


class DetectionTable:
    """Appends rows to a file in `scratch`, which replaces `destination` only when it is whole."""

    def __init__(self, inputs: InputFiles, names: Sequence[str], scratch: Path, destination: Path) -> None:
        self._source = inputs.primary
        self._names = list(map(format_text, names))
        self._partial = scratch / "whole"
        self._destination = destination
        self._count = 0
        self._partial.write_text(",".join(_COLUMNS) + "\n", "utf-8", newline="")

    def add(self, row: int, detections: Sequence[Detection]) -> None:
        photograph = format_text(str(self._source.locate_sample(row)))
        with self._partial.open("a", encoding="utf-8", newline="") as file:
            for number, score, box in detections:
                corners = ",".join(f"{side:.2f}" for side in box)
                file.write(f"{photograph},{self._names[number]},{score:.6g},{corners}\n")
        self._count += len(detections)

    def finish(self) -> str:
        move_into_place(self._partial, self._destination)
        return _report_table(self._count, self._source.count, self._destination)


class DetectionParquetTable:
    """The columns of `DetectionTable`, as text and floats."""

    def __init__(self, inputs: InputFiles, names: Sequence[str], file: "ParquetOutput") -> None:
        self._source = inputs.primary
        self._names = np.array(names, object)
        self._file = file
        self._count = 0

    def add(self, row: int, detections: Sequence[Detection]) -> None:
        files = np.full(len(detections), str(self._source.locate_sample(row)), object)
        labels = self._names[[detection.class_number for detection in detections]]
        numbers = np.array([[score, *box] for _, score, box in detections], "float32").reshape(-1, 5)
        self._file.write_arrays(dict(zip(_COLUMNS, [files, labels, *numbers.T], strict=True)))
        self._count += len(detections)

    def finish(self) -> str:
        self._file.finish()
        return _report_table(self._count, self._source.count, self._file.destination)


def _report_table(detections: int, photographs: int, destination: Path) -> str:
    return (
        f"Wrote {_format_count(detections, 'detection')} in {_format_count(photographs, 'photograph')} to {destination}"
    )


class DetectionPictures:
    """Writes each photograph with its boxes. `destination` is a folder, unless `is_file`."""

    def __init__(self, inputs: InputFiles, names: Sequence[str], destination: Path, is_file: bool) -> None:
        self._files = inputs.primary.files
        self._names = names
        self._destination = destination
        self._paths = choose_paths(inputs, destination, is_file)

    def add(self, row: int, detections: Sequence[Detection]) -> None:
        write_png(self._paths[row], draw_detections(image_files.read(self._files[row]), detections, self._names))

    def finish(self) -> str:
        return f"Wrote {_format_count(len(self._paths), 'picture')} to {self._destination}"


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
