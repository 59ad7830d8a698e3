"""Random numbers that follow from a seed alone, by the counter-based generator Philox 4x32-10 (Salmon et al., 2011)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, float_type, namespace
from nnlib.layers import noise

__all__ = ["stateless_uniform"]

_WORD = 2**32
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SEEDING_KEY = (0x3EC8F720, 0x02461E29)
"""Under this key TensorFlow scrambles a seed into the key and the upper half of the counter."""
FRACTIONS = 2**23


def list_round_keys(key: Sequence[int]) -> list[list[int]]:
    return [
        [(word + step * increment) % _WORD for word, increment in zip(key, _KEY_STEPS, strict=True)]
        for step in range(10)
    ]


def _philox(counter: Sequence[Any], key: Sequence[int]) -> list[Any]:
    """Scramble four words of 32 bits, each an int or an array of uint64."""
    a, b, c, d = counter
    for key_0, key_1 in list_round_keys(key):
        high_0, low_0 = divmod(a * MULTIPLIERS[0], _WORD)
        high_1, low_1 = divmod(c * MULTIPLIERS[1], _WORD)
        a, b, c, d = high_1 ^ b ^ key_0, low_1, high_0 ^ d ^ key_1, low_0
    return [a, b, c, d]


def scramble_seeds(seeds: Sequence[int]) -> tuple[list[int], list[int]]:
    """Return the key and the upper half of the counter that two seeds stand for."""
    first, second = map(int, seeds)
    words = _philox([word % _WORD for word in (first, first >> 32, second, second >> 32)], _SEEDING_KEY)
    return words[:2], words[2:]


def first_draws(seeds: Sequence[int], count: int) -> Array:
    """Return the start of the sequence that two seeds stand for."""
    key, upper = scramble_seeds(seeds)
    blocks = np.arange(-(-count // 4), dtype="uint64")
    bits = np.stack(_philox([blocks, 0, *upper], key), axis=1).ravel()[:count]
    return (bits % FRACTIONS) / FRACTIONS


def stateless_uniform(like: Array, *, seeds: Sequence[int], count: int = 1) -> Array:
    """Draw `count` numbers from 0 to 1 for each sample of `like`, and the same ones in every call: (N, count).

    They are those of tf.random.stateless_uniform for the two `seeds`. A sample's draws follow from its place in `like`.
    """
    noise.draws += 1  # equal samples get different results
    return namespace(like).asarray(first_draws(seeds, len(like) * count).reshape(len(like), count), float_type(like))
