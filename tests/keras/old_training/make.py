"""Record how an old Keras trains, for test_old_training.py. The files beside this script came from it.

    KERAS_BACKEND=theano THEANO_FLAGS=cxx=,optimizer=None python make.py

It needs Python 3.7, h5py 2, TensorFlow 1.15.5 or Theano 1.0.5, and the Keras in question; with the argument `tf` it
takes TensorFlow's own. It writes <version>-<backend>.zip, which holds for each case the compiled, untrained model, one
batch, the loss in each of ten steps on that batch, and then the loss and the predictions in inference mode.

TensorFlow 2.0.4 records the same version as 1.15 and treats a frozen batch norm differently, so it gives those cases.
"""

import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

TF_KERAS = sys.argv[1:] == ["tf"]
if TF_KERAS:
    from tensorflow import keras
else:
    import keras
    import keras.layers
    import keras.models

L, OPTIMIZERS = keras.layers, keras.optimizers
KERAS_1 = keras.__version__.startswith("1.")
THEANO = keras.backend.backend() == "theano"
if THEANO:
    import theano.ifelse  # noqa: F401  Keras expects an older Theano, which imported this itself.

# Few samples, so that a correction of the variance by n / (n - 1) shows.
SAMPLES, IMAGE, CLASSES, STEPS = 6, (3, 3, 2), 3, 10
_KERAS_1_NAMES = {"use_bias": "bias", "kernel_regularizer": "W_regularizer", "bias_regularizer": "b_regularizer"}


def spelled(**options):
    return {_KERAS_1_NAMES.get(key, key) if KERAS_1 else key: value for key, value in options.items()}


def network(activations, frozen):
    """A bias before a batch norm has only rounding noise for a gradient, which the adaptive rules would magnify."""
    l1, l2 = keras.regularizers.l1, keras.regularizers.l2
    both = keras.regularizers.l1l2 if KERAS_1 else keras.regularizers.l1_l2
    conv = spelled(use_bias=False, kernel_regularizer=l2(0.02))
    dense = spelled(use_bias=False, kernel_regularizer=l1(0.01), activity_regularizer=both(0.004, 0.002))
    x = image = L.Input(IMAGE)
    for layer in [
        L.Convolution2D(3, 2, 2, dim_ordering="tf", **conv) if KERAS_1 else L.Conv2D(3, 2, **conv),
        L.BatchNormalization(momentum=0.8, trainable="norm_4d" not in frozen),
        L.Activation("tanh"),
        L.Flatten(),
        L.Dense(4, trainable="dense" not in frozen, **dense),
        L.BatchNormalization(momentum=0.7, epsilon=0.05, trainable="norm_2d" not in frozen),
        L.Activation("tanh"),
    ]:
        x = layer(x)
    heads = [L.Dense(CLASSES, activation=name, **spelled(bias_regularizer=l2(0.03))) for name in activations]
    return keras.models.Model(image, [head(x) for head in heads])


def target(kind, rng):
    labels = rng.randint(CLASSES, size=SAMPLES)
    return {
        "labels": labels[:, None],
        "one_hot": np.eye(CLASSES)[labels],
        "bits": rng.randint(2, size=(SAMPLES, CLASSES)),
        "chances": rng.dirichlet(np.ones(CLASSES), SAMPLES),
        "values": rng.normal(size=(SAMPLES, CLASSES)),
    }[kind].astype("float32")


CATEGORICAL = "softmax", "categorical_crossentropy", "one_hot"
SPARSE = "softmax", "sparse_categorical_crossentropy", "labels"
BINARY = "sigmoid", "binary_crossentropy", "bits"
HINGE = "linear", "hinge", "bits"
KL = "softmax", "kullback_leibler_divergence", "chances"
MSE = "linear", "mse", "values"

