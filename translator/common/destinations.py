"""Where an export may write."""

from collections.abc import Sequence
from pathlib import Path

from nnlib.storage import folder
from translator.common.errors import TranslationError


def check_writable(path: Path, force: bool, home: Path | None = None, sources: Sequence[Path] = ()) -> None:
    """Refuse to replace a part of `sources` or of the model in the folder `home`, or without `force` any file."""
    for source in filter(Path.exists, sources):
        if path.resolve().is_relative_to(source.resolve()) or (path.exists() and path.samefile(source)):
            raise TranslationError(
                f"{path} is the source or a part of it, which is never replaced. Choose another name"
            )
    if home:
        folder.check_paths_unused(home.resolve(), [path])
    if path.is_dir():
        raise TranslationError(f"{path} is a folder. Choose another name")
    if (path.exists() or path.is_symlink()) and not force:
        raise TranslationError(f"{path} exists. Pass --force to replace it")
