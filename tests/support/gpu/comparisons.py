"""The GPU engine against the reference engine.

The tests run these on the stand-in, and `python -m benchmarks.gpu` on a GPU, so they need neither pytest nor
TensorFlow. Each works in the current folder, and returns its largest error as a share of its tolerance.
"""

import contextlib
import functools
import itertools
import operator
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.sparse import csr_array

import nnlib
from nnlib import Optimizer, builtins
from nnlib.common import geometry
from nnlib.common.arrays import is_on_gpu, on_host
from nnlib.common.dispatch import Mode, tuned_version
from nnlib.engines.gpu.capture import PLAIN_CALLS, CapturedWork, CaptureError
from nnlib.engines.gpu.tuned import many_arrays, recurrent, tiles
from nnlib.graph import ops
from nnlib.reference import channels, convolution, formulas, sampling
from nnlib.reference.pointwise import PLAIN_RELU
from tests.support import loss_cases
from tests.support.folders import written
from tests.support.gpu.nets import integer_net, residual_net, tagging_net
from tests.support.kernel_cases import CASES, Draw, list_formulas
from tests.support.op_table import ROWS, model_of
from tests.support.recurrent_cases import GATES, draw_layer, run_both_passes
from translator import translate

EXAMPLES = Path(__file__).parents[3] / "examples"
KERNELS = [kernel for kernel in CASES if tuned_version(kernel, "gpu")]
KERNELS.remove(sampling.normal)  # its numbers are its own
GROUPS = {}


def check(group, cases=((),)):
    def register(function):
        for case in cases:
            words = [getattr(part, "__qualname__", None) or str(part) for part in case]
            GROUPS.setdefault(group, {})["-".join([function.__name__, *words])] = functools.partial(function, *case)
        return function

    return register


def cupy():
    import cupy

    return cupy


def map_arrays(change, value):
    if isinstance(value, dict):
        return {name: map_arrays(change, part) for name, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_arrays(change, part) for part in value)
    return change(value) if isinstance(value, np.ndarray | np.generic) or is_on_gpu(value) else value


def upload(value, dtype=None):
    """Keep the order of the axes in memory."""

    def upload_array(x):
        order = np.argsort(np.negative(x.strides), kind="stable")
        return cupy().asarray(np.array(x.transpose(order), dtype, order="C")).transpose(np.argsort(order).tolist())

    return map_arrays(upload_array, value)


def error(got, want, tolerance, floor=1e-6, what="the result"):
    """The tolerance is relative to the largest expected value, or to `floor`. The same cells must be finite."""
    if isinstance(want, dict):
        assert list(got) == list(want), what
        return max((error(got[name], want[name], tolerance, floor, name) for name in want), default=0)
    if isinstance(want, tuple | list):
        return max(error(a, b, tolerance, floor, what) for a, b in zip(got, want, strict=True))
    if want is None:
        assert got is None, what
        return 0
    got, want = np.asarray(on_host(got), float), np.asarray(want, float)
    assert got.shape == want.shape, f"{what} has shape {got.shape}, not {want.shape}"
    finite = np.isfinite(want)
    assert np.array_equal(np.isfinite(got), finite), f"{what} is finite in other cells"
    found = abs(got[finite] - want[finite]).max(initial=0) / abs(want[finite]).max(initial=floor)
    assert found <= tolerance, f"{what} is off by {found:.2g} of its largest value"
    return found / tolerance


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def load_on_both_engines(folder):
    return nnlib.load(folder, "gpu"), nnlib.load(folder, "reference")


@check("Kernels on random shapes", itertools.product(KERNELS, ["float32", "float64"]))
@np.errstate(all="ignore")
def kernel_alone(kernel, dtype):
    errors = []
    for seed in range(30):
        poison = [None, None, None, np.nan, np.inf][seed % 5]
        given, same = (CASES[kernel](Draw(seed, poison)) for _ in range(2))
        got = tuned_version(kernel, "gpu")(*upload(given, dtype))
        want = kernel.__wrapped__(*map_arrays(operator.methodcaller("astype", "float64"), same))
        errors.append(error(got, want, 1e-5 if dtype == "float32" else 1e-12, 1, f"seed {seed}"))
    return max(errors)


FORMULAS = {formula.function.__name__: (formula, count) for formula, count in list_formulas()}


@check("Kernels on random shapes", [(name,) for name in FORMULAS])
@np.errstate(all="ignore")
def generated_kernel(name):
    formula, count = FORMULAS[name]
    arrays = [2 * normal((3, 5, 37), seed) for seed in range(count)]
    for x in arrays:
        x[0, :, 0] = np.nan, np.inf, -np.inf, 0, 1
    first, *others = upload(arrays)
    got = tuned_version(formulas.evaluate, "gpu")(first, formula, *others)
    return error(got, formula.apply(*(x.astype("float64") for x in arrays)), 1e-5, 1)


