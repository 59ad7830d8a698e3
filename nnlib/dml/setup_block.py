"""The part of train.dml that states the training set-up. The translator writes it, and `fit` may write it anew.

The rest of any train.dml that was ever written relies on this block for the variables `targets`, `averaging`, `slots`,
`learning_rate`, `measure_count` and `splits_batches`, and the functions `judge`, `validate`, `describe`,
`weight_penalty` and `update`. A folder stores a digest of the block, so its text must stay the same to the byte.
A script that records the uses of its embeddings' rows also relies on `sparse`, and gives `update` two more arguments.
"""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from nnlib.common.escaping import printable
from nnlib.common.shapes import Shape
from nnlib.dml import library, limits, sparse_spelling
from nnlib.dml.spelling import call_pieces, column, dml_lines, measure_arguments, scalar
from nnlib.dml.tally_spelling import counts_shape, find_counter, is_tally, spell_value
from nnlib.storage.dml_files import argument
from nnlib.storage.manifest import Head
from nnlib.training.choices import Choice, Optimizer, keywords
from nnlib.training.criteria import BoundCriterion, Operand, target_shape
from nnlib.training.measures import Measures
from nnlib.training.optimizers import RULES
from nnlib.training.plan import ParamSettings, Plan

START = "# ---- The training set-up ----"
END = "# ---- End of the training set-up ----"
_WIDTH = 118


def digest(block: str) -> str:
    return hashlib.sha256(block.encode()).hexdigest()[:16]


def external_targets(plan: Plan) -> dict[str, BoundCriterion]:
    """Return the targets that the block reads as Y, Y2 and so on, each with the first criterion that takes it."""
    first_users: dict[str, BoundCriterion] = {}
    for bound in plan.losses + plan.validation_losses + plan.metrics:
        if bound.external_target:
            first_users.setdefault(bound.external_target.name, bound)
    return {name: first_users[name] for name in plan.targets if name in first_users}


def render(plan: Plan, with_uses: bool, refusal: str | None = None) -> str:
    """Return the block's text. With a `refusal`, it starts with that as a comment, and stops the script.

    Only `with_uses`, for a script that records the uses of rows, does it take the plan's sparse steps.
    """
    lines = [START]
    plan = plan.keeping(limits.has_function)
    if refusal:
        lines += _write_comment(refusal)
        lines += ['stop("The training set-up in this script is incomplete: see the comment above this line")', ""]
    writer = _SetupWriter(plan)
    parts = [
        writer.write_variables() + (sparse_spelling.write_tables(plan) if with_uses else []),
        writer.write_loss_function(training=True),
        writer.write_loss_function(training=False),
        _write_describe(plan),
        _write_param_table(plan),
        _write_weight_penalty(plan),
        _write_update(plan, with_uses),
    ]
    return "\n".join([*lines, "\n\n".join("\n".join(part) for part in parts), END])


def parse_measures(line: str, plan: Plan, training: bool, samples: int) -> Measures:
    """Parse the line that the script prints for so many samples, if it was given counts=TRUE.

    This goes by position, since the line has only a safe form of each name.
    """
    reported = plan.reported_criteria(training)
    texts = re.findall(r"=(\S+)", line)
    count = 1 + len(reported)
    loss, *texts = texts[:count] if training else texts[-count:]
    measures: Measures = {"loss": float(loss)}
    for bound, text in zip(reported, texts, strict=True):
        if is_tally(bound):
            cells = text.replace(",", ".").strip(";").split(";")  # the JVM's locale may have a decimal comma
            measures[bound.name] = np.array(cells, "float64").reshape(counts_shape(bound)) * samples
        else:
            measures[bound.name] = float(text)
    return measures


def _count_columns(bound: BoundCriterion) -> int:
    return math.prod(counts_shape(bound)) if is_tally(bound) else 1


def _write_comment(text: str) -> list[str]:
    first, *others = dml_lines(f"# {printable(text)}".split(), _WIDTH - 2)
    return [first, *(f"# {line.strip()}" for line in others)]


def _write_call(target: str, function: str, arguments: Mapping[str, Any]) -> list[str]:
    """Write a call of a library function. The `arguments` are DML code, and it may take only some of them."""
    items = [f"{name}={arguments[name]}" for name in library.functions()[function].parameters]
    return dml_lines([f"{target} =", *call_pieces(function, items)], _WIDTH)


def _options_with_defaults(choice: Choice) -> dict[str, Any]:
    return {name: choice.get(name) for name in keywords(choice.function)}


def _spell_options(options: Mapping[str, Any]) -> dict[str, str]:
    return {name: column(value) if isinstance(value, tuple) else scalar(value) for name, value in options.items()}


