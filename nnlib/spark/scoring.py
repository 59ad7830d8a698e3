"""Adding a model's results to Arrow batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from nnlib.common.arrays import Array
from nnlib.common.errors import EngineError
from nnlib.common.shapes import Shape, show_shape
from nnlib.data import by_name
from nnlib.data.batching import batch_slices
from nnlib.data.validation import validate_inputs
from nnlib.net import Net, is_edited_to_mix_samples, review_edits
from nnlib.spark import arrow_columns
from nnlib.spark.arrow_columns import RaggedSamples
from nnlib.spark.schema import InputColumn, OutputColumn
from nnlib.storage.manifest import Keys, Manifest

_VALUES_AT_ONCE = 2**23
"""Of the inputs and outputs, since an Arrow batch of image files or sparse Vectors grows a lot when it is read."""
_ASSUMED_SIZE = 512
"""Of a free axis."""


@dataclass(frozen=True)
class Scorer:
    manifest: Manifest
    inputs: Sequence[InputColumn]
    outputs: Sequence[OutputColumn]
    column_names: Sequence[str]
    """Of the batches that it gives."""

    def score(self, net: Net, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Yield the batch's rows in order, with a further column for each output."""
        shapes = [column.spec.shape for column in self.inputs] + list(self.manifest.outputs.values())
        rows_at_once = max(1, _VALUES_AT_ONCE // sum(map(_estimate_size, shapes)))
        for rows in batch_slices(len(batch), rows_at_once):
            piece = batch[rows]
            yield pa.RecordBatch.from_arrays([*piece.columns, *self._compute_columns(net, piece)], self.column_names)

    def _compute_columns(self, net: Net, batch: pa.RecordBatch) -> list[pa.Array]:
        columns = [batch.column(bound.position) for bound in self.inputs]
        is_null = np.any([arrow_columns.find_nulls(column) for column in columns], axis=0)
        if is_null.all():
            return [pa.nulls(len(batch), _arrow_type_of(bound)) for bound in self.outputs]
        if is_null.any():
            columns = [column.filter(~is_null) for column in columns]
        samples = list(map(_read_column, columns, self.inputs))

        groups = _group_by_shape(samples)
        results = [self._predict(net, [each.stack(rows) for each in samples]) for rows in groups]
        places = np.zeros(len(batch), "int64")
        places[~is_null] = np.argsort(np.concatenate(groups))
        return [pa.concat_arrays(parts).take(pa.array(places, mask=is_null)) for parts in zip(*results, strict=True)]

    def _predict(self, net: Net, arrays: Sequence[Array]) -> list[pa.Array]:
        inputs = {bound.input_name: self._fit_input(x, bound) for x, bound in zip(arrays, self.inputs, strict=True)}
        _check_edits(net, list(inputs.values()))
        results = net.predict(inputs)
        by_output = results if isinstance(results, dict) else dict.fromkeys(self.manifest.outputs, results)
        for bound in self.outputs:
            shape = by_output[bound.output_name].shape
            if len(shape) != len(bound.shape) or shape[0] != len(arrays[0]):
                raise EngineError(
                    f"model.py gives {bound.output_name!r} the shape {shape}, not {show_shape(bound.shape)}. "
                    "Run `nn2dml sync`"
                )
        return [arrow_columns.to_arrow(by_output[bound.output_name], bound) for bound in self.outputs]

    def _fit_input(self, array: Array, bound: InputColumn) -> Array:
        """Return the samples in the input's shape, or raise a ValueError that names their column."""
        shape = bound.spec.shape
        left_out = shape[array.ndim :]
        x = array.reshape(*array.shape, *left_out) if set(left_out) == {1} else array
        alone = replace(self.manifest, inputs={bound.input_name: bound.spec}, input_keys=Keys())
        try:
            return validate_inputs(alone, [x])[0]
        except ValueError as error:
            size = by_name.sample_size(shape)
            if array.ndim == 2 and size not in (None, array.shape[1]):
                reason = f"a row has {array.shape[1]} values, but the input {bound.input_name!r} takes {size}"
            else:
                reason = str(error).partition(". Pass ")[0]  # that advice is for NumPy's arrays
            raise ValueError(f"column {bound.name!r}: {reason}") from None


def _check_edits(net: Net, samples: Sequence[Array]) -> None:
    """Refuse what `predict` only warns of, since nobody reads a worker's warnings."""
    review = review_edits(net)
    if review and review.has_moved_outputs:
        raise EngineError("as edited, model.py gives other outputs than model.json names. Run `nn2dml sync`")
    if is_edited_to_mix_samples(net, samples):
        raise EngineError(
            "as edited, model.py is random or mixes the samples of a batch, so it cannot be a Transformer"
        )


def _estimate_size(shape: Shape) -> int:
    return int(np.prod([size or _ASSUMED_SIZE for size in shape[1:]]))


def _arrow_type_of(bound: OutputColumn) -> pa.DataType:
    return arrow_columns.to_arrow(np.empty([0] * len(bound.shape), bound.dtype.storage), bound).type


def _read_column(column: pa.Array, bound: InputColumn) -> RaggedSamples:
    try:
        return arrow_columns.read_samples(column, bound)
    except ValueError as error:
        raise ValueError(f"column {bound.name!r}: {error}") from None


def _group_by_shape(samples: Sequence[RaggedSamples]) -> list[Array]:
    """Return the sets of rows that can share a batch. Padding them instead would change their results."""
    shapes = np.hstack([each.shapes for each in samples])
    if (shapes == shapes[0]).all():
        return [np.arange(len(shapes))]
    kinds, kind_of_row = np.unique(shapes, axis=0, return_inverse=True)
    return [np.flatnonzero(kind_of_row.ravel() == kind) for kind in range(len(kinds))]
