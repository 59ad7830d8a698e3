"""Each GPU kernel alone against its reference, on random shapes and on huge arrays."""

import functools
import itertools
import operator
from unittest import mock

import numpy as np

import nnlib
from nnlib.common import geometry
from nnlib.common.dispatch import Mode, tuned_version
from nnlib.engines.gpu.tuned import many_arrays, recurrent, tiles
from nnlib.reference import channels, convolution, formulas, sampling
from nnlib.reference.pointwise import PLAIN_RELU
from tests.support.gpu.comparisons import (
    cupy,
    error,
    map_arrays,
    normal,
    register_check,
    upload,
)
from tests.support.kernel_cases import CASES, Draw, list_formulas
from tests.support.recurrent_cases import GATES, draw_layer, run_both_passes

KERNELS = [kernel for kernel in CASES if tuned_version(kernel, "gpu")]
KERNELS.remove(sampling.normal)  # its numbers are its own
LAST = {"channels_last": True}
GROUPS = {}
check = functools.partial(register_check, GROUPS)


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
    sweeps = geometry.sweeps((9, 17), (4, 3), (1, 2), [(2, 1), (1, 1)], (1, 2))
    errors = []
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
