"""Seeded random arguments for each kernel that has a tuned version."""

import inspect
import math

import numpy as np
from scipy import sparse as scipy_sparse

from nnlib.common import geometry
from nnlib.layers import activations, arithmetic, crossentropy, distributions, dot_attention, metrics, normalization
from nnlib.layers.pooling import cell_counts
from nnlib.reference import (
    channels,
    convolution,
    copying,
    formulas,
    local_response,
    photographs,
    pointwise,
    pooling,
    products,
    recurrent,
    sampling,
    scattering,
    sparse,
    sums,
    upsampling,
    warping,
)
from nnlib.reference.pointwise import NO_RELU, ReluParams
from nnlib.training import optimizer_step, sparse_step
from nnlib.training.optimizers import RULES, Gradient

# Around the widths of every target's registers and tiles.
WIDTHS = [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 65, 130]
RELU_PARAMS = [NO_RELU, NO_RELU, ReluParams(0), ReluParams(0, 0.7), ReluParams(0, math.inf, 0.2), ReluParams(0, 1, -2)]
ACTIVATIONS = [
    *RELU_PARAMS,
    formulas.BoundFormula(activations.silu.__wrapped__),
    formulas.BoundFormula(activations.elu.__wrapped__, (("alpha", 0.7),)),
    formulas.BoundFormula(activations.sin),  # which has no kernel
]
CASES = {}
FORMULA_OPTIONS = {
    "alpha": 0.7, "cells": 9, "epsilon": 0.25, "exponent": 2, "fill": -2, "high": 0.75, "low": -0.5, "scale": 1.5,
    "shift": 0.25, "slope": 0.25, "soft": True, "threshold": 0.5,
}  # fmt: skip


class Draw:
    """With `poison`, a few cells of each tensor of data hold it."""

    def __init__(self, seed, poison=None):
        self.rng = np.random.default_rng(seed)
        self.poison = poison

    def one_of(self, choices):
        return choices[self.rng.integers(len(choices))]

    def up_to(self, most, least=1):
        return int(self.rng.integers(least, most + 1))

    def maybe(self, value):
        return self.one_of([value, None])

    def weights(self, *shape):
        return self.rng.standard_normal(shape, "float32")

    def data(self, *shape):
        """In any of the orders and strides that layers hand on."""
        x = self.weights(*shape)
        if self.poison is not None:
            x.flat[self.rng.integers(x.size, size=2)] = self.poison
        match self.up_to(5):
            case 1 if x.ndim > 2:
                return np.moveaxis(np.moveaxis(x, -1, 1).copy(), 1, -1)
            case 2:
                return x.repeat(2, -1)[..., ::2]
        return x

    def tensor(self, least_width=1):
        sizes = [self.up_to(9) for _ in range(self.up_to(3, 0))]
        return self.data(self.up_to(4), *sizes, max(least_width, self.one_of(WIDTHS)))

    def sweeps(self, rank=None, pools=False, dilated=True):
        rank = self.up_to(3) if rank is None else rank
        while True:
            sizes = [self.up_to([40, 14, 6][rank - 1]) for _ in range(rank)]
            window, stride, dilation = ([self.up_to(most) for _ in sizes] for most in (4, 3, 2 - pools))
            padding = [(self.up_to(w - pools, 0), self.up_to(w - pools, 0)) for w in window]
            try:
                padding, ceil = self.one_of([0, "same", padding]), pools and self.one_of([False, True])
                return geometry.sweeps(sizes, window, stride, padding, dilation if dilated else 1, ceil)
            except ValueError:
                continue

    def convolution(self):
        """Return x, the kernel, dy, the sweeps and the groups."""
        sweeps = self.sweeps(self.up_to(3, 0))
        groups = self.one_of([1, 1, 2, 3]) if sweeps else 1
        inputs, filters = self.one_of(WIDTHS), self.one_of(WIDTHS)
        match self.up_to(8):
            case 1 if sweeps:
                groups, inputs, filters = self.one_of(WIDTHS), 1, self.one_of([1, 1, 2, 3])
            case 2:
                groups, inputs, filters = self.one_of(WIDTHS), 1, 1
                sizes, padding = [self.up_to(12, 3), self.up_to(12, 3)], [(self.up_to(4, 0), 1), (self.up_to(4, 0), 0)]
                sweeps = geometry.sweeps(sizes, 3, self.up_to(2), self.one_of([0, "same", padding]))
            case 3 if len(sweeps) < 2:
                inputs = self.up_to(2500)  # more than one block of a sum
            case 4:
                groups, (inputs, filters) = 1, self.rng.permutation([self.up_to(4), self.up_to(70, 16)]).tolist()
        samples = self.up_to(3 if sweeps else 700)
        kernel = self.weights(groups * filters, inputs, *(sweep.window for sweep in sweeps))
        kernel /= math.sqrt(kernel[0].size)  # sums near 1, where the activations clip
        x = self.data(samples, *sizes_of(sweeps), groups * inputs)
        return x, kernel, self.data(samples, *counts_of(sweeps), groups * filters), sweeps, groups

    def pooling(self):
        """Return x, dy, the sweeps and the counts."""
        sweeps, samples, width = self.sweeps(pools=True), self.up_to(3), max(4, self.one_of(WIDTHS))
        counts = self.one_of([(), cell_counts(sweeps, False), cell_counts(sweeps, True)])
        x, dy = self.data(samples, *sizes_of(sweeps), width), self.data(samples, *counts_of(sweeps), width)
        return x, dy, sweeps, counts

    def images(self):
        sweeps, samples, inputs = self.sweeps(2, dilated=False), self.up_to(4), self.up_to(5)
        dense = self.data(samples, inputs * math.prod(sizes_of(sweeps)))
        return scipy_sparse.csr_array(np.where(abs(dense) < 1, 0, dense)), inputs, sweeps


