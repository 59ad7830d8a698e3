"""Parses the `marshal` format, as far as a function's code object uses it.

Python's own `marshal` is not safe on a stranger's bytes, and reads only the code objects of its own version.
"""

import itertools
import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from translator.common import limits
from translator.keras.lambdas.bytecode.opcodes import Version

SLASH = ord("/")
BACKSLASH = ord("\\")

_FLAG_REF = 0x80
_SINGLETONS = {"N": None, "F": False, "T": True, ".": ...}
_BITS_PER_DIGIT = 15
_MAX_DIGITS = 5
_KIND_CELL = 0x40
_KIND_FREE = 0x80


class BytecodeError(Exception):
    """The bytes are not a function of the Python in question."""


@dataclass(frozen=True)
class CodeObject:
    name: str
    filename: str
    flags: int
    positional_count: int
    keyword_only_count: int
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    """Of globals, attributes and modules."""
    variables: tuple[str, ...]
    """The parameters first. From Python 3.11 on, the cell and free variables are among them."""
    cells: tuple[str, ...]
    frees: tuple[str, ...]
    line_table: bytes


class Unmarshaller:
    """Reads one code object in the layout of `version`.

    On Windows, Keras replaced each backslash byte by a slash. If `restored` is given, then the slashes that could
    matter are counted in `slashes`, and those whose numbers it holds are read as backslashes.
    """

    def __init__(self, data: bytes, version: Version, restored: Collection[int] | None = None) -> None:
        self.slashes = 0
        self._data = data
        self._version = version
        self._restored = restored
        self._position = 0
        self._depth = 0
        self.size = 0
        """Of all that was read, with each reference counted as what it refers to."""
        self._references: list[tuple[Any, int] | None] = []
        self._interned: list[bytes] = []

    def read_code(self) -> CodeObject:
        code = self._read_object()
        if not isinstance(code, CodeObject) or self._position != len(self._data):
            raise BytecodeError("it is not one code object")
        return code

    def _take(self, count: int) -> bytes:
        if not 0 <= count <= len(self._data) - self._position:
            raise BytecodeError("it ends too early")
        self._position += count
        self._grow(count)
        return self._data[self._position - count : self._position]

    def _grow(self, size: int) -> None:
        self.size += size
        if self.size > 4 * limits.BYTECODE_BYTES:
            raise BytecodeError("it refers to its own parts too often")

    def _restores_next(self) -> bool:
        self.slashes += 1
        return self.slashes - 1 in (self._restored or ())

    def _take_restored(self, count: int) -> bytes:
        chunk = self._take(count)
        if self._restored is None:
            return chunk
        return bytes(BACKSLASH if byte == SLASH and self._restores_next() else byte for byte in chunk)

    def _read_integer(self, size: int = 4) -> int:
        return int.from_bytes(self._take_restored(size), "little", signed=size > 2)

    def _read_object(self, is_bytecode: bool = False) -> Any:
        start = self.size
        (tag,) = self._take(1)
        kind = chr(tag & ~_FLAG_REF)
        if kind in _SINGLETONS:
            return _SINGLETONS[kind]
        if kind == "r":
            value, size = self._look_up(self._references)
            self._grow(size)
            return value
        slot = len(self._references)
        if tag & _FLAG_REF:
            self._references.append(None)
        self._depth += 1
        if self._depth > limits.NESTING:
            raise BytecodeError("it nests too deeply")
        value = self._take_restored(self._read_integer()) if is_bytecode and kind == "s" else self._read_value(kind)
        self._depth -= 1
        if tag & _FLAG_REF:
            self._references[slot] = value, self.size - start
        return value

    def _look_up(self, table: list[Any]) -> Any:
        index = self._read_integer()
        if not 0 <= index < len(table) or table[index] is None:
            raise BytecodeError("it refers to a part that it lacks")
        return table[index]

    def _read_value(self, kind: str) -> Any:
        match kind:
            case "i" | "I":
                return self._read_integer(4 if kind == "i" else 8)
            case "l":
                return self._read_long()
            case "g":
                return self._read_float()
            case "s":
                return self._take(self._read_integer())
            case "t" if self._version < (3, 0):
                self._interned.append(self._take(self._read_integer()))
                return self._interned[-1]
            case "R":
                text = self._look_up(self._interned)
                self._grow(len(text))
                return text
            case "t" | "u" | "a" | "A" | "z" | "Z":
                return self._take(self._read_integer(1 if kind in "zZ" else 4)).decode(errors="replace")
            case "(" | ")":
                return self._read_items(self._read_integer(1 if kind == ")" else 4))
            case ">":
                items = self._read_items(self._read_integer())
                if all(isinstance(item, int | float | str | None) for item in items):
                    return frozenset(items)
            case ":":
                return slice(*self._read_items(3))
            case "c":
                return self._read_code()
        raise BytecodeError(f"it holds a constant of the kind {kind!r}")

    def _read_items(self, count: int) -> tuple[Any, ...]:
        """Read a tuple's items. Python 2 stores text as bytes."""
        items = (self._read_object() for _ in range(count))
        return tuple(item.decode("latin-1") if isinstance(item, bytes) else item for item in items)

    def _read_long(self) -> int:
        count = self._read_integer()
        if abs(count) > _MAX_DIGITS:
            raise BytecodeError("it holds a huge integer")
        magnitude = sum(self._read_integer(2) << _BITS_PER_DIGIT * place for place in range(abs(count)))
        return -magnitude if count < 0 else magnitude

    def _read_float(self) -> float:
        """Read a float. Of those that may have become these bytes, prefer one that has few digits, as people write."""
        chunk = self._take(8)
        options = [(SLASH, BACKSLASH) if byte == SLASH and self._restored is not None else (byte,) for byte in chunk]
        values = [struct.unpack("<d", bytes(choice))[0] for choice in itertools.product(*options)]
        self._grow(len(values) - 1)
        first, *others = [value for value in values if float(f"{value:.10g}") == value] or values
        rival = next((value for value in others if abs(value - first) > 1e-6 * abs(first)), None)
        return float(rival if rival is not None and self._restores_next() else first)

    def _read_code(self) -> CodeObject:
        version = self._version
        positional_count = self._read_integer()
        if version >= (3, 8):
            self._take(4)  # how many of those are only positional
        keyword_only_count = self._read_integer() if version >= (3, 0) else 0
        self._take(4 if version >= (3, 11) else 8)  # the sizes of the frame
        flags = self._read_integer()
        bytecode = _expect(bytes, self._read_object(is_bytecode=True))
        constants = _expect(tuple, self._read_object())
        names = self._read_names()
        variables = self._read_names()
        if version >= (3, 11):
            kinds = list(zip(variables, _expect(bytes, self._read_object()), strict=False))
            cells = tuple(name for name, kind in kinds if kind & _KIND_CELL)
            frees = tuple(name for name, kind in kinds if kind & _KIND_FREE)
        else:
            frees = self._read_names()
            cells = self._read_names()
        filename = self._read_text()
        name = self._read_text()
        if version >= (3, 11):
            self._read_text()  # the qualified name
        self._take(4)  # the first line's number
        line_table = _expect(bytes, self._read_object())
        if version >= (3, 11):
            _expect(bytes, self._read_object())  # the exception table
        return CodeObject(
            name=name,
            filename=filename,
            flags=flags,
            positional_count=positional_count,
            keyword_only_count=keyword_only_count,
            bytecode=bytecode,
            constants=constants,
            names=names,
            variables=variables,
            cells=cells,
            frees=frees,
            line_table=line_table,
        )

    def _read_names(self) -> tuple[str, ...]:
        return tuple(_expect(str, name) for name in _expect(tuple, self._read_object()))

    def _read_text(self) -> str:
        return _expect(str, self._read_items(1)[0])


def _expect(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise BytecodeError(f"it has a {type(value).__name__} in place of {kind.__name__}")
    return value
