"""Going on from the optimizer's state of Keras 1 and 2, against what they themselves did (see old_keras/make.py)."""

import json
import zipfile

import h5py
import numpy as np
import pytest

from tests.support.compare import assert_names, slow_after, translated
from tests.support.optimizer_state import RECORDINGS, assert_same_changes
from translator import translate

ERAS = sorted(path.stem for path in (RECORDINGS / "old_keras").glob("*.zip"))
KINDS = ["adam", "sgd", "rmsprop", "nadam", "adagrad", "adadelta", "adamax"]


def unpack(era, kind):
    with zipfile.ZipFile(RECORDINGS / "old_keras" / f"{era}.zip") as archive:
        return [archive.extract(name) for name in (f"{kind}/model.h5", f"{kind}/final.h5", "batch.npz")]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("kind", slow_after(1, KINDS))
def test_ten_more_steps(era, kind):
    model, final, batch = unpack(era, kind)
    net = translated(model, optimizer_state=True)
    start = dict(net.params)
    with np.load(batch) as data:
        net.fit(data["x"], data["y"], epochs=10, shuffle=False)
    assert_same_changes(net, start, translated(model, "final", weights=final).params)


def test_a_decay_without_a_count_of_steps_gets_a_warning():
    model, _, _ = unpack("2.2.4-tensorflow", "rmsprop")
    with h5py.File(model, "r+") as file:
        compiled = json.loads(file.attrs["training_config"])
        compiled["optimizer_config"]["config"]["decay"] = 0.1
        file.attrs["training_config"] = json.dumps(compiled)
    assert_names(" ".join(translate(model, "out", target="python", optimizer_state=True).warnings), "no count of steps")
