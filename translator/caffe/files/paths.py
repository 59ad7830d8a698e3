"""Checking the size of a Caffe model's files, and resolving the paths that they hold."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from nnlib.data import named_paths
from translator.common.errors import TranslationError


def check_size(path: Path, limit: int) -> None:
    size = path.stat().st_size
    if size > limit:
        raise TranslationError(f"it has {size:,} bytes, but the limit is {limit:,}. Check that it is the right file")


def resolve_path(name: str, referrers: Sequence[Path], fits: Callable[[Path], bool] = os.path.isfile) -> Path | None:
    """Return what the path `name` means, by default a regular file. It is written in one of the files `referrers`."""
    return named_paths.find_path(name, [file.parent for file in referrers], named_paths.list_ancestors(referrers), fits)


def is_near(path: Path, referrers: Sequence[Path]) -> bool:
    return named_paths.lies_near(path, [file.parent for file in referrers])
