"""Writing data sets, and seeing which batches training gets from them."""

from unittest import mock

import lmdb

from nnlib.data import binaryproto
from nnlib.engines.python import trainer


def datum(values, label):
    """Serialise bytes as an encoded record, and an array as a raw one."""
    record = binaryproto.message_class("Datum")(label=label, encoded=isinstance(values, bytes))
    if record.encoded:
        record.data = values
        return record.SerializeToString()
    record.channels, record.height, record.width = values.shape
    if values.dtype == "uint8":
        record.data = values.tobytes()
    else:
        record.float_data[:] = values.ravel()
    return record.SerializeToString()


def write_lmdb(path, records):
    with lmdb.open(str(path)) as environment, environment.begin(write=True) as transaction:
        for number, record in enumerate(records):
            transaction.put(b"%08d" % number, record)


def batches_of(net, *data, **options):
    """Return the inputs and targets of each batch that `fit` trains on. The rate is 0, so that any values will do."""
    with mock.patch.object(trainer, "_train_step", wraps=trainer._train_step) as step:
        net.fit(*data, learning_rate=0, **options)
    return [(*batch.inputs, *batch.targets.values()) for call in step.call_args_list for batch in call.args[3]]
