"""The output layers of a single-shot detector (SSD). Neither op has a DML form."""

from collections.abc import Sequence

from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Op
from nnlib.graph.shape_rules import count
from nnlib.graph.tensors import Tensor


class PriorBoxes(Op):
    operands = fixed = ("features", "image")

    widths: tuple[float, ...]
    heights: tuple[float, ...]
    variances: tuple[float, ...]
    offset: float = DEFAULT
    step: tuple[float, ...] | None = DEFAULT
    image_size: tuple[int, ...] | None = DEFAULT
    clip: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        if any(len(shape) != 4 for shape in shapes):
            raise ValueError(f"{' and '.join(map(show_shape, shapes))} must have four axes each")
        return [(1, 2, count((*shapes[0][2:], len(self.widths), 4)))]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return True


class Detect(Op):
    """Its backward function refuses to run."""

    operands = ("shifts", "scores", "priors")
    fixed = ("priors",)
    needs = ()

    classes: int
    background: int = DEFAULT
    coding: str = DEFAULT
    use_variances: bool = DEFAULT
    shared_boxes: bool = DEFAULT
    threshold: float | None = DEFAULT
    candidates: int | None = DEFAULT
    overlap: float = DEFAULT
    decay: float = DEFAULT
    keep: int | None = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        shifts, scores, priors = shapes
        if len(priors) < 3 or priors[1] != 2 or (count(priors[2:]) or 0) % 4:
            raise ValueError(f"the priors {show_shape(priors)} must have the shape (1, 2, 4 * boxes)")
        boxes = (count(priors[2:]) or 0) // 4
        shifts_per_box = 4 if self.shared_boxes else 4 * self.classes
        for given, width in (shifts, shifts_per_box), (scores, self.classes):
            if boxes and count(given[1:]) not in (None, boxes * width):
                raise ValueError(f"{show_shape(given)} must hold {width} values for each of {boxes} priors")
        return [(1, 1, None, 7)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return True

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count(operands[1])
