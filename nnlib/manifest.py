"""model.json: what a folder's model takes and gives."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

FORMAT = 1

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class ImageTransform:
    """What the source did to an image file before its network saw it."""

    bgr: bool = False
    size: tuple[int, int] | None = None
    center_crop: bool = False
    mean: tuple[float, ...] = ()
    mean_file: str | None = None
    scale: float = 1.0


@dataclass(frozen=True)
class Input:
    shape: Shape
    channels_last: bool = False
    resizable: bool = False
    """The spatial sizes in `shape` are only the declared ones: the script takes others where its layers allow."""
    transform: ImageTransform = field(default_factory=ImageTransform)
    labels: bool = False
    """It holds labels or indices, and so has no gradient."""


@dataclass(frozen=True)
class Head:
    """A tensor that a loss can judge. For an output that ends in an `activation`, the script gives its logits."""

    shape: Shape
    activation: str | None = None
    axis: int = -1


@dataclass(frozen=True)
class Fitting:
    """What the scripts' training functions take and give."""

    heads: dict[str, Head]
    targets: dict[str, Shape]
    """Those that pass through layers, and so follow the inputs."""
    learned: tuple[str, ...]
    averaged: tuple[str, ...]
    """The layers that use a batch's statistics unless they are frozen."""
    independent_samples: bool
    """Apart from those layers."""
    branches: dict[str, tuple[str, ...]]
    """For each parameter that not every head depends on, those that do."""
    dml_setup: str | None = None
    """A digest of the set-up that train.dml was written with, if there is that script."""


@dataclass(frozen=True)
class Manifest:
    name: str
    source: str
    inputs: dict[str, Input]
    outputs: dict[str, Shape]
    independent_samples: bool
    largest_tensor: int
    """Values per sample in the largest tensor of known size, from which `predict` sizes its batches."""
    cannot_train: str | None = None
    dml_weights: dict[str, str] | None = None
    """Each parameter's file in dml/weights, or None if there is no DML."""
    no_dml: str | None = None
    """Why there is none."""
    fitting: Fitting | None = None
    largest_step: int = 0
    """As `largest_tensor`, per step, among the tensors that have one free size: a sequence's length."""

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes(), object_hook=_with_tuples)
            version = fields.pop("format")
            if version <= FORMAT:
                inputs = fields.pop("inputs")
                for name, spec in inputs.items():
                    inputs[name] = Input(**spec | {"transform": ImageTransform(**spec["transform"])})
                if fitting := fields.get("fitting"):
                    heads = {name: Head(**head) for name, head in fitting["heads"].items()}
                    fields["fitting"] = Fitting(**fitting | {"heads": heads})
                return cls(inputs=inputs, **fields)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged, or was not written by nn2dml ({error!r})") from error
        raise ValueError(f"{path} has format {version}, and this nn2dml reads up to {FORMAT}: upgrade nn2dml")


def _with_tuples(fields: dict[str, object]) -> dict[str, object]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}


def show_shape(shape: Shape) -> str:
    """Write a shape for people: N is a free first axis, and ? any other free axis."""
    sizes = [("?" if axis else "N") if size is None else str(size) for axis, size in enumerate(shape)]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"
