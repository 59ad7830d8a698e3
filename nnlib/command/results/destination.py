"""What the option -o of `predict` asks for."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import click

from nnlib.data import parquet_paths

_KINDS = {".npz": ".npz", ".csv": ".csv", ".png": ".png"} | dict.fromkeys(parquet_paths.SUFFIXES, ".parquet")


@dataclass(frozen=True)
class Destination:
    """Without a path, the outputs are printed."""

    path: Path | None = None
    kind: str | None = None
    """One of ".npz", ".csv", ".parquet", ".png" and "folder"."""

    @classmethod
    def parse(cls, output: str | None) -> Self:
        if output is None:
            return cls()
        path = Path(output)
        kind = _KINDS.get(path.suffix.lower())
        looks_like_folder = path.is_dir() or output.endswith(("/", os.sep)) or not path.suffix
        if kind == ".parquet" and looks_like_folder:
            raise click.BadParameter(f"{output!r} is a folder, but Parquet is written as one file", param_hint="-o")
        if output and looks_like_folder and not path.is_file():
            return cls(path, "folder")
        if kind is None:
            raise click.BadParameter(
                f"{output!r} must end in .npz, .csv, .parquet or .png, or be a folder, as in out/", param_hint="-o"
            )
        return cls(path, kind)

    @property
    def is_pictures(self) -> bool:
        return self.kind in (".png", "folder")

    @property
    def is_table(self) -> bool:
        return self.kind in (".csv", ".parquet")

    def check_holds(self, samples: int) -> None:
        if self.kind == ".png" and samples > 1:
            raise ValueError(f"{self.path} holds one picture, not {samples:,}. Give -o a folder")


def move_into_place(whole: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    whole.replace(destination)
