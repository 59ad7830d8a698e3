"""Reading on other threads while the engine works."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from nnlib.common import cpu_quota

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_DECODING_THREADS = 16


def read_ahead(batches: Iterator[_Item]) -> Generator[_Item, None, None]:
    """Yield the batches, each while the next is being read. An error is raised in the place of its batch."""
    with ThreadPoolExecutor(1, "nnlib-reader") as reader:
        pending = reader.submit(next, batches, None)
        while (batch := pending.result()) is not None:
            pending = reader.submit(next, batches, None)
            yield batch


def decode_each(decode: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Decode on all cores. Pillow and NumPy release the interpreter's lock for most of that."""
    with ThreadPoolExecutor(min(math.ceil(cpu_quota.available_cores()), _MOST_DECODING_THREADS)) as pool:
        return list(pool.map(decode, items))
