"""Binds the weights and sub-layers that a plug-in names to the arrays of a file.

A name decides wherever the file has it. Order decides only where the file keeps that, and then with a warning if
another order would fit too. Anything else is refused.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.config.origins import snake_case
from translator.keras.files.weight_stores import LAYER_LISTS
from translator.keras.plugins.holders import (
    CLASS_OF_STEM,
    WEIGHTED,
    AttributePath,
    Holder,
    LayerContents,
    in_creation_order,
    split_number,
)

CONTAINERS = (*LAYER_LISTS, "_functional")
"""The steps that lead from a Sequential to its layers."""
_PROVE = "Check that, or prove it with --verify-output"


@dataclass(eq=False)
class Declaration:
    """A built-in sub-layer as the plug-in declares it."""

    kind: str
    options: dict[str, Any]
    path: AttributePath = ()
    """Its name, after those of the lists and dicts around it. A list's members have numbers for names."""
    holder: Holder | None = None

    @property
    def label(self) -> str:
        return "/".join(self.path)

    @property
    def is_trainable(self) -> bool:
        return bool(self.options.get("trainable", True))

    @property
    def has_arrays(self) -> bool:
        if self.kind in ("Attention", "AdditiveAttention"):
            return self.options.get("use_scale", self.kind != "Attention") or self.options.get("score_mode") == "concat"
        if self.kind == "Normalization":
            return self.options.get("mean") is None
        has_no_affine = not (self.options.get("center", True) or self.options.get("scale", True))
        return self.kind in WEIGHTED and not (has_no_affine and self.kind != "BatchNormalization")


Tree = Declaration | list["Tree"] | dict[str, "Tree"]


def declarations_in(tree: Tree) -> Iterator[Declaration]:
    if isinstance(tree, Declaration):
        yield tree
    else:
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from declarations_in(child)


