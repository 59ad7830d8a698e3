"""One row per way of using an op, and the graph that holds a row alone."""

import math
from dataclasses import dataclass

import numpy as np

from nnlib.common.dtypes import DType
from nnlib.graph import ops
from nnlib.graph.op import Op
from nnlib.graph.tensors import Tensor
from nnlib.layers.conditions import RELATIONS, ROUNDINGS
from nnlib.layers.reductions import KINDS
from nnlib.storage.manifest import Input
from translator.model.builder import Builder
from translator.model.core import Model

BATCH = 3


@dataclass(frozen=True)
class Stored:
    """An operand that is a parameter. A plain tuple is an input, by the shape of one sample."""

    shape: tuple[int, ...]
    learned: bool = True


@dataclass(frozen=True)
class Indices:
    """An input of whole numbers below `count`."""

    shape: tuple[int, ...]
    count: int


class Integers(Indices):
    """An input of the type integer, from 1 to `count`."""


@dataclass(frozen=True)
class Row:
    op: Op
    operands: tuple
    positive: bool = False
    classes: int = 0
    """If not 0, the last operand holds labels of so many."""
    largest: float = 4

    def __str__(self):
        return self.op.name

    @property
    def whole(self):
        """For each input, whether it must keep its whole numbers."""
        are_indices = [isinstance(spec, Indices) for spec in self.operands if isinstance(spec, tuple | Indices)]
        return [*are_indices[:-1], are_indices[-1] or bool(self.classes)]

    @property
    def keeps_nan(self):
        """The others give what their sources do."""
        drops = ops.Accuracy | ops.Compare | ops.OneHot | ops.Embedding | ops.AxisSize | ops.BroadcastLike
        return (
            not isinstance(self.op, drops | ops.CompareTensors | ops.StatelessUniform)
            and self.op != ops.Power(0.0)
            and not all(self.whole)
            and not self.gives_integers_of_floats
        )

    @property
    def takes_integers(self):
        return any(isinstance(spec, Integers) for spec in self.operands)

    @property
    def gives_integers_of_floats(self):
        reads_floats = not any(self.whole) and not isinstance(self.op, ops.AxisSize)
        return self.op.result_type(DType.FLOAT) is DType.INTEGER and reads_floats


def row(op, *operands, positive=False, classes=0, largest=4):
    return Row(op, operands, positive, classes, largest)


def p(*shape):
    return Stored(shape)


def flags(*shape):
    return Indices(shape, 2)


def fixed(*shape):
    return Stored(shape, learned=False)


LINE, IMAGE, VOLUME = (4, 7), (4, 5, 6), (2, 3, 4, 5)
LAST = {"channels_last": True}

