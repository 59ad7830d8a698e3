"""Adding a model's results to Arrow batches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nnlib.arrow import conversion, samples
from nnlib.arrow.samples import BoundInput, ShapeGroup
from nnlib.common.arrays import Array
from nnlib.common.dtypes import EXACT_IN_DOUBLE, DType
from nnlib.common.errors import EngineError
from nnlib.common.shapes import show_shape
from nnlib.data.batching import batch_slices
from nnlib.net import Net, is_edited_to_mix_samples, review_edits
from nnlib.spark.schema import OutputColumn
from nnlib.storage.manifest import Manifest


@dataclass(frozen=True)
class Scorer:
    manifest: Manifest
    inputs: Sequence[BoundInput]
    outputs: Sequence[OutputColumn]
    column_names: Sequence[str]
    """Of the batches that it gives."""

    def score(self, net: Net, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Yield the batch's rows in order, with a further column for each output."""
        shapes = [bound.spec.shape for bound in self.inputs] + list(self.manifest.outputs.values())
        for rows in batch_slices(len(batch), samples.count_rows_at_once(shapes)):
            piece = batch[rows]
            yield pa.RecordBatch.from_arrays([*piece.columns, *self._compute_columns(net, piece)], self.column_names)

    def _compute_columns(self, net: Net, batch: pa.RecordBatch) -> list[pa.Array]:
        groups = samples.read_groups(batch, self.inputs)
        if not groups:
            return [pa.nulls(len(batch), _arrow_type_of(bound)) for bound in self.outputs]
        results = [self._predict(net, group) for group in groups]
        scored_rows = np.concatenate([group.rows for group in groups])
        places = np.full(len(batch), -1)
        places[scored_rows] = np.arange(len(scored_rows))
        return [pa.concat_arrays(parts).take(pa.array(places, mask=places < 0)) for parts in zip(*results, strict=True)]

    def _predict(self, net: Net, group: ShapeGroup) -> list[pa.Array]:
        _check_edits(net, group.inputs)
        results = net.predict(group.inputs)
        by_output = results if isinstance(results, dict) else dict.fromkeys(self.manifest.outputs, results)
        for bound in self.outputs:
            shape = by_output[bound.output_name].shape
            if len(shape) != len(bound.shape) or shape[0] != len(group.rows):
                raise EngineError(
                    f"model.py gives {bound.output_name!r} the shape {shape}, not {show_shape(bound.shape)}. "
                    "Run `nn2dml sync`"
                )
        return [_write_column(by_output[bound.output_name], bound) for bound in self.outputs]


def _check_edits(net: Net, inputs: Mapping[str, Array]) -> None:
    """Refuse what `predict` only warns of, since nobody reads a worker's warnings."""
    review = review_edits(net)
    if review and review.has_moved_outputs:
        raise EngineError("as edited, model.py gives other outputs than model.json names. Run `nn2dml sync`")
    if is_edited_to_mix_samples(net, list(inputs.values())):
        raise EngineError(
            "as edited, model.py is random or mixes the samples of a batch, so it cannot be a Transformer"
        )


def _write_column(results: Array, bound: OutputColumn) -> pa.Array:
    if not bound.is_vector:
        return conversion.write_lists(results, bound.dtype)
    if bound.dtype is DType.INTEGER and (abs(results) > EXACT_IN_DOUBLE).any():
        raise ValueError(f"column {bound.name!r}: a Vector would round integers beyond 2^53. Set outputType='array'")
    return conversion.write_vectors(results)


def _arrow_type_of(bound: OutputColumn) -> pa.DataType:
    return _write_column(np.empty([0] * len(bound.shape), bound.dtype.storage), bound).type