def _spell_arguments(
    bound: BoundCriterion, operands: Mapping[str, str], shape: Shape, backward: bool
) -> dict[str, str]:
    options = _options_with_defaults(bound.criterion) | bound.options(backward)
    if "axes" in options:  # an overlap is counted within each sample, or over the whole batch
        options["per_sample"] = 0 not in (options.pop("axes") or [0])
    return _spell_options(measure_arguments({}, options, shape)) | measure_arguments(operands, {}, ())


def _write_activation(target: str, head: Head, direction: str, arguments: Mapping[str, str]) -> list[str]:
    """Write the "forward" or "backward" call of a head's softmax or sigmoid."""
    along_axis = _spell_options(measure_arguments({}, {"axis": head.axis}, head.shape))
    return _write_call(target, f"{head.activation}_{direction}", {**arguments, **along_axis})


def _write_function(
    comment: str, name: str, parameters: Sequence[str], results: Sequence[str], body: list[str]
) -> list[str]:
    """Write a function's definition. A parameter or result without a type is a matrix."""

    def add_types(names: Sequence[str]) -> list[str]:
        return [name if " " in name else f"Matrix[Double] {name}" for name in names]

    heading = call_pieces(f"{name} = function", add_types(parameters))
    heading += [*call_pieces("return ", add_types(results)), "{"]
    first, *others = dml_lines(heading, _WIDTH)
    return [f"# {comment}", first, *(f"  {line}" for line in others + body), "}"]


