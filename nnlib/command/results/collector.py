"""Joining the outputs of all pieces of a prediction, to print them or to save them as .npz."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nnlib.command.results import printing
from nnlib.common.arrays import Array
from nnlib.data import numpy_files
from nnlib.data.input_files import Inputs


class Archive:
    """A single piece stays in memory; several go to files in `scratch`. Without a `destination`, they are printed."""

    def __init__(self, inputs: Inputs, scratch: Path, destination: Path | None) -> None:
        self._source, self._scratch, self._destination = inputs.named_by, scratch, destination
        self._whole: Mapping[str, Array] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def add(self, rows: range, results: Mapping[str, Array]) -> None:
        if len(rows) == self._source.count:
            self._whole = results
            return
        for position, (name, y) in enumerate(results.items()):
            if self._shapes.setdefault(name, y.shape[1:]) != y.shape[1:]:
                raise ValueError(
                    f"output {name!r} is {y.shape[1:]} for {self._source.sample(rows.start)}, and {self._shapes[name]} "
                    "before. One array cannot hold both: run them one by one, or give images one size with --resize"
                )
            with (self._scratch / str(position)).open("ab") as file:
                file.write(np.ascontiguousarray(y, "float32").data)

    def finish(self) -> str:
        arrays = dict(self._whole) or {
            name: np.memmap(self._scratch / str(position), "float32", "r").reshape(-1, *shape)
            for position, (name, shape) in enumerate(self._shapes.items())
        }
        if not self._destination:
            return printing.values(arrays)
        if any(path.is_dir() for path in self._source.paths):  # the command line does not show their order
            key = "files"
            while key in arrays:
                key += "_"
            arrays[key] = np.array([str(self._source.sample(row)) for row in range(self._source.count)])
        numpy_files.write(self._scratch / "whole", arrays)
        self._destination.parent.mkdir(parents=True, exist_ok=True)
        (self._scratch / "whole").replace(self._destination)
        return f"Wrote {', '.join(f'{name!r} {y.shape}' for name, y in arrays.items())} to {self._destination}"
