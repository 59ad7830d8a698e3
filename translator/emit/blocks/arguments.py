"""What differs between a block's calls, as its function's parameters. A column holds one value for each call."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from translator.common.naming import Namer

Column: TypeAlias = tuple[str, ...]

_TOKEN = re.compile(r"[^\W\d_]+|\d+|.", re.DOTALL)
_SEPARATORS = "_./-"
_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")


@dataclass(frozen=True)
class Parameter:
    name: str
    values: Column
    is_number: bool = False
    """For a part of a name: it is passed as an integer, since the function adds to it."""

    @property
    def usual(self) -> str:
        """The value that most calls give."""
        return Counter(self.values).most_common(1)[0][0]


@dataclass(frozen=True)
class Template:
    """A name: `prefix`, then any parameter's value plus `offset`, then `suffix`."""

    prefix: str
    parameter: Parameter | None = None
    offset: int = 0
    suffix: str = ""


@dataclass(frozen=True)
class _Parts:
    """A column of names, as the tokens that all start and end with, and what lies between."""

    prefix: Sequence[str]
    middles: Column
    suffix: Sequence[str]

    def with_whole_start(self) -> "_Parts":
        return _Parts((), tuple("".join([*self.prefix, middle]) for middle in self.middles), self.suffix)


_Group: TypeAlias = Mapping[Column, _Parts]
"""The columns that one parameter serves."""


class Names:
    """The fewest parameters from which a function can spell all the names that it uses."""

    def __init__(self, columns: Mapping[Column, str], namer: Namer, numbers: Collection[Column] = ()) -> None:
        """Each column comes with a word for a parameter that serves it alone. Those in `numbers` must be integers."""
        self._templates: dict[Column, Template] = {}
        self.parameters: list[Parameter] = []
        parts = {column: _split(column) for column in columns if len(set(column)) > 1}
        groups = _group_by_parameter(parts)
        if len(groups) > 1 and any(map(_needs_empty_ending, groups)):
            groups = _group_by_parameter({column: part.with_whole_start() for column, part in parts.items()})
        counters = [group for group in groups if _is_counter(group, numbers)]
        others = [group for group in groups if group not in counters]
        other_words = iter(_choose_words(others, columns) if len(groups) > 1 else ["name"])
        for group in groups:
            if group not in counters:
                self._add_name(group, next(other_words), namer)
            elif group is max(counters, key=len):
                self._add_counter(group, namer.fresh("n"))
            else:
                self._add_counter(group, namer.fresh(_name_further_counter(group)))

    def template(self, column: Column) -> Template:
        return self._templates[column] if len(set(column)) > 1 else Template(column[0])

    def _add_counter(self, group: _Group, name: str) -> None:
        """It takes the least number of the commonest prefix, so that most names need no offset."""
        prefix = _find_commonest_prefix(group)
        counts = [part.middles for part in group.values() if "".join(part.prefix) == prefix]
        parameter = Parameter(name, min(counts, key=lambda each: int(each[0])), is_number=True)
        for column, part in group.items():
            offset = int(part.middles[0]) - int(parameter.values[0])
            self._templates[column] = Template("".join(part.prefix), parameter, offset, "".join(part.suffix))
        self.parameters.append(parameter)

    def _add_name(self, group: _Group, word: str, namer: Namer) -> None:
        """It also takes what all these names have around it, so that it is a name and not a fragment."""
        parts = list(group.values())
        before = "".join(common_start([part.prefix[::-1] for part in parts])[::-1]).lstrip(_SEPARATORS)
        after = "".join(common_start([part.suffix for part in parts])).rstrip(_SEPARATORS)
        values = tuple(f"{before}{middle}{after}" for middle in parts[0].middles)
        is_suffix = not all(value[:1].isalnum() for value in values)
        parameter = Parameter(namer.fresh("suffix" if is_suffix else word), values)
        for column, part in group.items():
            prefix = "".join(part.prefix).removesuffix(before)
            suffix = "".join(part.suffix).removeprefix(after)
            self._templates[column] = Template(prefix, parameter, 0, suffix)
        self.parameters.append(parameter)


