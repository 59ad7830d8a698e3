"""Reading on other threads while the engine works."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from nnlib.common import cpu_quota

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_DECODING_THREADS = 16


def read_ahead(batches: Iterator[_Item], count: int) -> Generator[_Item, None, None]:
    """Yield the batches, while the next `count` are being read. An error is raised in the place of its batch."""

    def read_group(group: list[_Item]) -> None:
        group.extend(itertools.islice(batches, count))  # which keeps those before an error

    with ThreadPoolExecutor(1, "nnlib-reader") as reader:
        next_group: list[_Item] = []
        pending = reader.submit(read_group, next_group)
        while True:
            error = pending.exception()
            group, next_group = next_group, []
            is_last = error is not None or len(group) < count
            if not is_last:
                pending = reader.submit(read_group, next_group)
            yield from group
            if is_last:
                pending.result()
                return


def decode_each(decode: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Decode on all cores. Pillow and NumPy release the interpreter's lock for most of that."""
    with ThreadPoolExecutor(min(math.ceil(cpu_quota.available_cores()), _MOST_DECODING_THREADS)) as pool:
        return list(pool.map(decode, items))
