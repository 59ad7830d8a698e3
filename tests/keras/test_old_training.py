"""Ten steps of Keras 1 and 2 on Theano and TensorFlow, against what they themselves did (see old_training/make.py)."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.compare import as_list, assert_close, translated
from tests.support.old_files import recorded

FOLDER = Path(__file__).with_name("old_training")
TOLERANCE = 5e-5


def unpack(era, case):
    with zipfile.ZipFile(FOLDER / f"{era}.zip") as archive:
        model, run = (archive.extract(f"{case}/{name}") for name in ("model.h5", "run.npz"))
    with np.load(run) as file:
        return model, dict(file)


@pytest.mark.parametrize(("era", "case"), recorded(FOLDER))
def test_old_training(era, case):
    model, run = unpack(era, case)
    net, x, y = translated(model), run["x"], [run[f"y_{i}"] for i in range(len(run["predictions"]))]
    history = net.fit(x, y, epochs=len(run["losses"]), batch_size=len(x), shuffle=False)
    assert_close(np.array(history["loss"]), run["losses"], TOLERANCE, "the loss")

    # Only inference mode shows the moving statistics.
    assert_close(np.array(as_list(net.predict(x))), run["predictions"], TOLERANCE, "the prediction")
    evaluated = net.evaluate(x, y, batch_size=len(x))["loss"]
    assert_close(np.array(evaluated), run["evaluated"], TOLERANCE, "the evaluated loss")
