"""Reading the names of a model's classes from a text, CSV or JSON file, or from SSD's label map."""

import csv
import io
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnlib.common.escaping import printable
from nnlib.data.by_name import list_names

_NUMBER_FIRST = re.compile(r"(?P<number>\d{1,9})(\.0(?=[,;]))?\s*[\s,;:]\s*(?P<name>\S.*)")
_NUMBER_IN_LAST_CELL = re.compile(r"(?P<name>.*\S)\s*[,;]\s*(?P<number>\d{1,9})")
_NUMBER_LAST = re.compile(r"(?P<name>.*\S)\s*[\s,;:]\s*(?P<number>\d{1,9})")


def read(path: Path) -> list[str]:
    """Return the names in the order of their classes."""
    try:
        text = path.read_text("utf-8-sig")
        if "\0" in text:  # UTF-16 without its byte-order mark decodes as UTF-8
            raise UnicodeError
        if path.suffix.lower() == ".json":
            labels = _parse_json(json.loads(text))
        elif path.suffix.lower() == ".csv":
            labels = _parse_lines(_join_cells(text))
        elif path.suffix.lower() == ".prototxt":
            labels = _parse_label_map(text)
        else:
            labels = _parse_lines(text.split("\n"))
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8: it may be UTF-16 or Latin-1. Save it as UTF-8") from error
    except (RecursionError, ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from error
    if not labels:
        raise ValueError(f"{path} holds no labels")
    return list(map(tidy, labels))


def tidy(label: str) -> str:
    return printable(" ".join(label.split()))


class ClassNumbers:
    """Looks up the classes of a label file by name."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._numbers = {label: number for number, label in enumerate(labels)}
        if len(self._numbers) < len(labels):
            repeated = next(label for number, label in enumerate(labels) if self._numbers[label] != number)
            raise ValueError(f"--labels names two classes {repeated!r}")

    def find(self, name: str) -> int:
        number = self._numbers.get(tidy(name))
        if number is None:
            raise ValueError(f"is none of the classes of --labels, which are {list_names(self._numbers)}")
        return number


def _parse_json(content: object) -> list[str]:
    """Take a list, Keras's imagenet_class_index.json, {"0": [id, name]}, or its class_indices, {name: 0}."""
    if isinstance(content, dict):
        is_by_name = all(type(value) is int for value in content.values())
        names = {str(number): name for name, number in content.items()} if is_by_name else content
        content = _sort_by_number(names, len(content))
    if isinstance(content, list):
        entries = [entry if isinstance(entry, list) else [entry] for entry in content]
        if all(isinstance(word, str | int) for entry in entries for word in entry):
            return [" ".join(map(str, entry)) for entry in entries]
    raise ValueError("it must hold a list of names, or map each class's number to its name")


def _parse_label_map(text: str) -> list[str]:
    """Take each item's display name, if it has one. COCO's `name` is only a number."""
    from google.protobuf import text_format  # protobuf is slow to import

    from nnlib.data.binaryproto import message_class

    try:
        items = text_format.Parse(text, message_class("LabelMap")()).item
    except text_format.ParseError as error:
        raise ValueError(f"it is not SSD's label map: {error}") from error
    return _sort_by_number({str(item.label): item.display_name or item.name for item in items}, len(items))


def _sort_by_number(names: Mapping[str, Any], count: int) -> list[Any]:
    if missing := [i for i in range(count) if str(i) not in names]:
        raise ValueError(f"its {count} classes must be numbered from 0, but none is number {missing[0]}")
    return [names[str(i)] for i in range(count)]


def _join_cells(text: str) -> list[str]:
    """Return each row of a CSV file as one line, without its quotes."""
    separator = ";" if ";" in text.lstrip().partition("\n")[0] else ","
    rows = csv.reader(io.StringIO(text), delimiter=separator)
    return [", ".join(" ".join(cell.split()) for cell in row) for row in rows]


def _parse_lines(lines: list[str]) -> list[str]:
    """Take a name from each filled line. Numbers on the lines must agree with their order, and reveal a header."""
    stripped = (line.strip().rstrip(",; ") for line in lines)
    lines = [line for line in stripped if line]
    for pattern in _NUMBER_FIRST, _NUMBER_IN_LAST_CELL:  # after a mere space, it may be the name's: "stage 0"
        rows = _match_last_lines(pattern, lines)
        if len(rows) > 1 and [int(row["number"]) for row in rows] == list(range(len(rows))):
            return [row["name"] for row in rows]
    for pattern in _NUMBER_FIRST, _NUMBER_LAST:
        numbers = [int(row["number"]) for row in _match_last_lines(pattern, lines)]
        if numbers and len(numbers) >= len(lines) - 1:
            consecutive = list(range(min(numbers), min(numbers) + len(numbers)))
            if numbers != consecutive and sorted(numbers) == consecutive:
                raise ValueError(
                    f"its lines are numbered, but not in order: {', '.join(map(str, numbers[:6]))} and so on. Sort "
                    "them by class, or if the numbers belong to the names, give those as a list in a .json file"
                )
    return lines


def _match_last_lines(pattern: re.Pattern[str], lines: list[str]) -> list[re.Match[str]]:
    """Match the lines from the first that fits. Return none if a later one does not fit."""
    matches = list(itertools.dropwhile(lambda match: not match, map(pattern.fullmatch, lines)))
    return [match for match in matches if match] if all(matches) else []
