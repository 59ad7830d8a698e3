"""Finds the one meaning of a function's bytes, although a file does not name the Python that wrote it.

Each version decodes them. Nearly all find them invalid, and those that do not must agree.
"""

import contextlib
import re
from collections import deque
from dataclasses import dataclass, field

from translator.common import limits
from translator.common.errors import TranslationError
from translator.keras.files.budget import StepBudget
from translator.keras.lambdas.bytecode.decoding import PartlyReadError, decode
from translator.keras.lambdas.bytecode.instructions import Program
from translator.keras.lambdas.bytecode.marshalled import BACKSLASH, SLASH, BytecodeError, CodeObject, Unmarshaller
from translator.keras.lambdas.bytecode.opcodes import OPCODES, Version
from translator.keras.lambdas.bytecode.source_text import one_line, source_lines

_NEW_LAYOUTS = [(2, 7), (3, 4), (3, 8), (3, 11)]
"""The versions in which the fields of a code object changed."""
_LAYOUTS = {
    first: [version for version in OPCODES if max(new for new in _NEW_LAYOUTS if new <= version) == first]
    for first in _NEW_LAYOUTS
}
_MAX_RESTORATIONS = 256
_BYTES_PER_STEP = 16
_DRIVE = re.compile("[A-Za-z]:/")


@dataclass(frozen=True)
class Reading:
    program: Program
    versions: list[Version]
    """Those in which the bytes mean this."""
    rival: Program | None = None
    """What they mean instead if they come from Windows, which nothing shows."""


def _check_size(data: bytes) -> None:
    if len(data) > limits.BYTECODE_BYTES:
        raise TranslationError(f"its function has {len(data):,} bytes, and the limit is {limits.BYTECODE_BYTES:,}")


def read_code_object(data: bytes, steps: StepBudget) -> CodeObject | None:
    """Return the names and the other fields of a function, without decoding its instructions."""
    _check_size(data)
    steps.spend(1 + len(data) // _BYTES_PER_STEP)
    for layout in _LAYOUTS:
        with contextlib.suppress(BytecodeError):
            return Unmarshaller(data, layout).read_code()
    return None


def read_function(data: bytes, steps: StepBudget) -> Reading:
    """Return what a marshalled code object means, or refuse it."""
    _check_size(data)
    plain = _Search(data, steps)
    for layout in _LAYOUTS:
        plain.try_layout(layout)
    is_intact = BACKSLASH in data or SLASH not in data or plain.filename.startswith("/")
    if is_intact:
        return plain.only_reading()

    restoring = _Search(data, steps)
    is_complete = restoring.try_restorations()
    if plain.readings and not _DRIVE.match(plain.filename):
        reading = plain.only_reading()
        # The first one differs at most in a float whose digits show that it was damaged.
        first, *rivals = [other.program for other in restoring.readings] or [reading.program]
        return Reading(first, reading.versions, next(iter(rivals), None))
    if len(restoring.readings) > 1 or (restoring.readings and not is_complete):
        texts = " or ".join(f"`{_show(reading.program)}`" for reading in restoring.readings[:2])
        raise TranslationError(
            f"its function may be {texts}. Keras on Windows saves the bytes 92 and 47 alike, so the file does not "
            "show which. Save the model on another system"
        )
    return (restoring if restoring.readings else plain).only_reading()


def _show(program: Program) -> str:
    return one_line(source_lines(program))


@dataclass
class _Search:
    """The distinct readings that were found so far, and the failures."""

    data: bytes
    steps: StepBudget
    filename: str = ""
    readings: list[Reading] = field(default_factory=list)
    partial: list[PartlyReadError] = field(default_factory=list)

    def try_layout(self, layout: Version, restored: tuple[int, ...] | None = None) -> int:
        """Decode in each version that has this layout. Return how many slashes were met that could be restored."""
        unmarshaller = Unmarshaller(self.data, layout, restored)
        try:
            code = unmarshaller.read_code()
        except BytecodeError:
            return unmarshaller.slashes
        finally:
            self.steps.spend(1 + unmarshaller.size // _BYTES_PER_STEP)
        self.filename = code.filename
        for version in _LAYOUTS[layout]:
            try:
                self._add(decode(code, version, self.steps), version)
            except PartlyReadError as error:
                self.partial.append(error)
            except BytecodeError:
                continue
        return unmarshaller.slashes

    def try_restorations(self) -> bool:
        """Try the sets of slashes that may have been backslashes, smallest first. Return whether all were tried."""
        pending: deque[tuple[Version, tuple[int, ...]]] = deque((layout, ()) for layout in _LAYOUTS)
        for _ in range(_MAX_RESTORATIONS):
            layout, restored = pending.popleft()
            slashes = min(self.try_layout(layout, restored), _MAX_RESTORATIONS)
            pending += [(layout, (*restored, later)) for later in range(max(restored, default=-1) + 1, slashes)]
            if not pending:
                return True
        return False

    def _add(self, program: Program, version: Version) -> None:
        same = next((reading for reading in self.readings if reading.program == program), None)
        if same:
            same.versions.append(version)
        else:
            self.readings.append(Reading(program, [version]))

    def only_reading(self) -> Reading:
        if len(self.readings) > 1:
            meanings = (
                f"`{_show(reading.program)}` in Python {'.'.join(map(str, reading.versions[0]))}"
                for reading in self.readings
            )
            raise TranslationError(f"its function is {' and '.join(meanings)}, and the file does not name its Python")
        if self.readings:
            return self.readings[0]
        furthest = max(
            self.partial, key=lambda error: (error.is_unread_syntax, len(error.start.instructions)), default=None
        )
        if furthest and furthest.is_unread_syntax:
            raise TranslationError(f"`{_show(furthest.start)}` has {furthest}, which is not implemented")
        if furthest and furthest.start.instructions:
            raise TranslationError(f"`{_show(furthest.start)}` cannot be read further: {furthest}")
        raise TranslationError("its function is damaged, or is not from Python 2.7 or 3.4 to 3.14")
