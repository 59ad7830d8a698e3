"""Making a long network compact: chains of layers are joined into boxes, and the boxes are cut into parts."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence

from nnlib.graph import Family
from translator.model.core import SourceLayer
from translator.report.families import family_of
from translator.report.graph_layout import assign_ranks

_MINOR = (Family.NORMALIZATION, Family.ACTIVATION, Family.SHAPE, Family.OTHER)
_LONGEST_CHAIN = 4
_RANKS_IN_A_PART = 15
"""About what a screen or a printed page holds."""
_MAX_RANKS = 40
"""A stretch that skip connections span, such as a U-Net, is left whole up to this length."""


def group_into_chains(layers: Sequence[SourceLayer], outputs: Collection[SourceLayer]) -> list[list[SourceLayer]]:
    """Join layers into chains. Only a chain's first layer reads from outside it, and only its last is read outside."""
    readers = Counter([*outputs, *(source for layer in layers for source in layer.reads)])
    chains: list[list[SourceLayer]] = []
    ending_in: dict[SourceLayer, list[SourceLayer]] = {}
    for layer in layers:
        chain = ending_in[layer.reads[0]] if len(layer.reads) == 1 and readers[layer.reads[0]] == 1 else []
        if not chain or not _can_extend(chain, layer):
            chain = []
            chains.append(chain)
        chain.append(layer)
        ending_in[layer] = chain
    return chains


def main_layer_of(chain: Sequence[SourceLayer]) -> SourceLayer:
    return next((layer for layer in chain if family_of(layer) not in _MINOR), chain[0])


def _can_extend(chain: Sequence[SourceLayer], layer: SourceLayer) -> bool:
    """Whether `layer` may join the end of `chain`.

    A chain has one main layer, and its minor ones of each family side by side. Padding belongs to what follows it.
    """
    families = list(map(family_of, chain))
    family = family_of(layer)
    if families[0] is Family.INPUT or len(chain) == _LONGEST_CHAIN:
        return False
    if family is Family.SHAPE or family not in _MINOR:
        return all(earlier in _MINOR for earlier in families)
    return family is families[-1] or family not in families


def split_into_parts(reads: Sequence[Sequence[int]]) -> list[int]:
    """Return each block's part. Parts are about equally long, and end where the fewest results pass on."""
    ranks = assign_ranks(reads)
    length = max(ranks) + 1
    last_reads = ranks.copy()
    for rank, sources in zip(ranks, reads, strict=True):
        for source in sources:
            last_reads[source] = max(last_reads[source], rank)
    change = Counter(ranks)
    change.subtract(last_reads)
    live_results = [0, *itertools.accumulate(change[rank] for rank in range(length))]  # into each rank

    starts = [0]
    while length - starts[-1] > _RANKS_IN_A_PART + 3:
        remaining = length - starts[-1]
        part_length = remaining / math.ceil(remaining / _RANKS_IN_A_PART)
        ideal_start = starts[-1] + part_length
        min_length = math.ceil(part_length / 2)
        candidates = range(starts[-1] + min_length, min(starts[-1] + _MAX_RANKS, length - min_length))
        narrow = [rank for rank in candidates if live_results[rank] <= 1]
        if not narrow and remaining <= _MAX_RANKS:
            break
        costs = {rank: abs(rank - ideal_start) + min_length * live_results[rank] for rank in narrow or candidates}
        starts.append(min(costs, key=costs.__getitem__))
    return [bisect.bisect(starts, rank) - 1 for rank in ranks]
