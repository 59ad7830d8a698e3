"""From its fourth call on, `predict` replays a tape of launches. It must give the bits of a first call."""

import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib.common.dispatch import Mode, using
from nnlib.common.params import Snapshot
from nnlib.engines.cpu import library, memory, tapes
from nnlib.graph import Tensor, ops
from nnlib.storage.manifest import Input
from tests.support.compare import as_list, normal
from tests.support.folders import written
from tests.support.op_table import ROWS, model_of
from translator import translate
from translator.model.builder import Builder
from translator.model.core import Model

EXAMPLES = Path(__file__).parents[2] / "examples"
CALLS_BEFORE_REPLAY = 3
STEADY_ROWS = [row for row in ROWS if not row.op.is_always_random]
GROUP = 12


@pytest.fixture
def launches(monkeypatch):
    """The kernels that Python launches, and not a tape."""
    loaded, entries = library._load_library(), []
    launch = loaded.launch
    monkeypatch.setattr(
        loaded, "launch", lambda pool, entry, *rest: (entries.append(entry), launch(pool, entry, *rest))
    )
    return entries


def first_call(folder, *inputs):
    return as_list(nnlib.load(folder).predict(*inputs))


def load_and_warm_up(folder, *inputs):
    net = nnlib.load(folder)
    for _ in range(CALLS_BEFORE_REPLAY):
        net.predict(*inputs)
    return net


def assert_replays_exactly(folder, calls):
    """The results are compared at the end, so that a later call cannot have written over them unseen."""
    net = nnlib.load(folder)
    for inputs, got in [(inputs, net.predict(*inputs)) for inputs in calls]:
        np.testing.assert_equal(as_list(got), first_call(folder, *inputs))


class Sketch:
    """A model whose layers draw their own weights."""

    def __init__(self, *shapes):
        self.builder = Builder()
        self.inputs = {f"x{i}": Tensor(f"x{i}", (None, *shape)) for i, shape in enumerate(shapes)}

    def add(self, op, *operands):
        """A tuple stands for weights of that shape."""
        name, seed = f"layer_{len(self.builder.nodes)}", len(self.builder.nodes)
        tensors = [
            self.builder.param(name, f"p{i}", normal(x, seed + i) / np.prod(x[1:]) ** 0.5) if type(x) is tuple else x
            for i, x in enumerate(operands)
        ]
        return self.builder.add(name, op, *tensors)[0]

    def conv(self, x, filters, channels_last=True):
        op = ops.Conv(padding=1, channels_last=channels_last)
        return self.add(op, x, (filters, x.shape[-1 if channels_last else 1], 3, 3), (filters,))

    def write(self, *outputs):
        graph = self.builder.finish(self.inputs, {f"y{i}": y for i, y in enumerate(outputs)})
        inputs = {name: Input(x.shape) for name, x in self.inputs.items()}
        return written(Model("sketch", "a test", graph, graph, inputs, "random"), target="python")


@pytest.mark.parametrize("start", range(0, len(STEADY_ROWS), GROUP))
@np.errstate(all="ignore")
def test_every_op(start):
    rows = STEADY_ROWS[start : start + GROUP]
    model, inputs = model_of(*rows)
    is_free = [not (whole or row.gives_integers_of_floats) for row in rows for whole in row.whole]

    def vary(call):
        rolled = [np.roll(x, call, 0) for x in inputs]
        poison = [None, None, None, None, np.nan, np.inf, None][call]
        changed = [np.where(normal(x.shape, call) > 1.5, poison or x, x * (1 + call / 64)) for x in rolled]
        return [new if free else old for new, old, free in zip(changed, rolled, is_free, strict=True)]

    assert_replays_exactly(written(model, target="python"), list(map(vary, range(7))))


def random_sketch(rng):
    """Layers that a tape takes, between some that it does not, with results that are read again later."""
    last, size = rng.random() < 0.5, rng.choice([1, 5, 16])
    axis, sketch = -1 if last else 1, Sketch((size, size, 32) if last else (32, size, size))
    tensors = list(sketch.inputs.values())
    for _ in range(14):
        x, other = tensors[-1], rng.choice(tensors)
        width = x.shape[axis]
        match rng.randrange(8):
            case 0 | 1:
                x = sketch.conv(x, rng.choice([3, 32, 40]), last)
            case 2 | 3:
                x = sketch.add(ops.Concat(axis), *rng.sample([x, sketch.conv(other, 8, last)], 2))
            case 4:
                x = sketch.add(rng.choice([ops.Tanh(), ops.Relu(), ops.Sin(), ops.Softmax(axis)]), x)
            case 5:
                x = sketch.add(ops.Scale(axis % 4), x, (width,), (width,))
            case 6:
                x = sketch.add(ops.Multiply(), x, sketch.add(ops.GlobalAvgPool(keepdims=True, channels_last=last), x))
            case _:
                x = sketch.add(ops.StridedSlice(axis=axis, start=0, stop=max(width - 1, 1)), x)
        tensors.append(x)
    return sketch.write(tensors[-1], rng.choice(tensors[1:-1])), tensors[0].shape[1:]


@pytest.mark.parametrize("seed", range(16))
def test_random_networks(seed):
    folder, shape = random_sketch(random.Random(seed))
    calls = [[normal((1 + seed % 2, *shape), call)] for call in range(6)]
    calls[4][0].flat[0] = 1e4  # too large for Winograd's method
    assert_replays_exactly(folder, calls)
    for got, want in zip(
        first_call(folder, *calls[0]), nnlib.load(folder, "reference").predict(*calls[0]), strict=True
    ):
        np.testing.assert_allclose(got, want, 1e-4, 1e-4 * abs(want).max())


