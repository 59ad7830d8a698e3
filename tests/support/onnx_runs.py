"""Exporting folders and graphs, and running the result on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import nnlib
from tests.support.compare import as_list, assert_close, translated
from tests.support.folders import written
from tests.support.keras_oracle import randomize, saved
from translator import export
from translator.emit.manifest import build_manifest
from translator.onnx.lowering import build_onnx_model


def _open_session(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def exported(model=None):
    """Export the folder `out`, after translating into it any Keras model with seeded weights."""
    if model is not None:
        translated(saved(randomize(model), "model.keras"))
    assert "it gives the CPU engine's outputs" in export("out", "out.onnx", force=True).summary
    return _open_session("out.onnx")


def count_nodes(kind):
    return sum(node.op_type == kind for node in onnx.load("out.onnx").graph.node)


def as_onnx(model):
    return build_onnx_model(model.graph, build_manifest(model))


def run_onnx(model, values):
    session = _open_session(as_onnx(model).SerializeToString())
    inputs = model.graph.inputs.items()
    return session.run(None, {name: v.astype(x.dtype.storage) for (name, x), v in zip(inputs, values, strict=True)})


def assert_matches_cpu(model, values, tolerance=1e-5):
    want = as_list(nnlib.load(written(model, target="python")).predict(*values))
    what = repr(model.graph.nodes[-1].op)
    for a, b in zip(run_onnx(model, values), want, strict=True):
        if b.dtype == "float32":
            assert_close(a.astype("float32"), b, tolerance, what)
        else:
            np.testing.assert_array_equal(a, b, what, strict=True)