class Binder:
    """Hands out one layer's arrays, each once. What it had to assume goes to `warnings`."""

    def __init__(self, plugin_name: str, contents: LayerContents, warnings: list[str]) -> None:
        self._subject = f"The plug-in {plugin_name!r}"
        self._contents = contents
        self._warnings = warnings
        self._taken: set[StoredArray] = set()

    def bind_weights(self, names: Sequence[str]) -> dict[str, StoredArray]:
        """Bind the plug-in's `weights`: by name, or else as the list of all arrays in the file's order."""
        assumptions: list[str] = []
        bound = self._match_weights(names, assumptions)
        arrays = self._contents.arrays
        if bound is not None:
            self._warnings += assumptions
        elif len(names) == len(arrays):
            bound = dict(zip(names, arrays, strict=True))
            if len({array.shape for array in arrays}) < len(arrays):
                self._warnings.append(
                    f"{self._subject} takes the arrays of sub-layers by position, as {list(names)}. That order differs "
                    f"between .h5 and .keras. {_PROVE}, or declare them with layer.sublayers"
                )
        else:
            raise TranslationError(f"the plug-in names the weights {list(names)}, but {self._describe(arrays)}")
        self._taken.update(bound.values())
        return {name: bound[name] for name in names}

    def _match_weights(self, names: Sequence[str], assumptions: list[str]) -> dict[str, StoredArray] | None:
        by_holder = defaultdict(list)
        for name in names:
            by_holder[tuple(name.split("/")[:-1])].append(name)
        bound: dict[str, StoredArray] = {}
        elsewhere = []
        for path, own in by_holder.items():
            # A layer's name, unlike its attribute, may be that of another sub-layer in the next file.
            holder = self._contents.holder_at(path) if self._contents.by_attribute or not path else None
            if holder and len(holder.arrays) == len(own):
                bound |= self._match_variables(own, holder, assumptions)
            else:
                elsewhere += own
        by_variable = defaultdict(list)
        for name in elsewhere:
            by_variable[name.rpartition("/")[2]].append(name)
        for variable, own in by_variable.items():
            namesakes = [
                array
                for holder in self._contents.holders
                for name, array in zip(holder.variables, holder.arrays, strict=True)
                if name == variable and not name.isdecimal() and array not in bound.values()
            ]
            if len(namesakes) != len(own) or (len(own) > 1 and self._contents.by_attribute):
                return None
            if len(own) > 1:
                assumptions.append(self._assume_order(own, "this file has no names of attributes"))
            bound |= zip(own, namesakes, strict=True)
        return bound

    def _match_variables(self, names: list[str], holder: Holder, assumptions: list[str]) -> dict[str, StoredArray]:
        """Bind all variables of one holder."""
        variables = [name.rpartition("/")[2] for name in names]
        stored = dict(zip(holder.variables, holder.arrays, strict=True))
        if set(variables) == stored.keys():
            if variables != holder.variables and not self._contents.by_attribute:
                assumptions.append(
                    f"{self._subject} gets its weights by name. To fit .keras too, list them as {holder.variables}"
                )
            return {name: stored[variable] for name, variable in zip(names, variables, strict=True)}
        states_positions = variables == [f"weight_{position}" for position in range(len(variables))]
        if not states_positions and len(set(map(len, holder.shapes))) < len(names):
            is_unnamed = holder.variables[0].isdecimal()
            cause = "a .keras file has no names for them" if is_unnamed else f"the file calls them {holder.variables}"
            assumptions.append(self._assume_order(names, cause))
        return dict(zip(names, holder.arrays, strict=True))

    def _assume_order(self, names: Sequence[str], cause: str) -> str:
        order = f"{list(names)} in the order in which its class makes them"
        return f"{self._subject} must list {order}, since {cause}. {_PROVE}"

    def bind_sublayers(self, tree: dict[str, Tree]) -> None:
        """Give each declaration that has arrays its holder."""
        if self._contents.by_attribute:
            self._follow_attributes(tree, ())
        by_class = defaultdict(list)
        for declaration in declarations_in(tree):
            if declaration.has_arrays:
                by_class[declaration.kind].append(declaration)
        for declarations in by_class.values():
            if not self._contents.by_attribute:
                self._follow_layer_names(declarations)
            elif not all(each.holder for each in declarations):
                # Names that fit only in part may be off by one, as dense and dense_1 are from dense_1 and dense_2.
                for declaration in declarations:
                    declaration.holder = None
        for declarations in by_class.values():
            self._take(declarations)
        for kind, declarations in by_class.items():
            if unnamed := [each for each in declarations if not each.holder]:
                self._bind_by_class(kind, unnamed)
                self._take(unnamed)

    def _take(self, declarations: Sequence[Declaration]) -> None:
        for declaration in declarations:
            if holder := declaration.holder:
                if not self._taken.isdisjoint(holder.arrays):
                    raise TranslationError(f"the arrays of {holder.label!r} are named twice. Keep one name")
                self._taken.update(holder.arrays)

    def _follow_attributes(self, tree: Tree, path: AttributePath) -> None:
        if isinstance(tree, Declaration):
            tree.holder = self._contents.holder_at(path) if tree.has_arrays else None
        elif isinstance(tree, dict):
            for name, child in tree.items():
                self._follow_attributes(child, (*path, name))
        else:
            for child, member in self._pair_members(tree, path):
                self._follow_attributes(child, member)

    def _pair_members(self, declared: list[Tree], path: AttributePath) -> Iterator[tuple[Tree, AttributePath]]:
        """Pair a list's members with the stored ones, which .keras numbers by class and a checkpoint throughout."""
        stored = members_of(self._contents, path)
        weighted = [child for child in declared if any(each.has_arrays for each in declarations_in(child))]
        stems = {split_number(member[-1])[0] for member in stored}
        if stems <= {"", "layer", "layer_with_weights"}:
            if len(weighted) == len(stored):
                yield from zip(weighted, stored, strict=True)
            return
        custom_stems = list(stems - CLASS_OF_STEM.keys())
        by_stem: dict[str, list[Tree]] = defaultdict(list)
        for child in weighted:
            if isinstance(child, Declaration):
                by_stem[snake_case(child.kind)].append(child)
            elif len(custom_stems) == 1:
                by_stem[custom_stems[0]].append(child)
        for stem, children in by_stem.items():
            members = [member for member in stored if split_number(member[-1])[0] == stem]
            if len(members) == len(children):
                yield from zip(children, members, strict=True)

    def _follow_layer_names(self, declarations: Sequence[Declaration]) -> None:
        """Bind by the names that the user gave. A made-up one such as dense_1 depends on what was built before."""
        names = [each.options.get("name", each.path[-1]) for each in declarations]
        for declaration, name in zip(declarations, names, strict=True):
            holders = [each for each in self._contents.holders if each.path[-1:] == (name,) and not each.made_up_class]
            if len(holders) == names.count(name) == 1:
                declaration.holder = holders[0]

    def _bind_by_class(self, kind: str, declarations: Sequence[Declaration]) -> None:
        free = [each for each in self._contents.holders if kind in each.kinds and self._taken.isdisjoint(each.arrays)]
        labels = [declaration.label for declaration in declarations]
        if len(free) != len(declarations):
            raise TranslationError(
                f"the plug-in has a {kind} for each of {labels}, but {len(free)} of the file's sub-layers are left for "
                f"those. In all, {self._describe(self._contents.arrays)}"
            )
        if len(free) > 1 and self._contents.by_attribute:
            raise TranslationError(
                f"nothing shows which {kind} is which: the plug-in has {labels}, and the file "
                f"{[holder.label for holder in free]}. Name each as the class's attribute is named"
            )
        lists = {each.path[:-1] if each.path[-1].isdecimal() else each.path for each in declarations}
        if len(lists) > 1:
            self._warnings.append(self._assume_order(labels, "this file has no names of attributes"))
        as_stored = sorted(declarations, key=lambda each: not (self._contents.is_frozen or each.is_trainable))
        holders = dict(zip(as_stored, free, strict=True))
        ordered = in_creation_order([holders[declaration] for declaration in declarations])
        for declaration, holder in zip(declarations, ordered, strict=True):
            declaration.holder = holder

    def check_all_taken(self) -> None:
        if spare := [array for array in self._contents.arrays if array not in self._taken]:
            raise TranslationError(
                f"beyond what the plug-in names, {self._describe(spare)}. Add them to its weights or sub-layers"
            )

    def _describe(self, arrays: Sequence[StoredArray]) -> str:
        shown = set(arrays)
        parts = []
        for holder in self._contents.holders:
            if shapes := [str(array.shape) for array in holder.arrays if array in shown]:
                parts.append(f"{', '.join(shapes)} for {repr(holder.label) if holder.path else 'the layer itself'}")
        more = f"; and those of {len(parts) - 20} more" if len(parts) > 20 else ""
        return f"the file stores {'; '.join(parts[:20]) or 'no arrays for this layer'}{more}"


def members_of(contents: LayerContents, path: AttributePath) -> list[AttributePath]:
    """Return the paths of the members of the Sequential or list at `path`, by class and then in order."""
    members = set()
    for holder in contents.holders:
        if holder.path[: len(path)] == path:
            steps = range(len(path), len(holder.path))
            if (depth := next((i for i in steps if holder.path[i] not in CONTAINERS), None)) is not None:
                members.add(holder.path[: depth + 1])
    return sorted(members, key=lambda member: split_number(member[-1]))