@pytest.mark.parametrize("file", ["denoiser.h5", "classifier.prototxt"])
def test_an_example_needs_no_launch_from_python(file, launches):
    folder = translate(EXAMPLES / file, "out", target="python")
    (shape,) = nnlib.load(folder).inputs.values()
    net, x = load_and_warm_up(folder, normal((2, *shape[1:]))), normal((2, *shape[1:]), 1)
    launches.clear()
    got = net.predict(x)
    assert not launches
    np.testing.assert_equal(as_list(got), first_call(folder, x))


@pytest.mark.parametrize("records_outlier", [False, True])
def test_a_tape_stops_where_winograd_is_judged_otherwise(records_outlier, launches):
    sketch = Sketch((16, 16, 3))
    skip = sketch.conv(*sketch.inputs.values(), 32)
    folder = sketch.write(sketch.add(ops.Concat(), sketch.conv(sketch.add(ops.Relu(), skip), 32), skip))
    plain, with_outlier = normal((2, 1, 16, 16, 3))
    with_outlier[0, 3, 3] = 1e6
    recorded, other = (with_outlier, plain) if records_outlier else (plain, with_outlier)
    net = load_and_warm_up(folder, recorded)
    launches.clear()
    got = net.predict(other)
    assert (library.find_entry("winograd") in launches) == records_outlier
    assert launches[0] == library.find_entry("squares_range")  # the layers before it ran from the tape
    np.testing.assert_equal([got], first_call(folder, other))


def test_a_tape_that_keeps_stopping_is_recorded_again(launches):
    sketch = Sketch((16, 16, 32))
    folder, x = sketch.write(sketch.conv(*sketch.inputs.values(), 32)), normal((1, 16, 16, 32))
    net = load_and_warm_up(folder, x * np.float32(1e6) ** np.eye(16, dtype="float32")[..., None])
    for _ in range(12):
        launches.clear()
        net.predict(x)
    assert not launches


@pytest.mark.parametrize("fuse", [False, True])
def test_a_check_of_values_stays_in_every_call(fuse):
    def forward(p, x):
        return [nnlib.tanh(nnlib.check_range(nnlib.dense(x, p["kernel"]), dtype="int8"))], None

    p, x = Snapshot({"kernel": normal((8, 8))}, read_only=True), normal((4, 8), 1)
    with using(Mode.PREDICTING):
        for _ in range(CALLS_BEFORE_REPLAY + 1):
            nnlib.predict(forward, p, x, fuse=fuse)
        with pytest.raises(ValueError, match="int8"):
            nnlib.predict(forward, p, x * 1e4, fuse=fuse)


def two_inputs():
    sketch = Sketch((40,), (40,))
    a, b = (sketch.add(ops.Dense(), x, (40, 40)) for x in sketch.inputs.values())
    return sketch.write(sketch.add(ops.Softmax(), sketch.add(ops.Subtract(), a, b)))


def test_inputs_that_were_one_array_may_differ_later():
    folder, (a, b) = two_inputs(), normal((2, 3, 40))
    np.testing.assert_equal([load_and_warm_up(folder, a, a).predict(a, b)], first_call(folder, a, b))


def test_inputs_may_change_their_strides_and_their_count():
    folder, (a, b) = two_inputs(), normal((2, 6, 40))
    views = [(a, b), (a[::2], b[::2]), (np.asfortranarray(a), b[::-1]), (a[:1], b[:1])]
    assert_replays_exactly(folder, [[x * call, y] for call in range(5) for x, y in views])


def test_a_new_parameter_is_used_at_once():
    folder, (a, b) = two_inputs(), normal((2, 3, 40))
    net, fresh = load_and_warm_up(folder, a, b), nnlib.load(folder)
    net.params["layer_0/p1"] = fresh.params["layer_0/p1"] = normal((40, 40), 9)
    np.testing.assert_equal([net.predict(a, b) for _ in range(5)], [fresh.predict(a, b)] * 5)


def test_threads_share_a_tape():
    folder, pairs = two_inputs(), normal((200, 2, 64, 40))
    net = nnlib.load(folder)
    with ThreadPoolExecutor(4) as threads:
        got = list(threads.map(lambda pair: net.predict(*pair), pairs))
    np.testing.assert_equal([np.concatenate(got)], first_call(folder, *np.concatenate(pairs, 1)))


def test_a_forked_child_plays_its_parents_tape():
    folder, (a, b) = two_inputs(), normal((2, 300, 40))
    net, context = load_and_warm_up(folder, a, b), multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(net.predict(b, a)))
    child.start()
    np.testing.assert_equal([results.get(timeout=60)], first_call(folder, b, a))
    child.join()


def write_by_numpy(x):
    y = memory.empty(x.shape)
    y[...] = x
    return [nnlib.relu(y)]


@pytest.mark.parametrize("layer", [write_by_numpy, lambda x: [nnlib.relu(x + 1)], lambda x: [nnlib.relu(x) + 1]])
def test_a_layer_that_numpy_has_a_part_in_is_not_recorded(layer):
    values = {"x": normal((4, 8))}
    assert not tapes.TapeWriter({}, ()).record(layer, ["x"], ["y"], ["x"], values)
    assert list(values) == ["x"]