class _SetupWriter:
    """Writes the parts that name the heads, H, H2 and so on, and the targets, which lie side by side in T."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._heads = {name: argument("H", i) for i, name in enumerate(plan.fitting.heads)}
        self._targets = external_targets(plan)
        self._columns: dict[str, range] = {}
        start = 0
        for name, bound in self._targets.items():
            shape, _ = target_shape(bound)
            width = math.prod(filter(None, shape[1:]))
            self._columns[name] = range(start, start + width)
            start += width

    def write_variables(self) -> list[str]:
        plan = self._plan
        lines = []
        variables = [argument("Y", i) for i in range(len(self._targets))]
        for variable, name in zip(variables, self._targets, strict=True):
            lines += self._write_target(variable, name)
        if len(variables) > 1:
            targets = f"cbind({', '.join(variables)})"
        else:
            targets = variables[0] if variables else "matrix(0, rows=nrow(X), cols=1)"
        optimizer = plan.setup.optimizer
        learning_rate = float(optimizer.get("learning_rate")) if optimizer else 0.0
        lines += [
            f"targets = {targets}",
            f"measure_count = {1 + sum(map(_count_columns, plan.reported_criteria(training=True)))}",
            f"learning_rate = ifdef($learning_rate, {learning_rate!r})",
            f"slots = {RULES[optimizer.kind].slots if optimizer else 1}  # the rows of the optimizer's state",
            f"splits_batches = {scalar(plan.splits_batches)}  # whether a batch's gradient is the mean of its samples'",
            f"averaging = matrix(1, rows={max(len(plan.fitting.averaged), 1)}, cols=1)  # 0 freezes a batch norm",
        ]
        if any(map(is_tally, plan.metrics)):
            lines.append('if (iter_size > 1 & validation_rows < nrow(X)) stop("These metrics need an iter_size of 1")')
        for row, layer in enumerate(plan.fitting.averaged, 1):
            if layer in plan.frozen_layers:
                lines.append(f"averaging[{row}, 1] = 0  # {printable(layer)}")
        return lines

    def _write_target(self, y: str, name: str) -> list[str]:
        """Write the lines that read a target into the variable `y`, and check it."""
        width = len(self._columns[name])
        lines = [
            f"{y} = read(${y}, format=format, fill=FALSE)  # the target {printable(name)}",
            f"if (nrow({y}) != nrow(X) | ncol({y}) != {width})",
            f'  stop("{y} must be " + nrow(X) + " by {width}, but is " + nrow({y}) + " by " + ncol({y}))',
        ]
        _, classes = target_shape(self._targets[name])
        if classes:
            ignored = self._targets[name].criterion.get("ignore_label")
            lines.append(f"kept = checked_labels({y}, {classes}, {'NaN' if ignored is None else ignored})")
        return lines

    def write_loss_function(self, training: bool) -> list[str]:
        """Write `judge` for training, or `validate`."""
        plan = self._plan
        heads = list(self._heads.values())
        losses = plan.losses if training else plan.validation_losses
        differentiated = heads if training else []
        body = [f"d{head} = matrix(0, rows=nrow({head}), cols=ncol({head}))" for head in differentiated]
        variables = {id(bound): f"value{i}" for i, bound in enumerate(losses + plan.metrics, 1)}
        for bound in losses + plan.metrics:
            body += self._write_criterion(bound, variables[id(bound)], training)
        total = " + ".join(f"{scalar(loss.weight)} * {variables[id(loss)]}".removeprefix("1 * ") for loss in losses)
        row = [total or "as.matrix(0)", *(variables[id(bound)] for bound in plan.reported_criteria(training))]
        body += dml_lines(["measures =", *(call_pieces("cbind", row) if len(row) > 1 else row)], _WIDTH)
        name = "judge" if training else "validate"
        ending = ", and each head's gradient" if training else ", in validation"
        comment = f"From the heads and the targets T, return the loss and the other measures in one row{ending}."
        results = ["measures", *(f"d{head}" for head in differentiated)]
        return _write_function(comment, name, [*heads, "T"], results, body)

    def _write_criterion(self, bound: BoundCriterion, variable: str, backward: bool) -> list[str]:
        """Write the lines that compute a criterion into `variable` and, with `backward`, add up its gradients."""
        lines = [f"# {printable(bound.name)}"]
        operands = {}
        for name, operand in zip(bound.argument_names, bound.operands, strict=True):
            if operand.head is None:
                columns = self._columns[operand.name]
                operands[name] = f"T[, {columns.start + 1}:{columns.stop}]"
            elif operand.head.activation:
                operands[name] = f"{name}_{operand.head.activation}"
                lines += _write_activation(operands[name], operand.head, "forward", {"X": self._heads[operand.name]})
            else:
                operands[name] = self._heads[operand.name]
        head = bound.operands[0].head
        assert head
        arguments = _spell_arguments(bound, operands, head.shape, backward=False)
        function, sizes = find_counter(bound) if is_tally(bound) else (f"{bound.criterion.kind}_forward", {})
        lines += _write_call(variable, function, arguments | sizes)
        if division := self._spell_division(bound.operands[0], bound.mean_axes(backward=False)):
            lines.append(f"{variable} = {variable}{division}")
        if backward and bound.weight:
            lines += self._write_gradients(bound, operands, head.shape)
        return lines

    def _write_gradients(self, loss: BoundCriterion, operands: Mapping[str, str], shape: Shape) -> list[str]:
        division = self._spell_division(loss.operands[0], loss.mean_axes(backward=True))
        arguments = _spell_arguments(loss, operands, shape, backward=True)
        arguments["dout"] = f"as.matrix({scalar(loss.weight)}{division})"
        function = f"{loss.criterion.kind}_backward"
        gradients = ["share", "share2"][: len(library.functions()[function].results)]
        target = f"[{', '.join(gradients)}]" if len(gradients) > 1 else gradients[0]
        lines = _write_call(target, function, arguments)
        for gradient, name, operand in zip(gradients, loss.argument_names, loss.operands, strict=False):
            if not operand.head:
                continue
            if operand.head.activation:
                lines += _write_activation(gradient, operand.head, "backward", {"dout": gradient, "Y": operands[name]})
            dhead = f"d{self._heads[operand.name]}"
            lines.append(f"{dhead} = {dhead} + {gradient}")
        return lines

    def _spell_division(self, operand: Operand, axes: Sequence[int]) -> str:
        """Spell a division by the sizes of `axes`."""
        assert operand.head
        sizes = [f"nrow({self._heads[operand.name]})", *operand.head.shape[1:]]
        return "".join(f" / {sizes[axis]}" for axis in axes)


def _write_describe(plan: Plan) -> list[str]:
    body = ['text = " " + ifelse(training, "", "val_") + "loss=" + as.scalar(measures[1, 1])']
    if any(map(is_tally, plan.metrics)):
        body.append("gives_counts = ifdef($counts, FALSE)  # so that `fit` can add up those of several runs")
    for training, condition, prefix in (True, "training", ""), (False, "!training", "val_"):
        first = 2
        for bound in plan.reported_criteria(training):
            label = prefix + re.sub(r"\W", "_", bound.name, flags=re.ASCII)
            if is_tally(bound):
                body += [f"if ({condition}) {{", *_write_tally(bound, label, first), "}"]
            else:
                body.append(f'if ({condition}) text = text + " {label}=" + as.scalar(measures[1, {first}])')
            first += _count_columns(bound)
    return _write_function("Name the measures.", "describe", ["measures", "Boolean training"], ["String text"], body)


def _write_tally(bound: BoundCriterion, label: str, first: int) -> list[str]:
    ending, value = spell_value(bound)
    return [
        f"  counts = measures[1, {first}:{first + _count_columns(bound) - 1}]",
        f'  if (gives_counts) text = text + " {label}=" + joined_cells(counts)',
        f'  else text = text + " {label}{ending}=" + {value}',
    ]


def _write_param_table(plan: Plan) -> list[str]:
    """Write `treatments`, which returns each parameter's ParamSettings as a row."""
    body = [f'R = matrix(1, rows={len(plan.param_settings)}, cols=1) %*% matrix("1 1 0 0", rows=1, cols=4)']
    for i, (name, settings) in enumerate(plan.param_settings.items(), 1):
        if settings != ParamSettings():
            row = " ".join(map(scalar, astuple(settings)))
            body.append(f'R[{i}, ] = matrix("{row}", rows=1, cols=4)  # {printable(name)}')
    comment = "For each learned parameter: the factor on its rate (0 freezes it), that on its decay, its L1, its L2."
    return _write_function(comment, "treatments", [], ["R"], body)


