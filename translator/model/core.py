"""A model as its reader hands it on: the graphs, the source's layers, and what to tell the user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nnlib.common import Array, DType, Shape, show_shape
from nnlib.graph import Graph, Node, Param, Tensor
from nnlib.storage import Head, Input, Keys
from nnlib.training import Training
from translator.common.stored_arrays import StoredArray
from translator.model.optimizer_state import OptimizerState
from translator.model.param_origins import ParamOrigin


@dataclass(frozen=True)
class Objective:
    """What training runs, in inference and in training mode.

    Both graphs take the model's inputs, then any targets that pass through layers, and give the heads.
    """

    graph: Graph
    training_graph: Graph
    heads: dict[str, Head]
    setup: Training


@dataclass(frozen=True, eq=False)
class SourceLayer:
    """An input, or one call of a layer, as the source has it. Some become several nodes, and some none."""

    name: str
    kind: str
    origin: Any
    """The reader's own record of it."""
    results: tuple[Tensor | None, ...]
    """None is a size that was worked out in translating."""
    reads: "tuple[SourceLayer, ...]" = field(default=(), repr=False)
    nodes: tuple[Node, ...] = ()
    """Those too that no output needs, and that the graph therefore lacks."""
    params: tuple[Param, ...] = ()
    recounted: Mapping[Param, int] = field(default_factory=dict)
    """How many numbers the source stores for a parameter, which may be none, or those of several merged arrays."""
    label: str = ""
    """A short form of `kind` for the report's diagram, if the reader has one."""
    recasts_weights: bool = False
    """Its parameters hold other numbers than the source's weights, so their gradients cannot be compared."""


@dataclass
class Model:
    """A reader's result: a graph for prediction and one for training, over one set of parameters."""

    name: str
    source: str
    graph: Graph
    training_graph: Graph
    inputs: dict[str, Input]
    weights_origin: str
    cannot_train: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    objective: Objective | None = None
    layers: list[SourceLayer] = field(default_factory=list)
    """Those of `graph`, in running order."""
    weights_file: Path | None = None
    mean_images: dict[str, Array] = field(default_factory=dict)
    """By input, what its source subtracts from an image file: (channels, height, width), before any crop."""
    submodels: dict[str, list[str]] = field(default_factory=dict)
    """For each nested model, the names of the layers in it."""
    source_code: dict[str, Sequence[str]] = field(default_factory=dict)
    """By layer, the lines of its own code, as that of a Lambda. They may hold any character."""
    narrow_integers: dict[str, str] = field(default_factory=dict)
    """As in the manifest."""
    input_keys: Keys = field(default_factory=Keys)
    output_keys: Keys = field(default_factory=Keys)
    is_behind_preprocessing: bool = False
    """It is the part of a model that DML runs, and its inputs are what `preprocess` in the Python script gives."""
    streams: int | None = None
    """The batch size of a stateful model, if its source fixes that."""
    validates_apart: bool = False
    """Validation starts from states of zeros and leaves those of training alone, since Caffe has a net for each."""
    idle_params: Sequence[Param] = ()
    """Parameters to store even if no output depends on them, since an edited script still reads them."""
    origin: Any = None
    """The reader's own record of the source, if verifying needs one."""
    optimizer_state: OptimizerState | None = None
    """Where the source's training stopped, if the user has asked for that."""
    param_origins: Mapping[Param, ParamOrigin] = field(default_factory=dict)
    """If the request keeps them, for the parameters that a Keras file stores."""
    duplicates: Mapping[StoredArray, Sequence[StoredArray]] = field(default_factory=dict)
    """Likewise, for an array that is read, the other places at which the file has the same weight."""

    def hide_states(self) -> "Model":
        """Return a view whose graph has only the inputs and outputs that the source has."""
        return replace(self, graph=self.graph.hide_states())

    @property
    def graphs(self) -> list[Graph]:
        """Those for prediction and for training, and then the objective's. Some may be the same object."""
        own = [self.graph, self.training_graph]
        return [*own, self.objective.graph, self.objective.training_graph] if self.objective else own

    @property
    def params(self) -> list[Param]:
        used = (param for graph in self.graphs for param in graph.params)
        return list(dict.fromkeys([*used, *self.idle_params]))


def show_shape_and_type(shape: Shape, dtype: DType) -> str:
    """Describe an input or an output for people, as in "(N, 12), integer". The type float goes without saying."""
    return show_shape(shape) if dtype is DType.FLOAT else f"{show_shape(shape)}, {dtype}"
