"""The ops, the built-in operators and whole models on the GPU engine, against the reference engine."""

import contextlib
import functools
import itertools
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.sparse import csr_array

import nnlib
from nnlib import Optimizer, builtins
from nnlib.common.arrays import is_on_gpu, on_host
from nnlib.engines.gpu.capture import PLAIN_CALLS, CapturedWork, CaptureError
from nnlib.graph import ops
from nnlib.reference import sampling
from tests.support import loss_cases
from tests.support.folders import written
from tests.support.gpu.comparisons import (
    IMAGES,
    LABELS,
    MOMENTUM,
    SPARSE,
    compare_passes,
    compare_training,
    cupy,
    error,
    load_on_both_engines,
    normal,
    register_check,
    upload,
)
from tests.support.gpu.nets import integer_net, residual_net, tagging_net
from tests.support.op_table import ROWS, model_of
from translator import translate

EXAMPLES = Path(__file__).parents[3] / "examples"
GROUPS = {}
check = functools.partial(register_check, GROUPS)


def _has_own_noise(row):
    return isinstance(row.op, ops.GaussianDropout | ops.GaussianNoise)


@check("The op table", enumerate(ROWS))
def op(_, row):
    model, inputs = model_of(row)
    written(model, target="python")
    worst = compare_passes("out", inputs, training=not _has_own_noise(row))
    if row.gives_integers_of_floats:  # which refuse NaN
        return worst
    with_nans = [
        np.where((normal(x.shape) > 1) & (not whole), np.nan, x) for x, whole in zip(inputs, row.whole, strict=True)
    ]
    with np.errstate(all="ignore"):
        return max(worst, error(*(net.predict(*with_nans) for net in load_on_both_engines("out")), 2e-5, 0.1))


@check("The pooling grid", itertools.product(["max", "avg", "sum"], [1, 2, 3], [0, 1, 2]))
def pooling(kind, stride, padding):
    """SystemML's grid. Dense and sparse matrices meet in each combination that has an array on the GPU."""
    options = {"input_shape": [5, 3, 28, 28], "pool_size": [3, 3], "stride": [stride] * 2, "padding": [padding] * 2}
    rng, errors = np.random.default_rng(0), []
    for density in 0, 0.1, 0.2, 0.5, 0.6, 0.9:
        x = normal((5, 3 * 28 * 28)) * (rng.random((5, 3 * 28 * 28)) < density)
        y = builtins.pool(x.astype(float), kind, **options)
        dy = normal(y.shape, 1) * (rng.random(y.shape) < 0.5)
        dx = builtins.pool_backward(x.astype(float), dy, kind, **options)
        results = [(builtins.pool(upload(x), kind, **options), y)]
        for first, second in (upload, upload), (csr_array, upload), (upload, csr_array):
            results.append((builtins.pool_backward(first(x), second(dy), kind, **options), dx))
        assert all(is_on_gpu(got) and got.dtype == "float32" for got, _ in results)
        errors += [error(got, want, 1e-6) for got, want in results]
    return max(errors)


@check("The pooling grid", [(0,), (0.02,), (1,)])
def other_builtins(density):
    shapes = {"input_shape": [5, 3, 8, 8], "filter_shape": [4, 3, 3, 3], "stride": [2, 1], "padding": [1, 0]}
    x = normal((5, 192)) * (np.random.default_rng(0).random((5, 192)) < density)
    kernel, dy, bias = normal((4, 27), 1), normal((5, 96), 2), normal((3, 1), 3)
    errors = []
    for function, a, b, options in [
        (builtins.conv2d, x, kernel, shapes),
        (builtins.conv2d_backward_data, kernel, dy, shapes),
        (builtins.conv2d_backward_filter, x, dy, shapes),
        (builtins.bias_add, x, bias, {}),
        (builtins.bias_multiply, x, bias, {}),
    ]:
        for first, second in (upload, upload), (csr_array, upload), (upload, csr_array), (np.array, upload):
            got = function(first(a), second(b), **options)
            assert is_on_gpu(got)
            errors.append(error(got, function(a.astype(float), b, **options), 1e-5))
    errors.append(error(builtins.channel_sums(upload(x), 3, 8, 8), x.reshape(5, 3, 64).sum((0, 2))[:, None], 1e-5))
    return max(errors)


