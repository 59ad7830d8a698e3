"""Running a model over its inputs a piece at a time, so that neither they nor the results need fit in memory."""

import contextlib
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from nnlib.common.arrays import Array
from nnlib.common.progress import Bar
from nnlib.data.batching import batch_size
from nnlib.data.input_files import Inputs
from nnlib.data.validation import checked_inputs
from nnlib.net import Net
from nnlib.storage.manifest import Manifest

# The values of a piece: in the network's largest tensor, and for a JVM, which takes seconds to start, in the inputs.
_PIECE, _JVM_PIECE = 2**25, 2**26


class Receiver(Protocol):
    """Something that becomes of the results."""

    def add(self, rows: range, results: Mapping[str, Array]) -> str | None:
        """Take the outputs of these samples. Return anything to print."""

    def finish(self) -> str | None: ...


def run(net: Net, manifest: Manifest, inputs: Inputs, receivers: Sequence[Receiver], on_jvm: bool) -> Iterator[str]:
    """Yield what is to be printed, while the progress bar is out of the way."""
    bar, rows, total = Bar(), range(0), inputs.named_by.count
    with contextlib.closing(bar):
        for arrays in _pieces(inputs, manifest, on_jvm):
            rows = range(rows.stop, rows.stop + len(arrays[inputs.sources.index(inputs.named_by)]))
            if on_jvm or len(rows) < total:
                bar.show("Predicting", rows.start, total)
            with _naming(inputs, rows.start):
                result = net.predict(*arrays)
            results = dict(zip(net.outputs, result if isinstance(result, tuple) else [result], strict=True))
            for text in filter(None, (receiver.add(rows, results) for receiver in receivers)):
                bar.close()
                yield text
            del arrays, result, results  # before the next piece is read
    yield from filter(None, (receiver.finish() for receiver in receivers))


def _pieces(inputs: Inputs, manifest: Manifest, on_jvm: bool) -> Iterator[list[Array]]:
    def size_for(arrays: list[Array], row: int) -> int:
        with _naming(inputs, row):
            arrays = checked_inputs(manifest, arrays)
        if not on_jvm:
            return batch_size(manifest, arrays, _PIECE)
        values = sum(math.prod(array.shape[1:]) for array in arrays)
        return max(1, _JVM_PIECE // values) if inputs.with_images else sys.maxsize

    return inputs.pieces(size_for) if manifest.independent_samples else iter([inputs.whole()])


@contextlib.contextmanager
def _naming(inputs: Inputs, row: int) -> Iterator[None]:
    """A piece's samples have one shape, so a fault of shape shows in its first."""
    try:
        yield
    except ValueError as error:
        files = dict.fromkeys(str(source.sample(row).file) for source in inputs.sources)
        raise ValueError(f"{' and '.join(files)}: {error}") from error