def sizes_of(sweeps):
    return [sweep.size for sweep in sweeps]


def counts_of(sweeps):
    return [sweep.count for sweep in sweeps]


def list_formulas():
    """Yield each formula of the layers, with a value for every option, and how many arrays it takes."""
    marked = activations.tanh.__code__
    for module in activations, arithmetic, crossentropy, distributions, dot_attention, metrics, normalization:
        for function in vars(module).values():
            if inspect.isfunction(function) and function.__code__ is marked and function.__module__ == module.__name__:
                taken = inspect.getfullargspec(function.__wrapped__)
                options = tuple((name, FORMULA_OPTIONS[name]) for name in taken.kwonlyargs)
                yield formulas.BoundFormula(function.__wrapped__, options), len(taken.args) or 3


def case(kernel):
    return lambda arguments: CASES.update({kernel: arguments})


@case(convolution.forward)
def _(draw):
    x, kernel, addend, sweeps, groups = draw.convolution()
    bias = draw.maybe(draw.weights(len(kernel)))
    return x, kernel, bias, sweeps, groups, draw.maybe(addend), draw.one_of(ACTIVATIONS)


@case(convolution.backward_data)
def _(draw):
    x, kernel, dy, sweeps, groups = draw.convolution()
    return dy, kernel, draw.maybe(draw.weights(x.shape[-1])), sweeps, groups


@case(convolution.backward_kernel)
def _(draw):
    x, _, dy, sweeps, groups = draw.convolution()
    # Padding is zero in one version and skipped in the other, which shows only beside a dy that is not finite.
    return np.nan_to_num(dy, posinf=1, neginf=1), x, sweeps, groups


@case(pooling.maxima)
def _(draw):
    x, _, sweeps, _ = draw.pooling()
    return x, sweeps, draw.one_of(RELU_PARAMS)


@case(pooling.maxima_backward)
def _(draw):
    x, dy, sweeps, _ = draw.pooling()
    x = draw.one_of([x, x.round()])  # ties
    return dy, x, pooling.maxima.__wrapped__(x, sweeps, NO_RELU), sweeps


@case(pooling.sums)
def _(draw):
    x, _, sweeps, counts = draw.pooling()
    return x, sweeps, counts


@case(pooling.sums_backward)
def _(draw):
    return draw.pooling()[1:]


