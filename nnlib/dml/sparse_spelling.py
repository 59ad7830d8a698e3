"""The lines of the set-up block that take an embedding's step as `nnlib.training.sparse_step` does."""

import re
from collections.abc import Collection

from nnlib.common.escaping import printable
from nnlib.training.plan import Plan
from nnlib.training.sparse_step import decays_unused_slots, differs_from_dense


def records_uses(script: str) -> bool:
    """Whether a train.dml hands `update` the uses of its embeddings' rows."""
    return bool(re.search("^collect_row_uses = function", script, re.MULTILINE))


def write_tables(plan: Plan) -> list[str]:
    return [
        "# 1 for each embedding that is stepped by the uses of its rows.",
        *_write_flags("sparse", plan, plan.sparse_steps),
    ]


def write_sums(plan: Plan, clipping: list[str]) -> list[str]:
    """Write the lines that give the rule its gradients. `clipping` clips U, which has each use apart."""
    lines = ["[U, use_sizes, summing] = spread_row_uses(G, sizes, row_uses, sparse)"]
    if clipping:
        lines += [*clipping, f"G = {_spell_sum('U')}"]
    if tables := _find_tables(plan, "each_use"):
        name, term = ("G1", "abs({})") if plan.optimizer.kind == "adamax" else ("G2", "{} ^ 2")
        lines.append(f"{name} = {_spell_sum(term.format('U'))}")
        if summed := plan.sparse_steps.keys() - tables:
            lines += _write_flags("summed", plan, summed)
            lines.append(f"{name} = ifelse(per_cell(summed, sizes), {term.format('G')}, {name})")
    return lines


def find_rule(plan: Plan) -> str:
    kind = plan.optimizer.kind
    return f"{kind}_sparse_update" if _find_tables(plan, "each_use") else f"{kind}_update"


def write_lazy_step(plan: Plan) -> list[str]:
    """Write the lines that take the rule's step back in the rows that were not used."""
    tables = _find_tables(plan, "used_rows")
    if not tables:
        return []
    lines = [f"unused = {_spell_sum('matrix(1, rows=1, cols=ncol(U))')} == 0"]
    if len(tables) < len(plan.sparse_steps):
        lines += [*_write_flags("lazy", plan, tables), "unused = unused * per_cell(lazy, sizes)"]
    lines.append("change = ifelse(unused, 0, change)")
    if not decays_unused_slots("used_rows", plan.optimizer.kind):
        lines.append("next_S = next_S * (1 - unused) + S * unused")
    return lines


def _find_tables(plan: Plan, mode: str) -> list[str]:
    """Return the tables of a mode, if the rule itself treats them apart."""
    names = [name for name, own in plan.sparse_steps.items() if own == mode]
    return names if differs_from_dense(mode, plan.optimizer) else []


def _spell_sum(terms: str) -> str:
    return f"sum_row_uses({terms}, use_sizes, summing, sparse)"


def _write_flags(variable: str, plan: Plan, names: Collection[str]) -> list[str]:
    """Write a column with a row for each learned parameter, which is 1 for `names`."""
    learned = plan.fitting.learned
    marks = [f"{variable}[{i}, 1] = 1  # {printable(name)}" for i, name in enumerate(learned, 1) if name in names]
    return [f"{variable} = matrix(0, rows={len(learned)}, cols=1)", *marks]
