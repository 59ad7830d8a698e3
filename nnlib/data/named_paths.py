"""The rule for a path that a file holds: where it is looked for, and whether it may be followed."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path


def list_ancestors(paths: Sequence[Path]) -> list[Path]:
    """Return the folders above each path, after following links."""
    return [parent for path in paths for parent in path.resolve().parents]


def find_path(
    name: str, folders: Sequence[Path], ancestors: Sequence[Path], fits: Callable[[Path], bool] = os.path.isfile
) -> Path | None:
    """Return what `name` means, by default a regular file. It is written in a file in one of `folders`.

    Caffe resolves a path against the directory that it was started in, which is seldom today's. So this looks in each
    of the folders, then in the working directory, then in `ancestors`.
    """
    written = Path(name.replace("\\", "/"))
    candidates = []
    for folder in folders:
        candidates += [folder / written, folder / written.name]
    candidates.append(written)
    candidates += [ancestor / written for ancestor in ancestors]
    return next(filter(fits, candidates), None)


def lies_near(path: Path, folders: Sequence[Path]) -> bool:
    """Whether `path` lies under the working directory or one of `folders`, after following links.

    Nothing else may find its way into a model's folder: a stranger's file could name any file of this machine.
    """
    real = path.resolve()
    return any(real.is_relative_to(root.resolve()) for root in (Path(), *folders))
