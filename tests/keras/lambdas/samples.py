"""Functions of one (N, 4, 6) tensor that between them use all the syntax that is read. Python 2.7 must compile them."""

import math

K = tf = np = None  # the tests set these


def arithmetic(x):
    return -(x / 127.5 - 1) * 3 + 2**x - (x + 10) % 3.0 + abs(x) ** 2 // 0.7


def in_place(x):
    x += 1
    x *= 2.5
    x -= 0.25
    x /= 4.0
    x **= 2
    return x


def slicing(x):
    return x[:, 1:3, ::2][..., None, -1] + x[:, :2, -1:] * x[:, 2:, 0, None] + x[:][0:, ::-2, :1]


def plain_slices(x):
    sizes = (1, 2, 3, 4)
    return x * sum(sizes[1:] + sizes[:2] + sizes[1:3] + sizes[:])


def unpacking(x):
    a, b = x[:, 0], x[:, 1]
    a, b = b, a
    (c, d), e = (a * 2, b), x[:, 2]
    a, b, c = c, a, b
    return a - 2 * b + 3 * c - 4 * d + 5 * e


def keywords(x):
    return K.sum(x, axis=1, keepdims=True) + K.mean(x, -1, keepdims=True)


def star_calls(x):
    options = {"axis": 1, "keepdims": True}
    one = {"axis": 2}
    pair = x, x * x
    return K.max(x, **options) + K.maximum(*pair) + K.min(*[x], keepdims=True, **one) + K.sum(x, *(1, True))


def imports(x):
    import tensorflow
    import tensorflow as flow
    import tf_keras.backend as backend
    from tensorflow import nn
    from tf_keras.backend import square as squared

    return tensorflow.tanh(x) + flow.exp(x) + backend.abs(x) + nn.relu(x) + squared(x)


def branches(x, mode="max", scale=None):
    if mode == "mean" or mode is None:
        y = K.mean(x, 1)
    elif mode in ("max", "top") and not scale:
        y = K.max(x, 1)
    else:
        y = K.min(x, 1)
    if scale is not None:
        return y * scale
    return y * (2 if 1 < K.ndim(x) <= 3 else 3) + (scale or 0.5) + (mode and 1)


def loops(x):
    parts = []
    for i in range(4):
        if i == 2:
            continue
        for j, weight in enumerate([0.5, 2.0]):
            parts.append(x[:, i, j] * weight)
    count = 0
    while count < 3:
        parts[count] = -parts[count]
        count += 1
    return K.stack(parts, axis=1)


def comprehensions(x):
    rows = [x[:, i] * (i + 1) for i in range(4) if i != 1]
    pairs = [a * b for a in rows[:2] for b in rows[1:]]
    weights = {name: 2.0 * len(name) for name in ("a", "bc")}
    return K.concatenate(pairs) * weights["bc"] + K.concatenate([rows[0]] * 4)


def generators(x):
    shape = tuple(size // 2 for size in K.int_shape(x)[1:])
    return sum(x[:, i : i + shape[0]] * i for i in range(3)) * all(size > 1 for size in shape)


def inner_functions(x):
    offset = 1.0

    def shifted(y, factor=2.0, power=1):
        return (y * factor + offset) ** power

    offset = 3.0
    return (lambda *terms, **named: terms[0] - terms[1] * named["by"])(shifted(x), shifted(x, power=2), by=0.1)


def shapes(x):
    _, height, width = x.get_shape().as_list()
    y = K.reshape(x, (K.shape(x)[0], width, height))
    return K.reshape(K.permute_dimensions(y, [0, 2, 1]), [-1, int(x.shape[1] * x.shape[2])])


def constants(x):
    table = np.array([[1, 2, 3, 4, 5, 6]], dtype=np.float32) / 7
    return (x - table) * math.pi / np.sqrt(2.0) + 3000000000 * 1e-10 + x * [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]


def scopes(x):
    assert K.ndim(x) == 3, "it takes sequences"
    if len(x.shape) > 3:
        raise ValueError("it has %d axes" % len(x.shape))
    with tf.name_scope("outer_{}".format(1)):
        y = x * 2
        with tf.name_scope("inner") as name:
            return tf.add(y, 1, name=name)


def masks_of_values(x):
    return x * K.cast((x > 0) & ~(x >= 1) | (x < -1), x.dtype)


def integer_division(x):
    """Python 2 computes something else."""
    return x * (7 / 2) + K.cast(K.argmax(x) / 2, "float32")[..., None] + round(2.5)


normalise = lambda x: x / 255.0 - 0.5
choice = lambda x, flag=False: x + 1 if flag else x * 2
