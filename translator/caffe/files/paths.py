"""Opening a Caffe model's files, and finding those that one of them names."""

import os
from collections.abc import Sequence
from pathlib import Path

from translator.common.errors import TranslationError


def check_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise TranslationError(f"it has {size:,} bytes, but the limit is {limit:,}. Check that it is the right file")


def find(name: str, naming: Sequence[Path]) -> Path | None:
    """Return the regular file that `name` means in the files `naming`.

    Caffe resolves a path against the directory that it was started in, which is seldom today's.
    """
    written = Path(name.replace("\\", "/"))
    places = [file.parent / part for file in naming for part in (written, written.name)] + [written]
    places += [folder / written for file in naming for folder in file.resolve().parents]
    return next(filter(os.path.isfile, places), None)


def is_near(path: Path, naming: Sequence[Path]) -> bool:
    """Whether it lies under the working directory, or under the folder of a file that names it, links followed.

    Nothing else may be copied into the model's folder: a stranger's file could name any file of this machine.
    """
    return any(path.resolve().is_relative_to(root.resolve()) for root in [Path(), *(file.parent for file in naming)])
