"""The V0 format, against OpenCV 4 on the same net in the current one."""

from pathlib import Path

import numpy as np

from nnlib.engines.python.script_loading import run_script
from tests.support.caffe_oracle import data, layer, net_file, opencv, random_blobs, v0, weights_file
from tests.support.compare import assert_close, normal, translated
from translator.caffe.files import schema

X = normal((2, 4, 7, 6))
OLD = (
    v0("padding", "pad: 2", top="padded"),
    v0("conv", "num_output: 6 kernelsize: 3 stride: 2 group: 2 blobs_lr: 1 blobs_lr: 2", "padded", "c"),
    v0("bnll", "", "c", "b"),
    v0("lrn", "local_size: 3 alpha: 2 beta: 0.6", "b", "n"),
    v0("padding", "pad: 1", "n", "wider"),
    v0("pool", "pool: AVE kernelsize: 3 stride: 2", "wider", "p"),
    v0("dropout", "dropout_ratio: 0.2", "p", "d"),
    v0("innerproduct", 'num_output: 3 biasterm: false weight_filler { type: "xavier" } weight_decay: 0', "d", "f"),
)
CURRENT = (
    layer("Convolution", "convolution_param { num_output: 6 kernel_size: 3 stride: 2 group: 2 pad: 2 }", tops="c"),
    layer("BNLL", "", "c", "b"),
    layer("LRN", "lrn_param { local_size: 3 alpha: 2 beta: 0.6 }", "b", "n"),
    layer("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }", "n", "p"),
    layer("InnerProduct", "inner_product_param { num_output: 3 bias_term: false }", "p", "f"),
    layer("Softmax", bottoms="f"),
)


def v0_weights(blobs):
    net = schema.new_message("NetParameter")
    for name, arrays in blobs.items():
        entry = net.layers.add().layer
        entry.name = name
        for array in arrays:
            blob = entry.blobs.add(data=np.ravel(array))
            blob.num, blob.channels, blob.height, blob.width = (1, 1, 1, *array.shape)[-4:]
    Path("old.caffemodel").write_bytes(net.SerializeToString())
    return "old.caffemodel"


def test_text_and_weights():
    current = net_file(data("x", *X.shape), *CURRENT, path="current.prototxt")
    blobs = random_blobs(current)
    (want,) = opencv(current, weights_file(blobs), {"x": X}, ["y"])
    declaration = 'input: "x" ' + "".join(f"input_dim: {size} " for size in X.shape)
    net = translated(net_file(declaration, *OLD, v0("softmax", bottom="f")), weights=v0_weights(blobs))
    assert_close(net.predict(X), want)


def test_a_training_net_keeps_its_batch_size_and_multipliers():
    source = 'layers { layer { name: "in" type: "data" source: "db" batchsize: 5 scale: 0.5 } top: "x" top: "label" }'
    loss = 'layers { layer { name: "loss" type: "softmax_loss" } bottom: "f" bottom: "label" }'
    net = translated(net_file(source, *OLD, loss), input_shape=X.shape[1:])
    setup = run_script(Path("out/model.py")).TRAINING
    assert list(net.outputs) == ["f_prob"]
    assert (setup.batch_size, setup.rate_factors, setup.decay_factors) == (5, {"c/bias": 2}, {"f/kernel": 0})
    assert [loss.kind for loss in setup.losses] == ["sparse_categorical_crossentropy"]
