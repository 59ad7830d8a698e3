"""What a verification found."""

from dataclasses import dataclass, field

from nnlib.comparison import Comparison
from translator.graph.core import SourceLayer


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
