"""Tells whether a source's architecture, given a folder's weights, computes what the folder does."""

import functools
import tempfile
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import nnlib
from nnlib.common import Array, Vocabulary, relative_error
from nnlib.graph import Graph, Param, Tensor, ops
from nnlib.graph.tracing import ScriptTrace, UntraceableError
from nnlib.storage import Manifest, folder
from translator.common.errors import TranslationError, about
from translator.edits.fresh_params import ScriptParams
from translator.edits.reader import read_script
from translator.edits.syncing import check_exportable, load_folder, run_folders_script
from translator.emit.folder import write_model
from translator.model.core import Model
from translator.model.phases import as_predicting
from translator.verify.oracle import NoOracleError
from translator.verify.samples import draw_samples, predict_all

Problems = dict[str, str]
"""For each part of the folder that the source cannot take, the reason."""


@dataclass(frozen=True)
class FolderNetwork:
    home: Path
    manifest: Manifest
    values: Mapping[str, Array]
    forward: ScriptTrace | None
    """A folder of format 1 has none, since its `forward` does not state all that its `predict` does."""

    @classmethod
    def open(cls, home: Path) -> "FolderNetwork":
        files, manifest = load_folder(home)
        values = files.read_params()
        if manifest.generated is None:
            return cls(home, manifest, values, None)
        params = ScriptParams(values, manifest.generated.constants, {})
        with about(home / folder.SCRIPT):
            try:
                _, passes = read_script(run_folders_script(files), manifest, params)
            except TranslationError as error:
                if type(error.__cause__) is not UntraceableError:
                    raise
                raise TranslationError(f"{error.__cause__}, so the source cannot compute the same. Undo that") from None
            check_exportable(files, manifest, params)
        return cls(home, manifest, values, passes["forward"])

    def find_differences(self, model: Model) -> Problems:
        """Return where the networks part. For format 1, only outputs that the model lacks."""
        if self.forward is None:
            lacking = [name for name in self.manifest.outputs if name not in model.graph.outputs]
            return {f"the output {name!r}": "the source has no such output" for name in lacking}
        return _compare_graphs(self.forward, model.graph)

    def compare_outputs(self, model: Model) -> float:
        """Return the largest error of a model that has this folder's weights, on seeded data."""
        with tempfile.TemporaryDirectory(prefix="nn2dml-") as scratch:
            write_model(model, Path(scratch), "python")
            theirs = nnlib.load(scratch)
        ours = nnlib.load(self.home)
        if ours.inputs.keys() != theirs.inputs.keys():
            raise TranslationError(f"the folder takes {list(ours.inputs)}, but the source {list(theirs.inputs)}")
        try:
            inputs, outputs = draw_samples(model, functools.partial(predict_all, theirs))
        except NoOracleError as error:
            raise TranslationError(
                "no seeded data suits the model, so this folder of an earlier version cannot be compared with it. "
                "Translate the model again, give that net these weights with load_weights, and export it"
            ) from error
        expected = dict(zip(theirs.outputs, outputs, strict=True))
        by_name = dict(zip(theirs.inputs, inputs, strict=True))
        got = zip(ours.outputs, predict_all(ours, [by_name[name] for name in ours.inputs]), strict=True)
        return max(relative_error(y, expected[name]) for name, y in got)


class _Numbering:
    """Value numbering: tensors of any graphs get the same number if the same ops make them of the same operands."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def number_tensors(self, graph: Graph, input_keys: Mapping[str, Hashable]) -> dict[Tensor | None, int]:
        numbers: dict[Tensor | None, int] = {None: -1}
        numbers |= {x: self._number(("input", input_keys[name])) for name, x in graph.inputs.items()}
        numbers |= {param: self._number(("parameter", param.name)) for param in graph.params}
        for node in graph.nodes:
            operands = tuple(numbers[x] for _, x in node.named_operands())
            if isinstance(node.op, ops.StopGradient):
                numbers[node.results[0]] = operands[0]
                continue
            options = tuple((name, _freeze(value)) for name, value in node.op.keywords(node.op.name).items())
            call = self._number((node.op.name, options, operands))
            numbers |= {y: self._number((call, position)) for position, y in enumerate(node.results)}
        return numbers

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def _freeze(value: Any) -> Hashable:
    if isinstance(value, Vocabulary):
        return tuple(_freeze(getattr(value, field.name)) for field in fields(value) if field.name != "name")
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    return "nan" if value != value else value  # NaN would equal no key


def _compare_graphs(forward: ScriptTrace, source: Graph) -> Problems:
    """Compare in inference, so that an edit of a dropout, say, does not count."""
    ours = as_predicting(forward.graph)
    theirs = as_predicting(source)
    by_name = ours.inputs.keys() <= theirs.inputs.keys()
    numbering = _Numbering()
    our_numbers, their_numbers = (
        numbering.number_tensors(graph, {name: name if by_name else i for i, name in enumerate(graph.inputs)})
        for graph in (ours, theirs)
    )
    known = set(their_numbers.values())
    lines = {node.results[0]: line for node, line in forward.lines.items()}
    problems = {}
    for node in ours.nodes:
        data = (x for x in node.present if not isinstance(x, Param))
        y = node.results[0]
        if our_numbers[y] not in known and all(our_numbers[x] in known for x in data):
            subject = f"t.{y.name} (line {lines[y]} of {folder.SCRIPT})"
            problems[subject] = "the source does not compute this"
    for name, y in ours.outputs.items():
        candidates = [theirs.outputs[name]] if name in theirs.outputs else theirs.outputs.values()
        if our_numbers[y] in known and our_numbers[y] not in map(their_numbers.get, candidates):
            problems[f"the output {name!r}"] = "the source has further layers behind it"
    return problems
