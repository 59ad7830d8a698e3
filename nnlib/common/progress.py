"""A progress bar on stderr, which only a terminal gets."""

import sys
from typing import Any


class Bar:
    """A transient progress bar. Close it before printing; showing it again keeps its estimate of the time."""

    def __init__(self) -> None:
        self._progress: Any = None

    def show(self, label: str, done: int, total: int | None, detail: str = "") -> None:
        if not sys.stderr.isatty():
            return
        if self._progress is None:
            self._progress = _make_progress()
            self._progress.add_task(label, total=total, completed=done, detail=detail)
        self._progress.update(self._progress.task_ids[0], completed=done, detail=detail)
        self._progress.start()

    def close(self) -> None:
        if self._progress is not None and self._progress.live.is_started:
            self._progress.stop()


def _make_progress() -> Any:
    from rich import progress  # slow to import
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(24),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,  # or results would go to stderr, and miss their pipe
        speed_estimate_period=3600,  # one run of SystemDS may take minutes
    )
