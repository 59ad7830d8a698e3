"""Random edits of random networks, after a sync. tests/systemds/test_edits.py compares their DML."""

import random
import runpy

import pytest

import nnlib
from tests.support.compare import assert_close, normal, slow_after
from tests.support.finite_differences import assert_gradients
from tests.support.random_edits import SHAPE, edit_and_sync


@pytest.mark.parametrize("seed", slow_after(20, range(100)))
def test_gradients_match_central_differences_and_predict_is_forward(seed):
    edit_and_sync(random.Random(seed), "python")
    net, script, x = nnlib.load("out"), runpy.run_path("out/model.py"), normal((3, *SHAPE))
    for training in False, True:
        gradients = assert_gradients(script, net.params, [x], training, directions=1)
    assert gradients.keys() == {name for name in net.params if "/bn/" not in name}
    assert_close(net.predict(x), script["forward"](net.params, x.astype("float64"))[0][0])
