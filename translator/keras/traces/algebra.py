"""A normal form for the step of a loop, in which all of Keras's ways to write one cell come out equal.

A value is a polynomial in atoms: the loop's variables, columns of a weight, matrix products and activations. Slicing
the last axis moves into the weights' columns, so it does not matter whether the gates are computed together or apart.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from translator.keras.traces.trace import Output

_MAX_TERMS = 64
_DIGITS = 6


class NotACellError(Exception):
    """The step does something that none of Keras's cells does."""


class Weight(NamedTuple):
    """Some columns of a variable. `row` is set for one of the two rows of a GRU's bias."""

    variable: Output
    rank: int
    start: int
    stop: int
    row: int | None = None


class MatrixProduct(NamedTuple):
    x: "Polynomial"
    kernel: Weight


class Applied(NamedTuple):
    function: str
    arguments: "tuple[Polynomial, ...]"


@dataclass(frozen=True)
class DropoutMask:
    rate: float


Monomial: TypeAlias = frozenset[tuple[Hashable, int]]
"""Atoms, each with its power."""


class Polynomial:
    """Two are equal if their coefficients agree as far as float32 holds them."""

    def __init__(self, terms: Iterable[tuple[Monomial, float]]) -> None:
        sums = defaultdict[Monomial, float](float)
        for monomial, coefficient in terms:
            sums[monomial] += coefficient
        if len(sums) > _MAX_TERMS:
            raise NotACellError
        self.terms = [(monomial, coefficient) for monomial, coefficient in sums.items() if coefficient]
        self._key = frozenset((monomial, f"{coefficient:.{_DIGITS}g}") for monomial, coefficient in self.terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial([*self.terms, *other.terms])

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other * number(-1)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial(
            (frozenset((Counter(dict(a)) + Counter(dict(b))).items()), p * q)
            for a, p in self.terms
            for b, q in other.terms
        )

    def __matmul__(self, kernel: "Polynomial") -> "Polynomial":
        weight = kernel.as_atom()
        if not isinstance(weight, Weight) or weight.rank != 2:
            raise NotACellError
        return atom(MatrixProduct(self, weight))

    def as_atom(self) -> Hashable:
        """Return the atom that it consists of, or None."""
        return next((each for each in self._own_atoms() if self == atom(each)), None)

    def split_dropout(self) -> "tuple[Polynomial, float]":
        """Return a product without its dropout mask, and the mask's rate, which is 0 if there is none."""
        masks = [each for each in self._own_atoms() if isinstance(each, DropoutMask)]
        if len(self.terms) != 1 or len(masks) != 1:
            return self, 0.0
        ((monomial, coefficient),) = self.terms
        return Polynomial([(monomial - {(masks[0], 1)}, coefficient)]), masks[0].rate

    def _own_atoms(self) -> list[Hashable]:
        return [each for monomial, _ in self.terms for each, _ in monomial]

    def atoms(self) -> set[Hashable]:
        """Return the atoms at any depth."""
        atoms: set[Hashable] = set()
        pending = [self]
        while pending:
            for each in set(pending.pop()._own_atoms()) - atoms:
                atoms.add(each)
                if isinstance(each, MatrixProduct):
                    pending.append(each.x)
                elif isinstance(each, Applied):
                    pending += each.arguments
        return atoms

    @property
    def width(self) -> int:
        weights = [each.kernel if isinstance(each, MatrixProduct) else each for each in self._own_atoms()]
        widths = {weight.stop - weight.start if isinstance(weight, Weight) else None for weight in weights}
        width = widths.pop() if len(widths) == 1 else None
        if not width:
            raise NotACellError
        return width

    def columns(self, start: int | None, stop: int | None) -> "Polynomial":
        """Slice the last axis of a value that is made of weights and matrix products."""
        kept = range(self.width)[start:stop]

        def narrow(each: Hashable) -> Hashable:
            if isinstance(each, MatrixProduct):
                return MatrixProduct(each.x, narrow_weight(each.kernel))
            assert isinstance(each, Weight)
            return narrow_weight(each)

        def narrow_weight(weight: Weight) -> Weight:
            return weight._replace(start=weight.start + kept.start, stop=weight.start + kept.stop)

        return Polynomial(
            (frozenset((narrow(each), power) for each, power in monomial), coefficient)
            for monomial, coefficient in self.terms
        )

    def parts(self, count: int) -> "list[Polynomial]":
        size = self.width // count
        return [self.columns(index * size, (index + 1) * size) for index in range(count)]


def number(value: float) -> Polynomial:
    return Polynomial([(frozenset(), value)])


def atom(value: Hashable) -> Polynomial:
    return Polynomial([(frozenset([(value, 1)]), 1.0)])


def apply(function: str, *arguments: Polynomial) -> Polynomial:
    return atom(Applied(function, arguments))
