"""Running a model over its inputs a piece at a time, so that neither they nor the results need fit in memory."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from nnlib.common.arrays import Array
from nnlib.common.progress import Bar
from nnlib.data.batching import batch_size
from nnlib.data.input_files import InputFiles
from nnlib.data.validation import validate_inputs
from nnlib.net import Net
from nnlib.storage.manifest import Manifest

_PIECE = 2**25
"""How many values of a piece the network's largest tensor may hold."""
JVM_PIECE = 2**26
"""How many input values a JVM gets at once. Each call compiles the script anew."""

Prediction = tuple[range, Mapping[str, Array]]
"""Some samples, and their outputs by name."""


class ResultSink(Protocol):
    """Prints or saves the outputs of a prediction as they arrive. Both methods return any text to print."""

    def add(self, rows: range, results: Mapping[str, Array]) -> str | None:
        """Take the outputs of these samples."""

    def finish(self) -> str | None: ...


class PredictionProgress:
    """A bar, for a run that has several pieces or is known to be slow."""

    def __init__(self, total: int, is_slow: bool = False) -> None:
        self._bar = Bar()
        self._total = total
        self._is_slow = is_slow

    def begin(self, rows: range) -> None:
        if self._is_slow or len(rows) < self._total:
            self._bar.show("Predicting", rows.start, self._total)

    def close(self) -> None:
        """Clear the bar until the next piece begins."""
        self._bar.close()


def predict_in_pieces(
    net: Net, manifest: Manifest, inputs: InputFiles, sinks: Sequence[ResultSink], on_jvm: bool
) -> Iterator[str]:
    """Run the net on pieces of the size that suits it and its engine, and yield the sinks' texts."""
    pieces = _read_pieces(inputs, manifest, on_jvm)
    progress = PredictionProgress(inputs.primary.count, is_slow=on_jvm)
    predictions = predict_each(lambda _, arrays: predict_by_name(net, arrays), pieces, inputs, progress)
    return feed_sinks(predictions, sinks, progress)


def predict_by_name(net: Net, arrays: Mapping[str, Array]) -> Mapping[str, Array]:
    result = net.predict(arrays)
    return result if isinstance(result, dict) else dict.fromkeys(net.outputs, result)


def predict_each(
    predict: Callable[[range, Mapping[str, Array]], Mapping[str, Array]],
    pieces: Iterable[list[Array]],
    inputs: InputFiles,
    progress: PredictionProgress,
) -> Iterator[Prediction]:
    names = [source.name for source in inputs.sources]
    primary_position = inputs.sources.index(inputs.primary)
    rows = range(0)
    for arrays in pieces:
        rows = range(rows.stop, rows.stop + len(arrays[primary_position]))
        progress.begin(rows)
        with _name_files_in_errors(inputs, rows.start):
            results = predict(rows, dict(zip(names, arrays, strict=True)))
        yield rows, results
        del arrays, results  # before the next piece is read


def feed_sinks(
    predictions: Iterable[Prediction], sinks: Sequence[ResultSink], progress: PredictionProgress
) -> Iterator[str]:
    """Hand each piece's outputs to the sinks, and yield their texts while the progress bar is cleared."""
    with contextlib.closing(progress):
        for rows, results in predictions:
            for sink in sinks:
                if text := sink.add(rows, results):
                    progress.close()
                    yield text
            del results  # before the next piece is read
    for sink in sinks:
        if text := sink.finish():
            yield text


def _read_pieces(inputs: InputFiles, manifest: Manifest, on_jvm: bool) -> Iterator[list[Array]]:
    def piece_size(arrays: list[Array], row: int) -> int:
        with _name_files_in_errors(inputs, row):
            arrays = validate_inputs(manifest, arrays, shapes_only=True)  # these are all that remain of a file
        if not on_jvm:
            return batch_size(manifest, arrays, _PIECE)
        values = sum(math.prod(array.shape[1:]) for array in arrays)
        return max(1, JVM_PIECE // values) if inputs.image_sources else sys.maxsize

    can_split = manifest.can_split_batch and not manifest.states
    return inputs.read_pieces(piece_size) if can_split else iter([inputs.read_all()])


@contextlib.contextmanager
def _name_files_in_errors(inputs: InputFiles, row: int) -> Iterator[None]:
    """Name the files of a piece's first sample. Its samples have one shape, so a wrong one shows in the first."""
    try:
        yield
    except ValueError as error:
        files = dict.fromkeys(str(source.locate_sample(row).file) for source in inputs.sources)
        raise ValueError(f"{' and '.join(files)}: {error}") from error