@case(upsampling.linear)
def _(draw):
    sizes = [draw.up_to(6) for _ in range(draw.up_to(3))]
    x = draw.data(draw.up_to(3), *sizes, max(4, draw.one_of(WIDTHS)))
    return x, tuple(draw.up_to(3) for _ in sizes), draw.one_of([False, True])


@case(upsampling.linear_backward)
def _(draw):
    x, factors, half_pixel = CASES[upsampling.linear](draw)
    return draw.data(len(x), *np.multiply(x.shape[1:-1], factors), x.shape[-1]), factors, half_pixel


@case(pointwise.add_relu)
def _(draw):
    x = draw.tensor()
    return x, draw.maybe(draw.data(*x.shape)), draw.one_of(RELU_PARAMS)


@case(pointwise.relu_backward)
def _(draw):
    x = draw.tensor().round()  # on the kinks
    return draw.data(*x.shape), x, draw.maybe(1.0), draw.one_of([0.0, 0.2])


@case(recurrent.lstm_gates)
def _(draw):
    rows, units = draw.up_to(300), draw.one_of(WIDTHS)
    return draw.data(rows, 4 * units), draw.weights(rows, 4 * units), draw.data(rows, units)


for summary in channels.moments, copying.contiguous:
    case(summary)(lambda draw: [draw.tensor()])


@case(sums.max_over)
def _(draw):
    x = draw.one_of([draw.tensor(), draw.data(draw.up_to(3), draw.up_to(40), draw.up_to(40), draw.one_of(WIDTHS))])
    axes = draw.rng.permutation(x.ndim)[: draw.up_to(x.ndim)]
    return x, tuple(int(axis) - draw.one_of([0, x.ndim]) for axis in axes)


@case(sums.divided_sum)
def _(draw):
    return *CASES[sums.max_over](draw), draw.one_of([1, 7])


@case(scattering.sum_by_index)
def _(draw):
    x, rows = draw.data(draw.up_to(300), draw.one_of(WIDTHS)), draw.up_to(200)
    return x, scattering.Targets(draw.rng.integers(rows, size=len(x)), rows)


@case(copying.assign)
def _(draw):
    source = draw.tensor()
    target = draw.data(*source.shape[:-1], source.shape[-1] + 2)[..., 1:-1]
    return target, draw.one_of([source, source[::-1], np.broadcast_to(source[:1], source.shape)])


@case(channels.sums_and_products)
def _(draw):
    x = draw.tensor()
    return draw.data(*x.shape), x, draw.weights(x.shape[-1])


@case(channels.affine)
def _(draw):
    x = draw.tensor()
    center, gain, shift, other_gain = draw.weights(4, x.shape[-1])
    return x, draw.maybe(center), gain, draw.maybe(shift), *draw.one_of([(), (draw.data(*x.shape), other_gain)])


@case(local_response.normalize)
def _(draw):
    return draw.tensor(), draw.one_of([1, 3, 5, 9]), draw.one_of([1e-4, 2.0]), 0.75, draw.one_of([1.0, 2.0]), False


@case(photographs.interpolate_pixels)
def _(draw):
    shape = draw.up_to(12), draw.up_to(12), draw.up_to(4)
    places = (draw.rng.uniform(-0.5, size - 0.5, draw.up_to(12)).astype("float32") for size in shape[:2])
    return *places, draw.rng.bytes(int(np.prod(shape))), shape


@case(warping.warp)
def _(draw):
    images = draw.data(draw.up_to(4), draw.up_to(12), draw.up_to(12), draw.up_to(5))
    # Eighths give the same coordinates in any precision, and many ties.
    transforms = np.round(draw.weights(len(images), 8) * [8, 8, 60, 8, 8, 60, 0, 0]).astype("float32") / 8
    size = draw.up_to(12), draw.up_to(12)
    return images, transforms, size, draw.one_of([False, True]), draw.one_of(warping.FILL_MODES), 1.5


@case(copying.zero_pad)
def _(draw):
    x = draw.tensor()
    return x, tuple((draw.up_to(3, 0), draw.up_to(3, 0)) for _ in x.shape[2:])


