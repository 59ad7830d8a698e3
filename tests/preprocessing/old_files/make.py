"""Record what the experimental preprocessing layers of TensorFlow 2.3 to 2.5 compute. Run it with each, on Python 3.8.

python tests/preprocessing/old_files/make.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

layers = tf.keras.layers.experimental.preprocessing
CORPUS = np.array(["the film was good", "the bad film été", "really the good a"])
INPUTS = {
    "text": np.array([["The film was GOOD, really good!"], ["bad  film\t; ÉTÉ été"], [""], ["a [UNK]"]], object),
    "numbers": np.array([[0, 12], [-1, 7], [36, 5], [12, 12]]),
    "floats": np.array([[-1, 0], [0.5, 1], [3, 0.1], [0.6, 0.4]], "float32"),
}


def adapted(layer, values):
    layer.adapt(values)
    return layer


def by_configs(text, numbers, floats):
    indices = adapted(layers.IntegerLookup(), np.array([12, 36, 7, 12]))(numbers)
    return [
        adapted(layers.TextVectorization(output_sequence_length=5), CORPUS)(text),
        adapted(layers.TextVectorization(20, ngrams=2, output_mode="tf-idf"), CORPUS)(text),
        layers.CategoryEncoding(6, output_mode="count")(indices),
        layers.Discretization([0.0, 0.5, 1.0])(floats),
        layers.Hashing(97)(text),
    ]


def by_trace(text, numbers, floats):
    def standardize(x):
        return tf.strings.regex_replace(tf.strings.lower(x), "[,!;]", " ")

    return [
        adapted(layers.TextVectorization(standardize=standardize, output_sequence_length=4), CORPUS)(text),
        layers.IntegerLookup(vocabulary=[12, 36], num_oov_indices=2)(numbers),
    ]


with tempfile.TemporaryDirectory() as folder:
    for build in by_configs, by_trace:
        tensors = {name: tf.constant(x) for name, x in INPUTS.items()}
        inputs = [tf.keras.Input(x.shape[1:], dtype=x.dtype, name=name) for name, x in tensors.items()]
        model = tf.keras.Model(inputs, build(*inputs))
        model.save(f"{folder}/{build.__name__}")
        outputs = [y.numpy().tolist() for y in model(list(tensors.values()))]
        record = {"inputs": {name: x.tolist() for name, x in INPUTS.items()}, "outputs": outputs}
        Path(folder, f"{build.__name__}.json").write_text(json.dumps(record))
    shutil.make_archive(str(Path(__file__).with_name(tf.__version__)), "zip", folder)
