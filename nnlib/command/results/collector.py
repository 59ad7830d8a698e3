"""Joining the outputs of all pieces of a prediction, to print them or to save them as .npz."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnlib.command.results import printing
from nnlib.command.results.destination import move_into_place
from nnlib.common.arrays import Array
from nnlib.common.dtypes import is_text
from nnlib.data import numpy_files
from nnlib.data.detections import Joiner
from nnlib.data.input_files import OpenInputs


class OutputCollector:
    """Joins the pieces' outputs, and writes them to `destination`, or without one prints them.

    A single piece stays in memory. Several are appended to a file for each output, in `scratch`. The outputs that
    have `joiners`, a detector's, stay in memory, as does text.
    """

    def __init__(
        self, inputs: OpenInputs, scratch: Path, destination: Path | None, joiners: Mapping[str, Joiner] | None = None
    ) -> None:
        self._source = inputs.primary
        self._scratch = scratch
        self._destination = destination
        self._only_piece: Mapping[str, Array] = {}
        self._joiners = joiners or {}
        self._parts: dict[str, list[tuple[int, Array]]] = {name: [] for name in self._joiners}
        self._texts: dict[str, list[Array]] = {}
        self._layouts: dict[str, tuple[tuple[int, ...], np.dtype[Any]]] = {}
        """For each output's file, the shape and type of a sample."""

    def add(self, rows: range, results: Mapping[str, Array]) -> None:
        if len(rows) == self._source.count:
            self._only_piece = results
            return
        for name, parts in self._parts.items():
            parts.append((rows.start, results[name]))
        per_sample = {name: y for name, y in results.items() if name not in self._parts}
        for position, (name, y) in enumerate(per_sample.items()):
            shape, dtype = self._layouts.setdefault(name, (y.shape[1:], y.dtype))
            if y.shape[1:] != shape:
                raise ValueError(
                    f"output {name!r} is {y.shape[1:]} for {self._source.locate_sample(rows.start)}, and {shape} "
                    "before. One array cannot hold both: run them one by one, or give images one size with --resize"
                )
            if is_text(y):
                self._texts.setdefault(name, []).append(y)
                continue
            with (self._scratch / str(position)).open("ab") as file:
                file.write(np.ascontiguousarray(y, dtype).data)

    def finish(self) -> str:
        arrays = dict(self._only_piece)
        arrays |= {name: self._joiners[name](parts) for name, parts in self._parts.items() if parts}
        for position, (name, (shape, dtype)) in enumerate(self._layouts.items()):
            if name in self._texts:
                arrays[name] = np.concatenate(self._texts[name])
            else:
                arrays[name] = np.memmap(self._scratch / str(position), dtype, "r").reshape(-1, *shape)
        if not self._destination:
            return printing.format_arrays(arrays)
        if self._source.images and any(
            path.is_dir() for path in self._source.paths
        ):  # the command line does not show their order
            key = "files"
            while key in arrays:
                key += "_"
            arrays[key] = np.array([str(self._source.locate_sample(row)) for row in range(self._source.count)])
        partial = self._scratch / "whole"
        numpy_files.write(partial, arrays)
        move_into_place(partial, self._destination)
        shapes = ", ".join(f"{name!r} {y.shape}" for name, y in arrays.items())
        return f"Wrote {shapes} to {self._destination}"
