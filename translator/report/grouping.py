"""Making a long network compact: chains of layers are joined into boxes, and the boxes are cut into parts."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence

from nnlib.graph import Family
from translator.model.core import SourceLayer
from translator.report.families import family_of
from translator.report.graph_layout import ranks_of

_MINOR = (Family.NORMALIZATION, Family.ACTIVATION, Family.SHAPE, Family.OTHER)
_LONGEST_CHAIN = 4
_RANKS_IN_A_PART = 15
"""About what a screen or a printed page holds."""
_MOST_RANKS = 40
"""A stretch that skip connections span, such as a U-Net, is left whole up to this length."""


def chains(layers: Sequence[SourceLayer], outputs: Collection[SourceLayer]) -> list[list[SourceLayer]]:
    """Only a chain's first layer reads from outside it, and only its last is read from outside."""
    readers = Counter([*outputs, *(source for layer in layers for source in layer.reads)])
    found: list[list[SourceLayer]] = []
    ending_in: dict[SourceLayer, list[SourceLayer]] = {}
    for layer in layers:
        chain = ending_in[layer.reads[0]] if len(layer.reads) == 1 and readers[layer.reads[0]] == 1 else []
        if not chain or not _continues(chain, layer):
            found.append(chain := [])
        chain.append(layer)
        ending_in[layer] = chain
    return found


def main_layer(chain: Sequence[SourceLayer]) -> SourceLayer:
    return next((layer for layer in chain if family_of(layer) not in _MINOR), chain[0])


def _continues(chain: Sequence[SourceLayer], layer: SourceLayer) -> bool:
    """A chain has one main layer, and the others of each family side by side. Padding belongs to what follows it."""
    families, family = list(map(family_of, chain)), family_of(layer)
    if families[0] is Family.INPUT or len(chain) == _LONGEST_CHAIN:
        return False
    if family is Family.SHAPE or family not in _MINOR:
        return all(earlier in _MINOR for earlier in families)
    return family is families[-1] or family not in families


def parts(reads: Sequence[Sequence[int]]) -> list[int]:
    """Return each block's part. Parts are about equally long, and end where the fewest results pass on."""
    ranks = ranks_of(reads)
    length, ends = max(ranks) + 1, ranks.copy()
    for rank, sources in zip(ranks, reads, strict=True):
        for source in sources:
            ends[source] = max(ends[source], rank)
    change = Counter(ranks)
    change.subtract(ends)
    passing = [0, *itertools.accumulate(change[rank] for rank in range(length))]  # into each rank

    starts = [0]
    while (left := length - starts[-1]) > _RANKS_IN_A_PART + 3:
        share = left / math.ceil(left / _RANKS_IN_A_PART)
        aim, least = starts[-1] + share, math.ceil(share / 2)
        near = range(starts[-1] + least, min(starts[-1] + _MOST_RANKS, length - least))
        narrow = [rank for rank in near if passing[rank] <= 1]
        if not narrow and left <= _MOST_RANKS:
            break
        starts.append(min((abs(rank - aim) + least * passing[rank], rank) for rank in narrow or near)[1])
    return [bisect.bisect(starts, rank) - 1 for rank in ranks]
