"""Reading a folder's edited model.py into a model, as the other readers do a framework's file."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import ModuleType

import numpy as np

from nnlib.engines.python.passes import TRAINING_PASSES, VALIDATION_PASSES, choose_function
from nnlib.engines.python.traced_script import make_inputs, trace_passes
from nnlib.graph import Graph, UniqueNames
from nnlib.graph.tracing import MisfitError, ScriptFaultError, ScriptTrace, UntraceableError, find_differences, trace
from nnlib.storage import Keys, Manifest
from nnlib.training import Training
from translator.common.errors import TranslationError
from translator.edits.fresh_params import ScriptParams
from translator.model.core import Model
from translator.model.heads import build_objective


def read_script(script: ModuleType, manifest: Manifest, params: ScriptParams) -> tuple[Model, dict[str, ScriptTrace]]:
    """Return the model that the script states, and its passes. All that they do not say is as in `manifest`."""
    passes = _trace(script, manifest, params)
    graph = passes["forward"].graph
    _restore_states(graph, manifest)
    outputs = list(graph.hide_states().outputs)
    model = Model(
        manifest.name,
        manifest.source,
        graph,
        passes.get("train_forward", passes["forward"]).graph,
        {name: replace(spec, labels=graph.inputs[name] in graph.labels) for name, spec in manifest.inputs.items()},
        weights_origin="",
        cannot_train=manifest.cannot_train,
        submodels={name: list(layers) for name, layers in manifest.submodels.items()},
        narrow_integers=manifest.narrow_integers,
        input_keys=manifest.input_keys,
        output_keys=manifest.output_keys if outputs == list(manifest.outputs) else Keys(),
        streams=manifest.streams,
        validates_apart=manifest.validates_apart,
        idle_params=params.read,
    )
    if manifest.fitting:
        setup = getattr(script, "TRAINING", None)
        if not isinstance(setup, Training):
            raise TranslationError("it lacks its set-up. Add the line TRAINING = nn.Training()")
        tested, trained = (passes[choose_function(script, each)].graph for each in (VALIDATION_PASSES, TRAINING_PASSES))
        if list(tested.outputs) != list(trained.outputs) or not graph.outputs.keys() <= trained.outputs.keys():
            raise TranslationError(f"{' and '.join(passes)} do not give the same outputs. Make the edit in each")
        model.objective = build_objective(tested, trained, outputs, setup)
    return model, passes


def read_forward(script: ModuleType, manifest: Manifest, params: ScriptParams) -> Graph:
    """Return what `forward` computes in inference. That is all that a script of format 1 has in common with others."""
    _check_has_forward(script)
    with _explaining_faults("ONNX can be written only for calls of nnlib's layers, and for + - * / and **"):
        traced = trace(script.forward, make_inputs(manifest, with_targets=False), params.find, refit=params.refit)
    graph = _name_pass("forward", traced, manifest).graph
    _restore_states(graph, manifest)
    return graph


def _restore_states(graph: Graph, manifest: Manifest) -> None:
    for name, state in graph.states.items():
        state.saved = np.array(manifest.states[name].saved) if manifest.states[name].saved else None


def _check_has_forward(script: ModuleType) -> None:
    if not hasattr(script, "forward"):
        raise TranslationError("it has no function `forward`")


@contextlib.contextmanager
def _explaining_faults(if_untraceable: str) -> Iterator[None]:
    try:
        yield
    except MisfitError as error:
        raise TranslationError(f"{error}. To start a layer afresh in another size, give --fresh LAYER") from error
    except ScriptFaultError as error:
        raise TranslationError(str(error)) from error
    except UntraceableError as error:
        raise TranslationError(f"{error}. {if_untraceable}") from error


def _trace(script: ModuleType, manifest: Manifest, params: ScriptParams) -> dict[str, ScriptTrace]:
    assert manifest.generated
    with _explaining_faults(
        "Gradients and DML can be written only for calls of nnlib's layers, and for + - * / and **. Use those, or edit "
        "`backward` by hand"
    ):
        passes = trace_passes(script, manifest, params.find, params.refit)
    _check_has_forward(script)
    if new := [name for name in find_differences(passes.values()) if name not in manifest.generated.differences]:
        raise TranslationError(
            f"{' and '.join(passes)} state some layers twice, and now differ at t.{new[0]}. Make the edit in each"
        )
    return {name: _name_pass(name, each, manifest) for name, each in passes.items()}


def _name_pass(name: str, traced: ScriptTrace, manifest: Manifest) -> ScriptTrace:
    states = [state.output for state in manifest.states.values()]
    heads = list(manifest.fitting.heads) if manifest.fitting else []
    known = heads if "loss" in name else [*manifest.outputs, *states]
    keys = manifest.generated.outputs.get(name) if manifest.generated else None
    named = _name_outputs(traced, dict(zip(known, keys or ("",) * len(known), strict=True)))
    if name == "forward" and states and list(named.graph.outputs)[1:][-len(states) :] != states:
        raise TranslationError(f"`forward` must return at least one output, and then its states {states}")
    return named


def _name_outputs(traced: ScriptTrace, known: Mapping[str, str]) -> ScriptTrace:
    """Name the outputs. `known` has each old one's name in `t`.

    An old one keeps its name wherever it now stands. One that has taken another's place gets that one's name, and a
    further one is called as in `t`.
    """
    unclaimed = dict(known)
    names: list[str | None] = []
    for key in traced.output_keys:
        names.append(next((name for name, old in unclaimed.items() if key and old == key), None))
        unclaimed.pop(names[-1] or "", None)
    replaced = list(unclaimed) if len(names) == len(known) else []
    unique = UniqueNames(*filter(None, names))
    outputs = {
        name or (replaced.pop(0) if replaced else unique.take(y.name)): y
        for name, y in zip(names, traced.graph.outputs.values(), strict=True)
    }
    return replace(traced, graph=replace(traced.graph, outputs=outputs))
