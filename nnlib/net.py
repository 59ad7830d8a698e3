"""A translated model, loaded from its folder."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnlib import folder
from nnlib.arrays import Array
from nnlib.checks import checked_inputs, numbers
from nnlib.manifest import Manifest, Shape, show_shape
from nnlib.params import Params

ENGINES = ("cpu",)

# `predict` sizes its batches so that no tensor holds much more than this many values.
_TENSOR_BUDGET = 2**24
# Where image sizes are free, a tensor is taken to be at most this many times the input.
_GROWTH = 16


def load(path: str | os.PathLike[str], engine: str = "cpu") -> "Net":
    """Load a folder that keras2dml or caffe2dml wrote. This runs its model.py, so trust it as you would any script."""
    if not (Path(path) / folder.MANIFEST).is_file():
        raise FileNotFoundError(f"{path} is not a folder from keras2dml or caffe2dml: it has no {folder.MANIFEST}")
    return Net(Path(path) / folder.SCRIPT, engine)


def _run_script(path: Path) -> ModuleType:
    # An import would cache bytecode in the folder, and miss an edit made within the same second.
    module = ModuleType("model")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


class Net:
    """A model's script and parameters. `load` makes one."""

    def __init__(self, script: Path, engine: str = "cpu") -> None:
        if engine not in ENGINES:
            raise ValueError(f"there is no engine {engine!r}; choose from {list(ENGINES)}")
        self._folder = script.parent.resolve()
        self._manifest = Manifest.read(self._folder / folder.MANIFEST)
        self._script = _run_script(self._folder / script.name)
        self._params = Params(folder.read_weights(self._folder / folder.WEIGHTS))

    @property
    def inputs(self) -> dict[str, Shape]:
        """Each input's shape, with None for a free axis."""
        return {name: spec.shape for name, spec in self._manifest.inputs.items()}

    @property
    def outputs(self) -> dict[str, Shape]:
        """Each output's shape, with None for a free axis."""
        return dict(self._manifest.outputs)

    @property
    def params(self) -> Params:
        """The parameters, named <source layer>/<role>."""
        return self._params

    def predict(self, *inputs: ArrayLike) -> Any:
        """Return the output, or a tuple of several, for one array per input."""
        arrays = checked_inputs(self._manifest, inputs)
        with self._explaining_sizes(arrays):
            results = [self._script.predict(self._params, *batch) for batch in self._batches(arrays)]
        if not isinstance(results[0], tuple):
            return _joined(results)
        return tuple(map(_joined, zip(*results, strict=True)))

    def gradients(
        self,
        inputs: Sequence[ArrayLike],
        douts: Sequence[ArrayLike],
        *,
        training: bool = False,
        seed: int | None = None,
    ) -> tuple[list[Array], dict[str, Array]]:
        """Return the gradients of sum(output * dout): a list for the inputs, and a dict for the learned parameters.

        With `training`, batch normalisation uses the batch's statistics and dropout draws from `seed`.
        The parameters do not change.
        """
        if not isinstance(inputs, list | tuple) or not isinstance(douts, list | tuple):
            raise TypeError("gradients takes two lists, as in gradients([x], [dy])")
        if len(douts) != len(self.outputs):
            raise ValueError(f"gradients takes one dout for each of {list(self.outputs)}, but got {len(douts)}")
        if training and self._manifest.cannot_train:
            raise ValueError(f"this model has no training mode: {self._manifest.cannot_train}")
        arrays = [array.astype("float32", copy=False) for array in checked_inputs(self._manifest, inputs)]
        prefix = "train_" if training and hasattr(self._script, "train_forward") else ""
        forward, backward = (getattr(self._script, prefix + name) for name in ("forward", "backward"))
        with self._explaining_sizes(arrays):
            outputs, tensors = forward(self._params, *arrays, training=training, rng=np.random.default_rng(seed))
        dinputs, grads = backward(self._params, tensors, *map(_checked_dout, self.outputs, douts, outputs))
        dinputs = [np.zeros_like(x) if dx is None else _own(dx) for x, dx in zip(arrays, dinputs, strict=True)]
        return dinputs, {name: _own(grads[name]) for name in self._params if name in grads}

    def save(self, path: str | os.PathLike[str] | None = None) -> None:
        """Store the parameters in the model's own folder, or write a whole folder at `path`."""
        if path is None or Path(path).resolve() == self._folder:
            with folder.scratch_in(self._folder) as scratch:
                folder.write_weights(scratch / folder.WEIGHTS, self._params)
                (scratch / folder.WEIGHTS).replace(self._folder / folder.WEIGHTS)
            return
        with folder.staged(Path(path)) as new:
            for name in (folder.MANIFEST, folder.SCRIPT):
                shutil.copyfile(self._folder / name, new / name)
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(self._folder / folder.README, new / folder.README)
            folder.write_weights(new / folder.WEIGHTS, self._params)

    def __repr__(self) -> str:
        return f"<Net {self._manifest.name!r}: {self.inputs} -> {self.outputs}>"

    def _batches(self, arrays: list[Array]) -> Iterator[list[Array]]:
        count = size = max(map(len, arrays))
        if self._manifest.independent_samples:
            largest = max(self._manifest.largest_tensor, *(_GROWTH * array[0].size for array in arrays))
            size = max(1, _TENSOR_BUDGET // largest)
        for start in range(0, count, size):
            yield [np.asarray(array[start : start + size], "float32") for array in arrays]

    @contextlib.contextmanager
    def _explaining_sizes(self, arrays: list[Array]) -> Iterator[None]:
        """Only running the layers shows whether sizes other than the declared ones fit."""
        try:
            yield
        except ValueError as error:
            for (name, declared), array in zip(self.inputs.items(), arrays, strict=True):
                if array.shape[1:] != declared[1:]:
                    expected = f"input {name!r} is declared as {show_shape(declared)}"
                    raise ValueError(f"{expected}, and the layers do not fit {array.shape}: {error}") from error
            raise


def _checked_dout(name: str, dout: ArrayLike, output: Array) -> Array:
    array = numbers(f"the dout of {name!r}", dout)
    if array.shape != output.shape:
        raise ValueError(f"the dout of {name!r} must have the output's shape {output.shape}, not {array.shape}")
    return array.astype("float32", copy=False)


def _own(array: Array) -> Array:
    """Layers pass views along; a caller gets arrays that share no memory."""
    return np.array(array, order="C")


def _joined(batches: Sequence[Array]) -> Array:
    return _own(batches[0]) if len(batches) == 1 else np.ascontiguousarray(np.concatenate(batches))
