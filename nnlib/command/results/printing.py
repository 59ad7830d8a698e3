"""Printing a prediction: its values, or each sample's top-k classes."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnlib.command.messages import print_notes
from nnlib.command.results.semantics import OutputSemantics, classes_of
from nnlib.common.arrays import Array
from nnlib.common.dtypes import is_integer, is_text
from nnlib.data.input_files import OpenInputs


def format_arrays(results: Mapping[str, Array]) -> str:
    with np.printoptions(precision=5, threshold=200, linewidth=120):
        return "\n".join(f"{name!r} {y.shape}\n{y}" for name, y in results.items())


def format_shapes(results: Mapping[str, Array]) -> str:
    return ", ".join(f"{name!r} is {y.shape}" for name, y in results.items())


class NanReporter:
    """Names the outputs that hold NaN, which a file or a shortened printout would hide."""

    def __init__(self) -> None:
        self._names: list[str] = []

    def add(self, rows: range, results: Mapping[str, Array]) -> None:
        unreported = {name: y for name, y in results.items() if name not in self._names and not is_text(y)}
        self._names += [name for name, y in unreported.items() if np.isnan(y).any()]

    def finish(self) -> None:
        print_notes(
            f"The output {name!r} holds NaN. Check the inputs for gaps, and for their scale." for name in self._names
        )


class SamplePrinter:
    """Prints each sample's outputs under its name."""

    def __init__(self, inputs: OpenInputs) -> None:
        self._source = inputs.primary

    def add(self, rows: range, results: Mapping[str, Array]) -> str:
        lines = []
        for i, row in enumerate(rows):
            outputs = {name: y[i] for name, y in results.items()}
            lines.append(f"{self._source.locate_sample(row)}: {format_arrays(outputs)}")
        return "\n".join(lines)

    def finish(self) -> None:
        pass


class TopKPrinter:
    """Prints each sample's best classes, for every output that fits the labels."""

    def __init__(self, inputs: OpenInputs, outputs: Sequence[OutputSemantics], labels: Sequence[str], top: int) -> None:
        self._source = inputs.primary
        self._outputs = outputs
        self._labels = labels
        self._top = top
        self._assumed_logits: list[str] = []

    def _score_results(self, rows: range, results: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        numeric = [output for output in self._outputs if not is_text(results[output.name])]
        per_sample = [output for output in numeric if results[output.name].shape[:1] == (len(rows),)]
        # A linear output may be a quantity, so it counts as a logit only where no other output fits the labels.
        scores, shares = self._score_outputs([output for output in per_sample if output.score != "logit"], results)
        if not scores and not shares:
            scores, shares = self._score_outputs(per_sample, results)
            self._assumed_logits = [*scores, *shares] if len(self._labels) == 2 else []
        if not scores and not shares:
            raise ValueError(self._explain_mismatch(results))
        return scores, shares

    def best_labels(self, rows: range, results: Mapping[str, Array]) -> dict[str, Array]:
        """Return, in place of printing, each sample's best class by output. It is empty where the scores hold NaN."""
        scores, shares = self._score_results(rows, results)
        labels = np.array(self._labels, object)
        return {
            name: np.where(np.isnan(table).any(axis=1), "", labels[table.argmax(axis=1)])
            for name, table in (shares | scores).items()
        }

    def add(self, rows: range, results: Mapping[str, Array]) -> str:
        scores, shares = self._score_results(rows, results)
        lines = []
        for i, row in enumerate(rows):
            for name, table in (shares | scores).items():
                heading = str(self._source.locate_sample(row))
                if len(results) > 1:
                    heading += f" {name!r}"
                lines.append(heading if name in scores else f"{heading}, by share of the pixels")
                lines += self._format_top_k(table[i], with_zeros=name in scores)
        return "\n".join(lines)

    def finish(self) -> None:
        print_notes(
            f"Took {name!r} as the logit of {self._labels[-1]!r}, and applied a sigmoid."
            for name in self._assumed_logits
        )

    def _score_outputs(
        self, outputs: Sequence[OutputSemantics], results: Mapping[str, Array]
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the classes' scores, and their shares of the pixels, for the outputs that have them."""
        scores = {}
        shares = {}
        for output in outputs:
            if (table := self._class_scores_of(output, results[output.name])) is not None:
                scores[output.name] = table
            if (table := self._pixel_shares_of(output, results[output.name])) is not None:
                shares[output.name] = table
        return scores, shares

    def _format_top_k(self, scores: Array, with_zeros: bool) -> Iterator[str]:
        if np.isnan(scores).any():
            yield "  no class: the scores hold NaN"
            return
        # ~ reverses the order of integers, of which the least has no negative.
        sort_keys = ~scores if is_integer(scores) else -scores
        score_format = "d" if is_integer(scores) else ".4f"
        for i in np.argsort(sort_keys, kind="stable")[: self._top]:
            if with_zeros or scores[i]:
                yield f"  {scores[i]:{score_format}} {i:5} {self._labels[i]}"

    def _is_binary_score(self, output: OutputSemantics, channels: int) -> bool:
        """Whether the output is a single score, that of the second of two classes."""
        return channels == 1 and len(self._labels) == 2 and output.score is not None

    def _class_scores_of(self, output: OutputSemantics, y: Array) -> Array | None:
        """Return (samples, classes), or None unless each sample has one score for each label."""
        table = y.reshape(len(y), -1)
        if self._is_binary_score(output, table.shape[1]):
            second = output.to_probability(table)
            return np.hstack([1 - second, second])
        longest_axis = max(y.shape[1:], default=1)
        return table if table.shape[1] == longest_axis == len(self._labels) else None

    def _pixel_shares_of(self, output: OutputSemantics, y: Array) -> Array | None:
        """Return (samples, classes), or None unless the output is a segmentation into the labels' classes."""
        if not output.is_image(y) or (y.ndim != 4 and not output.argmax_classes):
            return None
        images = output.to_channels_last(y)
        channels = images.shape[-1]
        count = len(self._labels)
        if self._is_binary_score(output, channels):
            images = output.to_probability(images)
        elif count != (output.argmax_classes if channels == 1 else channels):
            return None
        if np.isnan(images).any():
            raise ValueError(f"output {output.name!r} holds NaN, so its pixels have no class")
        return np.stack([np.bincount(mask.ravel(), minlength=count) / mask.size for mask in classes_of(images)])

    def _explain_mismatch(self, results: Mapping[str, Array]) -> str:
        count = len(self._labels)
        sizes = {size for y in results.values() for size in y.shape[1:]}
        sizes |= {output.argmax_classes for output in self._outputs if output.argmax_classes}
        advice = ""
        if count == 2 and any(y.size == len(y) for y in results.values() if y.ndim):
            advice = ". One score stands for two classes only after a sigmoid, or as a logit with a loss for classes"
        elif count - 1 in sizes:
            advice = f". If the first, {self._labels[0]!r}, is a header or a class that the model lacks, remove it"
        elif count + 1 in sizes:
            advice = ". One is missing, perhaps a first one for the background; an empty line does not count"
        shapes = format_shapes(results)
        return f"there are {count} labels, but no output has that many scores per sample: {shapes}{advice}"