@check("Kernels on random shapes", itertools.product(GATES, ["float32", "float64"]))
def recurrent_layer(name, dtype):
    errors = []
    for seed in range(20):
        arrays, options, douts = draw_layer(name, seed)
        mode = Mode.PREDICTING if seed % 4 == 0 else Mode.TUNED
        got, steps = run_both_passes(name, upload(arrays), options, upload(douts), dtype, mode)
        assert not steps.caches
        want, _ = run_both_passes(name, arrays, options, douts, "float64")
        errors.append(error(got, want, 1e-5 if dtype == "float32" else 1e-12, 1, f"seed {seed}"))
    return max(errors)


@check("Kernels on random shapes", [(name,) for name in GATES])
def recurrent_layer_with_cublas(name):
    with mock.patch.object(recurrent, "_MOST_WEIGHTS_READ", 0):
        return recurrent_layer(name, "float32")


@check("Kernels on random shapes", [(tile,) for tile in tiles.TILES + tiles.UNPACKED_TILES])
def tile(chosen):
    """Both products, with ragged edges along all three sizes, whole and in slices."""
    width = 12 if chosen in tiles.TILES else 11
    x, dy, kernel = normal((2, 9, 17, 2 * width)), normal((2, 9, 8, 264), 1), normal((264, width, 4, 3), 2) / 12
    sweeps, errors = geometry.sweeps((9, 17), (4, 3), (1, 2), [(2, 1), (1, 1)], (1, 2)), []
    calls = [
        (convolution.forward, (x, kernel, normal(264), sweeps, 2, dy, PLAIN_RELU)),
        (convolution.backward_kernel, (dy, x, sweeps, 2)),
    ]
    for slices, (kernel, arguments) in itertools.product([1, 3], calls):
        with mock.patch.object(tiles, "choose_tiling", lambda shape, _, n=slices: tiles.cut_product(shape, chosen, n)):
            got = tuned_version(kernel, "gpu")(*upload(arguments))
        errors.append(error(got, kernel.__wrapped__(*arguments), 1e-5))
    return max(errors)


@check("Kernels on random shapes", itertools.product([3, 5, 7], [1, 2]))
def depthwise_strips(window, stride):
    errors = []
    for sizes, width in [((9, 14), 8), ((21,), 3), ((3, 4, 9), 4)]:
        x, kernel = normal((2, *sizes, width)), normal((width, 1, *[2] * (len(sizes) - 1), window), 1)
        options = {"stride": stride, "padding": "same", "groups": width, **LAST}
        y = nnlib.conv(x.astype(float), kernel.astype(float), **options)
        errors.append(error(nnlib.conv(*upload([x, kernel]), **options), y, 1e-5))
        arrays = [normal(y.shape, 2), x, kernel]
        want = nnlib.conv_backward(*(array.astype(float) for array in arrays), **options)
        errors.append(error(nnlib.conv_backward(*upload(arrays), **options), want, 1e-5))
    return max(errors)


@check("Kernels on random shapes", itertools.product([(1, 4), (70, 3), (5000, 8), (40_000, 1)], ["float32", "float64"]))
def moments_far_from_zero(shape, dtype):
    x = (1000 + normal(shape)).astype(dtype)
    mean, variance = channels.moments(upload(x))
    tolerance = 1e-6 if dtype == "float32" else 1e-12
    return max(error(mean, x.mean(0, float), tolerance), error(variance, x.var(0, float), tolerance))


@check("Kernels on random shapes")
def many_parameters():
    """More than one table of them, of which one is transposed and one needs several blocks."""
    arrays = [normal((3, 1 + number % 5), number) for number in range(130)] + [normal((5, 4)).T, normal(20_000)]
    sources, targets = upload(arrays), upload([np.zeros(array.shape, "float32") for array in arrays])
    many_arrays.copy_each(list(zip(targets, sources, strict=True)))
    assert many_arrays.are_finite(sources)
    sources[-1][-1] = np.inf
    assert not many_arrays.are_finite(sources)
    return error(targets, arrays, 1e-12)


def _has_own_noise(row):
    return isinstance(row.op, ops.GaussianDropout | ops.GaussianNoise)