class OptionParameters:
    """The parameters for the settings that differ, which are added as the function's body asks for them."""

    def __init__(self, namer: Namer) -> None:
        self._namer = namer
        self._parameters: dict[tuple[str, Column], Parameter] = {}

    @property
    def parameters(self) -> list[Parameter]:
        return list(self._parameters.values())

    def spell(self, keyword: str, column: Column) -> str:
        """Return the code for a setting, from its code in each call: that itself, or else a parameter's name."""
        if len(set(column)) == 1:
            return column[0]
        keyword = re.sub(r"_\d+$", "", keyword)  # that of an inner block's second stride, say
        if (keyword, column) not in self._parameters:
            self._parameters[keyword, column] = Parameter(self._namer.fresh(keyword), column)
        return self._parameters[keyword, column].name


def common_start(sequences: Sequence[Sequence[str]]) -> list[str]:
    agreeing = itertools.takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))
    return [items[0] for items in agreeing]


def spell_sum(variable: str, offset: int) -> str:
    if not offset:
        return variable
    return f"{variable} + {offset}" if offset > 0 else f"{variable} - {-offset}"


def _is_counter(group: _Group, numbers: Collection[Column]) -> bool:
    return len({part.middles for part in group.values()}) > 1 or any(column in numbers for column in group)


def _find_commonest_prefix(group: _Group) -> str:
    return Counter("".join(part.prefix) for part in group.values()).most_common(1)[0][0]


def _name_further_counter(group: _Group) -> str:
    """Return a name that says which layers it counts, such as activation_n."""
    prefix = _find_commonest_prefix(group)
    return f"{prefix}_n" if prefix[:1].isalpha() else "n"


def _choose_words(groups: Sequence[_Group], columns: Mapping[Column, str]) -> list[str]:
    """Return what to call each group's parameter. Where two would have one word, the layers' own names may serve."""
    words = []
    for group in groups:
        own = {columns[column] for column in group}
        words.append(own.pop() if len(own) == 1 else "name")
    stems = [find_stem(next(iter(group))) for group in groups]
    word_counts = Counter(words)
    stem_counts = Counter(stems)
    return [
        stem if stem and word_counts[word] > 1 and stem_counts[stem] == 1 else word
        for word, stem in zip(words, stems, strict=True)
    ]


def find_stem(names: Column) -> str:
    """Return what is left of names that differ only in a final count, as "add" of add and add_1, or else nothing."""
    stems = {name.rstrip(f"0123456789{_SEPARATORS}") for name in names}
    return stems.pop() if len(stems) == 1 else ""


def _group_by_parameter(parts: Mapping[Column, _Parts]) -> list[dict[Column, _Parts]]:
    groups: dict[object, dict[Column, _Parts]] = defaultdict(dict)
    for column, part in parts.items():
        groups[_count_from_first(part.middles) or part.middles][column] = part
    return list(groups.values())


def _needs_empty_ending(group: _Group) -> bool:
    """Whether several layers share an ending that one call lacks, as in dense, dense_1. Whole names read better."""
    return len({tuple(part.prefix) for part in group.values()}) > 1 and not all(next(iter(group.values())).middles)


def _split(column: Column) -> _Parts:
    names = [_TOKEN.findall(name) for name in column]
    suffix = common_start([tokens[::-1] for tokens in names])[::-1]
    starts = [tokens[: len(tokens) - len(suffix)] for tokens in names]
    prefix = common_start(starts)
    return _Parts(prefix, tuple("".join(tokens[len(prefix) :]) for tokens in starts), suffix)


def _count_from_first(middles: Column) -> tuple[int, ...] | None:
    """Return how far each number lies above the first, if all are numbers."""
    return tuple(int(each) - int(middles[0]) for each in middles) if all(map(_NUMBER.fullmatch, middles)) else None
