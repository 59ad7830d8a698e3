"""The graph as boxes of text, measured and placed. The type is monospaced, so that its width is known here."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size

from nnlib.common import printable
from nnlib.graph import Tensor
from translator.model.core import Model, SourceLayer
from translator.report import grouping
from translator.report.families import by
from translator.report.graph_layout import Block, Layout, Point, lay_out
from translator.report.layer_entries import Row

_LETTER, _SMALL_LETTER, _PADDING = 6.7, 6.1, 5
_LINE, _ERROR_LINE = 18, 12
_LONGEST_NAME, _LONGEST_LABEL = 30, 26


@dataclass(frozen=True)
class Chip:
    """One layer in a box."""

    row: Row
    label: str
    main: bool

    @property
    def width(self) -> int:
        return _width(max(self.label, self.row.error, key=cell_len), _SMALL_LETTER)


@dataclass(frozen=True)
class Box:
    """A chain of layers. Without chips, it marks an output or a link to another part."""

    name: str
    shape: str = ""
    chips: Sequence[Chip] = ()
    link: str = ""

    def block(self, reads: Sequence[int]) -> Block:
        width = max(_width(f"{self.name}  {self.shape}", _LETTER), sum(chip.width for chip in self.chips))
        compared = any(chip.row.comparison for chip in self.chips)
        return Block(max(width, 60), _LINE * (1 + bool(self.chips)) + _ERROR_LINE * compared, reads)

    def spread(self, width: int) -> list[tuple[Chip, int, int]]:
        """Return each chip with its left end and its width, the main one stretched to fill the box."""
        spare = width - sum(chip.width for chip in self.chips)
        spans = itertools.pairwise([0, *itertools.accumulate(chip.width + spare * chip.main for chip in self.chips)])
        return [(chip, left, right - left) for chip, (left, right) in zip(self.chips, spans, strict=True)]


@dataclass(frozen=True)
class Part:
    boxes: list[Box]
    layout: Layout

    @property
    def paths(self) -> list[str]:
        return list(map(_path, self.layout.edges.values()))


def picture(model: Model, rows: Mapping[SourceLayer, Row]) -> list[Part]:
    givers = _givers(model)
    chains = grouping.chains(model.layers, givers.values())
    position = {chain[-1]: i for i, chain in enumerate(chains)}
    boxes = [_box(chain, rows) for chain in chains]
    reads = [[position[source] for source in chain[0].reads] for chain in chains]
    boxes += [Box(f"output {_shortened(printable(name), _LONGEST_NAME)}") for name in givers]
    reads += [[position[layer]] for layer in givers.values()]

    numbers = grouping.parts(reads)
    # In each part, what each box reads. A key is a box's position, or stands for a link to or from that box.
    contents: list[dict[object, tuple[Box, Sequence[object]]]] = [{} for _ in range(max(numbers) + 1)]
    for i, (box, sources, number) in enumerate(zip(boxes, reads, numbers, strict=True)):
        for source in (source for source in sources if numbers[source] != number):
            before = boxes[source]
            entrance = Box(f"from {before.name}", link=f"layer{before.chips[-1].row.number}")
            contents[number].setdefault(source, (entrance, []))
            contents[numbers[source]][source, number] = Box(f"to part {number + 1}", link=f"part{number + 1}"), [source]
        contents[number][i] = box, sources
    return list(map(_part, contents))


def _givers(model: Model) -> dict[str, SourceLayer]:
    """Return the layer that gives each output. Several have one tensor where layers hand it on unchanged."""
    read = {source for layer in model.layers for source in layer.reads}
    having: dict[Tensor | None, list[SourceLayer]] = {}
    for layer in model.layers:
        for tensor in layer.results:
            having.setdefault(tensor, []).append(layer)
    return {
        name: min(having[tensor], key=lambda layer: (layer.name != name, layer in read))
        for name, tensor in model.graph.outputs.items()
    }


def _box(chain: Sequence[SourceLayer], rows: Mapping[SourceLayer, Row]) -> Box:
    shapes = [by(sizes[1:] if sizes[1:] and sizes[0] == "N" else sizes) for sizes in rows[chain[-1]].costs.shapes]
    main = grouping.main_layer(chain)
    return Box(
        _shortened(rows[main].name, _LONGEST_NAME),
        "".join(shapes[:1]) + ", …" * (len(shapes) > 1),
        [Chip(rows[layer], _shortened(rows[layer].label, _LONGEST_LABEL), layer is main) for layer in chain],
    )


def _part(contents: Mapping[object, tuple[Box, Sequence[object]]]) -> Part:
    position = {key: i for i, key in enumerate(contents)}
    layout = lay_out([box.block([position[key] for key in sources]) for box, sources in contents.values()])
    return Part([box for box, _ in contents.values()], layout)


def _path(points: Sequence[Point]) -> str:
    path = "M{} {}".format(*points[0])
    for (x, y), (to_x, to_y) in itertools.pairwise(points):
        path += f"V{to_y}" if x == to_x else f"C{x} {(y + to_y) // 2} {to_x} {y + (to_y - y) // 4} {to_x} {to_y}"
    return path


def _width(text: str, letter: float) -> int:
    return math.ceil(cell_len(text) * letter) + 2 * _PADDING


def _shortened(text: str, cells: int) -> str:
    """Keep both ends, as names tend to differ in their last letters."""
    if cell_len(text) <= cells:
        return text
    return f"{set_cell_size(text, cells // 3)}…{set_cell_size(text[::-1], cells - cells // 3 - 1)[::-1]}"
