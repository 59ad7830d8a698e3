"""Preparing the jobs with which Keras 3 or tf_keras verifies a translated model."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from nnlib.common import Array
from translator.common.errors import TranslationError
from translator.keras.architecture import input_shape, parse
from translator.keras.files import container
from translator.keras.files.checkpoint_store import CheckpointStore
from translator.keras.files.era import era_of
from translator.keras.handover import copies
from translator.keras.lowering.inline import inline_network
from translator.model.core import Model, SourceLayer
from translator.request import Request
from translator.verify.keras.guard import check_activations_are_built_in, check_holds_no_code
from translator.verify.keras.known_bugs import KnownKerasBugs
from translator.verify.oracle import RECORD_ELSEWHERE, NoOracleError, Oracle, tensorflow_environment

_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "PYTHONUTF8": "1",  # Keras reads a vocabulary in the default encoding
    "TF_USE_LEGACY_KERAS": "0",
}


class KerasSource:
    """The `OracleModel` of a Keras file."""

    def __init__(self, model: Model, request: Request) -> None:
        self._model = model
        self._request = request
        with (
            container.open_keras_file(request.path) as file,
            container.open_weights_file(request.weights) if request.weights else nullcontext(file) as weights,
        ):
            self._config: dict[str, Any] = file.config or {}
            self._era = era_of(file, weights, request.backend)
            self._is_classic = weights.store.is_classic
            self._weights = weights
        inputs = {layer.name: layer.origin for layer in model.layers[: len(model.inputs)]}
        shapes = {name: input_shape(layer) for name, layer in inputs.items()}
        self.first_axes = {name: shape[0] for name, shape in shapes.items() if shape and shape[0]}
        self.flags = [name for name, layer in inputs.items() if layer.config.get("dtype") == "bool"]

    def name_of(self, layer: SourceLayer) -> str:
        """Return Keras's name for the layer. The last of those that TimeDistributed becomes has the wrapper's."""
        return layer.origin.config.get("wrapper", layer.origin.name)

    def oracles(self, inputs: Sequence[Array], scratch: Path) -> list[Oracle]:
        era = self._era
        model = self._model
        if era.version < (2,):
            raise NoOracleError(
                f"The file is from {era.label}, and neither Keras 3 nor tf_keras reads Keras 1. {RECORD_ELSEWHERE}"
            )
        check_holds_no_code(self._config, era)
        layer_names = {name for layer in model.layers for name in (layer.name, layer.origin.name)}
        check_activations_are_built_in(self._config, era, self._request.plugins.keys() - layer_names)
        input_positions = {name: position for position, name in enumerate(model.inputs)}
        locations = {y: (self.name_of(layer), i) for layer in model.layers for i, y in enumerate(layer.results)}
        job = {
            **self._copy_files(scratch),
            "standalone": era.standalone,
            "positions": [input_positions.get(name) for name in inline_network(parse(self._config, era), era).inputs],
            "layers": sorted({self.name_of(layer) for layer in model.layers}),
            "cuts": [locations[y] for y in model.graph.outputs.values()] if self._request.outputs else None,
        }
        environment = _ENVIRONMENT | tensorflow_environment(model.graph, may_need_onednn=era.version < (3,))
        environment["KERAS_HOME"] = str(scratch)  # the user's keras.json could change the default layout or precision
        loaders = {"Keras": "keras"} if era.version >= (3,) else {"tf_keras": "tf_keras", "Keras": "keras"}
        script = Path(__file__).with_name("child.py")
        bugs = KnownKerasBugs(model.layers, era)
        has_bare_ops = any(layer.origin.kind.startswith("op ") for layer in model.layers)
        obstacle = ""
        if has_bare_ops and self._is_classic and era.version >= (3,):
            obstacle = "Keras 3 fails on its own HDF5 files if they hold bare ops"
        return [
            Oracle(name, script, job | {"module": module}, bugs.explain, environment=environment, obstacle=obstacle)
            for name, module in loaders.items()
        ]

    def _copy_files(self, scratch: Path) -> dict[str, Any]:
        try:
            model = copies.copy_model(self._request.path, self._config, scratch)
            return {"model": model, **self._copy_weights(scratch)}
        except TranslationError as error:
            raise NoOracleError(error) from error

    def _copy_weights(self, scratch: Path) -> dict[str, Any]:
        """Copy the weights, unless they are in the model's own file, and return the job's entries for them."""
        weights = self._weights
        if weights.manifest:
            network = parse(self._config, self._era)
            tfjs = copies.copy_tfjs_weights(weights.manifest, weights.store, network, scratch)
            return {"weights": None, "tfjs": tfjs}
        copy = self._request.weights and copies.copy_weights(weights, self._request.weights, scratch)
        if isinstance(weights.store, CheckpointStore):
            return {"weights": None, "checkpoint": copy}
        return {"weights": copy}
