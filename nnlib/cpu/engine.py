"""Running a model's Python script on NumPy arrays."""

import contextlib
import math
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from nnlib.arrays import Array
from nnlib.batches import in_batches
from nnlib.checks import checked_dout
from nnlib.cpu import memory, trainer
from nnlib.dispatch import Mode, using
from nnlib.errors import EngineError
from nnlib.manifest import Manifest, show_shape
from nnlib.params import Params
from nnlib.sparse import Batch
from nnlib.training.data import Dataset
from nnlib.training.plan import Plan
from nnlib.training.run import Run
from nnlib.training.setup import Training

# The values in a batch's largest tensor. Small tensors stay in the cache, and large ones share the reading of weights.
_LEAST_BUDGET, _MOST_BUDGET = 2**23, 2**24
_WEIGHTS_PER_VALUE = 4
# At sizes that the manifest does not know, a tensor is taken to be at most this many times the input.
_GROWTH = 16


def run_script(path: Path) -> ModuleType:
    # An import would cache bytecode in the folder, and miss an edit made within the same second.
    module = ModuleType("model")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


class CpuEngine:
    def __init__(self, script: Path, manifest: Manifest, tuned: bool) -> None:
        if not script.exists():
            raise EngineError(f"there is no {script}. Translate with --target all, or load with engine='systemds'")
        self._script, self._manifest = run_script(script), manifest
        self._tuned, self._weights = tuned, 0
        weakref.finalize(self, memory.release).atexit = False

    def predict(self, params: Params, inputs: Sequence[Batch]) -> list[Array]:
        def outputs(*batch: Array) -> Sequence[Array]:
            result = self._script.predict(params, *(np.asarray(x, "float32") for x in batch))
            return result if isinstance(result, tuple) else [result]

        with self._running(inputs, Mode.PREDICTING):
            if self._manifest.independent_samples:
                return in_batches(outputs, inputs, self._batch_size(params, inputs))
            return list(map(_own, outputs(*(x[:] for x in inputs))))

    def gradients(
        self, params: Params, inputs: Sequence[Array], douts: Sequence[Array], training: bool, seed: int | None
    ) -> tuple[list[Array], dict[str, Array]]:
        inputs = [x.astype("float32", copy=False) for x in inputs]
        prefix = "train_" if training and hasattr(self._script, "train_forward") else ""
        forward, backward = (getattr(self._script, prefix + name) for name in ("forward", "backward"))
        with self._running(inputs):
            outputs, tensors = forward(params, *inputs, training=training, rng=np.random.default_rng(seed))
        douts = list(map(checked_dout, self._manifest.outputs, douts, (y.shape for y in outputs)))
        with self._running(inputs):
            dinputs, grads = backward(params, tensors, *douts)
        dinputs = [np.zeros_like(x) if dx is None else _own(dx) for x, dx in zip(inputs, dinputs, strict=True)]
        return dinputs, {name: _own(gradient) for name, gradient in grads.items()}

    def setup(self) -> Training:
        return self._script.TRAINING

    def train(self, run: Run) -> None:
        with self._running(run.data.inputs):
            trainer.train(self._script, run)

    def evaluate(self, plan: Plan, params: Params, data: Dataset) -> dict[str, float]:
        with self._running(data.inputs):
            return trainer.evaluate(self._script, plan, params, data)

    def _batch_size(self, params: Params, inputs: Sequence[Batch]) -> int:
        self._weights = self._weights or sum(value.size for value in params.values())
        largest = self._manifest.largest_tensor
        for x, spec in zip(inputs, self._manifest.inputs.values(), strict=True):
            largest = max(largest, math.prod(x.shape[1:]) * (1 if x.shape[1:] == spec.shape[1:] else _GROWTH))
        return max(1, min(max(self._weights // _WEIGHTS_PER_VALUE, _LEAST_BUDGET), _MOST_BUDGET) // largest)

    @contextlib.contextmanager
    def _running(self, inputs: Sequence[Batch], mode: Mode = Mode.TUNED) -> Iterator[None]:
        """Choose the kernels. Only running the layers shows whether sizes other than the declared ones fit."""
        try:
            with using(mode if self._tuned else Mode.REFERENCE):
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
