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


class Names:
    """The fewest parameters from which a function can spell all the names that it uses."""

    def __init__(self, columns: Mapping[Column, str], namer: Namer, numbers: Collection[Column] = ()) -> None:
        """Each column comes with a word for a parameter that serves it alone. Those in `numbers` must be integers."""
        self._words = columns
        self._namer = namer
        self._numbers = numbers
        self._templates: dict[Column, Template] = {}
        self.parameters: list[Parameter] = []
        parts = {column: _split(column) for column in columns if len(set(column)) > 1}
        groups = _group_by_parameter(parts)
        if len(groups) > 1 and any(map(_needs_empty_ending, groups)):
            groups = _group_by_parameter({column: part.with_whole_start() for column, part in parts.items()})
        for group in groups:
            self._add_parameter(group, is_main=len(groups) == 1 or len({columns[column] for column in group}) > 1)

    def template(self, column: Column) -> Template:
        return self._templates[column] if len(set(column)) > 1 else Template(column[0])

    def _add_parameter(self, group: Mapping[Column, _Parts], is_main: bool) -> None:
        middles = {part.middles for part in group.values()}
        if len(middles) > 1 or any(column in self._numbers for column in group):
            parameter = Parameter(self._namer.fresh("n"), min(middles, key=lambda each: int(each[0])), is_number=True)
            for column, part in group.items():
                offset = int(part.middles[0]) - int(parameter.values[0])
                self._templates[column] = Template("".join(part.prefix), parameter, offset, "".join(part.suffix))
        else:
            # The parameter also takes what all these names have around it, so that it is a name and not a fragment.
            before = "".join(common_start([part.prefix[::-1] for part in group.values()])[::-1])
            before = before.lstrip(_SEPARATORS)
            after = "".join(common_start([part.suffix for part in group.values()])).rstrip(_SEPARATORS)
            values = tuple(f"{before}{middle}{after}" for middle in middles.pop())
            word = "name" if is_main else self._words[next(iter(group))]
            parameter = Parameter(self._namer.fresh(word if all(v[:1].isalnum() for v in values) else "suffix"), values)
            for column, part in group.items():
                prefix, suffix = "".join(part.prefix).removesuffix(before), "".join(part.suffix).removeprefix(after)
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


def _group_by_parameter(parts: Mapping[Column, _Parts]) -> list[dict[Column, _Parts]]:
    groups: dict[object, dict[Column, _Parts]] = defaultdict(dict)
    for column, part in parts.items():
        groups[_count_from_first(part.middles) or part.middles][column] = part
    return list(groups.values())


def _needs_empty_ending(group: Mapping[Column, _Parts]) -> bool:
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
