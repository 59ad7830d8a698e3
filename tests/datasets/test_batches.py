"""Training from Keras's Sequence and from iterables of batches."""

import itertools
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import nnlib
from nnlib.datasets.read_ahead import read_ahead
from tests.support.compare import are_equal, assert_close, normal, translated
from tests.support.datasets import batches_of
from tests.support.keras_oracle import both, keras, saved
from tests.support.training import IMAGES, LABELS, classifier, compile_model, small_network, solver

X = normal((10, 4))
BATCHES = [(X[start : start + 4], LABELS[start : start + 4]) for start in range(0, 10, 4)]


@pytest.fixture
def net():
    classifier()
    return translated(solver())


@both
def test_a_sequence_trains_as_in_keras(k):
    class Rolling(k.utils.Sequence):
        def __init__(self):
            super().__init__()
            self.rows = np.arange(10)

        def __len__(self):
            return 3

        def __getitem__(self, index):
            rows = self.rows[4 * index : 4 * index + 4]
            return IMAGES[rows], LABELS[rows], 1 + rows.astype("float32")

        def on_epoch_end(self):
            self.rows = np.roll(self.rows, 1)

    model = compile_model(small_network(k), "sparse_categorical_crossentropy")
    got = translated(saved(model, "model.keras")).fit(Rolling(), epochs=4, shuffle=False)
    # Fed by hand, since how often Keras calls on_epoch_end differs between its versions.
    data = Rolling()
    for epoch in range(4):
        losses = []
        for index in range(3):
            model.reset_metrics()
            losses.append(np.ravel(model.train_on_batch(*data[index]))[0])
        data.on_epoch_end()
        assert got["loss"][epoch] == pytest.approx(np.average(losses, weights=[4, 4, 2]), rel=1e-4)


def refilling():
    x, y = np.empty((4, 4), "float32"), np.empty(4, int)
    for batch_x, batch_y in BATCHES:
        x[: len(batch_x)], y[: len(batch_y)] = batch_x, batch_y
        yield x[: len(batch_x)], y[: len(batch_y)]


class Again:
    def __iter__(self):
        return refilling()


@pytest.mark.parametrize(
    "make",
    [
        lambda: (BATCHES, {}),
        lambda: (Again(), {}),
        lambda: (Again(), {"steps_per_epoch": 3, "validation_steps": 3}),
        lambda: (itertools.cycle(BATCHES), {"steps_per_epoch": 3, "validation_steps": 3}),
        lambda: (tf.data.Dataset.from_tensor_slices(({"x": X}, LABELS)).batch(4), {}),
        lambda: (tf.data.Dataset.from_tensor_slices((X, LABELS)).batch(4).filter(lambda x, y: True), {}),
    ],
)
def test_batches_give_what_their_arrays_do_and_resume(net, make):
    def fit(net, **options):
        (data, steps), (held_out, _) = make(), make()
        return net.fit(data, validation_data=held_out, shuffle=False, **steps, **options)

    want = net.fit(X, LABELS, validation_data=(X, LABELS), epochs=3, batch_size=4, shuffle=False)
    fit(nnlib.load("out"), epochs=1, checkpoint="state")
    other = nnlib.load("out")
    assert fit(other, epochs=3, checkpoint="state", resume=True) == want
    assert are_equal(net.params, other.params)


def test_an_epoch_of_fewer_steps_goes_on_where_the_last_one_ended(net):
    for data in itertools.cycle(BATCHES), BATCHES:
        np.testing.assert_equal(batches_of(net, data, epochs=3, steps_per_epoch=2, shuffle=False), BATCHES * 2)
    seen = batches_of(net, X, LABELS, epochs=3, steps_per_epoch=2, batch_size=4, shuffle=False)
    assert_close(np.concatenate([x for x, _ in seen]), X[np.arange(24) % 10], 0)


def test_a_sequence_is_told_when_an_epoch_begins(net):
    class Relabelled(keras.utils.PyDataset):
        label = 0

        def __len__(self):
            return 1

        def __getitem__(self, index):
            return X, np.full(10, self.label)

        def on_epoch_begin(self):
            self.label += 1

    assert [y[0] for _, y in batches_of(net, Relabelled(), epochs=2)] == [1, 2]


def test_a_list_of_the_inputs_and_the_targets_is_not_two_batches():
    inputs = [keras.Input((4,)), keras.Input((4,))]
    net = translated(saved(compile_model(keras.Model(inputs, [keras.layers.Dense(4)(x) for x in inputs]), "mse")))
    x, y = (X, 2 * X), (3 * X, 4 * X)
    for held_out in [x, y], [(x, y), (x, y)]:
        assert net.fit(x, y, validation_data=held_out)["val_loss"] == pytest.approx([net.evaluate(x, y)["loss"]])


def test_a_solvers_steps_span_passes_of_unknown_length():
    classifier()
    net = translated(solver("base_lr: 0.1 lr_policy: 'fixed' max_iter: 7"))
    np.testing.assert_equal(batches_of(net, Again()), (BATCHES * 3)[:7])
    assert len(net.fit(Again())["loss"]) == 3


def test_a_sequence_is_shuffled_by_whole_batches(net):
    orders = np.array([x[0, 0] for x, _ in batches_of(net, BATCHES, epochs=8)]).reshape(8, 3)
    assert (np.sort(orders) == np.sort(X[::4, 0])).all()
    assert len(np.unique(orders, axis=0)) > 2


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (refilling, {"epochs": 2}, "the data is an iterator, which the first epoch would use up"),
        (Again, {"epochs": 2, "validation_data": iter(BATCHES)}, "the validation data is an iterator"),
        (refilling, {"epochs": 2, "steps_per_epoch": 2}, "the data ran out after 3 batches"),
        (lambda: iter([]), {}, "holds no batch"),
        (Again, {"batch_size": 5}, "batch_size is 5, but the data comes in batches of 4"),
        (Again, {"validation_split": 0.5}, "cannot divide data that comes in batches"),
        (lambda: iter([X]), {}, "no targets were given"),
        (lambda: iter([*BATCHES, (X, LABELS + 1)]), {}, "in batch 3, in target 'label'"),
        (lambda: iter([*BATCHES, (X * np.nan, LABELS)]), {}, "in batch 3, input 'x' holds nan"),
    ],
)
def test_faults_are_named(net, make, options, message):
    with pytest.raises(ValueError, match=message):
        net.fit(make(), **options)


def test_a_generators_own_error_keeps_the_steps_before_it(net):
    def failing():
        yield from BATCHES[:2]
        raise ConnectionError("gone")

    want = net.fit(iter(BATCHES))
    with pytest.raises(ConnectionError, match="The run so far is in state"):
        nnlib.load("out").fit(failing(), checkpoint="state")
    assert nnlib.training.state.load_checkpoint(Path("state"))[0].done == 2
    assert nnlib.load("out").fit(iter(BATCHES), checkpoint="state", resume=True) == want


def test_batches_are_read_ahead_but_not_far():
    is_read = [threading.Event() for _ in range(10)]
    batches = read_ahead((event.set() for event in is_read), 2)
    next(batches)
    assert is_read[3].wait(60)
    batches.close()
    assert not is_read[4].is_set()
