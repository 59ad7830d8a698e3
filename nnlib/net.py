"""A translated model, loaded from its folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from nnlib import engines, folder
from nnlib.arrays import Array
from nnlib.checks import checked_inputs, numbers
from nnlib.manifest import Manifest, Shape
from nnlib.params import Params


def load(path: str | os.PathLike[str], engine: str = "cpu", **options: Any) -> "Net":
    """Load a folder that keras2dml or caffe2dml wrote. Its scripts are run, so trust it as you would any program.

    The engine "systemds" takes the options `memory` and `scratch`; "spark" also takes `master`, `conf` and `tasks`.
    """
    if not (Path(path) / folder.MANIFEST).is_file():
        raise FileNotFoundError(f"{path} is not a folder from keras2dml or caffe2dml: it has no {folder.MANIFEST}")
    return Net(Path(path) / folder.SCRIPT, engine, **options)


class Net:
    """A model's scripts and parameters. `load` makes one."""

    def __init__(self, script: Path, engine: str = "cpu", **options: Any) -> None:
        self._folder = script.parent.resolve()
        self._manifest = Manifest.read(self._folder / folder.MANIFEST)
        self._engine = engines.start(engine, self._folder / script.name, self._manifest, **options)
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
        outputs = self._engine.predict(self._params, checked_inputs(self._manifest, inputs))
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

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
        arrays = checked_inputs(self._manifest, inputs)
        incoming = [numbers(f"the dout of {name!r}", dout) for name, dout in zip(self.outputs, douts, strict=True)]
        dinputs, grads = self._engine.gradients(self._params, arrays, incoming, training, seed)
        return dinputs, {name: grads[name] for name in self._params if name in grads}

    def save(self, path: str | os.PathLike[str] | None = None) -> None:
        """Store the parameters in the model's own folder, or write a whole folder at `path`."""
        if path is None or Path(path).resolve() == self._folder:
            folder.replace_params(self._folder, self._manifest, self._params)
            return
        with folder.staged(Path(path)) as new:
            folder.copy_all_but_params(self._folder, new)
            folder.write_params(new, self._manifest, self._params)

    def __repr__(self) -> str:
        return f"<Net {self._manifest.name!r}: {self.inputs} -> {self.outputs}>"
