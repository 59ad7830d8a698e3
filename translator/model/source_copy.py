"""What writing a folder's weights back needs of each framework."""

from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Protocol

from nnlib.common import Array
from nnlib.graph import Param
from translator.model.core import Model


class SourceCopy(Protocol):
    """A copy of a source file that is being prepared in memory."""

    model: Model
    """What the source computes."""
    notes: list[str]
    warnings: list[str]

    def resize(self, factors: Mapping[Param, Fraction]) -> None:
        """Make room for kernels of other shapes, whose numbers of outputs change by these factors, and renew `model`.

        Raise TranslationError if the file cannot hold them.
        """

    def assign(self, param: Param, value: Array) -> str | None:
        """Give one of the model's parameters another value of its shape, or return why the file cannot hold that."""

    def write(self, file: Path) -> list[Path]:
        """Write the copy, and return the further files that it has beside it."""

    def read_copy(self, file: Path) -> Model:
        """Read what `write` has written, as a translation would."""
