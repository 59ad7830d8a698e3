"""Writing Caffe nets with random weights, and OpenCV 4 as their oracle."""

from pathlib import Path

import cv2
import h5py
import numpy as np

from nnlib.engines.python.script_loading import run_script
from tests.support.compare import as_list, assert_close, normal, translated
from tests.support.finite_differences import assert_gradients
from translator.caffe.files import schema

_BLOB_ORDER = ["kernel", "slope", "scale", "bias", "moving_mean", "moving_variance", "count"]
_BLOB_ORDER += ["static_kernel", "recurrent_kernel", "output_kernel", "output_bias"]


def data(name, *shape):
    dims = " ".join(f"dim: {size}" for size in shape)
    return f'layer {{ name: "{name}" type: "Input" top: "{name}" input_param {{ shape {{ {dims} }} }} }}\n'


def layer(kind, settings="", bottoms="x", tops="y", name=None):
    blobs = [f'bottom: "{blob}"' for blob in bottoms.split()] + [f'top: "{blob}"' for blob in tops.split()]
    return f'layer {{ name: "{name or tops.split()[0]}" type: "{kind}" {" ".join(blobs)} {settings} }}\n'


def v0(kind, settings="", bottom="x", top="y"):
    return f'layers {{ layer {{ name: "{top}" type: "{kind}" {settings} }} bottom: "{bottom}" top: "{top}" }}\n'


def net_file(*parts, path="net.prototxt"):
    Path(path).write_text("".join(parts), encoding="utf-8")
    return path


def weights_file(blobs, path="weights.caffemodel", v1=False):
    net = schema.new_message("NetParameter")
    for name, arrays in blobs.items():
        entry = (net.layers if v1 else net.layer).add(name=name)
        for array in arrays:
            blob = entry.blobs.add(data=np.ravel(array))
            if v1:
                blob.num, blob.channels, blob.height, blob.width = (1, 1, 1, 1, *np.shape(array))[-4:]
            else:
                blob.shape.dim[:] = np.shape(array)
    Path(path).write_bytes(net.SerializeToString())
    return path


def hdf5_weights(blobs, path="weights.caffemodel.h5"):
    with h5py.File(path, "w") as file:
        file.update({f"data/{name}/{i}": array for name, arrays in blobs.items() for i, array in enumerate(arrays)})
    return path


def mean_file(image, path="mean.binaryproto"):
    blob = schema.new_message("BlobProto")
    blob.num, blob.channels, blob.height, blob.width = 1, *image.shape
    blob.data[:] = image.ravel()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(blob.SerializeToString())
    return path


def random_blobs(path):
    """Only the shapes come from the translator, and an oracle rejects or exposes wrong ones."""
    rng = np.random.default_rng(0)
    blobs = {}
    params = translated(path, "shapes").params
    for name in sorted(params, key=lambda name: (_BLOB_ORDER.index(name.rpartition("/")[2]), name)):
        owner, _, role = name.rpartition("/")
        low = 0.5 if role in ("moving_variance", "count") else -1
        blobs.setdefault(owner, []).append(rng.uniform(low, 1, params[name].shape).astype("float32"))
    return blobs


def opencv(path, weights, inputs, outputs):
    net = cv2.dnn.readNetFromCaffe(path, weights)
    net.enableFusion(False)
    net.enableWinograd(False)
    for name, x in inputs.items():
        net.setInput(x, name)
    return net.forward(list(outputs))


def assert_matches(*parts, batch=2):
    path = net_file(*parts)
    blobs = random_blobs(path)
    weights = weights_file(blobs or {"nothing": []})
    net = translated(path, weights=weights)
    inputs = {name: normal((batch, *shape[1:]), i) for i, (name, shape) in enumerate(net.inputs.items())}
    got = as_list(net.predict(*inputs.values()))
    for declared, y, want in zip(net.outputs.values(), got, opencv(path, weights, inputs, net.outputs), strict=True):
        assert_close(y, want)
        assert declared[1:] == want.shape[1:]
    return net


def assert_differentiates(net, *inputs, **options):
    """Check the backward pass of the net that was translated last."""
    return assert_gradients(vars(run_script(Path("out/model.py"))), dict(net.params), inputs, directions=1, **options)
