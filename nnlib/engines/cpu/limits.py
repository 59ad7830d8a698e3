"""Sizes that the kernels and their callers must agree on."""

MAX_VECTOR_WIDTH = 32
"""A multiple of the values in a kernel's vector, on every target."""

CACHE_LINE = 16
"""The values in a cache line."""

MAX_TASK_ROWS = 512
"""The rows of a product that one task takes, or the tiles of a Winograd convolution."""

MAX_RESPONSE_WIDTH = 2048
"""The channels and the window of a response normalisation, together."""

WINOGRAD_POINTS = 0.625, 1.5
"""With their negatives, zero and infinity. These round about half as badly as the usual 1 and 2."""

# The kinds of recurrent cell, as in `nnlib.layers.plain_cells`.
SIMPLE, LSTM, GRU_RESET_AFTER, GRU_RESET_BEFORE = range(4)

# A kernel states the kinds of its arguments as the digits of a number in base 4.
INT_ARGUMENT, FLOAT_ARGUMENT, ARRAY_ARGUMENT = 1, 2, 3
MAX_ARGUMENTS = 31

MAX_BASES = 256
"""The arrays that a tape of launches reads and writes."""

# The words that threads share, eight to a cache line: the pool's, then a slot for each thread.
BUSY, JOBS, NONE, THREADS, SPINS = 0, 1, 2, 3, 4
OPEN, ENTRY, ARGUMENTS = 8, 9, 10
INSIDE = 16
SLOTS, SLOT_SIZE = 32, 16
NEXT, STOP, ASLEEP, LOCK = 0, 1, 8, 9
