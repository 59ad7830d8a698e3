"""Small nets for the GPU's comparisons and tests. Each is written into the folder `out`."""

from pathlib import Path

import numpy as np

from nnlib.common.dtypes import DType
from nnlib.graph import Tensor, ops
from nnlib.storage.manifest import Input
from tests.support.folders import written
from translator import translate
from translator.model.builder import Builder
from translator.model.core import Model


def _layer(name, kind, bottoms, settings="", top=None):
    wiring = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
    return f'layer {{ name: "{name}" type: "{kind}" {wiring} top: "{top or name}" {settings} }}\n'


def _layer_with_weights(name, kind, bottom, settings):
    field = "inner_product_param" if kind == "InnerProduct" else "convolution_param"
    return _layer(name, kind, bottom, f"{field} {{ {settings} weight_filler {{ type: 'xavier' }} }}")


def _translate_layers(*layers):
    Path("net.prototxt").write_text("".join(layers))
    return translate("net.prototxt", "out", target="python")


def residual_net():
    """Something of everything that trains: (N, 4, 8, 8) to three classes."""
    return _translate_layers(
        _layer("x", "Input", "", "input_param { shape { dim: 1 dim: 4 dim: 8 dim: 8 } }"),
        _layer_with_weights("conv", "Convolution", "x", "num_output: 8 kernel_size: 3 pad: 1 bias_term: false"),
        _layer("norm", "BatchNorm", "conv"),
        _layer("scale", "Scale", "norm", "scale_param { bias_term: true }"),
        _layer("relu", "ReLU", "scale"),
        _layer("pool", "Pooling", "relu", "pooling_param { pool: MAX kernel_size: 3 stride: 2 }"),
        _layer_with_weights("depthwise", "Convolution", "pool", "num_output: 8 group: 8 kernel_size: 3 pad: 1"),
        _layer("sum", "Eltwise", "depthwise pool"),
        _layer("drop", "Dropout", "sum"),
        _layer_with_weights("scores", "InnerProduct", "drop", "num_output: 3"),
        _layer("chances", "Softmax", "scores"),
    )


def tagging_net():
    filler = "weight_filler { type: 'xavier' }"
    return _translate_layers(
        _layer("x", "Input", "", "input_param { shape { dim: 1 dim: 4 } }"),
        _layer("table", "Embed", "x", f"embed_param {{ num_output: 4 input_dim: 7 bias_term: false {filler} }}"),
        _layer_with_weights("scores", "InnerProduct", "table", "num_output: 3 axis: 2"),
        _layer("kept", "Threshold", "x"),
    )


def integer_net():
    """Arithmetic, pooling and sorting on an int64 image (N, 4, 4, 4), with an int64 parameter."""
    builder = Builder()
    x = Tensor("x", (None, 4, 4, 4), dtype=DType.INTEGER)
    offset = builder.constant("offset", np.array([2**53 + 1]))
    divisor = builder.constant("divisor", np.array([-7]))
    layers = {
        "add": (ops.Add(), offset),
        "maximum": (ops.Maximum(), offset),
        "quotient": (ops.FloorDivide(), divisor),
        "remainder": (ops.Mod(), divisor),
        "rescale": (ops.Rescale(-1.0, 3.0),),
        "relu": (ops.Relu(),),
        "clip": (ops.Clip(-np.inf, 2.0**60),),
        "sum": (ops.Reduce(kind="sum"),),
        "pool": (ops.MaxPool(3, padding=1),),
        "upsample": (ops.Upsample(2),),
        "pad": (ops.Pad(1),),
        "best": (ops.TopK(integers=True),),
        "order": (ops.TopK(3, integers=True),),
    }
    outputs = {name: builder.add(name, op, x, *others)[0] for name, (op, *others) in layers.items()}
    graph = builder.finish({"x": x}, outputs)
    model = Model("integers", "a test", graph, graph, {"x": Input(x.shape, dtype=x.dtype)}, "random")
    return written(model, target="python")
