"""Many paths in little memory."""

import array
import os
from collections.abc import Iterator
from pathlib import Path


class PathList:
    """Paths within one folder, whose bytes lie end to end. As Python's strings they would take thrice the memory."""

    def __init__(self, folder: Path) -> None:
        self._prefix = "" if folder == Path() else str(folder)
        self._bytes = bytearray()
        self._ends = array.array("q", [0])

    def append(self, path: str) -> None:
        self._bytes += os.fsencode(path.removeprefix(self._prefix))
        self._ends.append(len(self._bytes))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> str:
        return self._prefix + os.fsdecode(bytes(self._bytes[self._ends[index] : self._ends[index + 1]]))

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))
