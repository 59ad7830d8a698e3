"""Running a script's `forward` so that each layer starts from the framework's values.

A layer's error is then its own. Rounding does not pile up, a fault does not spread to the layers behind it, and both
sides differentiate on the same side of every kink.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnlib.common import Array, Mode, Tensors, attribute_name, is_integer, is_text, relative_error, using
from nnlib.engines.python.script_loading import run_script
from nnlib.graph import Graph
from nnlib.graph.tracing import Key, rebind
from translator.emit.passes import name_results
from translator.model.core import Model, SourceLayer
from translator.model.phases import merge_phases
from translator.verify.oracle import Recording


@dataclass
class InstrumentedRun:
    errors: dict[SourceLayer, float] = field(default_factory=dict)
    results: dict[SourceLayer, list[Array]] = field(default_factory=lambda: defaultdict(list))
    """Our own, for the layers that were asked for."""
    outputs: list[Array] = field(default_factory=list)
    dinputs: list[Array | None] = field(default_factory=list)
    grads: dict[str, Array] = field(default_factory=dict)


class InstrumentedScript:
    """A model.py whose `t` compares each result that is stored in it, and keeps the framework's value instead."""

    def __init__(self, script: Path, model: Model, recording: Recording, name_of: Callable[[SourceLayer], str]) -> None:
        self._script = run_script(script)
        self._params = {param.name: param.value for param in model.params}
        self._graph = model.graph
        self._states: list[Array] = []
        names = {value: attribute_name(key) for value, key in name_results(merge_phases(model).graph).items()}
        self._recorded: dict[str, list[tuple[SourceLayer, list[Array]]]] = defaultdict(list)
        self._preactivations: dict[str, str] = {}
        for layer in model.layers[len(model.inputs) :]:
            for index, y in enumerate(layer.results):
                theirs = recording.values(name_of(layer), index)
                if y in names and theirs:
                    self._recorded[names[y]].append((layer, theirs))
            self._preactivations |= _find_preactivation(layer, names)

    def advance_states(self, inputs: Sequence[Array]) -> None:
        """Let later runs start from the states that these inputs lead to."""
        outputs, _ = self._script.forward(
            self._params, *inputs, *_first_states(self._graph, inputs), rng=np.random.default_rng(0)
        )
        self._states = outputs[-len(self._graph.states) :]

    def run(
        self,
        inputs: Sequence[Array],
        douts: Sequence[Array] = (),
        precision: str = "float32",
        mode: Mode = Mode.TUNED,
        keep_results: Collection[SourceLayer] = (),
        use_recording: bool = True,
    ) -> InstrumentedRun:
        """Run `forward`, and with `douts` `backward` too. Without `use_recording`, layers start from our own values."""
        run = InstrumentedRun()
        recorded = self._recorded if use_recording else {}
        preactivations = self._preactivations

        class InterceptingTensors(Tensors):
            def __setattr__(self, name: str, ours: Array) -> None:
                replacements = []
                for layer, candidates in recorded.get(name, ()):
                    error, theirs = _find_nearest(ours, candidates)
                    run.errors[layer] = max(error, run.errors.get(layer, 0))
                    if layer in keep_results:
                        run.results[layer].append(ours)
                    if theirs.shape == ours.shape:
                        replacements.append(theirs)
                value = ours
                if replacements:
                    value = np.array(replacements[0], ours.dtype if is_integer(ours) else precision)
                if name in preactivations:  # put it on the framework's side of the kink
                    before = preactivations[name]
                    vars(self)[before] = np.where((ours > 0) == (value > 0), vars(self)[before], value)
                vars(self)[name] = value

        forward = rebind(self._script.forward, {"Tensors": InterceptingTensors})
        p = {name: _cast_floats(value, precision) for name, value in self._params.items()}
        states = self._states or _first_states(self._graph, inputs)
        with using(mode), np.errstate(all="ignore"):
            outputs, t = forward(
                p, *(_cast_floats(x, precision) for x in [*inputs, *states]), rng=np.random.default_rng(0)
            )
            run.outputs = outputs[: len(outputs) - len(states)]
            if douts:
                douts = [*douts, *map(np.zeros_like, states)]
                run.dinputs, run.grads = self._script.backward(p, t, *(dy.astype(precision) for dy in douts))
        return run


def measure_rounding(script: Path, model: Model, inputs: Sequence[Array]) -> list[float]:
    """Return how far each output of a model.py lies in float32 from where it lies in float64."""
    forward = run_script(script).forward
    inputs = [x[: model.streams] for x in inputs]
    inputs = [*inputs, *_first_states(model.graph, inputs)]
    outputs = []
    for precision in "float32", "float64":
        p = {param.name: _cast_floats(param.value, precision) for param in model.params}
        with using(Mode.REFERENCE), np.errstate(all="ignore"):
            outputs.append(forward(p, *(_cast_floats(x, precision) for x in inputs), rng=np.random.default_rng(0))[0])
    return list(map(relative_error, *outputs))[: len(model.graph.hide_states().outputs)]


def _first_states(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    return [
        np.zeros([size or len(inputs[0]) for size in state.shape], "float32") if state.saved is None else state.saved
        for state in graph.states.values()
    ]


def _cast_floats(x: Array, precision: str) -> Array:
    return x if is_integer(x) or is_text(x) else x.astype(precision, copy=False)


def _find_preactivation(layer: SourceLayer, names: Mapping[Key, str]) -> dict[str, str]:
    """Map the result of a layer's built-in activation to its input, by name, if the slope jumps at zero.

    The framework does not show that input, so its sign has to be taken from the result.
    """
    if len(layer.nodes) < 2:
        return {}
    last = layer.nodes[-1]
    if last.op.kinked_at_zero and last.results[0] in names:
        return {names[last.results[0]]: names[last.present[0]]}
    return {}


def _find_nearest(ours: Array, candidates: Sequence[Array]) -> tuple[float, Array]:
    """Return the least error, and the candidate that has it. The calls of a shared layer may come in any order."""
    shaped = [theirs.reshape(ours.shape) if theirs.size == ours.size else theirs for theirs in candidates]
    return min(((relative_error(ours, theirs), theirs) for theirs in shaped), key=lambda pair: pair[0])
