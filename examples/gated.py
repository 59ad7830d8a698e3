"""A model with a custom layer, for --custom-objects. Running this file saves it as gated.keras."""

from typing import Any

import keras


class Gate(keras.layers.Layer):  # type: ignore[misc]
    """Scales each feature by a learned function of all of them."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.dense = keras.layers.Dense(input_shape[-1], activation="sigmoid")
        self.dense.build(input_shape)

    def call(self, x: Any) -> Any:
        return x * self.dense(x)


if __name__ == "__main__":
    keras.Sequential([keras.Input((8,)), Gate(), keras.layers.Dense(3)]).save("gated.keras")
