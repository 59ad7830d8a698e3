"""Writing the models that are timed, in each engine's format."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
import tf_keras

import translator
from benchmarks.cpu.families import FAMILIES, IMAGE, WITHOUT_ONNX, build_from_layers
from benchmarks.cpu.workloads import MODELS, images
from examples.caffe_files import write_caffemodel
from nnlib.common.arrays import Array


def build_calibrated_application(name: str) -> keras.Model:
    """With the initial statistics, deep activations vanish, and any two engines would agree."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=IMAGE)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        if isinstance(layer, keras.layers.Dropout):  # the engines would draw other masks, and could not be compared
            layer.rate = 0.0
    model(images(8, seed=1), training=True)
    return model


def _convert_to_caffe(layer: Any) -> list[tuple[str, str, list[Array]]]:
    """Return the type, settings and blobs of each Caffe layer that does the work of one of ResNet-50's."""
    weights = layer.get_weights()
    match type(layer).__name__:
        case "Conv2D":
            size = layer.kernel_size[0]
            settings = f"num_output: {layer.filters} kernel_size: {size} stride: {layer.strides[0]} pad: {size // 2}"
            return [
                ("Convolution", f"convolution_param {{ {settings} }}", [weights[0].transpose(3, 2, 0, 1), weights[1]])
            ]
        case "BatchNormalization":
            scale = "Scale", "scale_param { bias_term: true }", weights[:2]
            return [("BatchNorm", "", [*weights[2:], np.ones(1)]), scale]
        case "MaxPooling2D":
            return [("Pooling", "pooling_param { pool: MAX kernel_size: 3 stride: 2 }", [])]
        case "GlobalAveragePooling2D":
            return [("Pooling", "pooling_param { pool: AVE kernel_size: 7 }", [])]
        case "Dense":
            product = "InnerProduct", "inner_product_param { num_output: 1000 }", [weights[0].T, weights[1]]
            return [product, ("Softmax", "", [])]
        case "ZeroPadding2D":
            return []
        case kind:
            return [({"Activation": "ReLU", "Add": "Eltwise"}[kind], "", [])]


def write_caffe_resnet(model: keras.Model) -> None:
    """Keras's ResNet-50 was ported from Caffe's, so this is the original's architecture."""
    lines = ['input: "data"', "input_shape { dim: 1 dim: 3 dim: 224 dim: 224 }"]
    blobs = {}
    tops = {model.inputs[0].name: "data"}
    for layer in model.layers[1:]:
        bottoms = [tops[tensor.name] for tensor in keras.tree.flatten(layer.input)]
        for kind, settings, arrays in _convert_to_caffe(layer):
            name = f"{layer.name}_{kind}"
            top = bottoms[0] if kind in ("BatchNorm", "Scale", "ReLU") else name
            wiring = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
            lines.append(f'layer {{ name: "{name}" type: "{kind}" {wiring} top: "{top}" {settings} }}')
            bottoms = [top]
            blobs[name] = arrays
        (tops[layer.output.name],) = bottoms
    (MODELS / "Caffe.prototxt").write_text("\n".join(lines))
    write_caffemodel(MODELS / "Caffe.caffemodel", blobs)


def write_stateful_models() -> None:
    layers = keras.layers
    characters = [keras.Input(batch_shape=(1, None), dtype="int64"), layers.Embedding(65, 256)]
    characters += [layers.LSTM(1024, stateful=True, return_sequences=True), layers.Dense(65)]
    series = [keras.Input(batch_shape=(1, 1, 8)), layers.GRU(64, stateful=True), layers.Dense(1)]
    for name, stack in {"Characters": characters, "Series": series}.items():
        keras.Sequential(stack).save(MODELS / f"{name}.keras")
        translator.translate(MODELS / f"{name}.keras", MODELS / name, target="python", force=True)


def build_model(library: Any, name: str) -> Any:
    model = build_from_layers(library, name)
    return build_calibrated_application(name) if model is None else model


def _replace_erfc(graph: Any) -> None:
    """tf2onnx leaves TensorFlow's Erfc, which ONNX lacks."""
    nodes = []
    for node in graph.node:
        if node.op_type == "Erfc":
            one, erf = f"{node.name}/one", f"{node.name}/erf"
            graph.initializer.append(onnx.numpy_helper.from_array(np.ones((), "float32"), one))
            nodes.append(onnx.helper.make_node("Erf", node.input, [erf]))
            nodes.append(onnx.helper.make_node("Sub", [one, erf], node.output))
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def _store_captures(graph: Any, function: Any) -> None:
    """tf2onnx turns the constants that a layer holds, as Normalization does, into further inputs."""
    captures = {inner.name: outer for outer, inner in function.get_concrete_function().graph.captures}
    graph.initializer.extend(onnx.numpy_helper.from_array(captures[x.name].numpy(), x.name) for x in graph.input[1:])
    del graph.input[1:]


def write_onnx(model: Any, name: str, folder: Path = MODELS) -> None:
    signature = [tf.TensorSpec(model.inputs[0].shape, name="image")]
    if name in ("Lstms", "Grus"):  # tf2onnx writes ONNX's own LSTM and GRU only from tf_keras
        twin = build_model(tf_keras, name)
        twin.set_weights(model.get_weights())
        model = twin
    function = tf.function(model, input_signature=signature)
    converted, _ = tf2onnx.convert.from_function(function, signature)
    _store_captures(converted.graph, function)
    _replace_erfc(converted.graph)
    onnx.save(converted, folder / f"{name}.onnx")


def main() -> None:
    MODELS.mkdir(parents=True, exist_ok=True)
    write_stateful_models()
    names = "ResNet50", "MobileNetV2", *FAMILIES
    for name in names:
        if not (MODELS / name).with_suffix(".keras" if name in WITHOUT_ONNX else ".onnx").exists():
            model = build_model(keras, name)
            model.save(MODELS / f"{name}.keras")
            if name == "ResNet50":
                write_caffe_resnet(model)
            if name not in WITHOUT_ONNX:
                write_onnx(model, name)
    for file in *(f"{name}.keras" for name in names), "Caffe.prototxt":
        translator.translate(MODELS / file, (MODELS / file).with_suffix(""), target="python", force=True)


if __name__ == "__main__":
    main()
