"""Running on the host the part of a model that lies before its DML: text, lookups and encodings."""

from collections.abc import Mapping, Sequence

import numpy as np

from nnlib.common.arrays import Array, as_input
from nnlib.common.sparse import Batch
from nnlib.engines.python.script_loading import load_script
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.storage.manifest import Manifest
from nnlib.training.data import Samples


class HostPreprocessing:
    """Calls `preprocess` of model.py, where the manifest says that DML takes other inputs than the model."""

    def __init__(self, files: LoadedFiles, manifest: Manifest) -> None:
        self._manifest = manifest
        self._script = load_script(files) if manifest.dml_inputs else None
        self.specs = manifest.dml_inputs or manifest.inputs
        """Of the inputs that DML takes."""

    def run(self, params: Mapping[str, Array], inputs: Sequence[Batch]) -> Sequence[Batch]:
        if self._script is None:
            return inputs
        first_state = len(self._manifest.inputs) - len(self._manifest.states)
        pairs = zip(inputs[:first_state], self._manifest.inputs.values(), strict=False)
        result = self._script.preprocess(params, *(as_input(x[:], np, spec.dtype) for x, spec in pairs))
        return [*(result if isinstance(result, tuple) else [result]), *inputs[first_state:]]

    def run_on_samples(self, params: Mapping[str, Array], data: Samples) -> Samples:
        inputs = [x[:] for x in self.run(params, data.inputs)]
        return Samples(inputs, data.targets, [spec.dtype for spec in self.specs.values()][: len(inputs)])

    def match_gradients(self, inputs: Sequence[Array], dinputs: Sequence[Array]) -> list[Array]:
        """Return a gradient for each of the model's inputs. Only one that DML takes as it is has any."""
        by_name = dict(zip(self.specs, dinputs, strict=True))
        pairs = zip(self._manifest.inputs, inputs, strict=True)
        return [by_name[name] if name in by_name else np.zeros(x.shape, "float32") for name, x in pairs]