ROWS = [
    row(ops.Dense(), (5,), p(3, 5), p(3)),
    row(ops.Dense(), IMAGE, p(3, 6)),
    row(ops.Dense(axis=1), VOLUME, p(3, 120), p(3)),
    row(ops.Conv(), IMAGE, p(3, 4, 2, 3), p(3)),
    row(ops.Conv((2, 1), (1, 2)), IMAGE, p(3, 4, 3, 3)),
    row(ops.Conv(2, "same", **LAST), IMAGE, p(3, 6, 3, 2), p(3)),
    row(ops.Conv(1, ((2, 0), (0, 1)), (2, 1), groups=2), IMAGE, p(6, 2, 2, 3), p(6)),
    row(ops.Conv(2, 1, groups=4), IMAGE, p(4, 1, 3, 3), p(4)),
    row(ops.Conv(groups=6, **LAST), IMAGE, p(12, 1, 2, 3)),
    row(ops.Conv(2, ((4, 0),), 2), LINE, p(3, 4, 3), p(3)),
    row(ops.Conv((1, 2, 2), "same"), VOLUME, p(3, 2, 2, 2, 3), p(3)),
    row(ops.Conv(1, (1, 0, 0), (2, 1, 1), **LAST), VOLUME, p(2, 5, 2, 1, 2)),
    row(ops.ConvTranspose(2, 1), IMAGE, p(4, 3, 4, 3), p(3)),
    row(ops.ConvTranspose((2, 3), "same", **LAST), IMAGE, p(6, 2, 3, 2), p(2)),
    row(ops.ConvTranspose(2, ((0, 1), (2, 0)), (1, 0), (1, 2), groups=2), IMAGE, p(4, 3, 2, 2)),
    row(ops.ConvTranspose(2, 1, groups=4), IMAGE, p(4, 1, 4, 4)),
    row(ops.ConvTranspose(3), LINE, p(4, 2, 2), p(2)),
    row(ops.ConvTranspose((2, 1, 2), "same"), VOLUME, p(2, 3, 3, 2, 2), p(3)),
    row(ops.Dot(), (5,), (5,)),
    row(ops.Dot((2, 1)), LINE, (7, 3)),
    row(ops.Dot((2, 3)), IMAGE, (2, 3, 5)),
    *[
        row(pool(*window, **options), shape)
        for pool in (ops.MaxPool, ops.AvgPool, ops.MaxPoolPositions)
        for shape, window, options in [
            (IMAGE, (2, 2), {}),
            (IMAGE, (3, 2, 1), {"ceil": True}),
            (IMAGE, ((2, 3), (2, 1)), {"ceil": True}),
            (IMAGE, (3, 1, 1), {}),
            (IMAGE, ((3, 2), (2, 3), "same"), LAST),
            (LINE, (3, 2, ((2, 0),)), {}),
            (VOLUME, ((2, 3, 2), (1, 2, 2), "same"), {}),
        ]
    ],
    row(ops.AvgPool(3, 2, 1, ceil=True, count_padding=True), IMAGE),
    row(ops.Unpool((4, 5)), (2, 3, 3), Indices((2, 3, 3), 20)),
    row(ops.Unpool((3,)), (4, 1), Indices((4, 1), 3)),
    row(ops.RoiPool(2, 3, 2.5), IMAGE, Indices((5,), BATCH)),
    row(ops.RoiAlign(2, 3, 2.5), IMAGE, Indices((5,), BATCH)),
    row(ops.RoiAlign(3, 1, 1.5, samples=2), IMAGE, Indices((5,), BATCH)),
    row(ops.PsRoiPool(2, 1.5), (8, 4, 5), Indices((5,), BATCH)),
    row(ops.GlobalMaxPool(keepdims=True), IMAGE),
    row(ops.GlobalMaxPool(share_ties=True, **LAST), VOLUME),
    row(ops.GlobalAvgPool(), LINE),
    row(ops.GlobalAvgPool(keepdims=True, **LAST), IMAGE),
    row(ops.Upsample((2, 3)), IMAGE),
    row(ops.Upsample(3, **LAST), LINE),
    row(ops.Upsample((2, 1, 2)), VOLUME),
    row(ops.UpsampleLinear((2, 3)), IMAGE),
    row(ops.UpsampleLinear((3, 2), half_pixel=False, **LAST), IMAGE),
    row(ops.Pad(((1, 0), (2, 3))), IMAGE),
    row(ops.Pad((1, 0, 2), **LAST), VOLUME),
    row(ops.Crop(((0, 1), (2, 1)), **LAST), IMAGE),
    row(ops.Crop(2), LINE),
    row(ops.CropLike(2, (1, 2)), IMAGE, (1, 3, 2)),
    row(ops.CropLike(1, 1), IMAGE, (2, 4, 3)),
    row(ops.CropLike(-1, 1), IMAGE, (4, 5, 3)),
    row(ops.BatchNorm(), IMAGE, fixed(6), fixed(6), p(6), p(6)),
    row(ops.BatchNorm(1, 0.01), IMAGE, fixed(4), fixed(4), None, None, fixed(1)),
    row(ops.BatchNorm(2), IMAGE, fixed(5), fixed(5), None, p(5)),
    row(ops.BatchNorm(training=True), (5,), fixed(5), fixed(5), p(5)),
    row(ops.BatchNorm(1, training=False), LINE, fixed(4), fixed(4), p(4), p(4)),
    row(ops.Lrn(3, 2.0, 0.6, 1.5), IMAGE),
    row(ops.Lrn(3, 2.0, within_channel=True), IMAGE),
    row(ops.L2Normalize(1), LINE),
    row(ops.Softmax(), (5,)),
    row(ops.Softmax(), IMAGE),
    row(ops.Softmax(1), IMAGE),
    row(ops.Softmax(0), LINE),
    row(ops.Softmax((1, 3)), IMAGE),
    row(ops.LogSoftmax(2), IMAGE),
    row(ops.Sparsemax(), LINE),
    *[
        row(op, LINE)
        for op in (
            ops.Relu(),
            ops.Relu(0.1),
            ops.Relu(ceiling=0.7),
            ops.Relu(0.2, 0.3, 1.1),
            ops.Elu(0.7),
            ops.Selu(),
            ops.Sigmoid(),
            ops.HardSigmoid(0.4),
            ops.LogSigmoid(),
            ops.Tanh(),
            ops.Clip(-0.5, 1.0),
            ops.Clip(-math.inf, 1.0),
            ops.Silu(),
            ops.HardSilu(),
            ops.Gelu(),
            ops.Mish(),
            ops.Softplus(),
            ops.SparsePlus(),
            ops.Squareplus(),
            ops.Softsign(),
            ops.Shrink(0.5),
            ops.Shrink(0.5, soft=True),
            ops.Exp(),
            ops.Absolute(),
            ops.Rescale(-2.0, 0.5),
            ops.Power(2.0, 0.5, -1.0),
            ops.Power(0.0),
            ops.Dropout(0.4),
            ops.Dropout(0.3, (1,)),
            ops.AlphaDropout(0.3),
            ops.GaussianDropout(0.3),
            ops.GaussianNoise(0.5),
            ops.UniformNoise(0.5),
        )
    ],
    row(ops.Power(-0.5, 2.0, 0.1), LINE, positive=True),
    row(ops.Prelu(), IMAGE, p(4)),
    row(ops.Prelu(), IMAGE, p(1, 1, 6)),
    row(ops.Prelu(), IMAGE, p()),
    row(ops.Add(), IMAGE, IMAGE),
    row(ops.Add((2.0, -0.5, 1.0)), IMAGE, (4, 1, 6), p(6)),
    row(ops.Subtract(), (1, 5, 1), IMAGE),
    row(ops.Multiply(), IMAGE, (4, 1, 1), IMAGE),
    row(ops.Divide(), IMAGE, (1, 1, 6), positive=True),
    row(ops.Divide(), p(), LINE, positive=True),
    row(ops.Mod(), LINE, LINE, positive=True),
    row(ops.Mod(), LINE, p(), positive=True),
    row(ops.Maximum(), IMAGE, IMAGE, (1, 5, 6)),
    row(ops.Minimum(), IMAGE, IMAGE),
    row(ops.Scale(), IMAGE, p(4), p(4)),
    row(ops.Scale(2), IMAGE, p(5, 6)),
    row(ops.Scale(0), IMAGE, (4,)),
    row(ops.Scale(0), IMAGE, p()),
    row(ops.Shift(2), IMAGE, p(5)),
    row(ops.Shift(0), IMAGE, (4, 5)),
    row(ops.Reshape((0, -1, 3)), IMAGE),
    row(ops.Reshape((-1, 6), start=0), IMAGE),
    row(ops.Flatten(), IMAGE),
    row(ops.Flatten(0, 2), IMAGE),
    row(ops.Transpose((0, 3, 1, 2)), IMAGE),
    row(ops.Concat(1), IMAGE, (2, 5, 6)),
    row(ops.Concat(), IMAGE, (4, 5, 1), IMAGE),
    row(ops.Concat(0), LINE, LINE),
    row(ops.Split(2, 1), IMAGE),
    row(ops.Split((1, 4)), IMAGE),
    row(ops.Split((1,), 0), LINE),
    *[row(op, LINE) for op in (ops.Sin(), ops.Cos(), ops.Erf())],
    *[row(op, LINE) for op in (ops.Atan(), ops.Sinh(), ops.Cosh())],
    *[row(op, LINE, positive=True, largest=0.9) for op in (ops.Tan(), ops.Asin(), ops.Acos())],
    row(ops.Atan2(), p(7), LINE),
    row(ops.RaiseTo(), LINE, p(7), positive=True),
    row(ops.Log(), LINE, positive=True),
    *[row(ops.Compare(relation, 1.0), LINE) for relation in RELATIONS],
    row(ops.Compare("<", math.inf), LINE),
    *[row(ops.CompareTensors(relation), Integers(LINE, 3), Integers((1, 7), 3)) for relation in RELATIONS],
    row(ops.CompareTensors("<"), LINE, (1, 7)),
    *[row(ops.Rounded(way), LINE) for way in ROUNDINGS],
    row(ops.FloorDivide(), LINE, LINE, positive=True),
    row(ops.ToInteger(), LINE),
    row(ops.TopK(2, integers=True), LINE),
    *[
        row(op, Integers(IMAGE, 9))
        for op in (
            ops.ToFloat(),
            ops.CheckRange("int8"),
            ops.Rescale(-3.0, 2**40 + 1),
            ops.Power(3.0),
            ops.Relu(threshold=2.0, ceiling=6.0),
            ops.Clip(-math.inf, 4.0),
            ops.Rounded("sign"),
            ops.Compare("<=", 4.0),
            ops.Reduce(kind="sum", axis=2),
            ops.MaxPool(3, 2, 1),
            ops.Upsample(2),
            ops.Resize((3, 10), nearest=True),
            ops.StridedSlice(2, 1, -1),
            ops.Split(2, 1),
            ops.OneHot(5),
            ops.Tanh(),
        )
    ],
    *[row(op, Integers(LINE, 900), Integers(LINE, 9)) for op in (ops.Mod(), ops.FloorDivide(), ops.Multiply())],
    row(ops.Add(), Integers(LINE, 9), LINE),
    row(ops.Matmul(transpose_b=True), Integers(LINE, 9), Integers((3, 7), 9)),
    row(ops.Embedding(), Integers((9,), 4), p(6, 3)),
    row(ops.LayerNorm(), LINE, p(7), p(7)),
    row(ops.LayerNorm((1, 2), 0.5), IMAGE, p(4, 5), p(4, 5)),
    row(ops.LayerNorm(1), IMAGE, None, p(4)),
    row(ops.LayerNorm(), LINE, p(7)),
    row(ops.Attention(heads=2), (3, 4), (5, 4), (5, 6)),
    row(ops.Attention(scale=0.3, causal=True, dropout=0.3), (4, 2), (4, 2), (4, 1)),
    row(ops.Attention(heads=2, fully_masked="zero"), (3, 4), (2, 4), (2, 6), flags(3, 2)),
    row(ops.Attention(heads=3, causal=True), (4, 3), (4, 3), (4, 3), flags(1, 4)),
    row(ops.Attention(heads=2), (3, 2), (2, 2), (2, 2), flags(2, 3, 2)),
    row(ops.Where(), flags(4, 1, 6), IMAGE, p(6)),
    row(ops.Causal(-9.0), IMAGE),
    row(ops.Matmul(), IMAGE, (4, 6, 2)),
    row(ops.Matmul(transpose_b=True), LINE, (3, 7)),
    row(ops.Standardize(), LINE),
    row(ops.Standardize((1, 3), 0.5), IMAGE),
    *[row(ops.Reduce(kind=kind, axis=2), IMAGE) for kind in KINDS],
    row(ops.Reduce(kind="max", axis=(1, -1), keepdims=True), IMAGE),
    row(ops.Reduce(kind="mean", axis=(0, 1, 2)), LINE),
    row(ops.Reduce(kind="sum", axis=0), LINE),
    row(ops.StridedSlice(2, 1, -1), IMAGE),
    row(ops.StridedSlice(-1, -2, None, -2), IMAGE),
    row(ops.StridedSlice(1, -1), LINE),
    row(ops.FoldSteps(), IMAGE),
    row(ops.UnfoldSteps(), LINE, (1, 2)),
    row(ops.Tile(2, 3), IMAGE),
    row(ops.Tile(0, 2), LINE),
    row(ops.Resize((7, 4)), IMAGE),
    row(ops.Resize((1, 9), align="corners", **LAST), IMAGE),
    row(ops.Resize((3, 10), nearest=True), IMAGE),
    row(ops.Resize((1,), nearest=True, align="origin"), LINE),
    # At these sizes, float64 would choose other cells.
    row(ops.Resize((2, 37), nearest=True), IMAGE),
    row(ops.Resize((23,), nearest=True, align="corners"), (1, 14)),
    row(ops.Resize((46,), nearest=True, align="origin"), (1, 14)),
    row(ops.RandomFlip("each"), IMAGE),
    row(ops.RandomRotation((-40.0, 90.0), **LAST), IMAGE),
    row(ops.RandomZoom((0.5, 1.5), (0.8, 2.0), fill_mode="constant", fill_value=1.5), IMAGE),
    row(ops.RandomTranslation((-0.5, 0.5), (0.1, 0.3), nearest=True, fill_mode="wrap"), IMAGE),
    row(ops.RandomCrop((2, 3), **LAST), IMAGE, (2, 3, 6)),
    row(ops.RandomContrast((0.5, 1.5), (-2.0, 3.0), **LAST), IMAGE),
    row(ops.RandomBrightness((-1.0, 1.0), (-2.0, 3.0)), IMAGE),
    row(ops.WarpPerspective(fill_value=1.5), IMAGE, fixed(1, 8)),
    row(ops.WarpPerspective((3, 8), fill_mode="reflect", **LAST), IMAGE, Indices((8,), 12)),
    row(ops.WarpPerspective(fill_mode="wrap", **LAST), (3, 2, 2), fixed(1, 8)),
    row(ops.WarpPerspective((7, 2), nearest=True, fill_mode="nearest"), IMAGE, fixed(1, 8)),
    row(ops.StatelessUniform((2**31 - 1, -5), 7), LINE),
    row(ops.Embedding(), Indices((9,), 4), p(6, 3)),
    row(ops.Gather(), p(6, 2, 3), Indices((2, 4), 5)),
    row(ops.Gather(2, 1), IMAGE, Indices((2, 4), 5)),
    row(ops.Gather(-1, 2), LINE, Indices((4,), 7)),
    row(ops.AxisSize(0), LINE),
    row(ops.AxisSize(-1), LINE),
    row(ops.Arange(), Integers((), 9)),
    row(ops.BroadcastLike(), p(1, 2, 3), LINE),
    row(ops.BroadcastLike(2, 1), (2, 1, 3), LINE),
    row(ops.UnflattenLike(-1, 1), IMAGE, (3, 1)),
    row(ops.ExtractPatches(2, 2), IMAGE),
    row(ops.ExtractPatches((3, 2), (2, 1), "same", (1, 2)), IMAGE),
    row(ops.ExtractPatches(3), LINE),
    row(ops.Cumsum(), LINE),
    row(ops.Cumsum(2, exclusive=True, reverse=True), IMAGE),
    row(ops.Cumsum(0), LINE),
    row(ops.OneHot(3), Indices((2, 3), 5)),
    row(ops.TopK(), LINE),
    row(ops.TopK(3, 2, last_wins=True), IMAGE),
    row(ops.TopK(2, 1), LINE),
    row(ops.Rnn(), (5, 3), p(3, 3)),
    row(ops.Rnn(activation="softplus", backwards=True, dropout=0.3), (5, 1), p(1, 1), (1,), flags(5)),
    row(ops.Rnn(activation="elu", time_first=True), (2, 3), p(3, 3), None, None, flags(2)),
    row(ops.Lstm(), (1, 8), p(8, 2)),
    row(ops.Lstm(gate="hard_sigmoid", activation="softsign", dropout=0.3), (5, 8), p(8, 2), (2,), (2,), flags(5)),
    row(
        ops.Lstm(activation="selu", time_first=True, backwards=True), (4, 8), p(8, 2), None, p(1, 4, 2), None, flags(4)
    ),
    row(ops.Lstm(activation="gelu", gate="silu"), (3, 8), p(8, 2), None, None, flags(3)),
    row(ops.Gru(activation="leaky_relu", gate="mish", slope=0.1), (2, 6), p(6, 2), None, (2,)),
    row(ops.Rnn(activation="exp"), (1, 2), p(2, 2), (2,)),
    row(ops.ConvLstm(), (3, 4, 8), p(8, 2, 3)),
    row(ops.ConvLstm(backwards=True, dropout=0.3), (3, 2, 3, 4), p(4, 1, 3, 2), (2, 3, 1), (2, 3, 1), flags(3)),
    row(ops.ConvLstm(gate="hard_sigmoid"), (2, 2, 1, 3, 8), p(8, 2, 2, 1, 3), None, None, flags(2, 2, 1, 3)),
    row(ops.Gru(activation="relu", dropout=0.3), (5, 6), p(6, 2), None, (2,), flags(5)),
    row(ops.Gru(reset_after=True, activation="linear", backwards=True), (5, 6), p(6, 2), p(6)),
    row(ops.WeightedCrossentropy(1, 2, True, class_weights=(0.5, 2.0, 1.0, 3.0)), IMAGE, (1, 5, 6), classes=4),
    row(ops.SparseCategoricalCrossentropy(1, 2, from_logits=True), IMAGE, (1, 5, 6), classes=4),
    row(ops.SparseCategoricalCrossentropy(from_logits=True, ceiling=87.0, reduction="batch"), LINE, (4,), classes=7),
    row(ops.BinaryCrossentropy(True, 0, "mean"), LINE, (28,), classes=2),
    row(ops.NegativeLogLikelihood(), (5, 1), (), positive=True, classes=5),
    row(ops.ClassHinge(), (5,), (), classes=5),
    row(ops.ClassHinge(squared=True), LINE, (1,), classes=28),
    row(ops.EuclideanLoss(), LINE, (28,)),
    row(ops.ContrastiveLoss(90.0, legacy=True), (5,), (5,), (), classes=2),
    row(ops.Accuracy(1, 0, top_k=2), IMAGE, (5, 6), classes=4),
]

