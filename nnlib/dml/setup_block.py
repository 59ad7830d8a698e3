"""The part of train.dml that states the training set-up. The translator writes it, and `fit` may write it anew.

The rest of any train.dml that was ever written relies on this block for the variables `targets`, `averaging`, `slots`,
`learning_rate`, `measure_count` and `splits_batches`, and the functions `judge`, `validate`, `describe`,
`weight_penalty` and `update`.
"""

import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from nnlib.common.escaping import printable
from nnlib.common.shapes import Shape
from nnlib.dml import library
from nnlib.dml.spelling import call_pieces, column, measure_arguments, scalar, wrapped
from nnlib.storage.dml_files import argument
from nnlib.training.choices import Choice, keywords
from nnlib.training.criteria import Operand, Term
from nnlib.training.data import target_shape
from nnlib.training.optimizers import RULES
from nnlib.training.plan import Plan, Treatment

START, END = "# ---- The training set-up ----", "# ---- End of the training set-up ----"
_WIDTH = 118


def digest(block: str) -> str:
    return hashlib.sha256(block.encode()).hexdigest()[:16]


def given_targets(plan: Plan) -> dict[str, Term]:
    """Return the targets that the block reads as Y, Y2 and so on, each with the first term that takes it."""
    terms = [term for term in plan.losses + plan.validation_losses + plan.metrics if term.given]
    first = {term.operands[-1].name: term for term in reversed(terms)}
    return {name: first[name] for name in plan.targets if name in first}


def text(plan: Plan, refusal: str | None = None) -> str:
    """With a `refusal`, the script stops, and its reason is a comment."""
    lines = [START]
    if refusal:
        lines += wrapped([*f"# {printable(refusal)}".split()], _WIDTH - 2)
        lines[2:] = [f"# {line.strip()}" for line in lines[2:]]
        lines += ['stop("The training set-up in this script is incomplete: see the comment above this line")', ""]
    block = _Block(plan)
    parts = [block.variables(), block.judge(True), block.judge(False), block.describe(), *block.updating()]
    return "\n".join([*lines, "\n\n".join("\n".join(part) for part in parts), END])


def _call(target: str, function: str, arguments: Mapping[str, Any]) -> list[str]:
    """Strings are code."""
    items = [f"{name}={arguments[name]}" for name in library.functions()[function].parameters]
    return wrapped([f"{target} =", *call_pieces(function, items)], _WIDTH)


def _options(choice: Choice) -> dict[str, Any]:
    return {name: choice.get(name) for name in keywords(choice.function)}


def _spelled(options: Mapping[str, Any]) -> dict[str, str]:
    return {name: column(value) if isinstance(value, tuple) else scalar(value) for name, value in options.items()}


def _arguments(term: Term, operands: Mapping[str, str], shape: Shape, backward: bool) -> dict[str, str]:
    options = _options(term.measure) | term.options(backward)
    return _spelled(measure_arguments({}, options, shape)) | measure_arguments(operands, {}, ())


def _function(comment: str, name: str, parameters: Sequence[str], results: Sequence[str], body: list[str]) -> list[str]:
    def typed(names: Sequence[str]) -> list[str]:
        return [name if " " in name else f"Matrix[Double] {name}" for name in names]

    heading = [*call_pieces(f"{name} = function", typed(parameters)), *call_pieces("return ", typed(results)), "{"]
    first, *others = wrapped(heading, _WIDTH)
    return [f"# {comment}", first, *(f"  {line}" for line in others + body), "}"]


