"""The exception that a translation raises, and helpers that word the common refusals."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from nnlib.common import printable
from nnlib.storage import FileKind, kind_of


class TranslationError(Exception):
    """The model cannot be translated faithfully. The message names the cause and the way out."""


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Prefix any refusal raised inside with the file or layer that it concerns."""
    try:
        yield
    except TranslationError as error:
        raise TranslationError(f"{subject}: {error}") from error.__cause__


def refuse_other_kinds(path: Path, wanted: str, *expected: FileKind) -> None:
    """Refuse a file of a known kind that is not `expected`, saying what it is. `wanted` names what the reader reads."""
    kind = kind_of(path)
    if kind and kind not in expected:
        raise TranslationError(f"this is {kind.explain_mismatch(wanted)}")


@contextlib.contextmanager
def naming_other_kinds(path: Path, wanted: str, *expected: FileKind) -> Iterator[None]:
    """Replace a refusal raised inside by that of `refuse_other_kinds`, if the file is of another kind."""
    try:
        yield
    except TranslationError:
        refuse_other_kinds(path, wanted, *expected)
        raise


def first_bytes(path: Path) -> bytes:
    """Return enough of a file to tell its kind, refusing one that is missing, unreadable or empty."""
    try:
        if not (path.is_file() or path.is_dir()) and path.exists():
            raise TranslationError("this is a pipe or a device, which might never end. Give a regular file")
        start = b""
        if path.stat().st_size or path.is_dir():  # the kernel's files state no size, and some never end
            with path.open("rb") as file:
                start = file.read(4096)
    except OSError as error:
        raise TranslationError(f"cannot open it: {error.strerror}. Check the path") from error
    if not start:
        raise TranslationError("the file is empty. Copy or download it again")
    if start.startswith(b"version https://git-lfs"):
        raise TranslationError("this is a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`")
    return start


def refuse_layers(problems: Sequence[tuple[str, str]], advice: str = "", first_way_out: str = "") -> None:
    """Refuse, if there are any, all (layer, reason) pairs in one message."""
    if not problems:
        return
    layers_by_reason: dict[str, list[str]] = {}
    for layer, reason in problems:
        layers_by_reason.setdefault(reason, []).append(repr(layer))
    lines = [f"  {', '.join(layers)}: {printable(reason)}" for reason, layers in layers_by_reason.items()]
    noun = "layers" if len(problems) > 1 else "layer"
    heading = f"{len(problems)} {noun} cannot be translated:"
    start = f"{first_way_out}\nOr replace" if first_way_out else "Replace"
    way_out = f"{start} or remove them in the source, or use --outputs to cut the network before them."
    raise TranslationError("\n".join([heading, *lines, way_out, advice]).rstrip())
