"""Fine-tune the example Caffe net, which knows three shapes, to read scikit-learn's handwritten digits."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nnlib
from examples.commands import run

HERE = Path(__file__).parent
OUT = Path("build/digits")
GOAL = 0.97


def write_digits() -> None:
    """Enlarge the 8 by 8 images to the net's 16 by 16, and hold out a quarter."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).repeat(2, axis=2).repeat(2, axis=3).astype("float32")
    parts = train_test_split(images, digits.target, test_size=0.25, random_state=0, stratify=digits.target)
    for name, array in zip(["x", "test_x", "y", "test_y"], parts, strict=True):
        np.save(OUT / f"{name}.npy", array)


def main() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    write_digits()
    folder, weights = OUT / "digits_dml", HERE / "classifier.caffemodel"
    training, held_out = ([OUT / f"{prefix}{name}.npy" for name in "xy"] for prefix in ("", "test_"))
    solver = HERE / "digits_solver.prototxt"
    run("caffe2dml", solver, "--weights", weights, "--skip-weights", "scores", "-o", folder, "--force")
    run("python", folder / "model.py", "train", *training, "--epochs", "1", "--freeze", "edges,context")
    run("python", folder / "model.py", "train", *training)
    run("python", folder / "model.py", "evaluate", *held_out)
    accuracy = np.mean(nnlib.load(folder).predict(np.load(held_out[0])).argmax(axis=1) == np.load(held_out[1]))
    sys.exit(None if accuracy > GOAL else f"The held-out accuracy is {accuracy:.3f}, not above {GOAL}")


if __name__ == "__main__":
    main()
