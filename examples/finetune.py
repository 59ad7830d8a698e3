"""Fine-tune the example Caffe net, which knows three shapes, to read scikit-learn's handwritten digits."""

import sys
from pathlib import Path

import numpy as np

import nnlib
from examples.commands import run
from examples.digits import OUT, write_digits

HERE = Path(__file__).parent
GOAL = 0.97


def main() -> None:
    write_digits()
    folder = OUT / "digits_dml"
    weights = HERE / "classifier.caffemodel"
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