class _Block:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._heads = {name: argument("H", i) for i, name in enumerate(plan.fitting.heads)}
        self._targets = given_targets(plan)
        self._widths = {
            name: math.prod(filter(None, target_shape(term)[0][1:])) for name, term in self._targets.items()
        }
        self._starts = dict(zip(self._widths, itertools.accumulate(self._widths.values(), initial=0), strict=False))

    def variables(self) -> list[str]:
        plan, lines = self._plan, []
        names = [argument("Y", i) for i in range(len(self._targets))]
        for y, (name, term) in zip(names, self._targets.items(), strict=True):
            width, classes = self._widths[name], target_shape(term)[1]
            lines += [f"{y} = read(${y}, format=format, fill=FALSE)  # the target {printable(name)}"]
            lines += [f"if (nrow({y}) != nrow(X) | ncol({y}) != {width})"]
            lines += [f'  stop("{y} must be " + nrow(X) + " by {width}, but is " + nrow({y}) + " by " + ncol({y}))']
            if classes:
                ignored = term.measure.get("ignore_label")
                lines += [f"kept = checked_labels({y}, {classes}, {'NaN' if ignored is None else ignored})"]
        joined = (
            f"cbind({', '.join(names)})" if len(names) > 1 else next(iter(names), "matrix(0, rows=nrow(X), cols=1)")
        )
        optimizer = plan.setup.optimizer
        lines += [
            f"targets = {joined}",
            f"measure_count = {1 + len(plan.reported(True))}",
            f"learning_rate = ifdef($learning_rate, {float(optimizer.get('learning_rate')) if optimizer else 0.0!r})",
            f"slots = {RULES[optimizer.kind].slots if optimizer else 1}  # the rows of the optimizer's state",
            f"splits_batches = {scalar(plan.splits_batches)}  # whether a batch's gradient is the mean of its samples'",
            f"averaging = matrix(1, rows={max(len(plan.fitting.averaged), 1)}, cols=1)  # 0 freezes a batch norm",
        ]
        layers = enumerate(plan.fitting.averaged, 1)
        return lines + [f"averaging[{i}, 1] = 0  # {printable(x)}" for i, x in layers if x in plan.frozen_layers]

    def _activation(self, operand: Operand) -> tuple[str, dict[str, str]] | None:
        if not operand.head or not operand.head.activation:
            return None
        along = measure_arguments({}, {"axis": operand.head.axis}, operand.head.shape)
        return operand.head.activation, _spelled(along)

    def _division(self, operand: Operand, axes: Sequence[int]) -> str:
        """Spell a division by the sizes of `axes`."""
        assert operand.head
        sizes = [f"nrow({self._heads[operand.name]})", *operand.head.shape[1:]]
        return "".join(f" / {sizes[axis]}" for axis in axes)

    def _term(self, term: Term, value: str, backward: bool) -> list[str]:
        lines, operands, first = [f"# {printable(term.name)}"], {}, term.operands[0].head
        assert first
        for role, operand in zip(term.roles, term.operands, strict=True):
            if operand.head is None:
                start = self._starts[operand.name]
                operands[role] = f"T[, {start + 1}:{start + self._widths[operand.name]}]"
            elif activation := self._activation(operand):
                operands[role] = f"{role}_{activation[0]}"
                lines += _call(
                    operands[role], f"{activation[0]}_forward", {"X": self._heads[operand.name]} | activation[1]
                )
            else:
                operands[role] = self._heads[operand.name]
        lines += _call(value, f"{term.measure.kind}_forward", _arguments(term, operands, first.shape, backward=False))
        if division := self._division(term.operands[0], term.mean_axes(backward=False)):
            lines += [f"{value} = {value}{division}"]
        if backward and term.weight:
            division = self._division(term.operands[0], term.mean_axes(backward=True))
            arguments = _arguments(term, operands, first.shape, backward=True)
            arguments["dout"] = f"as.matrix({scalar(term.weight)}{division})"
            function = f"{term.measure.kind}_backward"
            shares = ["share", "share2"][: len(library.functions()[function].results)]
            lines += _call(f"[{', '.join(shares)}]" if shares[1:] else shares[0], function, arguments)
            for share, role, operand in zip(shares, term.roles, term.operands, strict=False):
                if activation := self._activation(operand):
                    lines += _call(
                        share, f"{activation[0]}_backward", {"dout": share, "Y": operands[role]} | activation[1]
                    )
                if operand.head:
                    lines += [f"d{self._heads[operand.name]} = d{self._heads[operand.name]} + {share}"]
        return lines

    def judge(self, training: bool) -> list[str]:
        plan, heads = self._plan, list(self._heads.values())
        losses = plan.losses if training else plan.validation_losses
        gradients = [f"d{head}" for head in heads] if training else []
        body = [f"{d} = matrix(0, rows=nrow({d[1:]}), cols=ncol({d[1:]}))" for d in gradients]
        values = {id(term): f"value{i}" for i, term in enumerate(losses + plan.metrics, 1)}
        for term in losses + plan.metrics:
            body += self._term(term, values[id(term)], training)
        total = " + ".join(f"{scalar(term.weight)} * {values[id(term)]}".removeprefix("1 * ") for term in losses)
        row = [total or "as.matrix(0)", *(values[id(term)] for term in plan.reported(training))]
        body += wrapped(["measures =", *(call_pieces("cbind", row) if row[1:] else row)], _WIDTH)
        name, more = ("judge", ", and each head's gradient") if training else ("validate", ", in validation")
        comment = f"From the heads and the targets T, return the loss and the other measures in one row{more}."
        return _function(comment, name, [*heads, "T"], ["measures", *gradients], body)

    def describe(self) -> list[str]:
        body = ['text = " " + ifelse(training, "", "val_") + "loss=" + as.scalar(measures[1, 1])']
        for training in True, False:
            for i, term in enumerate(self._plan.reported(training), 2):
                label = ("" if training else "val_") + re.sub(r"\W", "_", term.name, flags=re.ASCII)
                body += [
                    f'if ({"" if training else "!"}training) text = text + " {label}=" + as.scalar(measures[1, {i}])'
                ]
        return _function("Name the measures.", "describe", ["measures", "Boolean training"], ["String text"], body)

    def updating(self) -> list[list[str]]:
        treatments = self._plan.treatments
        table = [f'R = matrix(1, rows={len(treatments)}, cols=1) %*% matrix("1 1 0 0", rows=1, cols=4)']
        for i, (name, treatment) in enumerate(treatments.items(), 1):
            if treatment != Treatment():
                row = " ".join(map(scalar, astuple(treatment)))
                table += [f'R[{i}, ] = matrix("{row}", rows=1, cols=4)  # {printable(name)}']
        l1, l2 = any(t.l1 for t in treatments.values()), any(t.l2 for t in treatments.values())
        penalty = ["value = 0.0", *(["R = treatments()"] if l1 or l2 else [])]
        penalty += ["value = value + sum(per_cell(R[, 3], sizes) * abs(W))"] * l1
        penalty += ["value = value + sum(per_cell(R[, 4], sizes) * W ^ 2)"] * l2
        comment = (
            "For each learned parameter: the factor on its rate (0 freezes it), that on its decay, its L1, its L2."
        )
        parameters = ["W", "G", "S", "sizes", "Integer step", "Double learning_rate"]
        return [
            _function(comment, "treatments", [], ["R"], table),
            _function(
                "Return what the regularisers add to the loss.",
                "weight_penalty",
                ["W", "sizes"],
                ["Double value"],
                penalty,
            ),
            _function(
                "Take a step, counted from 0, with the gradients G.",
                "update",
                parameters,
                ["next_W", "next_S"],
                self._update(l1, l2),
            ),
        ]

    def _update(self, l1: bool, l2: bool) -> list[str]:
        setup, optimizer = self._plan.setup, self._plan.setup.optimizer
        lines = ["R = treatments()", "factor = 1.0"]
        if optimizer is None:
            return [*lines, "next_W = W", "next_S = S"]
        if schedule := optimizer.get("schedule"):
            lines[1:] = _call("factor", f"{schedule.kind}_schedule", {"step": "step"} | _spelled(_options(schedule)))
        lines += ["rate = per_cell(R[, 1] * learning_rate * factor, sizes)"]
        lines += ["G = G + per_cell(R[, 3], sizes) * sign(W)"] * l1 + ["G = G + 2 * per_cell(R[, 4], sizes) * W"] * l2
        lines += ["G = G * per_cell(R[, 1] != 0, sizes)"]
        if limit := optimizer.get("clip_norm"):
            lines += [f"G = clipped_each(G, sizes, {scalar(limit)})"]
        if limit := optimizer.get("global_clip_norm"):
            lines += [f"G = G * ({scalar(limit)} / max(sqrt(sum(G ^ 2)), {scalar(limit)}))"]
        if limit := optimizer.get("clip_value"):
            lines += [f"G = min(max(G, -{scalar(limit)}), {scalar(limit)})"]
        if setup.decay:
            lines += [
                f"G = G + {scalar(setup.decay)} * per_cell(R[, 2], sizes) * {'sign(W)' if setup.decay_by_sign else 'W'}"
            ]
        arguments = {"G": "G", "S": "S", "rate": "rate", "step": "step + 1"} | _spelled(_options(optimizer))
        lines += _call("[change, next_S]", f"{optimizer.kind}_update", arguments)
        if shrinkage := optimizer.get("weight_decay"):
            lines += [f"change = change + {scalar(shrinkage)} * rate * per_cell(R[, 2], sizes) * W"]
        return [*lines, "next_W = W - change"]