WITHOUT_DML = [
    row(ops.PriorBoxes((2.0, 4.0), (2.0, 1.0), (0.1, 0.1, 0.2, 0.2), clip=True), (2, 3, 2), IMAGE),
    row(ops.Detect(3, coding="center_size", candidates=4, keep=5), (24,), (18,), fixed(1, 2, 24)),
    row(ops.ProposeRegions((2.0,), (3.0,), 1, 0.5, 0.0, 9, 0.7, 4), (2, 3, 2), (4, 3, 2), Integers((3,), 9)),
]
"""These have no gradient either."""


def _draw_input(rng, row, spec):
    if isinstance(spec, Integers):
        return rng.integers(spec.count, size=(BATCH, *spec.shape)) + 1
    if isinstance(spec, Indices):
        return rng.integers(spec.count, size=(BATCH, *spec.shape)).astype(float)
    return rng.uniform(0.5 if row.positive else -4, row.largest, (BATCH, *spec))


def model_of(*rows):
    """Return the rows side by side as one model, and values for its inputs. Row i's names start with r<i>_."""
    rng = np.random.default_rng(0)
    builder = Builder()
    inputs = {}
    outputs = {}
    values = []
    for number, row in enumerate(rows):
        layer = f"r{number}_{row}"
        operands = []
        for position, spec in enumerate(row.operands):
            if isinstance(spec, Stored):
                low = 0.5 if row.positive or not spec.learned else -1
                operands.append(builder.param(layer, f"p{position}", rng.uniform(low, 1.5, spec.shape), spec.learned))
            elif spec is None:
                operands.append(None)
            else:
                name = f"{layer}_x{position}"
                values.append(_draw_input(rng, row, spec))
                dtype = DType.INTEGER if isinstance(spec, Integers) else DType.FLOAT
                inputs[name] = Tensor(name, (None, *values[-1].shape[1:]), dtype=dtype)
                operands.append(inputs[name])
        if row.classes:
            values[-1] = rng.integers(row.classes, size=values[-1].shape).astype(float)
        outputs |= {f"{layer}_y{i}": y for i, y in enumerate(builder.add(layer, row.op, *operands))}
    graph = builder.finish(inputs, outputs)
    specs = {name: Input(x.shape, labels=x in graph.labels, dtype=x.dtype) for name, x in inputs.items()}
    return Model("ops", "the op table", graph, graph, specs, "random"), values
