"""Functions called outside any layer, as rows that share one model."""

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tests.support.compare import normal

SHAPE = (4, 6)
VECTOR, MATRIX = normal((6,), 7), normal((6, 3), 8)
TABLE = normal((9, 6), 9)
MARGINS = [[0, 0], [2, 1], [1, 3]]
v1 = tf.compat.v1


def arithmetic(m, x, y):
    """`m` is tf.math or keras.ops, where they spell alike."""
    positive = x * x + 0.5
    return [
        *(x + y, 2 - x, x - VECTOR, x * y, -x, x / positive, 3 / positive, x / 4, x // 0.75, x % 0.75, y % positive),
        *(x**3, positive**-1.5, 2.0**x, m.square(x), m.sqrt(positive), m.rsqrt(positive), m.reciprocal(positive)),
        *(m.maximum(x, y), m.maximum(0.0, x), m.minimum(x, VECTOR), m.divide_no_nan(x, m.maximum(y, 0.0))),
        *(m.abs(x), m.exp(x), m.expm1(x), m.log(positive), m.log1p(positive), m.sin(x), m.cos(x), m.erf(x), m.tanh(x)),
        *(m.floor(x), m.ceil(x), m.round(x), m.sign(x), m.sigmoid(x), m.log_sigmoid(x), m.softplus(x)),
    ]


def logic(m, x, y):
    a, b, whole = x > 0.5, y <= x, m.round(x)
    return [
        *(a, b, x < y, x >= VECTOR, m.greater(0.5, x), m.less_equal(0.0, whole), whole >= 1, whole < 0),
        *(m.equal(whole, 1.0), m.not_equal(whole, m.round(y))),
        *(m.logical_and(a, b), m.logical_or(a, b), m.logical_xor(a, b), m.logical_not(a)),
    ]


def indexing(x):
    return [
        *(x[:, 1], x[:, -1], x[:, 1:3], x[:, ::2, -4:], x[:, :0:-1, 5:1:-2], x[:, :, None], x[:, None, 2, None, 1:]),
        *(x[:, 3, 4], x[:, 1:9]),
    ]


def in_tensorflow(x, y):
    image, whole = x[:, :, :, None] * VECTOR[:4], tf.cast(x * 3, "int32")
    places = tf.argmax(y, 1)
    batch, steps, width = tf.unstack(tf.shape(x))
    return {
        "arithmetic": [
            *arithmetic(tf.math, x, y),
            *(tf.add_n([x, y, x]), tf.math.squared_difference(x, y), tf.nn.bias_add(x, VECTOR), tf.identity(x) * 2),
            *(tf.clip_by_value(x, -0.5, 1), tf.clip_by_value(x, 0, np.inf), tf.clip_by_value(x, -1.0, y * y)),
            x * tf.stop_gradient(x),
            *(tf.math.xlogy(tf.nn.relu(x), y * y + 1), tf.math.multiply_no_nan(x, tf.nn.relu(y)), (x * x + 1) ** y),
            *(tf.tan(x / 4), tf.asin(x / 4), tf.acos(x / 4), tf.atan(x), tf.atan2(x, y), tf.sinh(x), tf.cosh(x)),
        ],
        "activations": [
            *(tf.nn.relu(x), tf.nn.relu6(x * 5), tf.nn.leaky_relu(x, 0.1), tf.nn.elu(x), tf.nn.selu(x), tf.nn.gelu(x)),
            *(tf.nn.gelu(x, True), tf.nn.silu(x), tf.nn.silu(x, 2.0), tf.nn.softsign(x), tf.nn.softmax(x)),
            *(tf.nn.softmax(x, 1), tf.nn.log_softmax(x), tf.math.erfc(x)),
        ],
        "logic": [
            *logic(tf.math, x, y),
            *(tf.where(x > 0, x, y), tf.where(x > y, -1e9, x), v1.where(x[:, 0, 0] > 0, x, y)),
            *(tf.reduce_any(x > 1, 1), tf.reduce_all(x > -1, -1, True), tf.math.is_finite(tf.where(x > 0, x, -np.inf))),
            *(tf.math.is_nan(tf.where(x > 0, x, np.nan)), tf.math.is_inf(tf.where(x > 0, x, -np.inf))),
        ],
        "positions": [
            *(tf.gather(x, places, batch_dims=1), tf.gather(x, places, axis=2, batch_dims=1)),
            *(tf.gather(MATRIX, places), tf.gather(x, [[1, 0], [3, 1]], axis=1)),
            *(tf.gather(x, [1, 2], axis=2), tf.nn.embedding_lookup(VECTOR, places)),
            tf.gather_nd(x, tf.stack([places, places + 1], -1), batch_dims=1),
            *(*tf.math.top_k(x, 2), tf.sort(x, 1), tf.argsort(x, direction="DESCENDING"), tf.roll(x, [1, -8], [1, 2])),
            *(tf.linalg.band_part(x, -1, 0), tf.linalg.band_part(whole, 1, 2), tf.sequence_mask(places, 5)),
            *(tf.linalg.diag(x), tf.linalg.diag_part(x[:, :, :4]), tf.cumsum(x, 1, True, True), tf.cumsum(whole, -1)),
        ],
        "types": [
            *(whole, whole // 2, whole % 3, whole / 7, tf.cast(whole, "bool"), tf.reduce_sum(whole, 1)),
            *(tf.reduce_mean(tf.cast(whole, "float32"), 1), tf.reduce_mean(tf.cast(x > 0, "float32"), 1)),
            *(tf.one_hot(whole, 4), tf.one_hot(whole, 3, 0.9, 0.05, axis=1), tf.cast(x * x * 9, "uint8")),
        ],
        "reductions": [
            *(tf.reduce_sum(x, 1), tf.reduce_mean(x, [1, 2], True), tf.reduce_max(x, -1), tf.reduce_min(x, 1)),
            *(tf.reduce_prod(x, 1), tf.math.reduce_variance(x, -1), tf.math.reduce_std(x, [1, 2], True)),
            *(tf.reduce_logsumexp(x, 1), *tf.nn.moments(x, [2]), tf.argmax(x, -1), tf.argmin(x, 1)),
            *(tf.norm(x, axis=-1), tf.norm(x, 1, 1), tf.norm(x, np.inf, 1, True), tf.norm(x, 3, 2)),
            *(tf.norm(x, axis=[1, 2]), tf.math.l2_normalize(x, 1), tf.math.l2_normalize(x, [1, 2], 30.0)),
        ],
        "products": [
            *(tf.matmul(x, MATRIX), tf.matmul(x, y, transpose_b=True), tf.matmul(x, y, transpose_a=True)),
            *(tf.matmul(x[:, 0], MATRIX), tf.tensordot(x, MATRIX, 1)),
        ],
        "axes": [
            *(tf.reshape(x, [-1, 3, 8]), tf.transpose(x, [0, 2, 1]), tf.linalg.matrix_transpose(x)),
            *(tf.expand_dims(x, 1), tf.expand_dims(x, -1), tf.squeeze(x[:, :1], 1), *indexing(x)),
            *(tf.slice(x, [0, 1, 2], [-1, 2, -1]), tf.reverse(x, [1, 2]), tf.gather(x, [3, 0, 0], axis=2)),
        ],
        "joining": [
            *(tf.concat([x, y, x], 1), tf.stack([x, y], -1), *tf.split(x, 2, -1), *tf.split(x, [1, -1, 2], 2)),
            *(*tf.unstack(x, axis=1), tf.tile(x, [1, 2, 3]), tf.repeat(x, 2, 1), tf.zeros_like(x), tf.ones_like(x)),
        ],
        "images": [
            *(tf.pad(x, MARGINS), tf.pad(x, MARGINS, constant_values=2), tf.pad(x[:, 0], MARGINS[:2])),
            *(tf.pad(x, MARGINS, "REFLECT"), tf.pad(x, MARGINS, "SYMMETRIC"), tf.pad(image, [*MARGINS, [0, 0]])),
            *(tf.image.resize(image, (7, 4)), tf.image.resize(image, (7, 4), "nearest")),
            *(v1.image.resize_bilinear(image, (7, 4)), v1.image.resize_bilinear(image, (7, 4), align_corners=True)),
            *(v1.image.resize_nearest_neighbor(image, (7, 4)), tf.nn.depth_to_space(image, 2)),
            *(tf.nn.space_to_depth(image, 2), tf.nn.lrn(image, 1, 2.0, 0.3, 0.7)),
            tf.image.extract_patches(image, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
        ],
        "resampling": [
            *(tf.image.resize(image, (7, 4), "bicubic"), v1.image.resize_bicubic(image, (3, 11))),
            v1.image.resize_bicubic(image, (7, 4), align_corners=True),
            tf.stop_gradient(tf.image.resize(image, (7, 4), "area")),
        ],
        "spectra": [
            *(tf.signal.frame(x[:, 0], 3, 2), tf.signal.frame(x, 3, 4, pad_end=True)),
            tf.math.real(tf.signal.stft(x, 6, 1)),
            *(tf.abs(tf.signal.stft(x, 3, 1)), tf.math.imag(tf.signal.stft(x, 4, 2, 8, pad_end=True))),
        ],
        "sizes": [
            *(tf.reshape(x, [batch, steps * 2, width // 2]), tf.reshape(x, [tf.shape(y)[0], -1]), x[:, : steps - 1]),
            tf.reshape(x, tf.concat([tf.shape(x)[:2], [2, 3]], 0)),
            tf.reshape(x, tf.stack([batch, tf.reduce_prod(tf.shape(x)[1:])])),
            x / tf.sqrt(tf.cast(width, "float32")),
            tf.concat([tf.ones((batch, 1, 6)), x], 1),
            tf.concat([tf.tile(VECTOR[None, None], [batch, 2, 1]), x], 1),
            tf.broadcast_to(x[:, :1], tf.shape(y)),
        ],
    }


def in_keras(x, y):
    image, whole = x[:, :, :, None] * VECTOR[:4], ops.cast(x * 3, "int32")
    places = ops.argmax(y, 1, keepdims=True)
    return {
        "arithmetic": [
            *arithmetic(ops, x, y),
            *(ops.clip(x, -0.5, 1), ops.clip(x, 0, np.inf), x * ops.stop_gradient(x), ops.copy(x) * 2),
            *(ops.arctan2(x, y), ops.arccos(x / 4), ops.log10(x * x + 1), ops.power(x * x + 1, y)),
        ],
        "activations": [
            *(ops.relu(x), ops.relu6(x * 5), ops.leaky_relu(x, 0.1), ops.elu(x, 0.5), ops.selu(x), ops.gelu(x)),
            *(ops.gelu(x, False), ops.silu(x), ops.softsign(x), ops.softmax(x), ops.log_softmax(x, 1)),
            *(ops.hard_sigmoid(x * 3), ops.hard_silu(x * 3), ops.hard_tanh(x), keras.activations.relu(x, 0.1, 1, 0.2)),
        ],
        "logic": [
            *logic(ops, x, y),
            *(ops.where(x > 0, x, y), ops.where(whole, -1e9, x), ops.logical_and(whole, y), ops.all(whole, -1, True)),
            ops.any(ops.not_equal(whole, 0), 1),
        ],
        "positions": [
            *(ops.take(MATRIX, places - 2, 0), ops.take(x, [-1, 0], 2), ops.take_along_axis(x, places - 2, 1)),
            *(ops.take_along_axis(x, places, 2), ops.take_along_axis(x, places[:, :, :1], 1), *ops.top_k(x, 3)),
            *(ops.sort(x), ops.argsort(x, 1), ops.roll(x, 2, 2), ops.tril(x), ops.triu(x, 1), ops.cumsum(x, 1)),
        ],
        "types": [
            *(whole, whole // 2, whole % 3, whole / 7, ops.cast(whole, "bool"), ops.mean(whole, 1), ops.trunc(x)),
            *(ops.one_hot(whole, 4), ops.one_hot(whole, 3, axis=1)),
        ],
        "reductions": [
            *(ops.sum(x, 1), ops.mean(x, (1, 2), True), ops.max(x, -1), ops.amin(x, 1), ops.prod(x, 1), ops.var(x, -1)),
            *(ops.std(x, (1, 2), True), ops.logsumexp(x, 1), *ops.moments(x, [2]), ops.argmax(x, -1)),
            *(ops.argmin(x, 1, True), ops.norm(x, axis=-1), ops.norm(x, 1, 1), ops.norm(x, "fro", (1, 2))),
            *(ops.normalize(x), ops.normalize(x, 1, epsilon=2.0), ops.normalize(x, order=1)),
        ],
        "products": [
            *(x @ MATRIX, x @ ops.swapaxes(y, 1, 2), ops.matmul(x, VECTOR), ops.dot(x, MATRIX)),
            *(ops.einsum("bid,bjd->bij", x, y), ops.einsum("bij->bj", x), ops.einsum("bij->bji", x)),
            ops.tensordot(x, MATRIX, [[2], [0]]),
            ops.einsum("...id,de,...jd->...eij", x, MATRIX, y),
        ],
        "axes": [
            *(ops.reshape(x, (-1, 3, 8)), ops.transpose(x, (0, 2, 1)), ops.moveaxis(image, -1, 1), *indexing(x)),
            *(x[..., 2], ops.expand_dims(x, (1, -1)), ops.squeeze(x[:, :1], 1), ops.flip(x, 2), ops.take(x, 2, 1)),
        ],
        "joining": [
            *(ops.concatenate([x, y, x], 1), ops.stack([x, y], -1), *ops.split(x, 2, -1), *ops.split(x, [1, 4], 2)),
            *(*ops.unstack(x, axis=1), ops.tile(x, (2, 3)), ops.repeat(x, 2, 1), ops.zeros_like(x)),
            *(ops.ones_like(x, "bool"), ops.full_like(x, 2.5)),
        ],
        "images": [
            *(ops.pad(x, MARGINS), ops.pad(x, MARGINS, constant_values=2), ops.pad(x, MARGINS, "reflect")),
            *(ops.pad(x, MARGINS, "symmetric"), ops.image.resize(image, (7, 4))),
            ops.image.resize(image, (7, 4), "nearest", data_format="channels_first"),
            ops.image.extract_patches(image, (2, 3)),
            *(ops.image.resize(image, (7, 4), "bicubic"), ops.extract_sequences(x, 3, 2), *ops.rfft(x, 8)),
        ],
    }


def as_graph_ops(x, y):
    """One row for each way in which a graph op differs from its function. Building these is slow."""
    return [
        *(tf.add_n([2 - x, y / 4]), tf.nn.leaky_relu(x, 0.1), tf.where(x > y, 0.5, x), x[:, None, 1, ..., :0:-2]),
        *(tf.one_hot(tf.cast(x, "int32"), 3, 0.9, 0.1, axis=1), tf.squeeze(tf.reduce_mean(x, 1, True), 1)),
        *(tf.matmul(x, y, transpose_b=True), tf.einsum("bij,bkj->bki", x, y), tf.concat(tf.split(x, 2, 2), 1)),
        *(tf.stack(tf.split(x, [3, 3], 2), 1), tf.pad(x, MARGINS, "REFLECT"), tf.pad(x, MARGINS, constant_values=2)),
        tf.reshape(tf.transpose(x, [0, 2, 1]), [tf.shape(x)[0], 3, -1]),
    ]


def with_the_length(x, y):
    """Rows that read the batch size and the length, and yet keep the samples apart."""
    batch, steps = tf.shape(x)[0], tf.shape(x)[1]
    positions = tf.range(steps)
    lines = tf.nn.softmax(tf.reshape(x, [-1, 6]))
    pairs = tf.reshape(x[:, :, None] * x[:, None], [-1, 6])
    halves = tf.reshape(tf.transpose(tf.reshape(x, [batch, steps, 2, 3]), [0, 2, 1, 3]), [batch * 2, steps, 3])
    return [
        *(x / tf.sqrt(tf.cast(steps, "float32")), x * tf.cast(100 // steps + tf.minimum(steps, 5), "float32")),
        *(tf.where(steps > 10, x, y), x + tf.gather(TABLE, positions), x + tf.slice(TABLE, [1, 0], [steps, -1])),
        *(x[:, steps // 2], x[:, 1 : steps // 2 + 1], x * tf.range(1.0, tf.cast(steps, "float32") + 1)[:, None]),
        tf.tile(tf.cast(positions[:, None] >= positions, "float32")[None], [batch, 1, 1]),
        tf.linalg.band_part(tf.ones((steps, steps)), -1, 0) * x[:, :, :1] + tf.eye(steps),
        *(tf.concat([tf.broadcast_to(VECTOR, [batch, 1, 6]), x], 1), tf.tile(x[:, 0], [1, steps])),
        *(tf.reshape(lines, [batch, steps, 6]), tf.reshape(tf.matmul(pairs, MATRIX), [batch, steps, steps, 3])),
        tf.reshape(tf.matmul(halves, halves, transpose_b=True), [-1, 2, steps, steps]),
        tf.reshape(tf.tanh(tf.reshape(pairs, [batch, -1, 6])), [batch, steps, steps, 2, 3]),
        *(tf.reshape(tf.repeat(x, 2, 0), [batch, -1]), tf.pad(x, [[0, 0], [steps % 2, 7 - steps], [0, 0]])),
    ]


def with_variables(own, x, y):
    """What the tutorials' custom layers do."""
    batch, steps = tf.shape(x)[0], tf.shape(x)[1]
    ids = tf.argmax(y, -1)
    return [
        tf.gather(own.table, ids) + tf.gather(own.table, tf.range(steps)),
        *(x + own.table[None, :steps], x * own.table[2], x[:, :2] * own.table[::5], x * tf.gather(own.table, 1)),
        *(tf.concat([tf.tile(own.token, [batch, 1, 1]), x], 1), tf.repeat(own.token, batch, 0)),
        *(tf.tensordot(x, own.table, [[2], [1]]), tf.einsum("bid,ed,ef->bif", x, own.table, own.table)),
        tf.reduce_mean((x * x + 0.1) ** own.exponent, 1) ** (1 / own.exponent),
        tf.matmul(x, tf.pad(own.table[:4], [[1, 1], [0, 2]])),
        x * tf.sequence_mask(ids[:, 0], steps, "float32")[..., None],
        tf.matmul(x, y, transpose_b=True) - 9 * (1 - tf.linalg.band_part(tf.ones((steps, steps)), -1, 0)),
        x * tf.linspace(0.0, 1.0, 6) + tf.cast(tf.meshgrid(tf.range(6), tf.range(steps))[1], "float32"),
    ]


def in_windows(own, x, y):
    """A Swin block's attention within shifted windows, which are folded into the batch."""
    image = tf.roll(x[..., None] * y[:, :1, :1, None] * MATRIX[0], [-1, -1], [1, 2])
    windows = tf.reshape(tf.transpose(tf.reshape(image, (-1, 2, 2, 3, 2, 3)), (0, 1, 3, 2, 4, 5)), (-1, 4, 3))
    bias = tf.gather(own.table[:, 0], np.arange(16).reshape(4, 4) % 9)
    scores = tf.reshape(tf.matmul(windows, windows, transpose_b=True) + bias, (-1, 6, 4, 4)) + normal((1, 6, 4, 4))
    attended = tf.nn.softmax(tf.reshape(scores, (-1, 4, 4))) @ windows
    merged = tf.transpose(tf.reshape(attended, (-1, 2, 3, 2, 2, 3)), (0, 1, 3, 2, 4, 5))
    return tf.reshape(merged, (-1, 4, 6, 3))


class Rows(tf.Module):
    """Rows that also take this module, for its variables, as the signature of a SavedModel."""

    def __init__(self, rows):
        self.rows = rows
        self.table = tf.Variable(TABLE, name="table")
        self.token = tf.Variable(normal((1, 1, 6), 3), name="token")
        self.exponent = tf.Variable(2.5, name="exponent")

    def __call__(self, x, y):
        return {f"y{i:03}": row for i, row in enumerate(tf.nest.flatten(self.rows(self, x, y)))}

    def save(self, shape=SHAPE):
        specs = [tf.TensorSpec((None, *shape), name=name) for name in "xy"]
        tf.saved_model.save(self, "model", tf.function(self.__call__, autograph=False).get_concrete_function(*specs))
        return "model"


def model_of(k, rows, shape=SHAPE):
    x, y = k.Input(shape), k.Input(shape)
    return k.Model([x, y], tf.nest.flatten(rows(x, y)))
