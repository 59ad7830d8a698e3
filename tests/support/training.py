"""Small models to train, and Keras's own `fit` as the oracle."""

import numpy as np

from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal, translated
from tests.support.keras_oracle import chain, keras, randomize, saved, tf_keras

IMAGES = normal((10, 5, 4, 2))
LABELS = np.arange(10) % 3
ONE_HOT = np.eye(3, dtype="float32")[LABELS]
XAVIER = "weight_filler { type: 'xavier' }"


def small_network(k, activation="softmax", units=3):
    """Batch norm would cancel a bias before it, and leave its gradient pure rounding noise for Adam to magnify."""
    layers = [
        k.layers.Conv2D(3, 2, use_bias=False, kernel_regularizer=k.regularizers.L1L2(0.01, 0.02), name="conv"),
        k.layers.BatchNormalization(momentum=0.8, name="norm"),
        k.layers.Activation("tanh"),
        k.layers.Flatten(),
        k.layers.Dense(units, activation, bias_regularizer=k.regularizers.L2(0.1), name="head"),
    ]
    return randomize(chain(k, IMAGES.shape[1:], *layers))


def compile_model(model, loss, optimizer=None, **options):
    k = keras if isinstance(model, keras.Model) else tf_keras
    model.compile(optimizer or k.optimizers.SGD(0.05), loss, **{"run_eagerly": True} | options)
    return model


def assert_trains_alike(model, x, y, path="model.h5", epochs=10, batch_size=10, plugins=(), **options):
    """Compare every measure's curve, and the final weights. `model` is compiled."""
    net = translated(saved(model, path), plugins=plugins)
    if hasattr(model, "_get_compile_args"):  # saving has made tf_keras pick an accuracy without seeing the targets
        model.compile(**model._get_compile_args(), run_eagerly=True)
    start = dict(net.params)
    got = net.fit(x, y, epochs=epochs, batch_size=batch_size, shuffle=False, **options)
    want = model.fit(x, y, epochs=epochs, batch_size=batch_size, shuffle=False, verbose=0, **options).history
    for name in want.keys() & got.keys() | {"loss"}:
        assert_close(np.array(got[name]), want[name], 1e-3 if "accuracy" in name else 1e-4, name)
    for name, final in translated(saved(model, "final.keras"), "final", plugins=plugins).params.items():
        # The change, not the weight: ten small steps would hide in that.
        assert_close(net.params[name] - start[name], final - start[name], 1e-3, name, floor=1e-3)
    return net, got


def dense(top, bottom, units, settings=""):
    return layer("InnerProduct", f"{settings} inner_product_param {{ num_output: {units} {XAVIER} }}", bottom, top)


def classifier(*hidden, loss=""):
    """A Caffe net from x (4 values) to three classes; `hidden` rewrites the blob h."""
    parts = [data("x", 5, 4), data("label", 5), dense("h", "x", 6), layer("TanH", "", "h", "h", "act"), *hidden]
    return net_file(*parts, dense("fc", "h", 3), layer("SoftmaxWithLoss", loss, "fc label", "loss"))


def solver(text="base_lr: 0.1 lr_policy: 'fixed' momentum: 0.9", net="net.prototxt", path="solver.prototxt"):
    return net_file(f"net: '{net}'\n" if net else "", text, path=path)
