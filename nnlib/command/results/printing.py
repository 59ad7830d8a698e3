"""Printing a prediction."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnlib.command.options import tell
from nnlib.command.results.semantics import Output, classes_of
from nnlib.common.arrays import Array
from nnlib.data.input_files import Inputs


def values(results: Mapping[str, Array]) -> str:
    with np.printoptions(precision=5, threshold=200, linewidth=120):
        return "\n".join(f"{name!r} {y.shape}\n{y}" for name, y in results.items())


class NanWatch:
    """Names the outputs that hold NaN, which a file or a shortened printout would hide."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}

    def add(self, rows: range, results: Mapping[str, Array]) -> None:
        self._names |= dict.fromkeys(name for name, y in results.items() if np.isnan(y).any())

    def finish(self) -> None:
        tell(f"The output {name!r} holds NaN. Check the inputs for gaps, and for their scale." for name in self._names)


class Listing:
    """Each sample's outputs, under its name."""

    def __init__(self, inputs: Inputs) -> None:
        self._source = inputs.named_by

    def add(self, rows: range, results: Mapping[str, Array]) -> str:
        return "\n".join(
            f"{self._source.sample(row)}: {values({name: y[i] for name, y in results.items()})}"
            for i, row in enumerate(rows)
        )

    def finish(self) -> None:
        pass


class Ranking:
    """Each sample's best classes, in every output that fits the labels."""

    def __init__(self, inputs: Inputs, outputs: Sequence[Output], labels: Sequence[str], top: int) -> None:
        self._source, self._outputs, self._labels, self._top = inputs.named_by, outputs, labels, top
        self._logits: list[str] = []

    def add(self, rows: range, results: Mapping[str, Array]) -> str:
        own = [(output, y) for output in self._outputs if (y := results[output.name]).shape[:1] == (len(rows),)]
        # A linear output may be a quantity, so it counts as a logit only where no other output fits the labels.
        scores, shares = self._tables([(output, y) for output, y in own if output.score != "logit"])
        if not scores and not shares:
            scores, shares = self._tables(own)
            self._logits = [*scores, *shares] if len(self._labels) == 2 else []
        if not scores and not shares:
            raise ValueError(self._mismatch(results))
        lines = []
        for i, row in enumerate(rows):
            for name, table in (shares | scores).items():
                heading = str(self._source.sample(row)) + f" {name!r}" * (len(results) > 1)
                lines.append(heading if name in scores else f"{heading}, by share of the pixels")
                lines += self._best(table[i], with_zeros=name in scores)
        return "\n".join(lines)

    def finish(self) -> None:
        tell(f"Took {name!r} as the logit of {self._labels[-1]!r}, and applied a sigmoid." for name in self._logits)

    def _tables(self, results: Sequence[tuple[Output, Array]]) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the classes' scores, and their shares of the pixels, for the outputs that have them."""
        scores = {output.name: table for output, y in results if (table := self._scores(output, y)) is not None}
        shares = {output.name: table for output, y in results if (table := self._shares(output, y)) is not None}
        return scores, shares

    def _best(self, scores: Array, with_zeros: bool) -> Iterator[str]:
        if np.isnan(scores).any():
            yield "  no class: the scores hold NaN"
            return
        for i in np.argsort(-scores, kind="stable")[: self._top]:
            if with_zeros or scores[i]:
                yield f"  {scores[i]:.4f} {i:5} {self._labels[i]}"

    def _is_one_of_two(self, output: Output, channels: int) -> bool:
        """A single score is that of the second class."""
        return channels == 1 and len(self._labels) == 2 and output.score is not None

    def _scores(self, output: Output, y: Array) -> Array | None:
        table = y.reshape(len(y), -1)
        if self._is_one_of_two(output, table.shape[1]):
            second = output.probability(table)
            return np.hstack([1 - second, second])
        return table if table.shape[1] == len(self._labels) == max(y.shape[1:], default=1) else None

    def _shares(self, output: Output, y: Array) -> Array | None:
        if y.ndim != 4 or not output.is_image(y):
            return None
        images, count = output.channels_last(y), len(self._labels)
        if self._is_one_of_two(output, images.shape[-1]):
            images = output.probability(images)
        elif not images.shape[-1] == count > 1:
            return None
        if np.isnan(images).any():
            raise ValueError(f"output {output.name!r} holds NaN, so its pixels have no class")
        return np.stack([np.bincount(each.ravel(), minlength=count) / each.size for each in classes_of(images)])

    def _mismatch(self, results: Mapping[str, Array]) -> str:
        count, sizes = len(self._labels), {size for y in results.values() for size in y.shape[1:]}
        found = ", ".join(f"{name!r} is {y.shape}" for name, y in results.items())
        advice = ""
        if count == 2 and any(y.size == len(y) for y in results.values() if y.ndim):
            advice = ". One score stands for two classes only after a sigmoid, or as a logit with a loss for classes"
        elif count - 1 in sizes:
            advice = f". If the first, {self._labels[0]!r}, is a header or a class that the model lacks, remove it"
        elif count + 1 in sizes:
            advice = ". One is missing, perhaps a first one for the background; an empty line does not count"
        return f"there are {count} labels, but no output has that many scores per sample: {found}{advice}"
