"""Reading the files of `train` and `evaluate`: which hold inputs, which targets, and which both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape
from nnlib.data import array_files, by_name, csv_files, label_files, numpy_files, table_columns, tables, text_files
from nnlib.data.file_errors import name_file_in_errors
from nnlib.data.image_options import ImageOptions
from nnlib.data.input_files import InputFiles
from nnlib.data.table_columns import ColumnOptions, is_table
from nnlib.data.tables import Selection, Table
from nnlib.storage.manifest import Manifest


@dataclass(frozen=True)
class SampleReader:
    manifest: Manifest
    targets: Mapping[str, Shape]
    columns: ColumnOptions
    chosen: Mapping[str, Sequence[str]]
    """By target, the values of --target."""
    labels: Sequence[str]
    """The names of the classes, if the targets hold those in place of their numbers."""

    def read(
        self, files: Sequence[Path], notes: list[str]
    ) -> tuple[dict[str, Array], dict[str, Array] | list[Array] | None]:
        """Read the inputs from the first files, and the targets from the others, or else from the same table."""
        specs = self.manifest.inputs
        is_shared = len(specs) == 1 or len(files) < len(specs)
        is_shared = is_shared or array_files.names_all_inputs(files[0], specs, self.columns)
        count = 1 if is_shared else len(specs)
        target_files = files[count:]
        table = self._find_table(target_files or files[count - 1 :], holds_inputs=not target_files)
        columns = self._find_target_columns(table) if table else {}
        reserved = [] if target_files else [column for names in columns.values() for column in names]
        inputs = InputFiles(files[:count], specs, ImageOptions(), {}, replace(self.columns, reserved=reserved))
        x = dict(zip(specs, inputs.read_all(), strict=True))
        notes += inputs.notes
        if table:
            return x, self._read_columns(table, columns, notes)
        return x, [self._read_file(file, inputs.primary.count, notes) for file in target_files] or None

    def _find_table(self, files: Sequence[Path], holds_inputs: bool) -> Table | None:
        """Return the table in which the targets are named columns, or None if each file is one whole target."""
        if not self.targets or len(files) > 1 or not is_table(files[0]):
            if self.chosen:
                raise ValueError("--target needs one CSV file that holds the targets: the inputs', or one after them")
            return None
        with name_file_in_errors(files[0]):
            table = Table(files[0], [*self.manifest.inputs, *self.targets])
        if holds_inputs or self.chosen or len(self.targets) > 1:
            return table
        ((name, shape),) = self.targets.items()
        is_named = by_name.find_columns(name, shape, self.manifest.output_keys, table)
        is_whole = by_name.sample_size(shape) in (None, len(table.data_positions)) and not self.labels
        return table if is_named and not is_whole else None

    def _find_target_columns(self, table: Table) -> dict[str, list[str]]:
        keys = self.manifest.output_keys
        columns = {
            name: table_columns.find_columns(table, name, shape, keys, self.chosen) or [name]
            for name, shape in self.targets.items()
        }
        usage = "COLUMN" if len(columns) == 1 else "NAME=COLUMN"
        advice = f"Name the column of each target with --target {usage}, or give a file for each after the inputs"
        with name_file_in_errors(table.file):
            wanted = [column for names in columns.values() for column in names]
            table_columns.locate_columns(table, wanted, advice, self.manifest.inputs)
        return columns

    def _read_columns(self, table: Table, columns: Mapping[str, list[str]], notes: list[str]) -> dict[str, Array]:
        classes = label_files.ClassNumbers(self.labels) if self.labels else None
        selections = [
            Selection(list(map(table.find, names)), DType.FLOAT, classes=classes) for names in columns.values()
        ]
        with name_file_in_errors(table.file):
            matrices = table.read(selections, notes)
        return dict(zip(columns, matrices, strict=True))

    def _read_file(self, file: Path, count: int, notes: list[str]) -> Array:
        """Read one target of `count` samples."""
        suffix = file.suffix.lower()
        if suffix not in (".npy", ".npz", ".txt", *tables.SUFFIXES):
            raise ValueError(f"{file}: targets come as .npy, .npz, .csv or .txt, after the files of the inputs")
        with name_file_in_errors(file):
            if suffix in (".npy", ".npz"):
                return numpy_files.read(file, "y", or_the_only_one=True)
            if self.labels:
                return self._read_class_names(file, notes)
            rows = csv_files.read(file, notes, count)
            array_files.check_no_index(rows)
            return rows

    def _read_class_names(self, file: Path, notes: list[str]) -> Array:
        if is_table(file):
            raise ValueError("with --labels, name its column with --target, or give a .txt with a class on each line")
        classes = label_files.ClassNumbers(self.labels)
        numbers = []
        for line, name in enumerate(text_files.read_lines(file, notes), 1):
            try:
                numbers.append(classes.find(name))
            except ValueError as error:
                raise ValueError(f"line {line}: {name[:40]!r} {error}") from None
        return np.array(numbers)
