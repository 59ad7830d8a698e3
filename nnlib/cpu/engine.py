"""Running a model's Python script on NumPy arrays."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from nnlib.arrays import Array
from nnlib.checks import checked_dout
from nnlib.cpu import trainer
from nnlib.errors import EngineError
from nnlib.manifest import Manifest, show_shape
from nnlib.params import Params
from nnlib.training.data import Dataset
from nnlib.training.plan import Plan
from nnlib.training.run import Run
from nnlib.training.setup import Training

# `predict` sizes its batches so that no tensor holds much more than this many values.
_TENSOR_BUDGET = 2**24
# Where image sizes are free, a tensor is taken to be at most this many times the input.
_GROWTH = 16


def run_script(path: Path) -> ModuleType:
    # An import would cache bytecode in the folder, and miss an edit made within the same second.
    module = ModuleType("model")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


class CpuEngine:
    def __init__(self, script: Path, manifest: Manifest) -> None:
        if not script.exists():
            raise EngineError(f"there is no {script}. Translate with --target all, or load with engine='systemds'")
        self._script, self._manifest = run_script(script), manifest

    def predict(self, params: Params, inputs: Sequence[Array]) -> list[Array]:
        with self._explaining_sizes(inputs):
            results = [self._script.predict(params, *batch) for batch in self._batches(inputs)]
        return list(map(_joined, zip(*results, strict=True) if isinstance(results[0], tuple) else [results]))

    def gradients(
        self, params: Params, inputs: Sequence[Array], douts: Sequence[Array], training: bool, seed: int | None
    ) -> tuple[list[Array], dict[str, Array]]:
        inputs = [x.astype("float32", copy=False) for x in inputs]
        prefix = "train_" if training and hasattr(self._script, "train_forward") else ""
        forward, backward = (getattr(self._script, prefix + name) for name in ("forward", "backward"))
        with self._explaining_sizes(inputs):
            outputs, tensors = forward(params, *inputs, training=training, rng=np.random.default_rng(seed))
        douts = list(map(checked_dout, self._manifest.outputs, douts, (y.shape for y in outputs)))
        dinputs, grads = backward(params, tensors, *douts)
        dinputs = [np.zeros_like(x) if dx is None else _own(dx) for x, dx in zip(inputs, dinputs, strict=True)]
        return dinputs, {name: _own(gradient) for name, gradient in grads.items()}

    def setup(self) -> Training:
        return self._script.TRAINING

    def train(self, run: Run) -> None:
        with self._explaining_sizes(run.data.inputs):
            trainer.train(self._script, run)

    def evaluate(self, plan: Plan, params: Params, data: Dataset) -> dict[str, float]:
        with self._explaining_sizes(data.inputs):
            return trainer.evaluate(self._script, plan, params, data)

    def _batches(self, inputs: Sequence[Array]) -> Iterator[list[Array]]:
        count = size = max(map(len, inputs))
        if self._manifest.independent_samples:
            largest = max(self._manifest.largest_tensor, *(_GROWTH * x[0].size for x in inputs))
            size = max(1, _TENSOR_BUDGET // largest)
        for start in range(0, count, size):
            yield [np.asarray(x[start : start + size], "float32") for x in inputs]

    @contextlib.contextmanager
    def _explaining_sizes(self, inputs: Sequence[Array]) -> Iterator[None]:
        """Only running the layers shows whether sizes other than the declared ones fit."""
        try:
            yield
        except ValueError as error:
            for (name, spec), x in zip(self._manifest.inputs.items(), inputs, strict=True):
                if x.shape[1:] != spec.shape[1:]:
                    expected = f"input {name!r} is declared as {show_shape(spec.shape)}"
                    raise ValueError(f"{expected}, and the layers do not fit {x.shape}: {error}") from error
            raise


def _own(array: Array) -> Array:
    """Layers pass views along; a caller gets arrays that share no memory."""
    return np.array(array, order="C")


def _joined(batches: Sequence[Array]) -> Array:
    return _own(batches[0]) if len(batches) == 1 else np.ascontiguousarray(np.concatenate(batches))
