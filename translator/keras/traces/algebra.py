"""A normal form for the step of a loop, in which all of Keras's ways to write one cell come out equal.

A value is a polynomial in atoms: the loop's variables, columns of a weight, matrix products and activations. Slicing
the last axis moves into the weights' columns, so it does not matter whether the gates are computed together or apart.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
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


class Product(NamedTuple):
    x: "Polynomial"
    kernel: Weight


class Applied(NamedTuple):
    function: str
    arguments: "tuple[Polynomial, ...]"


Monomial: TypeAlias = frozenset[tuple[Hashable, int]]
"""Atoms, each with its power."""


@dataclass(frozen=True)
class Polynomial:
    terms: frozenset[tuple[Monomial, float]]

    @staticmethod
    def of_terms(terms: Iterable[tuple[Monomial, float]]) -> "Polynomial":
        sums = defaultdict[Monomial, float](float)
        for monomial, coefficient in terms:
            sums[monomial] += coefficient
        if len(sums) > _MAX_TERMS:
            raise NotACellError
        return Polynomial(frozenset((key, float(f"{value:.{_DIGITS}g}")) for key, value in sums.items() if value))

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.of_terms([*self.terms, *other.terms])

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other * number(-1)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.of_terms(
            (frozenset((Counter(dict(a)) + Counter(dict(b))).items()), p * q)
            for a, p in self.terms
            for b, q in other.terms
        )

    def __matmul__(self, kernel: "Polynomial") -> "Polynomial":
        weight = kernel.as_atom()
        if not isinstance(weight, Weight) or weight.rank != 2:
            raise NotACellError
        return atom(Product(self, weight))

    def as_atom(self) -> Hashable:
        """Return the atom that it consists of, or None."""
        return next((each for each in self._own_atoms() if self == atom(each)), None)

    def _own_atoms(self) -> list[Hashable]:
        return [each for monomial, _ in self.terms for each, _ in monomial]

    def atoms(self) -> Iterator[Hashable]:
        """Yield the atoms at any depth."""
        for each in self._own_atoms():
            yield each
            inner = (each.x,) if isinstance(each, Product) else each.arguments if isinstance(each, Applied) else ()
            for polynomial in inner:
                yield from polynomial.atoms()

    @property
    def width(self) -> int:
        weights = [each.kernel if isinstance(each, Product) else each for each in self._own_atoms()]
        widths = {weight.stop - weight.start if isinstance(weight, Weight) else None for weight in weights}
        if len(widths) != 1 or not (width := widths.pop()):
            raise NotACellError
        return width

    def columns(self, start: int | None, stop: int | None) -> "Polynomial":
        """Slice the last axis of a value that is made of weights and matrix products."""
        kept = range(self.width)[start:stop]

        def narrow(each: Hashable) -> Hashable:
            if isinstance(each, Product):
                return Product(each.x, narrow_weight(each.kernel))
            assert isinstance(each, Weight)
            return narrow_weight(each)

        def narrow_weight(weight: Weight) -> Weight:
            return weight._replace(start=weight.start + kept.start, stop=weight.start + kept.stop)

        return Polynomial.of_terms(
            (frozenset((narrow(each), power) for each, power in monomial), coefficient)
            for monomial, coefficient in self.terms
        )

    def parts(self, count: int) -> "list[Polynomial]":
        size = self.width // count
        return [self.columns(index * size, (index + 1) * size) for index in range(count)]


def number(value: float) -> Polynomial:
    return Polynomial.of_terms([(frozenset(), value)])


def atom(value: Hashable) -> Polynomial:
    return Polynomial(frozenset([(frozenset([(value, 1)]), 1.0)]))


def apply(function: str, *arguments: Polynomial) -> Polynomial:
    return atom(Applied(function, arguments))
