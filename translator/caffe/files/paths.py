"""Checking the size of a Caffe model's files, and resolving the paths that they hold."""

import os
from collections.abc import Sequence
from pathlib import Path

from translator.common.errors import TranslationError


def check_size(path: Path, limit: int) -> None:
    size = path.stat().st_size
    if size > limit:
        raise TranslationError(f"it has {size:,} bytes, but the limit is {limit:,}. Check that it is the right file")


def resolve_path(name: str, referrers: Sequence[Path]) -> Path | None:
    """Return the regular file for the path `name`, which is written in one of the files `referrers`.

    Caffe resolves a path against the directory that it was started in, which is seldom today's. So this looks beside
    each referrer, then in the working directory, then in the referrers' parent folders.
    """
    written = Path(name.replace("\\", "/"))
    candidates = []
    for file in referrers:
        candidates += [file.parent / written, file.parent / written.name]
    candidates.append(written)
    for file in referrers:
        candidates += [folder / written for folder in file.resolve().parents]
    return next(filter(os.path.isfile, candidates), None)


def is_near(path: Path, referrers: Sequence[Path]) -> bool:
    """Whether `path` lies under the working directory or a referrer's folder, after following links.

    Nothing else may be copied into the model's folder: a stranger's file could name any file of this machine.
    """
    roots = [Path(), *(file.parent for file in referrers)]
    return any(path.resolve().is_relative_to(root.resolve()) for root in roots)
