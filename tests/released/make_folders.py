"""Write the folders of a new format, each with the checkpoint of its first epoch. Those of a release never change.

python -m tests.released.make_folders
"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

import nnlib
from nnlib.storage.manifest import FORMAT
from tests.support.caffe_oracle import layer, mean_file, net_file
from tests.support.compare import normal
from tests.support.keras_oracle import chain, keras, randomize, saved
from tests.support.released import RUNS
from translator import translate

HERE = Path(__file__).parent.resolve()
LABELS = np.arange(12) % 3


def write_folder(source, folder, x, **options):
    translate(source, folder, verify=True, **options)
    nnlib.load(folder).fit(x, LABELS, **RUNS[folder.name] | {"epochs": 1}, checkpoint=folder / "checkpoint.safetensors")


def from_keras(folder):
    """Keras itself says where the training ends."""
    layers = keras.layers
    steps = layers.Conv2D(2, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()
    model = randomize(chain(keras, (6, 6, 1), *steps, layers.Flatten(), layers.Dense(3, "softmax")))
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    x = normal((12, 6, 6, 1))
    write_folder(saved(model, "small.keras"), folder, x)
    model.fit(x, LABELS, **RUNS["keras"], verbose=0)
    np.savez(folder.with_suffix(".npz"), x=x, y=LABELS, trained=model.predict(x, verbose=0))


def from_text(folder):
    """It stores a vocabulary, and its checkpoint holds a carried state."""
    layers = keras.layers
    words = layers.TextVectorization(vocabulary=["red", "green", "bleu", "grün"], output_sequence_length=3)
    steps = words, layers.Embedding(6, 2), layers.GRU(2, stateful=True), layers.Dense(3, "softmax")
    model = randomize(keras.Sequential([keras.Input(batch_shape=(4, 1), dtype="string"), *steps]))
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
    x = np.array([[f"{first}, {second}"] for first in ("Red", "grün", "pink") for second in words.get_vocabulary()[2:]])
    write_folder(saved(model, "words.keras"), folder, x)
    texts = keras.ops.convert_to_tensor(x.tolist(), "string")
    model.fit(texts, LABELS, **RUNS["text"], verbose=0)
    model.layers[2].reset_states()
    np.savez(folder.with_suffix(".npz"), x=x, y=LABELS, trained=model.predict(texts, 4, verbose=0))


def from_caffe(folder):
    """It shuffles and drops out, so only our own unbroken run can say where the training ends."""
    mean_file(normal((1, 4, 4)) * 20 + 120, "mean.binaryproto")
    filler = "weight_filler { type: 'xavier' }"
    net_file(
        layer("Data", "transform_param { mean_file: 'mean.binaryproto' scale: 0.01 }", "", "x label"),
        layer("Convolution", f"convolution_param {{ num_output: 2 kernel_size: 3 {filler} }}", "x", "edges"),
        layer("Dropout", "", "edges", "edges", "drop"),
        layer("InnerProduct", f"inner_product_param {{ num_output: 3 {filler} }}", "edges", "scores"),
        layer("SoftmaxWithLoss", "", "scores label", "loss"),
        path="small.prototxt",
    )
    rules = "base_lr: 0.1 momentum: 0.9 weight_decay: 0.01 lr_policy: 'step' stepsize: 4 gamma: 0.5"
    x = normal((12, 1, 4, 4))
    write_folder(net_file("net: 'small.prototxt'", rules, path="solver.prototxt"), folder, x)
    net = nnlib.load(folder)
    net.fit(x, LABELS, **RUNS["caffe"])
    np.savez(folder.with_suffix(".npz"), x=x, y=LABELS, trained=net.predict(x))


if __name__ == "__main__":
    place = HERE / f"format_{FORMAT}"
    place.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        from_keras(place / "keras")
        from_text(place / "text")
        from_caffe(place / "caffe")
