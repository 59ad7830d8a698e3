"""The geometry of the picture, on seeded random graphs."""

import itertools
import random

import pytest

from translator.report.graph_layout import DrawnBlock, lay_out
from translator.report.grouping import split_into_parts


def random_blocks(seed):
    rng = random.Random(seed)
    span = rng.choice([2, 4, 40])
    inputs = rng.choice([0, 0.2])
    blocks = []
    for i in range(rng.randint(1, 40)):
        earlier = range(max(i - span, 0), i)
        reads = [] if rng.random() < inputs else rng.sample(earlier, min(i, span, rng.choice([1, 1, 1, 2, 3])))
        blocks.append(DrawnBlock(rng.randint(60, 300), rng.choice([18, 36, 48]), reads))
    return blocks


def residual(count):
    """Blocks of two steps and a sum."""
    return [[], *(reads for i in range(0, 3 * count, 3) for reads in ([i], [i + 1], [i, i + 2]))]


def nested(depth):
    """A U-Net."""
    return [[], *([i] for i in range(depth + 1)), *([depth + 1 + i, depth - 1 - i] for i in range(depth))]


def branching(count):
    """Inception's modules, of four branches."""
    module = [[0], [0], [2], [0], [4], [5], [0], [7], [1, 3, 6, 8]]
    return [[], *([9 * i + source for source in reads] for i in range(count) for reads in module)]


def lay_out_equal_blocks(reads):
    return lay_out([DrawnBlock(100, 30, sources) for sources in reads])


def overlap(a, b):
    """Of two rectangles, each by its corners. Touching is none."""
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def segments_of(layout):
    return [(pair, a, b) for pair, points in layout.edges.items() for a, b in itertools.pairwise(points)]


def test_blocks_stay_apart_and_edges_clear_of_them():
    for seed in range(150):
        blocks = random_blocks(seed)
        layout = lay_out(blocks)
        corners = [(p.left, p.top, p.left + p.width, p.top + p.height) for p in layout.places]
        for block, place, (_, _, right, bottom) in zip(blocks, layout.places, corners, strict=True):
            assert place.width >= block.width
            assert place.height == block.height
            assert 0 <= place.left < right <= layout.width
            assert 0 <= place.top < bottom <= layout.height
        assert not any(itertools.starmap(overlap, itertools.combinations(corners, 2))), seed

        assert set(layout.edges) == {(source, i) for i, block in enumerate(blocks) for source in block.reads}
        for (source, reader), (start, *_, end) in layout.edges.items():
            assert corners[source][0] < start[0] < corners[source][2]
            assert corners[reader][0] < end[0] < corners[reader][2]
            assert (start[1], end[1]) == (corners[source][3], corners[reader][1])
        # A curve lies within the rectangle between its ends.
        for _, (x, y), (to_x, to_y) in segments_of(layout):
            assert y < to_y
            assert 0 < x < layout.width
            assert not any(overlap((min(x, to_x) - 3, y, max(x, to_x) + 3, to_y), box) for box in corners), seed


def test_only_edges_of_one_source_run_along_each_other():
    for seed in range(150):
        straight = sorted((a, b, pair[0]) for pair, a, b in segments_of(lay_out(random_blocks(seed))) if a[0] == b[0])
        for (_, end, source), (start, _, other) in itertools.pairwise(straight):
            assert source == other or start[0] != end[0] or start[1] >= end[1], seed


@pytest.mark.parametrize("reads", [residual(4), nested(5), branching(3)], ids=["residual", "nested", "branching"])
def test_usual_networks_have_no_crossings(reads):
    def x_at(points, y):
        (a, b), *_ = ((a, b) for a, b in itertools.pairwise(points) if a[1] <= y <= b[1])
        return a[0] + (b[0] - a[0]) * (y - a[1]) / (b[1] - a[1])

    for one, other in itertools.combinations(lay_out_equal_blocks(reads).edges.values(), 2):
        shared = [y for _, y in one + other if max(one[0][1], other[0][1]) <= y <= min(one[-1][1], other[-1][1])]
        distances = [x_at(one, y) - x_at(other, y) for y in shared]
        assert not min(distances, default=0) < 0 < max(distances, default=0)


def test_the_trunk_is_straight_and_a_late_input_stands_above_its_reader():
    *trunk, late, end = lay_out_equal_blocks([*residual(4), [], [13, 12]]).places
    assert {place.left for place in trunk} == {end.left}
    assert late.top == trunk[-1].top


def test_parts_end_between_residual_blocks():
    reads = residual(30)
    numbers = split_into_parts(reads)
    cut = {source for i, sources in enumerate(reads) for source in sources if numbers[source] != numbers[i]}
    assert len(cut) == max(numbers) > 3
    assert all(source % 3 == 0 for source in cut)


def test_a_u_net_stays_whole_unless_it_is_very_long():
    assert set(split_into_parts(nested(15))) == {0}
    assert set(split_into_parts([[], *([i] for i in range(25)), [0, 25]])) == {0}
    numbers = split_into_parts(nested(2500))
    assert max(len(list(part)) for _, part in itertools.groupby(numbers)) <= 40
