"""Choosing which columns of a CSV file feed which input or target, by their names and the user's options."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape, show_shape
from nnlib.data import by_name, csv_files
from nnlib.data.tables import SUFFIXES, NamedColumns, Selection, Table
from nnlib.storage.manifest import Input, Keys


@dataclass(frozen=True)
class ColumnOptions:
    """How the columns of a table become inputs."""

    keys: Keys = field(default_factory=Keys)
    chosen: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By input, the values of --column."""
    fills: Sequence[str] = ()
    """The values of --fill."""
    reserved: Sequence[str] = ()
    """Columns that have another use, such as a target's."""
    trained_on: Sequence[str] = ()
    """The columns that the only input had in training. Of a typed table, it takes those before any others."""


def is_table(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and not file.is_dir()


def parse_choices(option: str, values: Sequence[str], names: Collection[str], keys: Keys) -> dict[str, list[str]]:
    """Sort the values of an option, each NAME=COLUMNS, by name. Where there is only one name, it may be left out."""
    prefixes = {f"{spelling}=": name for name in names for spelling in keys.spellings(name)}
    chosen: dict[str, list[str]] = {}
    for value in values:
        prefix = max(filter(value.startswith, prefixes), key=len, default="")
        if not prefix and len(names) != 1:
            raise ValueError(f"{option} {value!r} must be NAME=COLUMN, with a name out of {list(names)}")
        chosen.setdefault(prefixes[prefix] if prefix else next(iter(names)), []).append(value.removeprefix(prefix))
    return chosen


def split_columns(table: NamedColumns, values: Sequence[str]) -> list[str]:
    """Return the columns that an option's values list. A comma separates them, unless it is part of a name."""
    return [column for value in values for column in ([value] if value in table else value.split(","))]


def find_columns(
    table: NamedColumns, name: str, shape: Shape, keys: Keys, chosen: Mapping[str, Sequence[str]]
) -> list[str]:
    """Return the columns chosen for a tensor, whether the table has them or not, or else those named after it."""
    return split_columns(table, chosen[name]) if name in chosen else by_name.find_columns(name, shape, keys, table)


def locate_columns(table: NamedColumns, columns: Sequence[str], advice: str, others: Collection[str] = ()) -> list[int]:
    """Return the positions of `columns`. No near match is suggested among the `others`, which have their use."""
    if missing := [column for column in columns if column not in table]:
        table.check_is_readable()
        used = {table.find(column) for column in (*columns, *others) if column in table}
        unused = [name for position, name in enumerate(table.header) if position not in used]
        raise ValueError(f"it has {by_name.describe_missing('column', missing, unused, table.header)}. {advice}")
    return [table.find(column) for column in columns]


class InputColumns:
    """The columns of one CSV file for some of a model's inputs."""

    def __init__(self, table: Table, inputs: Mapping[str, Input], options: ColumnOptions) -> None:
        self._table = table
        self._inputs = inputs
        self._options = options
        self._columns = {
            name: find_columns(table, name, spec.shape, options.keys, options.chosen) for name, spec in inputs.items()
        }

    @property
    def has_all(self) -> bool:
        return all(
            columns and columns[0] in self._table and by_name.sample_size(spec.shape) in (None, len(columns))
            for spec, columns in zip(self._inputs.values(), self._columns.values(), strict=True)
        )

    @property
    def is_one_array(self) -> bool:
        """Whether the file is all numbers for its only input, which takes them in order, under any header or none."""
        if len(self._inputs) > 1 or self._options.fills or self._options.reserved:
            return False
        ((name, spec),) = self._inputs.items()
        if spec.dtype is DType.STRING or name in self._options.chosen:
            return False
        return not self._columns[name] or by_name.sample_size(spec.shape) in (None, len(self._table.data_positions))

    def note_ignored_names(self, notes: list[str]) -> None:
        """Note if `is_one_array` overrides what the header seems to ask for."""
        ((name, columns),) = self._columns.items()
        in_order = self._table.data_positions
        if len(columns) > 1 and list(map(self._table.find, columns)) != list(in_order):
            notes.append(
                f"Warning: Input {name!r} takes all columns of {self._table.file} in the file's order, whatever they "
                "are called. To choose, list them with --column"
            )

    def check_for_other_columns(self) -> None:
        """Raise ValueError if a file that failed as one array names more columns than its input takes."""
        ((name, spec),) = self._inputs.items()
        size = by_name.sample_size(spec.shape)
        if size and size < len(self._table.data_positions) and not any(map(csv_files.is_number, self._table.header)):
            self._locate_remainder(name, spec, notes=[])

    def list_unread(self) -> list[str]:
        """Return the names of the columns that feed no input."""
        if self.is_one_array:
            is_named = not any(map(csv_files.is_number, self._table.header))
            return self._table.header[: self._table.data_positions.start] if is_named else []
        read = {position for positions in self._locate_inputs(notes=[]).values() for position in positions}
        return [name for position, name in enumerate(self._table.header) if position not in read]

    def read(self, notes: list[str]) -> dict[str, Array]:
        """Return a matrix for each input."""
        positions = self._locate_inputs(notes)
        fills = self._parse_fills()
        selections = [Selection(positions[name], spec.dtype, fills[spec.dtype]) for name, spec in self._inputs.items()]
        return dict(zip(self._inputs, self._table.read(selections, notes), strict=True))

    def _locate_inputs(self, notes: list[str]) -> dict[str, list[int]]:
        if len(self._inputs) == 1 and not any(self._columns.values()):
            ((name, spec),) = self._inputs.items()
            return {name: self._locate_remainder(name, spec, notes)}
        wanted = [column for name, columns in self._columns.items() for column in columns or [name]]
        advice = "The first row must name the columns. For other names than the inputs', give --column INPUT=COLUMN"
        locate_columns(self._table, wanted, advice, self._options.reserved)
        return {name: list(map(self._table.find, columns)) for name, columns in self._columns.items()}

    def _locate_remainder(self, name: str, spec: Input, notes: list[str]) -> list[int]:
        """Return the columns that have no other use, for an only input after which none is named."""
        table = self._table
        table.check_is_readable()
        reserved = {table.find(column) for column in self._options.reserved if column in table}
        positions = [position for position in table.data_positions if position not in reserved]
        names = by_name.list_names(table.header[position] for position in positions)
        size = by_name.sample_size(spec.shape)
        if len(positions) != (size or (1 if spec.dtype is DType.STRING else len(positions) or 1)):
            locate_columns(
                table,
                [name],
                f"Input {name!r} is {show_shape(spec.shape)}, so it cannot take the {len(positions)} columns that have "
                "no other use. The first row must name the columns; choose from them with --column",
                self._options.reserved,
            )
        if not reserved and spec.dtype is not DType.STRING and any(map(csv_files.is_number, table.header)):
            raise ValueError(f"its first row holds {names}, but must name the columns for --fill")
        notes.append(f"In {table.file}, took the first row as a header, and {names} as input {name!r}.")
        return positions

    def _parse_fills(self) -> dict[DType, dict[int, str]]:
        """Return the values of --fill by position, for each type. One without a column is for all numbers."""
        named = {}
        of_numbers = {}
        for value in self._options.fills:
            column, is_named, fill = value.rpartition("=")
            if is_named:
                named[locate_columns(self._table, [column], "--fill takes NUMBER or COLUMN=VALUE")[0]] = fill
            else:
                of_numbers = dict.fromkeys(range(len(self._table.header)), fill)
        return {dtype: named if dtype is DType.STRING else of_numbers | named for dtype in DType}
