"""The report's diagram: boxes of text, measured and placed. The font is monospaced, so that widths are known here."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size

from nnlib.common import printable
from nnlib.graph import Tensor
from translator.model.core import Model, SourceLayer
from translator.report import grouping
from translator.report.families import join_sizes
from translator.report.graph_layout import DrawnBlock, GraphLayout, Point, lay_out
from translator.report.layer_entries import LayerEntry

# In pixels
_LETTER_WIDTH = 6.7
_SMALL_LETTER_WIDTH = 6.1
_PADDING = 5
_LINE_HEIGHT = 18
_ERROR_LINE_HEIGHT = 12
# In letters
_LONGEST_NAME = 30
_LONGEST_LABEL = 26


@dataclass(frozen=True)
class Chip:
    """One layer in a box."""

    entry: LayerEntry
    label: str
    is_main: bool

    @property
    def width(self) -> int:
        return _text_width(max(self.label, self.entry.error, key=cell_len), _SMALL_LETTER_WIDTH)


@dataclass(frozen=True)
class Box:
    """A chain of layers. Without chips, it marks an output or a link to another part."""

    name: str
    shape: str = ""
    chips: Sequence[Chip] = ()
    link: str = ""

    def measure(self, reads: Sequence[int]) -> DrawnBlock:
        width = max(_text_width(f"{self.name}  {self.shape}", _LETTER_WIDTH), sum(chip.width for chip in self.chips))
        height = 2 * _LINE_HEIGHT if self.chips else _LINE_HEIGHT
        if any(chip.entry.comparison for chip in self.chips):
            height += _ERROR_LINE_HEIGHT
        return DrawnBlock(max(width, 60), height, reads)

    def place_chips(self, width: int) -> list[tuple[Chip, int, int]]:
        """Return each chip with its left end and its width, the main one stretched to fill the box."""
        spare = width - sum(chip.width for chip in self.chips)
        widths = [chip.width + spare if chip.is_main else chip.width for chip in self.chips]
        lefts = itertools.accumulate(widths, initial=0)
        return list(zip(self.chips, lefts, widths, strict=False))


@dataclass(frozen=True)
class DiagramPart:
    boxes: list[Box]
    layout: GraphLayout

    @property
    def paths(self) -> list[str]:
        return list(map(_format_svg_path, self.layout.edges.values()))


def build_diagram(model: Model, entries: Mapping[SourceLayer, LayerEntry]) -> list[DiagramPart]:
    output_layers = _find_output_layers(model)
    chains = grouping.group_into_chains(model.layers, output_layers.values())
    position = {chain[-1]: i for i, chain in enumerate(chains)}
    boxes = [_build_box(chain, entries) for chain in chains]
    reads = [[position[source] for source in chain[0].reads] for chain in chains]
    boxes += [Box(f"output {_truncate(printable(name), _LONGEST_NAME)}") for name in output_layers]
    reads += [[position[layer]] for layer in output_layers.values()]

    part_of_box = grouping.split_into_parts(reads)
    # In each part, what each box reads. A key is a box's position, or stands for a link to or from that box.
    contents: list[dict[object, tuple[Box, Sequence[object]]]] = [{} for _ in range(max(part_of_box) + 1)]
    for i, (box, sources, part) in enumerate(zip(boxes, reads, part_of_box, strict=True)):
        for source in (source for source in sources if part_of_box[source] != part):
            before = boxes[source]
            entrance = Box(f"from {before.name}", link=f"layer{before.chips[-1].entry.number}")
            contents[part].setdefault(source, (entrance, []))
            contents[part_of_box[source]][source, part] = Box(f"to part {part + 1}", link=f"part{part + 1}"), [source]
        contents[part][i] = box, sources
    return list(map(_lay_out_part, contents))


def _find_output_layers(model: Model) -> dict[str, SourceLayer]:
    """Return the layer that gives each output. Several share a tensor where layers pass it on unchanged."""
    read = {source for layer in model.layers for source in layer.reads}
    layers_by_result: dict[Tensor | None, list[SourceLayer]] = {}
    for layer in model.layers:
        for tensor in layer.results:
            layers_by_result.setdefault(tensor, []).append(layer)
    return {
        name: min(layers_by_result[tensor], key=lambda layer: (layer.name != name, layer in read))
        for name, tensor in model.graph.hide_states().outputs.items()
    }


def _build_box(chain: Sequence[SourceLayer], entries: Mapping[SourceLayer, LayerEntry]) -> Box:
    shapes = [
        join_sizes(sizes[1:] if len(sizes) > 1 and sizes[0] == "N" else sizes)
        for sizes in entries[chain[-1]].costs.shapes
    ]
    shape = f"{shapes[0]}, …" if len(shapes) > 1 else "".join(shapes)
    main = grouping.main_layer_of(chain)
    return Box(
        _truncate(entries[main].name, _LONGEST_NAME),
        shape,
        [Chip(entries[layer], _truncate(entries[layer].label, _LONGEST_LABEL), layer is main) for layer in chain],
    )


def _lay_out_part(contents: Mapping[object, tuple[Box, Sequence[object]]]) -> DiagramPart:
    position = {key: i for i, key in enumerate(contents)}
    layout = lay_out([box.measure([position[key] for key in sources]) for box, sources in contents.values()])
    return DiagramPart([box for box, _ in contents.values()], layout)


def _format_svg_path(points: Sequence[Point]) -> str:
    path = "M{} {}".format(*points[0])
    for (x, y), (to_x, to_y) in itertools.pairwise(points):
        path += f"V{to_y}" if x == to_x else f"C{x} {(y + to_y) // 2} {to_x} {y + (to_y - y) // 4} {to_x} {to_y}"
    return path


def _text_width(text: str, letter_width: float) -> int:
    return math.ceil(cell_len(text) * letter_width) + 2 * _PADDING


def _truncate(text: str, cells: int) -> str:
    """Shorten `text` in its middle, as names tend to differ in their last letters."""
    if cell_len(text) <= cells:
        return text
    return f"{set_cell_size(text, cells // 3)}…{set_cell_size(text[::-1], cells - cells // 3 - 1)[::-1]}"
