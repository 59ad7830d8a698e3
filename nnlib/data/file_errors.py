"""Naming the file that an error is about."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def name_file_in_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror or error}") from error
    except (ValueError, MemoryError) as error:
        raise ValueError(f"{file}: {str(error) or 'it does not fit in memory'}") from error