@check("Whole models", [("denoiser.h5",), ("classifier.prototxt",)])
def example(file):
    folder = translate(EXAMPLES / file, "out", target="python")
    (shape,) = nnlib.load(folder, "reference").inputs.values()
    x = normal((5, *shape[1:])) * (normal((5, *shape[1:]), 1) > 0)
    x[[0, 3]] = 0
    net, oracle = load_on_both_engines(folder)
    return max(
        compare_passes(folder, [x], tolerance=1e-4),
        error(net.predict(csr_array(x.reshape(5, -1))), oracle.predict(x), 1e-4),
    )


OPTIMIZERS = [
    Optimizer("sgd", clip_value=0.1),
    Optimizer("nesterov", global_clip_norm=0.5),
    Optimizer("adagrad", clip_norm=0.1),
    Optimizer("rmsprop", epsilon=0.1, momentum=0.5, centered=True),
    Optimizer("adadelta", epsilon=0.1),
    Optimizer("adam", epsilon=0.1, amsgrad=True, weight_decay=0.1),
    Optimizer("ftrl", learning_rate=0.1, l1=0.01),
]


@check("Whole models", [(number,) for number in range(len(OPTIMIZERS))])
def optimizer(number):
    options = {"optimizer": OPTIMIZERS[number], "iter_size": 1 + number % 2, "validation_split": 0.2}
    return compare_training(residual_net(), IMAGES, LABELS, calls=2, **SPARSE, **options)


@contextlib.contextmanager
def counting_replays():
    replay = CapturedWork.replay
    with mock.patch.object(CapturedWork, "replay", autospec=True, side_effect=replay) as spy:
        yield spy


@check("Whole models", [(3,), (5,)])
def captured_training(batch_size):
    """Each epoch has dropout and batch normalisation, and of batches of three, a shorter last one."""
    with counting_replays() as replays:
        worst = compare_training(residual_net(), IMAGES, LABELS, epochs=3, batch_size=batch_size, **MOMENTUM)
    full_steps = 10 // batch_size * 3
    assert replays.call_count == 2 * (full_steps - PLAIN_CALLS + 1)  # one pair is the check
    return worst


@check("Whole models")
def captured_prediction():
    """A replay gives the bits of a plain call, also on another stream, and leaves earlier results as they were."""
    folder, batches = residual_net(), [upload(normal(IMAGES.shape, seed)) for seed in range(5)]
    net = nnlib.load(folder, "gpu")
    with counting_replays() as replays:
        results = [net.predict(x) for x in batches[:-1]]
        with cupy().cuda.Stream():
            results.append(net.predict(batches[-1]))
    assert replays.call_count == 3
    for x, y in zip(batches, results, strict=True):
        assert np.array_equal(y.get(), nnlib.load(folder, "gpu").predict(x).get())
    return 0


@check("Whole models", [("upload",), ("download",), ("draw",)])
def capture_refuses_the_host(kind):
    x = upload(normal(4))
    work = {
        "upload": lambda arrays: [arrays[0] + cupy().asarray(normal(4))],
        "download": lambda arrays: [arrays[0] * float(arrays[0][0])],
        "draw": lambda arrays: [sampling.uniform(arrays[0], [4], np.random.default_rng(0))],
    }[kind]
    with contextlib.suppress(CaptureError):
        CapturedWork(work, [x])
        raise AssertionError("it was captured")
    return error(CapturedWork(lambda arrays: [arrays[0] + 1], [x]).replay([x]), [normal(4) + 1], 1e-7)


@check("Whole models")
def solver():
    folder = translate(EXAMPLES / "digits_solver.prototxt", "out", target="python")
    return compare_training(folder, normal((10, 1, 16, 16)), LABELS, optimizer=Optimizer("adam", epsilon=0.01))


@check("Whole models")
def every_loss():
    Path("net.prototxt").write_text(loss_cases.NET)
    folder = translate("net.prototxt", "out", target="python")
    return compare_training(folder, normal((10, 4)), loss_cases.TARGETS, loss=loss_cases.LOSSES, optimizer="momentum")


