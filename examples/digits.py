"""Write scikit-learn's handwritten digits as arrays for the example Caffe net."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

OUT = Path("build/digits")


def write_digits() -> None:
    """Enlarge the 8 by 8 images to the net's 16 by 16, and hold out a quarter."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).repeat(2, axis=2).repeat(2, axis=3).astype("float32")
    parts = train_test_split(images, digits.target, test_size=0.25, random_state=0, stratify=digits.target)
    OUT.mkdir(parents=True, exist_ok=True)
    for name, array in zip(["x", "test_x", "y", "test_y"], parts, strict=True):
        np.save(OUT / f"{name}.npy", array)


if __name__ == "__main__":
    write_digits()