# The optimizer, its options, the outputs, and the other arguments of `record`.
CASES = {
    "momentum": ("SGD", {"lr": 0.1, "momentum": 0.8, "decay": 0.2}, [CATEGORICAL], {}),
    "nesterov_clipnorm": ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "clipnorm": 0.3}, [SPARSE], {}),
    "rmsprop_clipvalue": ("RMSprop", {"lr": 0.03, "rho": 0.8, "epsilon": 1e-2, "clipvalue": 0.05}, [BINARY], {}),
    "adagrad": ("Adagrad", {"lr": 0.1, "epsilon": 1e-2}, [HINGE], {}),
    "adadelta": ("Adadelta", {"lr": 0.7, "rho": 0.8, "epsilon": 1e-3}, [KL], {}),
    "adam_two_outputs": ("Adam", {"lr": 0.05, "epsilon": 1e-2}, [MSE, CATEGORICAL], {"loss_weights": [0.3, 2.0]}),
    "adam_decay": ("Adam", {"lr": 0.05, "beta_1": 0.7, "beta_2": 0.9, "decay": 0.2}, [MSE], {}),
    "both_clips": ("SGD", {"lr": 0.3, "clipnorm": 0.5, "clipvalue": 0.08}, [MSE], {}),
    "frozen_4d": ("SGD", {"lr": 0.1}, [MSE], {"frozen": ["norm_4d", "dense"]}),
    "frozen_2d": ("SGD", {"lr": 0.1}, [MSE], {"frozen": ["norm_2d"]}),
    "saturated_categorical": ("SGD", {"lr": 0.05}, [CATEGORICAL], {"last_bias": [25, 0, 24]}),
    "saturated_sparse": ("SGD", {"lr": 0.05}, [SPARSE], {"last_bias": [25, 0, 24]}),
    "saturated_binary": ("SGD", {"lr": 0.05}, [BINARY], {"last_bias": [25, 0, -25]}),
}


def without_races(optimizer):
    """Make a step of standalone Keras read every variable before it writes any, as it does on Theano.

    On TensorFlow it leaves that order to the scheduler. The rate may see `iterations` before or after the increment,
    and a penalty or a gradient may see a weight that has already moved, so that two runs of one script differ.
    """
    import tensorflow as tf

    get_updates = optimizer.get_updates

    def ordered(*arguments, **options):
        deferred = {"update": lambda x, new: (x, new), "update_add": lambda x, step: (x, x + step)}
        with mock.patch.multiple(keras.backend, **deferred):
            pairs = get_updates(*arguments, **options)
        loss = arguments[-1] if KERAS_1 else options["loss"]
        with tf.control_dependencies([loss, *(new for _, new in pairs)]):
            return [tf.assign(x, new) for x, new in pairs]

    optimizer.get_updates = ordered


def record(archive, name, scratch, optimizer, outputs, loss_weights=None, frozen=(), last_bias=None):
    rng = np.random.RandomState(0)
    activations, losses, kinds = zip(*outputs)  # noqa: B905  Python 3.7 has no `strict`.
    model = network(activations, frozen)
    for layer in model.layers:
        # Positive in a batch norm, so that any array can be a variance.
        low = 0.3 if isinstance(layer, L.BatchNormalization) else -1
        layer.set_weights([rng.uniform(low, 1, array.shape).astype("float32") for array in layer.get_weights()])
    if last_bias:
        model.layers[-1].set_weights([model.layers[-1].get_weights()[0], np.array(last_bias, "float32")])
    if not THEANO and not TF_KERAS:
        without_races(optimizer)
    model.compile(optimizer, list(losses), loss_weights=loss_weights)
    model.save(str(scratch / "model.h5"))
    x, y = rng.normal(size=(SAMPLES, *IMAGE)).astype("float32"), [target(kind, rng) for kind in kinds]
    steps = [np.ravel(model.train_on_batch(x, y))[0] for _ in range(STEPS)]
    evaluated = np.ravel(model.evaluate(x, y, batch_size=SAMPLES, verbose=0))[0]
    predictions = np.reshape(model.predict(x), (len(y), SAMPLES, CLASSES))
    targets = {f"y_{i}": array for i, array in enumerate(y)}
    np.savez(str(scratch / "run.npz"), x=x, losses=steps, evaluated=evaluated, predictions=predictions, **targets)
    for file in "model.h5", "run.npz":
        archive.write(str(scratch / file), name + "/" + file)


def main():
    backend, cases = keras.backend.backend(), dict(CASES)
    if TF_KERAS:
        import tensorflow as tf

        del cases["both_clips"]  # refused for tf.keras
        if tf.__version__.startswith("2."):
            backend, cases = "tensorflow2", {name: case for name, case in cases.items() if name.startswith("frozen")}
    elif THEANO and keras.__version__.startswith("2.3"):  # this loss changed in 2.3, but only on TensorFlow
        cases = {"saturated_binary": cases["saturated_binary"]}
    path = Path(__file__).with_name(f"{keras.__version__}-{backend}.zip")
    with zipfile.ZipFile(str(path), "w", zipfile.ZIP_DEFLATED) as archive, tempfile.TemporaryDirectory() as scratch:
        for name, (kind, options, outputs, others) in cases.items():
            if not THEANO:
                keras.backend.clear_session()
            record(archive, name, Path(scratch), getattr(OPTIMIZERS, kind)(**options), outputs, **others)


if __name__ == "__main__":
    main()
