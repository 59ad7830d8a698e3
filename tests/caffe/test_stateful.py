"""caffe2dml --stateful. A sequence that is cut into calls must give what it gives in one."""

import numpy as np
import pytest
from click.testing import CliRunner

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.caffe_sequences import FLAGS, STEPS, TARGETS, caffe_regressor
from tests.support.compare import assert_close, assert_names, refusal, translated
from translator import translate
from translator.cli import caffe2dml

BEHIND_STEPS = (
    layer("Reduction", "reduction_param { axis: 2 }", "steps", "flags"),
    layer("LSTM", "recurrent_param { num_output: 3 }", "steps flags"),
)


def test_calls_continue_each_other_where_the_flag_is_one():
    want = translated(caffe_regressor(), "plain").predict(STEPS, FLAGS)
    result = CliRunner().invoke(caffe2dml, [caffe_regressor(), "-o", "out", "--stateful"])
    assert "starts each call" not in result.output
    net = nnlib.load("out")
    for steps in slice(0, 3), slice(3, 4), slice(4, 9):
        assert_close(net.predict(STEPS[steps], FLAGS[steps]), want[steps])
    net.reset_states()
    assert_close(net.predict(STEPS[6:], FLAGS[6:]), nnlib.load("plain").predict(STEPS[6:], FLAGS[6:]))


def test_training_carries_the_states_and_validation_has_its_own():
    plain = translated(caffe_regressor(), "plain")
    net = translated(caffe_regressor(), stateful=True)
    still = {"optimizer": "sgd", "learning_rate": 1e-9}
    validation = [STEPS[6:], FLAGS[6:]], TARGETS[6:]
    history = net.fit([STEPS[:6], FLAGS[:6]], TARGETS[:6], validation_data=validation, **still)
    assert history["loss"] == pytest.approx([plain.evaluate([STEPS[:6], FLAGS[:6]], TARGETS[:6], batch_size=6)["loss"]])
    assert history["val_loss"] == pytest.approx([plain.evaluate(*validation)["loss"]])
    assert_close(net.predict(STEPS[6:], FLAGS[6:]), plain.predict(STEPS, FLAGS)[6:])


def test_other_streams_are_refused_and_leave_the_states():
    want = translated(caffe_regressor(), "plain").predict(STEPS, FLAGS)
    net = translated(caffe_regressor(), stateful=True)
    net.predict(STEPS[:3], FLAGS[:3])
    with pytest.raises(ValueError, match=r"must have shape \(N, 2, 4\)"):
        net.predict(STEPS[3:, :1], FLAGS[3:, :1])
    with pytest.raises(ValueError, match="--input-shape"):
        net.reset_states(1)
    assert_close(net.predict(STEPS[3:], FLAGS[3:]), want[3:])


def test_streams_that_follow_from_the_batch_are_named():
    steps = layer("Reshape", "reshape_param { shape { dim: 2 dim: -1 dim: 1 } }", "x", "steps")
    net = translated(net_file(data("x", 4, 1), steps, *BEHIND_STEPS), stateful=True)
    for rows in 2, 6:
        with pytest.raises(ValueError, match="stateful") as caught:
            net.predict(np.ones((rows, 1)))
        assert_names(str(caught.value), "2 streams")


def test_phases_with_other_streams_predict_but_do_not_train():
    def streams(phase, count):
        settings = f"include {{ phase: {phase} }} reshape_param {{ shape {{ dim: -1 dim: {count} dim: 1 }} }}"
        return layer("Reshape", settings, "x", "steps")

    net = translated(net_file(data("x", 4, 1), streams("TRAIN", 4), streams("TEST", 2), *BEHIND_STEPS), stateful=True)
    assert net.predict(np.ones((4, 1))).shape == (2, 2, 3)
    with pytest.raises(ValueError, match="without --stateful"):
        net.fit(np.ones((4, 1)), np.ones((2, 2, 3)), loss="mse")


def test_where_the_option_means_nothing():
    (warning,) = translate(net_file(data("x", 1, 2), layer("ReLU")), "plain", stateful=True).warnings
    assert "--stateful changes nothing" in warning
    assert "Caffe nets only" in refusal("model.h5", stateful=True)
