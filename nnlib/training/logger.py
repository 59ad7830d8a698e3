"""Logs a training run's progress to the terminal, and its history to a CSV file and a plot."""

import csv
import io
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from nnlib.common.escaping import disarm_formula, printable
from nnlib.common.progress import Bar
from nnlib.data.sources import StrPath
from nnlib.storage.folder import write_atomically
from nnlib.training.plot import render_history


def format_metrics(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{printable(name)} {value:.4g}" for name, value in metrics.items())


class ProgressLogger:
    """Prints to stderr a line for each epoch if `verbose`, and on a terminal a progress bar while the epoch runs."""

    def __init__(
        self,
        verbose: bool | None,
        history_file: StrPath | None = None,
        plot_file: StrPath | None = None,
        title: str = "",
    ) -> None:
        self._verbose = sys.stderr.isatty() if verbose is None else verbose
        self._history_file = Path(history_file) if history_file else None
        self._plot_file = Path(plot_file) if plot_file else None
        self._title = title
        self._bar = Bar()

    def log_note(self, note: str) -> None:
        if self._verbose:
            print(printable(note), file=sys.stderr, flush=True)

    def log_step(self, label: str, position: int, steps: int | None, loss: float) -> None:
        if self._verbose:
            self._bar.show(label, position, steps, format_metrics({"loss": loss}))

    def close(self) -> None:
        self._bar.close()
        self._bar = Bar()

    def log_epoch(self, label: str, metrics: Mapping[str, float]) -> None:
        self.close()
        if self._verbose:
            print(f"{label}  {format_metrics(metrics)}", file=sys.stderr, flush=True)

    def write_history(self, unit: str, positions: Sequence[int], history: Sequence[Mapping[str, float]]) -> None:
        """`positions` says in `unit` when each entry was made."""
        if self._plot_file and history:
            write_atomically(self._plot_file, render_history(self._title, unit, positions, history).encode())
        if not (self._history_file and history):
            return
        text = io.StringIO()
        writer = csv.DictWriter(text, [unit, *history[0]], lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow({name: disarm_formula(name) for name in writer.fieldnames})
        writer.writerows({unit: position, **metrics} for position, metrics in zip(positions, history, strict=True))
        write_atomically(self._history_file, text.getvalue().encode())
