"""What a verification found."""

from dataclasses import dataclass, field

from nnlib.common import Comparison, printable
from translator.model.core import SourceLayer

MAX_TOLERANCE = 0.1
"""Agreeing only within a wider tolerance than this shows nothing."""


@dataclass(frozen=True)
class Findings:
    passed: bool
    verdict: str
    """A few sentences: what agrees, which layer is the first to differ, or why nothing could be compared."""
    method: str = ""
    """A sentence on the framework and the data."""
    layers: dict[SourceLayer, Comparison] = field(default_factory=dict)
    """Each layer's own error, on the source's values of what it reads. Those that were not compared are missing."""
    excuses: dict[SourceLayer, str] = field(default_factory=dict)
    """For a layer that differs, how the framework is known to misread this file there."""
    outputs: list[Comparison] = field(default_factory=list)
    """Of `predict`, from end to end."""
    gradients: list[Comparison] = field(default_factory=list)
    """Named by input and by layer."""

    @property
    def shows_a_fault(self) -> bool:
        """Whether something differs that no known bug of the framework explains."""
        comparisons = [comparison for layer, comparison in self.layers.items() if layer not in self.excuses]
        if not self.excuses:  # an excused layer also changes the outputs and gradients
            comparisons += self.outputs + self.gradients
        return not all(comparison.agrees for comparison in comparisons)

    @property
    def text(self) -> str:
        """What `--verify` prints."""
        rows = [
            _format_row("layer", comparison, layer in self.excuses, layer.kind)
            for layer, comparison in self.layers.items()
        ]
        rows += [_format_row("output", output, bool(self.excuses)) for output in self.outputs]
        rows += [_format_row("gradient", gradient) for gradient in self.gradients]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows]
        return "\n".join(filter(None, [printable(self.method), *table, printable(self.verdict)]))


def _format_row(what: str, comparison: Comparison, excused: bool = False, kind: str = "") -> list[str]:
    remark = "swamped by rounding" if comparison.tolerance > MAX_TOLERANCE else ""
    if not comparison.agrees:
        remark = "cannot be judged" if excused else "DIFFERS"
    return [what, printable(comparison.name), printable(kind), f"{comparison.error:.1e}", remark]
