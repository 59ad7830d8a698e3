"""model.json: what a folder's model takes and gives."""

import itertools
import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape
from nnlib.storage import json_records

FORMAT = 2
"""Of the whole folder. Any new field or file raises it, and a new field has a default that suits the older folders."""


@dataclass(frozen=True)
class ImageTransform:
    """What the source did to an image file before its network saw it."""

    bgr: bool = False
    """OpenCV read it, and so also did any resizing."""
    size: tuple[int, int] | None = None
    center_crop: bool = False
    mean: tuple[float, ...] = ()
    mean_file: str | None = None
    """As the source names it. The image itself is in the folder, if the translator found it."""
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
    dtype: DType = DType.FLOAT
    """The source's type. The scripts of format 1 take floats for every input."""


@dataclass(frozen=True)
class Keys:
    """What else the source says of the names and the order of its inputs, or of its outputs."""

    aliases: dict[str, str] = field(default_factory=dict)
    """Other names for them, such as a layer's where the key differs, each with the name in the manifest."""
    is_reordered: bool = False
    """The manifest has them by sorted key, which is not, or may not be, the order in which they were declared."""
    declared: tuple[str, ...] = ()
    """That order, if the source's file records it."""

    def spellings(self, name: str) -> list[str]:
        return [name, *(alias for alias, meant in self.aliases.items() if meant == name)]


@dataclass(frozen=True)
class CarriedState:
    """A further input of the scripts, which takes what their further `output` was for the batch before."""

    shape: Shape
    output: str
    saved: tuple[float, ...] = ()
    """Its first value, flattened, if the source restores one. Otherwise it starts from zeros."""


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
    branches: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """As `feeds`, with the heads by name. Earlier folders have this instead."""
    dml_setup: str | None = None
    """A digest of the set-up that train.dml was written with, if there is that script."""
    feeds: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """For each parameter that not every head depends on, the start and the stop of each run of `heads` that do."""
    logits: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each pass of model.py, where `t` has the heads' logits. A script of format 1 has `fit_forward` instead."""

    def feeding(self, heads: Collection[str]) -> set[str]:
        """Return the learned parameters on which any of `heads` depends."""
        chosen_before = list(itertools.accumulate((name in heads for name in self.heads), initial=0))
        unused = {name for name, fed in self.branches.items() if not any(head in heads for head in fed)}
        for name, runs in self.feeds.items():
            bounds = zip(runs[::2], runs[1::2], strict=True)
            if all(chosen_before[start] == chosen_before[stop] for start, stop in bounds):
                unused.add(name)
        return set(self.learned) - unused


@dataclass(frozen=True)
class Generated:
    """The scripts as the translator or `nn2dml sync` left them, by which an engine tells what an edit has outdated."""

    files: dict[str, str]
    """A digest of each script's text, by its path in the folder."""
    functions: dict[str, str]
    """Likewise for the functions of model.py that derive from its passes, such as `backward`."""
    forward: str
    """A digest of what the passes compute."""
    backward: str
    """A digest of as much of that as the backward passes depend on."""
    predict: str
    """A digest of the text of `predict` as it was translated, in which it only calls `forward`."""
    outputs: dict[str, tuple[str, ...]]
    """For each pass, the names in `t` of its outputs, by which they are known again in another order."""
    differences: tuple[str, ...] = ()
    """The results that one pass computes otherwise than another."""
    constants: tuple[str, ...] = ()
    """The parameters that are not learned."""
    is_synced: bool = False
    """model.py may hold a user's text, although its digest is right."""
    target: str = "all"
    fuse: bool = True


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
    padded_together: int | None = None
    """If texts are padded to the longest of a batch, how many samples `predict` puts in one."""
    dml_inputs: dict[str, Input] | None = None
    """What `preprocess` in the script gives, if DML starts behind that."""
    fitting: Fitting | None = None
    largest_step: int = 0
    """Format 1 has this in place of `growth`: the largest tensor's values per step of a sequence."""
    growth: tuple[float, ...] = ()
    """Where the inputs' free sizes are n, each tensor holds per sample at most growth[k] * n^k values, for some k."""
    single_scores: dict[str, str] = field(default_factory=dict)
    """Of the outputs that may score the second of two classes: "logit" or "probability"."""
    submodels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each nested model, the layers in it that have parameters."""
    output_types: dict[str, DType] = field(default_factory=dict)
    """Of the outputs that are not floats."""
    narrow_integers: dict[str, str] = field(default_factory=dict)
    """Of the integer inputs and outputs that are not int64 in the source, their type there, such as "int32"."""
    input_keys: Keys = field(default_factory=Keys)
    output_keys: Keys = field(default_factory=Keys)
    detections: tuple[str, ...] = ()
    """The outputs that list all samples' detections, if the samples are independent but for their numbering."""
    priors: tuple[str, ...] = ()
    """The outputs that hold prior boxes, which all samples share, if the samples are otherwise independent."""
    states: dict[str, CarriedState] = field(default_factory=dict)
    """They follow `inputs` and `outputs` in the scripts."""
    streams: int | None = None
    """The batch size of a stateful model, if its source fixes that."""
    validates_apart: bool = False
    """In `fit`, validation starts from states of zeros, and leaves those of training alone."""
    generated: Generated | None = None

    @property
    def has_state_per_sample(self) -> bool:
        """Whether a batch's rows are streams. Where time is the first axis, the states have a fixed shape instead."""
        return any(state.shape[0] is None for state in self.states.values())

    def expose_states(self) -> Self:
        """Return the manifest with all the inputs and outputs of the scripts."""
        states = {name: Input(state.shape) for name, state in self.states.items()}
        return replace(
            self,
            inputs=self.inputs | states,
            dml_inputs=self.dml_inputs and self.dml_inputs | states,
            outputs=self.outputs | {state.output: state.shape for state in self.states.values()},
        )

    @property
    def whole_batch_outputs(self) -> tuple[str, ...]:
        """The outputs that have no row for each sample, but can be joined from those of several batches."""
        return self.detections + self.priors

    @property
    def can_split_batch(self) -> bool:
        return self.independent_samples or bool(self.whole_batch_outputs)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, content: bytes, path: Path) -> Self:
        with json_records.reading(path, "was not written by nn2dml"):
            manifest = json_records.parse(cls, content, FORMAT)
            manifest._check()
            return manifest

    def _check(self) -> None:
        inputs = [spec.shape for spec in self.inputs.values()]
        if not (inputs and all(inputs) and self.outputs):
            raise ValueError("it lacks an input or an output")
        for keys, names in (self.input_keys, list(self.inputs)), (self.output_keys, list(self.outputs)):
            if keys.declared and sorted(keys.declared) != sorted(names):
                raise ValueError(f"{list(keys.declared)} is no order of {names}")
        if any(size is not None and size < 1 for shape in inputs for size in shape):
            raise ValueError(f"its inputs cannot have the shapes {inputs}")
        states = [state.shape for state in self.states.values()]
        if not all(len(shape) > 1 and all(shape[1:]) for shape in states) or (self.streams or 1) < 1:
            raise ValueError(f"its states cannot have the shapes {states} and {self.streams} streams")