def _has_l1(plan: Plan) -> bool:
    return any(settings.l1 for settings in plan.param_settings.values())


def _has_l2(plan: Plan) -> bool:
    return any(settings.l2 for settings in plan.param_settings.values())


def _write_weight_penalty(plan: Plan) -> list[str]:
    body = ["value = 0.0"]
    if _has_l1(plan) or _has_l2(plan):
        body.append("R = treatments()")
    if _has_l1(plan):
        body.append("value = value + sum(per_cell(R[, 3], sizes) * abs(W))")
    if _has_l2(plan):
        body.append("value = value + sum(per_cell(R[, 4], sizes) * W ^ 2)")
    comment = "Return what the regularisers add to the loss."
    return _write_function(comment, "weight_penalty", ["W", "sizes"], ["Double value"], body)


def _write_update(plan: Plan, with_uses: bool) -> list[str]:
    body = ["R = treatments()"]
    if plan.setup.optimizer:
        body += _write_optimizer_step(plan, is_sparse=with_uses and bool(plan.sparse_steps))
    else:
        body += ["factor = 1.0", "next_W = W", "next_S = S"]
    comment = "Take a step, counted from 0, with the gradients G."
    parameters = ["W", "G", "S", "sizes", "Integer step", "Double learning_rate"]
    parameters += ["List[Unknown] row_uses", "sparse"] if with_uses else []
    return _write_function(comment, "update", parameters, ["next_W", "next_S"], body)


def _write_clipping(optimizer: Optimizer, g: str, sizes: str) -> list[str]:
    lines = []
    if limit := optimizer.get("clip_norm"):
        lines.append(f"{g} = clipped_each({g}, {sizes}, {scalar(limit)})")
    if limit := optimizer.get("global_clip_norm"):
        lines.append(f"{g} = {g} * ({scalar(limit)} / max(sqrt(sum({g} ^ 2)), {scalar(limit)}))")
    if limit := optimizer.get("clip_value"):
        lines.append(f"{g} = min(max({g}, -{scalar(limit)}), {scalar(limit)})")
    return lines


def _write_optimizer_step(plan: Plan, is_sparse: bool) -> list[str]:
    """Write what `nnlib.training.update.apply_gradients` does in Python."""
    optimizer = plan.optimizer
    if schedule := optimizer.get("schedule"):
        arguments = {"step": "step"} | _spell_options(_options_with_defaults(schedule))
        lines = _write_call("factor", f"{schedule.kind}_schedule", arguments)
    else:
        lines = ["factor = 1.0"]
    lines.append("rate = per_cell(R[, 1] * learning_rate * factor, sizes)")
    if _has_l1(plan):
        lines.append("G = G + per_cell(R[, 3], sizes) * sign(W)")
    if _has_l2(plan):
        lines.append("G = G + 2 * per_cell(R[, 4], sizes) * W")
    lines.append("G = G * per_cell(R[, 1] != 0, sizes)")
    if is_sparse:
        lines += sparse_spelling.write_sums(plan, _write_clipping(optimizer, "U", "use_sizes"))
    else:
        lines += _write_clipping(optimizer, "G", "sizes")
    if plan.setup.decay:
        decayed = "sign(W)" if plan.setup.decay_by_sign else "W"
        lines.append(f"G = G + {scalar(plan.setup.decay)} * per_cell(R[, 2], sizes) * {decayed}")
    decoupled_decay = optimizer.get("weight_decay")
    shrinkage = f"{scalar(decoupled_decay)} * rate * per_cell(R[, 2], sizes) * W"
    shrunk = f"W - {shrinkage}" if decoupled_decay else "W"
    arguments = {"W": shrunk, "G": "G", "G1": "G1", "G2": "G2", "S": "S", "rate": "rate", "step": "step + 1"}
    arguments |= _spell_options(_options_with_defaults(optimizer))
    rule = sparse_spelling.find_rule(plan) if is_sparse else f"{optimizer.kind}_update"
    lines += _write_call("[change, next_S]", rule, arguments)
    if is_sparse:
        lines += sparse_spelling.write_lazy_step(plan)
    if decoupled_decay:
        lines.append(f"change = change + {shrinkage}")
    return [*lines, "next_W = W - change"]
