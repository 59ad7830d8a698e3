"""Showing a run on the terminal, and keeping its history in a file."""

import csv
import io
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from nnlib.common.escaping import printable
from nnlib.common.progress import Bar
from nnlib.storage.folder import write_whole


def describe(measures: Mapping[str, float]) -> str:
    return "  ".join(f"{printable(name)} {value:.4g}" for name, value in measures.items())


class Report:
    """A line for each epoch if `verbose`, and on a terminal a bar while it runs. All go to stderr."""

    def __init__(self, verbose: bool | None, history_file: Path | None) -> None:
        self._verbose = sys.stderr.isatty() if verbose is None else verbose
        self._file = history_file
        self._bar = Bar()

    def step(self, label: str, position: int, steps: int, measures: Mapping[str, float]) -> None:
        if self._verbose:
            self._bar.show(label, position, steps, describe({"loss": measures["loss"]}))

    def close(self) -> None:
        self._bar.close()
        self._bar = Bar()

    def epoch(self, label: str, measures: Mapping[str, float]) -> None:
        self.close()
        if self._verbose:
            print(f"{label}  {describe(measures)}", file=sys.stderr, flush=True)

    def keep(self, history: Sequence[Mapping[str, float]]) -> None:
        if self._file and history:
            text = io.StringIO()
            table = csv.DictWriter(text, ["epoch", *history[0]], lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
            table.writeheader()
            table.writerows({"epoch": epoch, **measures} for epoch, measures in enumerate(history, 1))
            write_whole(self._file, text.getvalue().encode())
