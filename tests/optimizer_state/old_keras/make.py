"""Record how an old Keras trains on after saving, for test_old_keras.py. The files beside this script came from it.

    KERAS_BACKEND=theano THEANO_FLAGS=cxx=,optimizer=None python make.py

It needs what ../../keras/old_training/make.py does, and takes the argument `tf` too. For each optimizer, the zip has
the model after five steps on one batch, and its weights after ten more.
"""

import runpy
import tempfile
import zipfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
OLD_TRAINING = runpy.run_path(str(HERE.parents[1] / "keras" / "old_training" / "make.py"))
keras = OLD_TRAINING["keras"]
L = keras.layers
CASES = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "decay": 0.1},
    "RMSprop": {"lr": 0.01},
    "Adam": {"lr": 0.01},
    "Nadam": {"lr": 0.01},
    "Adagrad": {"lr": 0.05},
    "Adadelta": {"lr": 1.0, "epsilon": 1e-4},
    "Adamax": {"lr": 0.01},
}


def network():
    """The names run against the layers' order, since old versions sort by them. Equal shapes would hide a mix-up."""
    x = sequence = L.Input((4, 2))
    for layer in [
        L.Convolution1D(2, 2, name="z"),
        L.LSTM(2, name="y"),
        L.Dense(2, activation="tanh", name="x"),
        L.Dense(2, activation="tanh", trainable=False, name="w"),
        L.Dense(2, name="v"),
    ]:
        x = layer(x)
    return keras.models.Model(sequence, x)


def record(archive, kind, scratch, x, y):
    rng = np.random.RandomState(0)
    model = network()
    model.set_weights([rng.uniform(-1, 1, array.shape).astype("float32") for array in model.get_weights()])
    optimizer = getattr(keras.optimizers, kind)(**CASES[kind])
    if not OLD_TRAINING["THEANO"] and not OLD_TRAINING["TF_KERAS"]:
        OLD_TRAINING["without_races"](optimizer)
    model.compile(optimizer, "mse")
    for name, steps, save in ("model.h5", 5, model.save), ("final.h5", 10, model.save_weights):
        for _ in range(steps):
            model.train_on_batch(x, y)
        save(str(scratch / name))
        archive.write(str(scratch / name), kind.lower() + "/" + name)


def main():
    rng = np.random.RandomState(1)
    x, y = rng.normal(size=(6, 4, 2)).astype("float32"), rng.normal(size=(6, 2)).astype("float32")
    path = HERE / f"{keras.__version__}-{keras.backend.backend()}.zip"
    with zipfile.ZipFile(str(path), "w", zipfile.ZIP_LZMA) as archive, tempfile.TemporaryDirectory() as scratch:
        np.savez(str(Path(scratch, "batch.npz")), x=x, y=y)
        archive.write(str(Path(scratch, "batch.npz")), "batch.npz")
        for kind in CASES:
            if not OLD_TRAINING["THEANO"]:
                keras.backend.clear_session()
            record(archive, kind, Path(scratch), x, y)


if __name__ == "__main__":
    main()