def compare_passes(folder, inputs, training=True, tolerance=2e-5, floor=0.1):
    """Compare predictions and gradients."""
    (net, oracle), errors = load_on_both_engines(folder), []
    # The third call is captured, and the fourth replays that on other values.
    for given in inputs, inputs, inputs, [x[::-1] for x in inputs]:
        errors.append(error(net.predict(*given), want := oracle.predict(*given), tolerance, floor))
    douts = [normal(y.shape, 9) for y in (want if isinstance(want, tuple) else [want])]
    for mode in {False, training}:
        got, want = (n.gradients(inputs, douts, training=mode, seed=1) for n in (net, oracle))
        errors.append(error(got, want, tolerance, floor))
    return max(errors)


@check("The op table", [(number, row) for number, row in enumerate(ROWS)])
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
    kernel, dy, bias, errors = normal((4, 27), 1), normal((5, 96), 2), normal((3, 1), 3), []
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
    return max(
        *errors, error(builtins.channel_sums(upload(x), 3, 8, 8), x.reshape(5, 3, 64).sum((0, 2))[:, None], 1e-5)
    )


def compare_training(folder, x, y, calls=1, **options):
    """Compare every measure's curve, and how far each parameter has moved."""
    (net, oracle), errors = load_on_both_engines(folder), []
    start = dict(net.params)
    for _ in range(calls):
        errors.append(
            error(*(n.fit(x, y, **{"epochs": 2, "batch_size": 4} | options) for n in (net, oracle)), 1e-4, 0.1)
        )
    moves = [{name: n.params[name] - value for name, value in start.items()} for n in (net, oracle)]
    scores = [n.evaluate(x, y, loss=options.get("loss"), ignore=options.get("ignore", ())) for n in (net, oracle)]
    return max(*errors, error(*moves, 1e-3, 1e-3), error(*scores, 1e-4, 0.1))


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


IMAGES, LABELS = normal((10, 4, 8, 8)), np.arange(10) % 3
SPARSE = {"loss": "sparse_categorical_crossentropy"}
MOMENTUM = {"optimizer": "momentum", **SPARSE}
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
        found = compare_training(residual_net(), IMAGES, LABELS, epochs=3, batch_size=batch_size, **MOMENTUM)
    full_steps = 10 // batch_size * 3
    assert replays.call_count == 2 * (full_steps - PLAIN_CALLS + 1)  # one pair is the check
    return found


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

    def results(x, dy, labels, checkpoint):
        net = nnlib.load(folder, "gpu")
        history = net.fit(x, labels, batch_size=4, optimizer="adam", checkpoint=checkpoint, **SPARSE)
        dinputs, grads = net.gradients([x], [dy], training=True, seed=0)
        return history, [net.predict(x), *dinputs, *grads.values()]

    (history, got), (same_history, want) = (
        results(*upload([IMAGES, dy, LABELS]), "a"),
        results(IMAGES, dy, LABELS, "b"),
    )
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
    found = [first.mean(), first.var(), (first**4).mean() / 3, (first * second).mean(), (first[1:] * first[:-1]).mean()]
    return error(np.array(found), np.array([0, 1, 1, 0, 0]), 0.02)


LAST = {"channels_last": True}
WINDOW = {"window": 3, "padding": 1, **LAST}
HUGE = {
    "relu": lambda x, w: nnlib.relu_backward(x, nnlib.relu(x)),
    "scale": lambda x, w: nnlib.scale(x, w[:, 0, 0, 0], axis=3),
    "global_avg_pool": lambda x, w: nnlib.global_avg_pool(x, **LAST),
    "max_pool": lambda x, w: nnlib.max_pool_backward(x, x, nnlib.max_pool(x, **WINDOW), **WINDOW),
    "avg_pool": lambda x, w: nnlib.avg_pool_backward(nnlib.avg_pool(x, **WINDOW), x, **WINDOW),
    "upsample_linear": lambda x, w: nnlib.upsample_linear(
        nnlib.upsample_linear_backward(x, factor=2, **LAST), factor=2, **LAST
    ),
    "depthwise": lambda x, w: nnlib.conv_transpose(
        nnlib.conv(x, w, padding=1, groups=4, **LAST), w, padding=1, groups=4, **LAST
    ),
}
HUGE_BYTES = 5 * 4 * 2**31


def past_31_bits(name):
    """Compare the last sample of more than 2**31 values. This holds up to HUGE_BYTES on the device."""
    last, weights = normal((1, 8, 8, 4)), normal((4, 1, 3, 3), 1)
    x = cupy().zeros((2**23 + 2, 8, 8, 4), "float32")
    x[-1:] = upload(last)
    return error(HUGE[name](x, upload(weights))[-1:], HUGE[name](last.astype(float), weights.astype(float)), 1e-5)
