"""What each engine is timed on. Each function prepares a call, and imports only its own engine.

A worker finds the function by its name: the workload, and then the engine.
"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import layers
from benchmarks.cpu.families import FAMILIES
from benchmarks.layers import Call, noise

MODELS = Path("build/bench")
STEPS = 4
BATCH = 8
RATE = 1e-6
MOMENTUM = 0.9
THREADS = len(os.sched_getaffinity(0))


def images(count: int, seed: int = 0) -> Any:
    return noise(count, 224, 224, 3, seed=seed)


def _batch(model: str, count: int) -> Any:
    if model in FAMILIES:
        return noise(count, *FAMILIES[model].shape)
    return noise(count, 3, 224, 224) if model == "Caffe" else images(count)


def predict_nn2dml(model: str, count: int) -> Call:
    import nnlib

    net = nnlib.load(MODELS / model)
    x = _batch(model, count)
    return lambda: net.predict(x)


def predict_avx2_build(model: str, count: int) -> Call:
    os.environ["NN2DML_VECTORS"] = "avx2"
    return predict_nn2dml(model, count)


def predict_ten_calls(model: str, count: int) -> Call:
    import nnlib

    net = nnlib.load(MODELS / model)
    parts = np.split(_batch(model, count), 10)
    return lambda: np.concatenate([net.predict(x) for x in parts])


def predict_keras(model: str, count: int) -> Call:
    import keras
    import tensorflow as tf

    function = tf.function(keras.models.load_model(MODELS / f"{model}.keras"))
    x = tf.constant(_batch(model, count))
    return lambda: function(x).numpy()


def predict_onnx_runtime(model: str, count: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    x = _batch(model, count)
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(MODELS / f"{model}.onnx", options)
    return lambda: session.run(None, {"image": x})[0]


def predict_openvino(model: str, count: int) -> Call:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or importing it would report its use
    import openvino

    core = openvino.Core()
    x = _batch(model, count)
    net = core.read_model(MODELS / f"{model}.onnx")
    net.reshape(list(x.shape))
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    request = core.compile_model(net, "CPU", settings).create_infer_request()
    return lambda: request.infer(x, share_inputs=True)[0]


def predict_opencv(model: str, count: int) -> Call:
    import cv2

    net = cv2.dnn.readNetFromCaffe(f"{MODELS / model}.prototxt", f"{MODELS / model}.caffemodel")
    x = _batch(model, count)

    def call() -> Any:
        net.setInput(x)
        return net.forward()

    return call


def _stream(model: str) -> Any:
    """Return the inputs of 100 calls, each one step of one stream."""
    return np.arange(100).reshape(100, 1, 1) % 65 if model == "Characters" else noise(100, 1, 1, 8)


def stream_nn2dml(model: str) -> Call:
    import nnlib

    net = nnlib.load(MODELS / model)
    steps = _stream(model)
    return lambda: np.concatenate([net.predict(x) for x in steps])


def stream_keras(model: str) -> Call:
    import keras
    import tensorflow as tf

    function = tf.function(keras.models.load_model(MODELS / f"{model}.keras"))
    steps = list(map(tf.constant, _stream(model)))
    return lambda: np.concatenate([function(x).numpy() for x in steps])


def _training_batch(model: str) -> tuple[Any, Any, float]:
    """Return the samples, their labels, and a rate at which the loss falls by more than its rounding."""
    if model not in FAMILIES:
        return images(BATCH), np.arange(BATCH), RATE
    x = _batch(model, FAMILIES[model].training_batch or BATCH)
    rate = {"EfficientNetB0": RATE, "Transformer": 1e-4}.get(model, 1e-2)
    return x, np.zeros(x.shape[:3] if model == "UNet" else len(x), "int64"), rate


def train_nn2dml(model: str) -> Call:
    """The call gives the loss's fall at each step on one batch, which depends on every gradient."""
    import nnlib

    net = nnlib.load(MODELS / model)
    x, y, rate = _training_batch(model)
    optimizer = nnlib.Optimizer("sgd", learning_rate=rate, momentum=MOMENTUM)
    options: dict[str, Any] = {"loss": "sparse_categorical_crossentropy", "optimizer": optimizer}
    return lambda: np.diff(net.fit(x, y, batch_size=len(x), epochs=STEPS, verbose=False, **options)["loss"])


def train_keras(model: str) -> Call:
    import keras

    net = keras.models.load_model(MODELS / f"{model}.keras")
    x, y, rate = _training_batch(model)
    net.compile(keras.optimizers.SGD(rate, MOMENTUM), "sparse_categorical_crossentropy")
    return lambda: np.diff([net.train_on_batch(x, y) for _ in range(STEPS)])


def layer_nn2dml(layer: str, backward: bool) -> Call:
    return layers.prepare_nnlib(layer, backward, *layers.draw_maps(layer, 16))


def layer_pytorch(layer: str, backward: bool) -> Call:
    import torch

    torch.set_num_threads(THREADS)
    call = layers.prepare_pytorch(layer, backward, *map(torch.from_numpy, layers.draw_maps(layer, 16)))
    return lambda: call().numpy()


def _built_in(name: str, dense: bool) -> Call:
    from scipy import sparse

    from nnlib import builtins

    x = sparse.random_array((64, 64 * 56 * 56), density=0.01, format="csr", dtype="float32", rng=0)
    other = noise(64, 64 * 9) if name == "conv2d" else noise(*x.shape)
    if dense:
        x = x.toarray()
    shapes = {"input_shape": [64, 64, 56, 56], "filter_shape": [64, 64, 3, 3], "padding": [1, 1]}
    return lambda: getattr(builtins, name)(x, other, **shapes)


def sparse_nn2dml(name: str) -> Call:
    return _built_in(name, dense=False)


def sparse_held_dense(name: str) -> Call:
    return _built_in(name, dense=True)
