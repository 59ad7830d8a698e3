"""The end of a single-shot detector. Neither op has a DML form."""

from dataclasses import dataclass

from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.core import Op, Tensor
from nnlib.graph.shape_rules import count


@dataclass(frozen=True)
class PriorBoxes(Op):
    operands = fixed = ("features", "image")

    widths: tuple[float, ...]
    heights: tuple[float, ...]
    variances: tuple[float, ...]
    offset: float = 0.5
    step: tuple[float, ...] | None = None
    image_size: tuple[int, ...] | None = None
    clip: bool = False

    def infer(self, *shapes: Shape) -> list[Shape]:
        if any(len(shape) != 4 for shape in shapes):
            raise ValueError(f"{' and '.join(map(show_shape, shapes))} must have four axes each")
        return [(1, 2, count((*shapes[0][2:], len(self.widths), 4)))]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return True


@dataclass(frozen=True)
class Detect(Op):
    """Its backward function refuses to run."""

    operands = ("shifts", "scores", "priors")
    fixed = ("priors",)
    needs = ()

    classes: int
    background: int = 0
    coding: str = "corner"
    use_variances: bool = True
    shared_boxes: bool = True
    threshold: float | None = None
    candidates: int | None = None
    overlap: float = 0.3
    decay: float = 1.0
    keep: int | None = None

    def infer(self, *shapes: Shape) -> list[Shape]:
        shifts, scores, priors = shapes
        if len(priors) < 3 or priors[1] != 2 or (count(priors[2:]) or 0) % 4:
            raise ValueError(f"the priors {show_shape(priors)} must have the shape (1, 2, 4 * boxes)")
        boxes = (count(priors[2:]) or 0) // 4
        for given, width in (shifts, 4 if self.shared_boxes else 4 * self.classes), (scores, self.classes):
            if boxes and count(given[1:]) not in (None, boxes * width):
                raise ValueError(f"{show_shape(given)} must hold {width} values for each of {boxes} priors")
        return [(1, 1, None, 7)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return True
