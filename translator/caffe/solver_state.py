"""Imports a solver's state: pairs its history with the parameters, and moves the set-up on to its iteration."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

from nnlib.common import Array
from nnlib.graph import Param
from nnlib.training import Optimizer
from translator.caffe.files.caffemodel import ProtoBlob, StoredBlob
from translator.caffe.files.prototxt import CaffeLayer, CaffeNet
from translator.caffe.files.solverstate import SolverSnapshot
from translator.caffe.lowering.fields import read_float
from translator.caffe.lowering.parameters import Parameters, strip_leading_ones
from translator.caffe.training.phases import Phases
from translator.caffe.training.solver import Solver, make_multistep_schedule
from translator.common.errors import TranslationError, about
from translator.model.core import Model
from translator.model.optimizer_state import OptimizerState, complete_slots
from translator.request import Request

_SAME_RUN = "Give the solver, the net and the weights of the run that wrote it"
_TWO_HISTORIES = ("adadelta", "adam")
"""These store a second blob for each parameter, after all the first ones."""


def import_solver_state(
    model: Model,
    snapshot: SolverSnapshot,
    net: CaffeNet,
    solver: Solver | None,
    parameters: Parameters,
    request: Request,
) -> None:
    with about(snapshot.path):
        if solver is None:
            raise TranslationError("it does not say which solver wrote it. Give that as NET, or with --solver")
        objective = model.objective
        if objective is None or objective.setup.optimizer is None:
            reason = objective.setup.unsupported["optimizer"] if objective else model.cannot_train
            raise TranslationError(f"the net cannot train by its solver ({reason}). Leave out --solver-state")
        train = Phases.from_request(net.spec, net.layers, solver, request).train
        layers = [layer for layer in net.layers if train.includes(layer)]
        optimizer = _follow_current_step(objective.setup.optimizer, solver, snapshot, model.notes)
        slots = _read_history(snapshot.history, _list_learnable(layers, parameters), optimizer)
    steps_left = solver.spec.max_iter - snapshot.iteration
    if steps_left <= 0:
        model.warnings.append(
            f"The solver has reached its max_iter of {solver.spec.max_iter:,}, so `fit` runs for `epochs`, at the "
            f"learning rate {optimizer.rate_at(snapshot.iteration):g}. To go on as Caffe would, raise max_iter"
        )
    saved_with = PureWindowsPath(snapshot.learned_net).name  # which splits at either slash
    if request.weights and saved_with not in ("", request.weights.name):
        model.warnings.append(f"{snapshot.path.name} was saved with {saved_with!r:.200}, and is applied to --weights")
    setup = replace(objective.setup, optimizer=optimizer, steps=steps_left if steps_left > 0 else None)
    model.objective = replace(objective, setup=setup)
    model.optimizer_state = OptimizerState(optimizer, snapshot.iteration, slots)


def _list_learnable(layers: list[CaffeLayer], parameters: Parameters) -> list[tuple[StoredBlob, Param | None]]:
    """Return what Caffe keeps a history for: each blob of the TRAIN net, frozen or not, and a shared one once.

    The weights' file lists them, so a layer counts even if no output needs it and it has no parameters here.
    """
    owners = [layer for layer in layers if parameters.stored_blobs_of(layer)]
    ranks = {name: rank for rank, name in enumerate(parameters.stored_layers)}
    if all(isinstance(parameters.stored_blobs_of(layer)[0], ProtoBlob) for layer in owners):
        # Unlike HDF5, it has the order of the net that trained, from which a deploy net may differ.
        owners.sort(key=lambda layer: ranks.get(layer.spec.name, 0))
    learnable: dict[object, tuple[StoredBlob, Param | None]] = {}
    for layer in owners:
        for position, blob in enumerate(parameters.stored_blobs_of(layer)):
            key, param = parameters.find(layer, position)
            if blob:
                learnable.setdefault(key, (blob, param))
    return list(learnable.values())


def _read_history(
    history: Sequence[StoredBlob], learnable: list[tuple[StoredBlob, Param | None]], optimizer: Optimizer
) -> dict[Param, tuple[Array, ...]]:
    count = len(learnable)
    expected = count * (2 if optimizer.kind in _TWO_HISTORIES else 1)
    if len(history) != expected:
        raise TranslationError(
            f"it has {len(history)} blobs of history, but {optimizer.kind} keeps {expected} for the {count} blobs that "
            f"the weights have for the TRAIN net. {_SAME_RUN}"
        )
    slots = {}
    for number, (weight, param) in enumerate(learnable):
        blobs = history[number::count]
        for blob in blobs:
            if strip_leading_ones(blob.shape) != strip_leading_ones(weight.shape):
                owner = repr(param.name) if param else f"blob {number}"
                raise TranslationError(
                    f"its history for {owner} has shape {blob.shape}, but the weights have {weight.shape}. {_SAME_RUN}"
                )
        if param and param.learned:
            stored = {position: blob.read().reshape(param.value.shape) for position, blob in enumerate(blobs)}
            slots[param] = complete_slots(optimizer, param, stored)
    return slots


def _follow_current_step(optimizer: Optimizer, solver: Solver, snapshot: SolverSnapshot, notes: list[str]) -> Optimizer:
    """Return the optimizer with the steps that a multistep policy really takes, if its stepvalues have been edited.

    Caffe skips as many of them as the state has taken, and then takes at most one in each iteration.
    """
    values = list(solver.spec.stepvalue)
    taken = snapshot.current_step
    is_multistep = solver.spec.lr_policy == "multistep" and optimizer.get("schedule")
    if not is_multistep or taken == sum(value < snapshot.iteration for value in values):
        return optimizer
    starts = list(
        itertools.accumulate(values[taken:], lambda last, value: max(last + 1, value), initial=snapshot.iteration - 1)
    )[1:]
    gamma = read_float(solver.spec, "gamma")
    try:
        powers = [math.pow(gamma, taken + count) for count in range(len(starts) + 1)]
    except OverflowError:
        raise TranslationError(f"gamma to its current_step of {taken:,} is no finite rate. {_SAME_RUN}") from None
    notes.append(
        f"The state has taken {taken} steps of the rate, which the stepvalues do not say. As in Caffe, it counts"
    )
    return optimizer.changed(schedule=make_multistep_schedule(starts, powers))