@case(sparse.forward)
def _(draw):
    images, inputs, sweeps = draw.images()
    return draw.weights(draw.one_of(WIDTHS), inputs, *(sweep.window for sweep in sweeps)), images, sweeps


@case(sparse.backward_kernel)
def _(draw):
    images, _, sweeps = draw.images()
    return draw.weights(images.shape[0], *counts_of(sweeps), draw.one_of(WIDTHS)), images, sweeps


@case(products.multiply_matrices)
def _(draw):
    stack = [draw.up_to(3) for _ in range(draw.up_to(2, 0))]
    rows, columns = (max(4, draw.one_of([*WIDTHS, 300])) for _ in range(2))
    depth = draw.one_of([*WIDTHS, 300])

    def matrices(*shape):
        return draw.one_of([draw.data(*stack, *shape), draw.data(*stack, *shape[::-1]).swapaxes(-1, -2)])

    return matrices(rows, depth) / depth**0.5, matrices(depth, columns)


@case(copying.join)
def _(draw):
    shape = [draw.up_to(3), draw.up_to(20, 12), draw.up_to(20, 12), draw.up_to(70, 29)]
    axis = draw.up_to(3, -4)
    parts = [draw.data(*shape)]
    for _ in range(draw.up_to(2, 0)):
        shape[axis] = draw.up_to(9)
        parts.append(draw.data(*shape))
    return parts[0], axis, *parts[1:]


@case(formulas.evaluate)
def _(draw):
    """Arrays that broadcast along some of their last two axes."""
    x = draw.tensor()
    if draw.up_to(3) == 1:
        return x, formulas.BoundFormula(distributions._softmax.__wrapped__)
    shapes = ([draw.one_of([size, size, 1]) for size in x.shape[-draw.up_to(2) :]] for _ in range(2))
    return x, formulas.BoundFormula(activations.scale_unless_positive.__wrapped__), *(draw.data(*s) for s in shapes)


@case(sampling.uniform)
def _(draw):
    draw.rng.random(draw.up_to(2), "float32")  # so that half a step may be left over
    return draw.weights(1), draw.one_of([(1,), (2,), draw.tensor().shape]), draw.rng


@case(sampling.normal)
def _(draw):
    return draw.tensor(), draw.rng


def draw_step(draw, kind, like):
    """Return a rule's slots, the step that they are from, and its options."""
    defaults = RULES[kind].function.__kwdefaults__
    options = {
        name: draw.one_of([value, not value if isinstance(value, bool) else 0.5]) for name, value in defaults.items()
    }
    slots, step = (np.zeros((), "float32"),) * RULES[kind].slots, draw.up_to(3)
    for earlier in range(1, step):
        _, slots = RULES[kind].function(Gradient(draw.weights(*like.shape), like), slots, 0.1, earlier, **options)
    return slots, step, options


@case(sparse_step.update_rows)
def _(draw):
    kind = draw.one_of(["adagrad", "rmsprop", "adadelta", "adam", "adamax", "nadam"])
    w = draw.weights(draw.up_to(200), draw.one_of(WIDTHS))
    uses = draw.data(draw.up_to(300), w.shape[1])
    targets = scattering.Targets(draw.rng.integers(len(w), size=len(uses)), len(w))
    slots, step, options = draw_step(draw, kind, w)
    if kind == "rmsprop":  # a sum's square can exceed the summed squares, which centring would take the root of
        options["centered"] = False
    decay = optimizer_step.Decay(decoupled=draw.one_of([0.0, 0.1]))
    return w, uses, targets, slots, "each_use", kind, 0.1, step, decay, options


@case(optimizer_step.update_param)
def _(draw):
    kind, g = draw.one_of(optimizer_step.FUSED_RULES), draw.tensor()
    slots, step, options = draw_step(draw, kind, g)
    decay = optimizer_step.Decay(*(draw.one_of([0.0, 0.1]) for _ in range(3)))
    return draw.weights(*g.shape), g, slots, kind, 0.1, step, decay, options
