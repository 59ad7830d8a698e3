"""A stateful model on the GPU's stand-in, against the reference engine."""

import numpy as np

import nnlib
from tests.support.caffe_sequences import FLAGS, STEPS, TARGETS, caffe_regressor
from tests.support.compare import assert_close
from translator import translate


def test_states_are_carried_and_results_follow_each_call(cupy):
    translate(caffe_regressor(), "out", target="python", stateful=True)
    results = []
    for engine, place in ("gpu", cupy.asarray), ("reference", np.asarray):
        net = nnlib.load("out", engine)
        net.predict(place(STEPS), place(FLAGS))
        history = net.fit([STEPS, FLAGS], TARGETS, optimizer="sgd", validation_data=([STEPS, FLAGS], TARGETS))
        y = net.predict(STEPS[6:], FLAGS[6:])
        assert type(y) is np.ndarray
        results.append([y, np.array(history["loss"] + history["val_loss"])])
    for got, want in zip(*results, strict=True):
        assert_close(got, want)
