"""Making and choosing boxes. These ops have no DML form."""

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

    def is_batched(self, *operands: Tensor) -> bool:
        return False


class Detect(Op):
    """Its backward function refuses to run."""

    operands = ("shifts", "scores", "priors", "prior_scores", "prior_shifts")
    fixed = ("priors", "prior_scores", "prior_shifts")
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
    clip: bool = DEFAULT
    objectness: float = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        shifts, scores, priors, *first_stage = shapes
        if len(priors) < 3 or priors[1] != 2 or (count(priors[2:]) or 0) % 4:
            raise ValueError(f"the priors {show_shape(priors)} must have the shape (1, 2, 4 * boxes)")
        boxes = (count(priors[2:]) or 0) // 4
        shifts_per_box = 4 if self.shared_boxes else 4 * self.classes
        for given, width in (shifts, shifts_per_box), (scores, self.classes), *zip(first_stage, (2, 4), strict=False):
            if boxes and count(given[1:]) not in (None, boxes * width):
                raise ValueError(f"{show_shape(given)} must hold {width} values for each of {boxes} priors")
        return [(1, 1, None, 7)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return True

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count(operands[1])


class ProposeRegions(Op):
    operands = fixed = ("scores", "shifts", "image_info")
    several_results = True

    widths: tuple[float, ...]
    heights: tuple[float, ...]
    stride: int
    offset: float
    min_size: float
    candidates: int
    overlap: float
    keep: int
    keep_small: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        scores, shifts, image_info = shapes
        anchors = len(self.widths)
        if len(scores) != 4 or scores[1] != 2 * anchors or shifts[1:] != (4 * anchors, *scores[2:]):
            raise ValueError(
                f"{anchors} anchors need scores of {2 * anchors} channels and shifts of {4 * anchors} for the same "
                f"cells, not {show_shape(scores)} and {show_shape(shifts)}"
            )
        if (count(image_info[1:]) or 0) < 3:
            raise ValueError(f"{show_shape(image_info)} must hold each image's height, width and scale")
        return [(None, 5), (None, 1)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return True

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count(operands[0])
