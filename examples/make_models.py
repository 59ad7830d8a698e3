"""Train the demo's two models. This needs Keras; the demo does not.

python -m examples.make_models
"""

from pathlib import Path

import keras
import numpy as np
from keras import layers

from examples.caffe_files import write_caffemodel
from examples.shapes import NAMES, SIZE, drawings

HERE = Path(__file__).parent


def denoiser() -> keras.Model:
    noisy = keras.Input((SIZE, SIZE, 1), name="noisy")
    edges = layers.Conv2D(12, 3, padding="same", activation="relu", name="edges")(noisy)
    x = layers.AveragePooling2D(2, name="coarse")(edges)
    x = layers.Conv2D(16, 5, padding="same", activation="relu", name="context")(x)
    x = layers.Concatenate(name="both")([edges, layers.UpSampling2D(2, name="fine")(x)])
    x = layers.Conv2D(8, 3, padding="same", activation="relu", name="mix")(x)
    clean = layers.Conv2D(1, 3, padding="same", activation="sigmoid", name="clean")(x)
    return keras.Model(noisy, clean, name="denoiser")


def classifier() -> keras.Model:
    """The twin of classifier.prototxt."""
    image = keras.Input((SIZE, SIZE, 1))
    edges = layers.Conv2D(8, 3, padding="same", activation="relu", name="edges")(image)
    context = layers.Conv2D(8, 5, padding="same", name="context")(layers.AveragePooling2D(2)(edges))
    strongest = layers.GlobalMaxPooling2D()(layers.Add()([edges, layers.UpSampling2D(2)(context)]))
    return keras.Model(image, layers.Dense(len(NAMES), "softmax", name="scores")(strongest))


def main() -> None:
    keras.utils.set_random_seed(0)
    clean, noisy, labels = drawings(6000, seed=0)
    model = denoiser()
    model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy")
    model.fit(noisy[..., None], clean[..., None], epochs=10, verbose=2)
    model.save(HERE / "denoiser.h5", include_optimizer=False)
    np.save(HERE / "denoised.npy", model.predict(np.load(HERE / "noisy.npy"), verbose=0))

    model = classifier()
    model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(noisy[..., None], labels, epochs=10, verbose=2)
    blobs = {}
    for name, axes in {"edges": (3, 2, 0, 1), "context": (3, 2, 0, 1), "scores": (1, 0)}.items():
        kernel, bias = model.get_layer(name).get_weights()
        blobs[name] = [kernel.transpose(axes), bias]
    write_caffemodel(HERE / "classifier.caffemodel", blobs)


if __name__ == "__main__":
    main()
