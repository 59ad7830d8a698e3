"""Time text classifiers on 10,000 sentences, from strings to scores, in nnlib and in Keras.

python -m benchmarks.text [--cpu-time] [MODEL...]
"""

import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import nnlib
from nnlib.common import Array, relative_error
from translator import translate

SENTENCES = 10_000
VOCABULARY = 20_000
LENGTH = 48
WIDTH = 64
KERAS_BATCHES = (32, 1024, SENTENCES)
ROUNDS = 3
MODELS = ("average", "convolution", "lstm", "tf_idf")


def draw_sentences() -> list[str]:
    """Sentences of 5 to 40 made-up words with Zipf's frequencies, some with a capital, an accent or punctuation."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyzé")
    words = np.array(["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(2 * VOCABULARY)], object)
    words[::7] += ","
    lengths = rng.integers(5, 41, SENTENCES)
    frequencies = 1 / np.arange(1, len(words) + 1)
    drawn = rng.choice(words, lengths.sum(), p=frequencies / frequencies.sum())
    return [" ".join(sentence).capitalize() + "." for sentence in np.split(drawn, np.cumsum(lengths)[:-1])]


def build_model(keras: Any, name: str, sentences: Any) -> Any:
    layers = keras.layers
    if name == "tf_idf":
        ngrams = layers.TextVectorization(VOCABULARY // 4, ngrams=2)
        ngrams.adapt(sentences, batch_size=SENTENCES)  # adapting the weights too would take minutes
        tokens = ngrams.get_vocabulary(include_special_tokens=False)
        weights = np.log(np.arange(len(tokens)) + 2)
        vectorization = layers.TextVectorization(ngrams=2, output_mode="tf_idf", vocabulary=tokens, idf_weights=weights)
        body = [layers.Dense(16, "relu")]
    else:
        vectorization = layers.TextVectorization(VOCABULARY, output_sequence_length=LENGTH)
        vectorization.adapt(sentences, batch_size=SENTENCES)
        encoders = {
            "average": [layers.GlobalAveragePooling1D()],
            "convolution": [layers.Conv1D(WIDTH, 5, activation="relu"), layers.GlobalMaxPooling1D()],
            "lstm": [layers.LSTM(WIDTH)],
        }
        body = [layers.Embedding(VOCABULARY, WIDTH), *encoders[name]]
    return keras.Sequential([keras.Input((1,), dtype="string"), vectorization, *body, layers.Dense(1, "sigmoid")])


def time_calls(calls: list[Callable[[], Any]], clock: Callable[[], float]) -> list[float]:
    """Return each call's best time. They take turns, after a first round in which Keras traces."""
    times = np.empty((1 + ROUNDS, len(calls)))
    for round_number, position in np.ndindex(times.shape):
        start = clock()
        calls[position]()
        times[round_number, position] = clock() - start
    return times[1:].min(axis=0).tolist()


def compare(name: str, sentences: Array, clock: Callable[[], float]) -> str:
    """Keras is given a tensor that is ready, and the best of its batch sizes counts."""
    import keras
    import tensorflow as tf

    tensor = tf.constant(sentences)
    keras.utils.set_random_seed(0)
    model = build_model(keras, name, tensor)
    with tempfile.TemporaryDirectory() as scratch:
        model.save(Path(scratch, "model.keras"))
        net = nnlib.load(translate(Path(scratch, "model.keras"), Path(scratch, "out"), target="python"))
    theirs = [functools.partial(model.predict, tensor, batch_size=size, verbose=0) for size in KERAS_BATCHES]
    ours, *keras_times = time_calls([lambda: net.predict(sentences), *theirs], clock)
    error = relative_error(np.asarray(net.predict(sentences)), theirs[-1]())
    times = " | ".join(f"{seconds * 1000:,.0f}" for seconds in (ours, keras_times[0], min(keras_times)))
    return f"| {name} | {times} | {min(keras_times) / ours:.2f} | {error:.0e} |"


def main(arguments: list[str]) -> None:
    names = [argument for argument in arguments if argument != "--cpu-time"]
    if unknown := set(names) - set(MODELS):
        sys.exit(f"There is no model {min(unknown)}. Choose from {', '.join(MODELS)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    clock = time.process_time if "--cpu-time" in arguments else time.perf_counter
    sentences = np.array(draw_sentences(), object)[:, None]
    print("| Model | nnlib, ms | Keras's default batch, ms | Keras's best batch, ms | Speed-up over that | Error |")
    print("|---|---|---|---|---|---|")
    for name in names or MODELS:
        print(compare(name, sentences, clock), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
