"""Writing a copy of a source file with a folder's weights, which appears whole or not at all."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import numpy as np

from nnlib.common import TOLERANCE, Array, printable, show_shape
from nnlib.graph import Param, ops
from nnlib.storage import folder
from translator.common.destinations import check_writable
from translator.common.errors import TranslationError, about
from translator.model.core import Model
from translator.model.source_copy import SourceCopy
from translator.request import Request
from translator.write_back.comparison import FolderNetwork, Problems
from translator.write_back.sources import SourceFile, open_source

_MOST_NAMES = 20
"""For one reason in a refusal. The wrong file can miss hundreds."""


@dataclass
class _Attempt:
    """One reading of the source, with the folder's values assigned as far as they can be."""

    copy: SourceCopy
    request: Request
    misfits: Problems = field(default_factory=dict)
    """Of the parameters."""
    differences: Problems = field(default_factory=dict)
    """Of the layers."""
    changed: int = 0


def export_like(
    home: Path,
    destination: Path,
    options: Request,
    architecture: Path | None,
    force: bool,
    read_keras: Callable[[Request], Model],
    stack: contextlib.ExitStack,
) -> tuple[list[tuple[str, str]], list[str]]:
    """Return what to tell the user, each with its label, and the warnings. The source is the path of `options`."""
    network = FolderNetwork.open(home)
    source = open_source(options, architecture, home, network.manifest, read_keras, stack)
    source.check_name(destination)
    check_writable(destination, force, home, source.files)
    attempt = _fit_source(network, source, options.path)
    copy = attempt.copy
    with folder.scratch_folder(destination.parent) as scratch:
        file = scratch / destination.name
        with about(options.path):
            companions = copy.write(file)
        for companion in companions:
            check_writable(destination.with_name(companion.name), force, home, source.files)
        with about(f"{destination} is not kept"):
            check = _check_copy(network, copy.read_copy(file))
        destination.parent.mkdir(parents=True, exist_ok=True)
        if companions:
            destination.unlink(missing_ok=True)  # or it would list old and new shards for a moment
        for each in *companions, file:
            each.replace(destination.with_name(each.name))
    rows = [("layers", f"as in {attempt.request.path}")] if attempt.request.weights else []
    changes = f", of which {attempt.changed} differ from the source's" if source.has_weights else ""
    rows += [("weights", f"{len(network.values)} parameters{changes}")]
    rows += [("shard", str(destination.with_name(each.name))) for each in companions]
    rows += [("note", note) for note in copy.notes]
    return [*rows, ("check", check)], [*source.warnings, *_warn_of_cut(network, attempt), *copy.warnings]


def _fit_source(network: FolderNetwork, source: SourceFile, path: Path) -> _Attempt:
    """Return the first reading that takes the whole folder, or refuse with the problems of the nearest."""
    errors = []
    failures = []
    for request in source.requests:
        try:
            with about(request.path):
                attempt = _Attempt(source.make_copy(request), request)
                _assign_values(network, attempt)
        except TranslationError as error:
            errors.append(error)
            continue
        if not (attempt.misfits or attempt.differences):
            return attempt
        failures.append((attempt.differences, attempt.misfits))  # not the attempt, which holds all the weights
    if not failures:
        raise TranslationError(f"{network.home} does not fit {path}: {errors[0]}")
    differences, misfits = min(failures, key=lambda failure: (len(failure[0]), len(failure[1])))
    raise TranslationError(_describe_misfit(network.home, path, misfits | differences))


def _assign_values(network: FolderNetwork, attempt: _Attempt) -> None:
    copy = attempt.copy
    values = network.values
    if factors := _find_width_factors(copy.model, values):
        try:
            copy.resize(factors)
        except TranslationError as error:
            attempt.misfits["the new sizes"] = str(error)
    params = {param.name: param for param in copy.model.params}
    for name, value in values.items():
        param = params.get(name)
        reason = None
        if param is None:
            reason = "the source has no such parameter"
        elif param.value.shape != value.shape:
            reason = f"it is {show_shape(value.shape)} in the folder, and {show_shape(param.shape)} in the source"
        elif not np.array_equal(param.value, value, equal_nan=True):
            attempt.changed += 1
            reason = copy.assign(param, value)
        if reason:
            attempt.misfits[repr(name)] = reason
    attempt.differences = network.find_differences(copy.model)


def _find_width_factors(model: Model, values: Mapping[str, Array]) -> dict[Param, Fraction]:
    """Return the kernels of another shape, each with the factor by which its number of outputs has changed."""
    factors = {}
    for node in (node for graph in model.graphs for node in graph.nodes):
        for param in (x for x in node.present if isinstance(x, Param) and x.name.endswith("kernel")):
            old = param.value.shape
            new = values.get(param.name, param.value).shape
            if old != new and len(old) == len(new) > 1:
                axis = 1 if isinstance(node.op, ops.ConvTranspose | ops.Embedding | ops.Transpose) else 0
                factors[param] = Fraction(new[axis], old[axis])
    return factors


def _describe_misfit(home: Path, source: Path, problems: Problems) -> str:
    subjects = defaultdict(list)
    for subject, reason in problems.items():
        subjects[reason].append(subject)
    lines = []
    for reason, names in subjects.items():
        rest = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        lines.append(printable(f"  {', '.join(names[:_MOST_NAMES])}{rest}: {reason}"))
    way_out = (
        "Give the file that the folder was translated from, with the translation's --plugin, --custom-objects, --stage "
        "and --level. After an edit, make the same one in the source, or export to ONNX."
    )
    return "\n".join([f"{home} does not fit {source}:", *lines, way_out])


def _check_copy(network: FolderNetwork, model: Model) -> str:
    """Refuse unless the copy, read as `model`, is the folder's network. Return a note of how that is known."""
    stored = {param.name: param.value for param in model.params}
    wrong = [
        name
        for name, value in network.values.items()
        if name not in stored or not np.array_equal(stored[name], value, equal_nan=True)
    ]
    if wrong:
        raise TranslationError(f"read again, it has other values than the folder for {', '.join(map(repr, wrong))}")
    if differences := network.find_differences(model):
        raise TranslationError(f"read again, it differs from the folder at {', '.join(differences)}")
    if network.forward:
        return "read again, it has the folder's layers and parameters"
    error = network.compare_outputs(model)
    if error > TOLERANCE:
        raise TranslationError(
            f"its outputs differ from the folder's by {error:.1e} of their largest value. Either {folder.SCRIPT} is "
            "edited, or the source has other layers, or the earlier version that wrote the folder read those otherwise"
        )
    return f"read again, it has the folder's parameters, and gives its outputs to {error:.0e} on seeded data"


def _warn_of_cut(network: FolderNetwork, attempt: _Attempt) -> list[str]:
    model = attempt.copy.model
    outputs = network.manifest.outputs
    if attempt.request.outputs or len(outputs) < len(model.graph.hide_states().outputs):
        names = ", ".join(map(repr, outputs))
        return [f"The folder ends at {names}. The source's other layers stay as they are, and were not trained with it"]
    if others := [param.name for param in model.params if param.name not in network.values]:
        return [f"The folder lacks {', '.join(map(repr, others))}, which only training reads. They stay as they are"]
    return []
