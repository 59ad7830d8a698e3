"""The columns of a table that hold targets, as numbers or as the names of classes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from nnlib.arrow import conversion
from nnlib.arrow.matching import TypedColumns
from nnlib.arrow.samples import name_column_in_errors
from nnlib.common.arrays import Array
from nnlib.common.shapes import show_shape
from nnlib.data import label_files
from nnlib.data.by_name import list_names, sample_size
from nnlib.datasets.consumer import Consumer, TargetForm, pad_classes
from nnlib.storage.manifest import Input


def check_holds_numbers(columns: TypedColumns, names: Sequence[str], what: str) -> None:
    for name in names:
        column_type = columns.type_of(name)
        if column_type.element != "number":
            raise ValueError(f"column {name!r} is {column_type.spelling}, but {what} must be numbers")
    if len(names) > 1:
        columns.check_scalars(names, what)


def read_numbers(batch: pa.RecordBatch, names: Sequence[str]) -> Array:
    """Return the rows of one column, or the single values of several side by side."""
    arrays = []
    for name in names:
        with name_column_in_errors(name):
            samples = conversion.read_samples(batch.column(name), Input((None, None)))
            if (samples.shapes != samples.shapes[0]).any():
                raise ValueError("the rows differ in shape")
            with np.errstate(over="ignore"):
                arrays.append(samples.stack(np.arange(len(batch))).astype("float32"))
            check_finite(arrays[-1])
    return arrays[0] if len(arrays) == 1 else np.column_stack(arrays)


def check_finite(values: Array) -> None:
    is_finite = np.isfinite(values)
    if not is_finite.all():
        raise ValueError(f"it holds {values[~is_finite][0]:g}, but must hold a finite number")


def has_numbers_as_names(consumer: Consumer, form: TargetForm) -> bool:
    """Whether the model has learned classes that are named by other numbers than their own, such as 1 to 3."""
    known = consumer.trained_on.classes
    label_form = form.for_single_label()
    if label_form is None or len(known) != label_form.count_classes():
        return False
    return all(name.removeprefix("-").isdecimal() for name in known) and known != pad_classes((), len(known))


class NumberTarget:
    def __init__(self, consumer: Consumer, name: str, columns: TypedColumns, names: Sequence[str]) -> None:
        self.name = name
        self.columns = names
        self._consumer = consumer
        check_holds_numbers(columns, names, f"the target {name!r}")
        shape = consumer.targets[name].shape
        size = columns.type_of(names[0]).size if len(names) == 1 else len(names)
        if size and size > 1 and sample_size(shape) not in (None, size):
            raise ValueError(
                f"column {list_names(names)} has {size} values, but the target {name!r} is {show_shape(shape)}"
            )

    def read(self, batch: pa.RecordBatch) -> Array:
        values = read_numbers(batch, self.columns)
        values = values[:, None] if values.ndim == 1 else values  # as from a CSV file
        with name_column_in_errors(*self.columns):
            self._consumer.check_targets({self.name: values})
        return values

    def encode(self, stored: Array) -> Array:
        return stored


class ClassTarget:
    """Numbers the names as they appear. Only when all are known can `choose_classes` give them their order."""

    def __init__(self, consumer: Consumer, name: str, column: str, given: Sequence[str]) -> None:
        self.name = name
        self.columns = [column]
        self._consumer = consumer
        form = consumer.targets[name].for_single_label()
        count = form.count_classes() if form else None
        if not form or not count:
            shape = show_shape(consumer.targets[name].shape)
            raise ValueError(
                f"column {column!r} holds names, but the target {name!r}, {shape}, is not one class "
                "for each row. Give numbers, or a loss for classes"
            )
        if len(set(given)) < len(given):
            raise ValueError(f"the classes {list_names(given)} name one twice")
        if len(given) > count:
            raise ValueError(f"there are {len(given)} classes, but the model tells only {count} apart")
        self._form = form
        self._count = count
        known = consumer.trained_on.classes
        self._known = tuple(given or (known if len(known) == count else ()))
        self._must_be_known = bool(given or (self._known and consumer.phase == "TEST"))
        self._numbers: dict[str, int] = {}
        self.class_of_number = np.empty(0, int)
        """For each number that `read` gave, its class."""

    def read(self, batch: pa.RecordBatch) -> Array:
        with name_column_in_errors(*self.columns):
            encoded = conversion.cast_scalars(batch.column(self.columns[0]), pa.string()).dictionary_encode()
            numbers = [self._find_number(text) for text in encoded.dictionary.to_pylist()]
        return np.array(numbers, "int32")[encoded.indices.to_numpy()]

    def _find_number(self, text: str) -> int:
        name = text if text in self._known else label_files.tidy(text)
        if name not in self._numbers:
            if not name:
                raise ValueError("the name of its class is empty. Remove the row")
            if self._must_be_known and name not in self._known:
                raise ValueError(f"{text!r:.60} is none of the classes, which are {list_names(self._known)}")
            if len(self._numbers) == self._count:
                raise ValueError(
                    f"{text!r:.60} is a further class after {list_names(self._numbers)}, but the model tells only "
                    f"{self._count} apart. Give it a new last layer, by translating with --skip-weights LAYER=CLASSES"
                )
            self._numbers[name] = len(self._numbers)
        return self._numbers[name]

    def choose_classes(self) -> tuple[str, ...]:
        """Keep the numbers that the model has learned, or that the names spell. Otherwise sort the names."""
        orders = self._known, pad_classes((), self._count), tuple(sorted(self._numbers))
        classes = next(order for order in orders if set(self._numbers) <= set(order))
        if classes != self._known and len(classes) < self._count:
            problem = f"column {self.columns[0]!r} has {len(classes)} classes, but the model tells {self._count} apart"
            advice = "List all of the model's with classes= or --labels"
            if self._consumer.phase == "TEST":
                raise ValueError(f"{problem}. {advice}")
            self._consumer.add_warning(f"{problem}. {advice}")
        if self._consumer.phase == "TRAIN":
            self._consumer.add_note(f"The classes are {list_names(classes)}.")
        positions = {name: position for position, name in enumerate(classes)}
        self.class_of_number = np.array([positions[name] for name in self._numbers])
        return pad_classes(classes, self._count)

    def encode(self, stored: Array) -> Array:
        return self._form.encode(self.class_of_number[stored])
