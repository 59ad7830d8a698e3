"""Networks of any length, as Keras and Caffe files written with neither framework, and their results in NumPy.

Every tensor is one pixel, so a convolution is a matrix. The weights stay near the identity, or depth would leave
nothing of the input.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

from translator.caffe.files import schema

WIDTH = 2
EPSILON = 1e-5


@dataclass
class Layer:
    name: str
    kind: str
    reads: tuple[str, ...]
    weights: list = field(default_factory=list)


class Network:
    def __init__(self):
        self.inputs = []
        self.layers = []
        self._rng = np.random.default_rng(0)

    def input(self):
        self.inputs.append(f"x{len(self.inputs):05}")
        return self.inputs[-1]

    def add(self, kind, *reads, gain=1):
        def near(value):
            return (value + self._rng.normal(0, 0.003, np.shape(value))).astype("float32")

        zeros, ones = np.zeros(WIDTH), np.ones(WIDTH)
        weights = {"conv": [gain * np.eye(WIDTH), zeros], "norm": [zeros, ones]}.get(kind, [])
        self.layers.append(Layer(f"{kind}{len(self.layers):05}", kind, reads, list(map(near, weights))))
        return self.layers[-1].name

    @property
    def outputs(self):
        read = {name for layer in self.layers for name in layer.reads}
        return [layer.name for layer in self.layers if layer.name not in read]

    def results(self, inputs):
        """From an array (samples, WIDTH) for each input, return one for each output."""
        values = dict(zip(self.inputs, inputs, strict=True))
        for layer in self.layers:
            values[layer.name] = _FORMULAS[layer.kind]([values[name] for name in layer.reads], *layer.weights)
        return [values[name] for name in self.outputs]

    def as_caffe(self, path):
        lines = [f'input: "{name}" input_shape {{ dim: 1 dim: {WIDTH} dim: 1 dim: 1 }}' for name in self.inputs]
        stored = schema.new_message("NetParameter")
        for layer in self.layers:
            bottoms = " ".join(f'bottom: "{name}"' for name in layer.reads)
            lines.append(f'layer {{ name: "{layer.name}" {bottoms} top: "{layer.name}" {_CAFFE[layer.kind]} }}')
            blobs = stored.layer.add(name=layer.name).blobs
            scale_factor = [np.ones(1)] if layer.kind == "norm" else []
            for array in layer.weights + scale_factor:
                blobs.add(data=array.ravel()).shape.dim[:] = (*array.shape, 1, 1) if array.ndim == 2 else array.shape
        path.with_suffix(".caffemodel").write_bytes(stored.SerializeToString())
        path.write_text("\n".join(lines))

    def as_keras(self, path):
        def entry(name, kind, config, reads):
            nodes = [[[read, 0, 0, {}] for read in reads]] if reads else []
            return {"name": name, "class_name": kind, "config": {"name": name, **config}, "inbound_nodes": nodes}

        layers = [entry(name, "InputLayer", {"batch_input_shape": [None, 1, 1, WIDTH]}, ()) for name in self.inputs]
        layers += [entry(layer.name, *_KERAS[layer.kind], layer.reads) for layer in self.layers]
        ends = {"input_layers": self.inputs, "output_layers": self.outputs}
        config = {"name": "long", "layers": layers} | {key: [[n, 0, 0] for n in names] for key, names in ends.items()}
        with h5py.File(path, "w", libver="latest") as file:
            file.attrs.update(keras_version="2.3.1", backend="tensorflow")
            file.attrs["model_config"] = json.dumps({"class_name": "Model", "config": config})
            file.attrs["training_config"] = json.dumps({"loss": "mse", "optimizer_config": _SGD})
            weighted = [layer for layer in self.layers if layer.weights]
            groups = file.create_group("model_weights")
            groups.attrs["layer_names"] = np.array([layer.name for layer in weighted], "S")
            for layer in weighted:
                group = groups.create_group(layer.name)
                group.attrs["weight_names"] = np.array(["0", "1"], "S")
                for position, array in enumerate(layer.weights):
                    group[str(position)] = array.T[None, None] if array.ndim == 2 else array

    def saved(self, source, stem="long"):
        path = Path(f"{stem}{SUFFIXES[source]}")
        getattr(self, f"as_{source}")(path)
        return path


SUFFIXES = {"keras": ".h5", "caffe": ".prototxt"}
_SGD = {"class_name": "SGD", "config": {"learning_rate": 0.01}}
_FORMULAS = {
    "conv": lambda xs, kernel, bias: xs[0] @ kernel.T + bias,
    "norm": lambda xs, mean, variance: (xs[0] - mean) / np.sqrt(variance.astype(float) + EPSILON),
    "relu": lambda xs: np.maximum(xs[0], 0),
    "sum": sum,
    "product": lambda xs: np.prod(xs, axis=0),
    "concat": np.hstack,
}
_CAFFE = {
    "conv": f'type: "Convolution" convolution_param {{ num_output: {WIDTH} kernel_size: 1 }}',
    "norm": 'type: "BatchNorm"',
    "relu": 'type: "ReLU"',
    "sum": 'type: "Eltwise"',
    "product": 'type: "Eltwise" eltwise_param { operation: PROD }',
    "concat": 'type: "Concat"',
}
_KERAS = {
    "conv": ("Conv2D", {"filters": WIDTH, "kernel_size": [1, 1], "data_format": "channels_last"}),
    "norm": ("BatchNormalization", {"axis": -1, "epsilon": EPSILON, "center": False, "scale": False}),
    "relu": ("Activation", {"activation": "relu"}),
    "sum": ("Add", {}),
    "product": ("Multiply", {}),
    "concat": ("Concatenate", {"axis": -1}),
}


def _stack(*kinds, first=()):
    def build(net, count):
        x = net.input()
        for kind in [*first, *kinds * (count // len(kinds))]:
            x = net.add(kind, x)

    return build


def _residual(net, count):
    x = net.input()
    for _ in range(count // 4):
        x = net.add("sum", x, net.add("conv", net.add("relu", net.add("conv", x)), gain=0))


def _fan(joining):
    def build(net, count):
        x = net.input()
        net.add(joining, *(net.add("conv", x) for _ in range(count)))

    return build


def _many_ends(net, count):
    for _ in range(count // 2):
        net.add("conv", net.input())


def _exits(net, count):
    x = net.input()
    for _ in range(count // 2):
        x = net.add("conv", x)
        net.add("relu", x)


SHAPES = {
    "chain": _stack("conv", "relu"),
    "residual blocks": _residual,
    "batch norms": _stack("conv", "norm", "relu"),
    "one long fold": _stack("norm", first=["conv"]),
    "wide sum": _fan("sum"),
    "wide product": _fan("product"),
    "wide concatenation": _fan("concat"),
    "many inputs and outputs": _many_ends,
    "an exit at every layer": _exits,
}


def network(shape, count):
    """Return a network of about `count` layers."""
    net = Network()
    SHAPES[shape](net, count)
    return net
