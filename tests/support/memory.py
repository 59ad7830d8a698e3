"""Bounding what a piece of code allocates."""

import contextlib
import itertools
import sys
import tracemalloc


def _rebuild_the_table_of_interned_strings():
    """Python does this at a moment set by all earlier tests, and with Keras loaded it takes 8 MB."""
    for start in itertools.count(step=1000):
        tracemalloc.clear_traces()
        for number in range(start, start + 1000):
            sys.intern(hex(number))
        if tracemalloc.get_traced_memory()[1] > 2**18:
            return


@contextlib.contextmanager
def allocating_less_than(limit):
    tracemalloc.start()
    try:
        _rebuild_the_table_of_interned_strings()
        tracemalloc.clear_traces()
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < limit, f"{peak:,} bytes were allocated at once"


def call_allocating_less_than(limit, function):
    """Return the result of a function that can be repeated. Only a second try pays for rebuilding the table."""
    tracemalloc.start()
    try:
        result = function()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    if peak < limit:
        return result
    with allocating_less_than(limit):
        return function()
