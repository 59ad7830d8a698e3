"""Reading .npy and .npz files without trusting them, and writing .npz."""

import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from nnlib.common.arrays import Array

# What zipfile and NumPy's parser of headers let through. A RuntimeError is a password or an unknown compression.
_DAMAGE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError),
    *(tokenize.TokenError, SyntaxError, TypeError, LookupError),
)


def read(file: Path, name: str, or_the_only_one: bool, aliases: Sequence[str] = (), is_text: bool = False) -> Array:
    """Map a .npy file into memory, or read the array of a .npz file that has `name` or one of its `aliases`."""
    try:
        with file.open("rb") as stream:
            if stream.peek(2).startswith(b"PK"):
                return _read_member(zipfile.ZipFile(stream), [name, *aliases], or_the_only_one, is_text)
            _check_header(stream, file.stat().st_size, is_text)
        return np.load(file, mmap_mode="r", allow_pickle=False)
    except _DAMAGE_ERRORS as error:
        raise ValueError(f"it is damaged ({error})") from error


def member_names(file: Path) -> list[str]:
    """Return the names of the arrays in a .npz file."""
    try:
        with zipfile.ZipFile(file) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except _DAMAGE_ERRORS as error:
        raise ValueError(f"it is damaged, or not what np.savez writes ({error})") from error


def _read_member(archive: zipfile.ZipFile, names: Sequence[str], or_the_only_one: bool, is_text: bool) -> Array:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    name = next(filter(members.__contains__, names), names[0])
    takes_any_name = or_the_only_one and len(members) == 1
    if name not in members and not takes_any_name:
        raise ValueError(f"it holds {list(members)[:20]}, and no array named {name!r}")
    member = members.get(name) or archive.infolist()[0]
    with archive.open(member) as stream:
        _check_header(stream, member.file_size, is_text)
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _check_header(stream: IO[bytes], size: int, is_text: bool) -> None:
    """Check a .npy header first: NumPy allocates whatever one declares, and takes any other file for a pickle."""
    if stream.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        raise ValueError("it is not what np.save or np.savez writes")
    stream.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        advice = "Save x.astype(str)" if is_text else "Save plain numbers"
        raise ValueError(f"it holds pickled objects, which are never read: that could run code. {advice}")
    if dtype.kind not in ("SU" if is_text else "biuf") or not dtype.itemsize:
        raise ValueError(f"it holds {dtype}, not {'text' if is_text else 'real numbers'}")
    if min(shape, default=1) < 1:
        raise ValueError(f"it is empty: its shape is {shape}")
    if math.prod(shape) * dtype.itemsize > size - stream.tell():
        raise ValueError(f"it is truncated or damaged: it declares the shape {shape}, but has {size:,} bytes")


def write(file: Path, arrays: Mapping[str, Array]) -> None:
    """Write a .npz file."""
    # np.savez takes the names as keywords, so it would mistake an array named "file" or "allow_pickle".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype.hasobject else array, allow_pickle=False)
