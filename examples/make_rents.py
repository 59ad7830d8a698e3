"""Write the manual's table of invented rents, and train its model. This needs Keras.

python -m examples.make_rents
"""

import csv
from pathlib import Path

import keras
import numpy as np
from keras import layers

HERE = Path(__file__).parent
RENT_PER_AREA = {"Köln": 13, "Ulm": 11, "Halle, Saale": 7}
COUNT = 40


def rents() -> keras.Model:
    inputs = {
        "town": keras.Input((1,), dtype="string", name="town"),
        "rooms": keras.Input((1,), dtype="int64", name="rooms"),
        "area": keras.Input((1,), name="area"),
    }
    features = [
        layers.StringLookup(vocabulary=list(RENT_PER_AREA), output_mode="one_hot", name="towns")(inputs["town"]),
        layers.CategoryEncoding(6, output_mode="one_hot", name="room_counts")(inputs["rooms"]),
        layers.Normalization(mean=70, variance=900, name="scaled_area")(inputs["area"]),
    ]
    hidden = layers.Dense(16, "relu", name="hidden")(layers.Concatenate(name="features")(features))
    rent = layers.Rescaling(500, 700, name="rent")(layers.Dense(1, name="level")(hidden))
    return keras.Model(inputs, rent, name="rents")


def main() -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    town = rng.choice(list(RENT_PER_AREA), COUNT).astype(object)
    rooms = rng.integers(1, 6, COUNT)
    area = (rooms * 20 + rng.uniform(0, 25, COUNT)).round(1)
    rent = (area * [RENT_PER_AREA[name] for name in town]).astype(int)
    with (HERE / "rents.csv").open("w", encoding="utf-8", newline="") as file:
        rows = zip(range(101, 101 + COUNT), town, rooms, area, rent, strict=True)
        csv.writer(file, lineterminator="\n").writerows([["id", "town", "rooms", "area", "rent"], *rows])

    trained = rents()
    trained.compile(keras.optimizers.Adam(0.01), "mae")
    trained.fit({"town": town, "rooms": rooms, "area": area}, rent, epochs=60, verbose=0)
    model = rents()  # without the optimizer's state
    model.set_weights(trained.get_weights())
    model.compile("adam", "mae")
    model.save(HERE / "rents.keras")


if __name__ == "__main__":
    main()