TAGGER_SETUP = """
TRAINING = nn.Training(
    masks={"scores": "kept"},
    constraints={"scores/kernel": nn.Constraint("max_norm", high=0.5, axes=[1])},
    sparse_steps={"table": "each_use"},
)
"""


def _absolute_error(y_true, y_pred):
    return abs(y_true - y_pred)


@check("Whole models", [("labels",), ("own loss",), ("ctc",)])
def tagger(kind):
    """Weights, a mask, a constraint, a sparse step, and the metrics that count over an epoch."""
    folder = tagging_net()
    with Path(folder, "model.py").open("a") as script:
        script.write(TAGGER_SETUP)
    tokens, tags = np.arange(40).reshape(10, 4) ** 2 % 7, np.arange(40).reshape(10, 4) % 3
    loss, y, options = {
        "labels": (
            nnlib.Loss(*SPARSE.values(), from_logits=True),
            tags,
            {"metrics": ["mean_iou"], "class_weight": {1: 2}},
        ),
        "own loss": (_absolute_error, np.eye(3)[tags], {"metrics": ["auc", "precision", "rmse", "mae"]}),
        "ctc": ("ctc", tags[:, :2] % 2 + 1, {"ignore": "scores_masked_loss"}),
    }[kind]
    options |= {"loss": {"scores": loss}, "optimizer": Optimizer("adam", epsilon=0.01), "sample_weight": LABELS + 0.5}
    return compare_training(folder, tokens, y, **options)


@check("Whole models")
def arrays_on_the_device():
    """They give arrays on the device, and the very numbers that arrays on the host do."""
    folder, dy = residual_net(), normal((10, 3))

    def train_and_run(x, dy, labels, checkpoint):
        net = nnlib.load(folder, "gpu")
        history = net.fit(x, labels, batch_size=4, optimizer="adam", checkpoint=checkpoint, **SPARSE)
        dinputs, grads = net.gradients([x], [dy], training=True, seed=0)
        return history, [net.predict(x), *dinputs, *grads.values()]

    history, got = train_and_run(*upload([IMAGES, dy, LABELS]), "a")
    same_history, want = train_and_run(IMAGES, dy, LABELS, "b")
    assert history == same_history
    for a, b in zip(got, want, strict=True):
        assert (is_on_gpu(a), type(b), a.dtype, b.dtype) == (True, np.ndarray, "float32", "float32")
        assert np.array_equal(a.get(), b)
    return 0


@check("Whole models")
def integers_past_53_bits():
    """The magnitudes are so close that float64 would round many of them to one number."""
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], (3, 4, 4, 4)) * (2**60 + rng.integers(-50, 50, (3, 4, 4, 4)))
    net, oracle = load_on_both_engines(integer_net())
    want = dict(zip(oracle.outputs, oracle.predict(x), strict=True))
    assert want["add"].ravel().tolist() == [value + 2**53 + 1 for value in x.ravel().tolist()]
    assert want["quotient"].ravel().tolist() == [value // -7 for value in x.ravel().tolist()]
    for given in x, upload(x):
        for name, got in zip(net.outputs, net.predict(given), strict=True):
            assert (got.dtype, is_on_gpu(got)) == ("int64", is_on_gpu(given)), name
            assert np.array_equal(on_host(got), want[name]), name
    return 0


@check("Whole models")
def remainder_of_large_floats():
    a = np.float32([1e10, -1e10, 2**31, 3e38, -6, 5.5])[:, None]
    b = np.float32([7, -7, 0.3, 3, 0])
    with np.errstate(invalid="ignore"):
        return error(nnlib.mod(*upload([a, b])), a % b, 1e-6)


@check("Whole models")
def gaussian_noise():
    x, rng = cupy().zeros((200, 1000), "float32"), np.random.default_rng(0)
    first, second = (nnlib.gaussian_noise(x, deviation=1.0, training=True, rng=rng)[0].get().ravel() for _ in range(2))
    moments = [first.mean(), first.var(), (first**4).mean() / 3]
    correlations = [(first * second).mean(), (first[1:] * first[:-1]).mean()]
    return error(np.array(moments + correlations), np.array([0, 1, 1, 0, 0]), 0.02)
