"""Getting a model and its kernels to the executors, and loading them there once for each Python worker."""

import math
import os
import pickle
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyspark import Broadcast, SparkContext, TaskContext

from nnlib.engines.cpu import library
from nnlib.net import Net, load
from nnlib.spark.bundle import ModelBundle
from nnlib.spark.scoring import Scorer

_MOST_NETS_KEPT = 4
_NOT_INSTALLED = (
    "This worker's Python, {python}, has no module {module!r}. On every worker, run in nn2dml's clone: "
    "{python} -m pip install . pyarrow pandas"
)

_broadcasts: weakref.WeakKeyDictionary[ModelBundle, dict[tuple[str, str], Broadcast[bytes]]]
_broadcasts = weakref.WeakKeyDictionary()
"""On the driver: each model's broadcasts, by application and engine."""
_nets: dict[tuple[str, str, int | None], Net] = {}
"""On a worker: the loaded nets by model, engine and GPU, the last used at the end."""


@dataclass(frozen=True)
class PartitionTask:
    """All that a task needs but the model, which is large."""

    model_key: str
    engine: str
    scorer: Scorer

    def run(self, shipment: Broadcast[bytes], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield from self.scorer.score(self._find_net(shipment), batch)

    def _find_net(self, shipment: Broadcast[bytes]) -> Net:
        context = TaskContext.get()
        assert context
        gpus = context.resources().get("gpu") if self.engine == "gpu" else None
        gpu = int(gpus.addresses[0]) if gpus else None
        if gpu is not None:
            import cupy

            cupy.cuda.Device(gpu).use()
        key = self.model_key, self.engine, gpu
        threads = math.ceil(context.cpus())
        _nets[key] = _nets.pop(key) if key in _nets else _load_net(shipment.value, self.engine, threads)
        if len(_nets) > _MOST_NETS_KEPT:
            del _nets[next(iter(_nets))]
        return _nets[key]


def _load_net(shipment: bytes, engine: str, threads: int) -> Net:
    bundle, kernels = pickle.loads(shipment)
    os.environ.setdefault("NN2DML_THREADS", str(threads))
    library.import_kernels(kernels)
    with tempfile.TemporaryDirectory() as scratch:
        bundle.write(Path(scratch))
        return load(scratch, engine)


def _broadcast_once(context: SparkContext, bundle: ModelBundle, engine: str) -> Broadcast[bytes]:
    sent = _broadcasts.setdefault(bundle, {})
    key = context.applicationId, engine
    if key not in sent:
        kernels = library.export_kernels() if engine == "cpu" else {}
        sent[key] = context.broadcast(pickle.dumps((bundle, kernels)))
    return sent[key]


def make_partition_function(
    context: SparkContext, bundle: ModelBundle, engine: str, scorer: Scorer
) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """Return the function for `mapInArrow`."""
    shipment = _broadcast_once(context, bundle, engine)
    task = pickle.dumps(PartitionTask(bundle.key, engine, scorer))

    # Spark pickles an inner function by value. It names nothing of nnlib, so it runs even where that is missing.
    def score_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            run = pickle.loads(task).run
        except ModuleNotFoundError as error:
            module = str(error.name).partition(".")[0]
            raise RuntimeError(_NOT_INSTALLED.format(python=sys.executable, module=module)) from None
        return run(shipment, batches)

    return score_partition
