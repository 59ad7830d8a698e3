"""Running a script's `forward` so that each layer starts from the framework's values.

A layer's error is then its own. Rounding does not pile up, a fault does not spread to the layers behind it, and both
sides differentiate on the same side of every kink.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from nnlib.common import Array, Mode, is_integer, relative_error, using
from nnlib.engines.python.engine import run_script
from nnlib.graph import Tensor
from translator.emit.python.script import tensor_names
from translator.model.core import Model, SourceLayer
from translator.verify.oracle import Recording


@dataclass
class ProbeRun:
    errors: dict[SourceLayer, float] = field(default_factory=dict)
    results: dict[SourceLayer, list[Array]] = field(default_factory=lambda: defaultdict(list))
    """Our own, for the layers that were asked for."""
    outputs: list[Array] = field(default_factory=list)
    dinputs: list[Array | None] = field(default_factory=list)
    grads: dict[str, Array] = field(default_factory=dict)


class Probe:
    def __init__(self, script: Path, model: Model, recording: Recording, name_of: Callable[[SourceLayer], str]) -> None:
        self._script, self._params = run_script(script), {param.name: param.value for param in model.params}
        names = tensor_names(model.graph)
        self._givers: dict[str, list[tuple[SourceLayer, list[Array]]]] = defaultdict(list)
        self._kinks: dict[str, str] = {}
        for layer in model.layers[len(model.inputs) :]:
            for index, y in enumerate(layer.results):
                if y in names and (theirs := recording.values(name_of(layer), index)):
                    self._givers[names[y]].append((layer, theirs))
            self._kinks |= _inner_kink(layer, names)

    def run(
        self,
        inputs: Sequence[Array],
        douts: Sequence[Array] = (),
        precision: str = "float32",
        mode: Mode = Mode.TUNED,
        keeping: Collection[SourceLayer] = (),
        guided: bool = True,
    ) -> ProbeRun:
        """With `douts`, the backward pass runs too. Unless `guided`, each layer starts from our own values."""
        run, givers, kinks = ProbeRun(), self._givers if guided else {}, self._kinks

        class Listening(SimpleNamespace):
            def __init__(self, **given: Array) -> None:
                for name, x in given.items():
                    setattr(self, name, x)

            def __setattr__(self, name: str, ours: Array) -> None:
                fitting = []
                for layer, candidates in givers.get(name, ()):
                    error, theirs = nearest(ours, candidates)
                    run.errors[layer] = max(error, run.errors.get(layer, 0))
                    run.results[layer] += [ours] * (layer in keeping)
                    fitting += [theirs] * (theirs.shape == ours.shape)
                value = np.array(fitting[0], ours.dtype if is_integer(ours) else precision) if fitting else ours
                if name in kinks:
                    vars(self)[kinks[name]] = np.where((ours > 0) == (value > 0), vars(self)[kinks[name]], value)
                vars(self)[name] = value

        vars(self._script)["SimpleNamespace"] = Listening
        p = {name: _in_precision(value, precision) for name, value in self._params.items()}
        with using(mode), np.errstate(all="ignore"):
            run.outputs, t = self._script.forward(
                p, *(_in_precision(x, precision) for x in inputs), rng=np.random.default_rng(0)
            )
            if douts:
                run.dinputs, run.grads = self._script.backward(p, t, *(dy.astype(precision) for dy in douts))
        return run


def _in_precision(x: Array, precision: str) -> Array:
    return x if is_integer(x) else x.astype(precision, copy=False)


def _inner_kink(layer: SourceLayer, names: Mapping[Tensor, str]) -> dict[str, str]:
    """A layer's own activation reads a value that the framework does not show. Name it, by the activation's result."""
    if layer.nodes[1:] and (last := layer.nodes[-1]).op.kinked_at_zero and last.results[0] in names:
        return {names[last.results[0]]: names[last.present[0]]}
    return {}


def nearest(ours: Array, candidates: Sequence[Array]) -> tuple[float, Array]:
    """Return the least error, and the candidate that has it. The calls of a shared layer may come in any order."""
    shaped = [theirs.reshape(ours.shape) if theirs.size == ours.size else theirs for theirs in candidates]
    return min(((relative_error(ours, theirs), theirs) for theirs in shaped), key=lambda pair: pair[0])
