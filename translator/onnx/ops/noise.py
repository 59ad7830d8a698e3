"""Layers that the source keeps random in inference, and draws that follow from a seed."""

import math
from collections.abc import Sequence

from nnlib.graph import ops
from nnlib.layers import philox
from nnlib.layers.activations import SELU_ALPHA, SELU_SCALE
from translator.onnx.table import SPELLINGS, spells
from translator.onnx.wires import FLOAT, UNSIGNED, Wire, join

SPELLINGS.update(
    {
        ops.GaussianDropout: lambda op, x: x * (x.op("RandomNormalLike") * math.sqrt(op.rate / (1 - op.rate)) + 1),
        ops.GaussianNoise: lambda op, x: x + x.op("RandomNormalLike") * op.deviation,
        ops.UniformNoise: lambda op, x: x + x.op("RandomUniformLike") * op.width,
    }
)


def _draw_keep_mask(op: ops.Dropout, x: Wire) -> Wire:
    for axis in op.shared_axes:
        x = x.slice(axis, 0, 1)
    return (x.op("RandomUniformLike") >= op.rate).cast(FLOAT)


@spells(ops.Dropout)
def _spell_dropout(op: ops.Dropout, x: Wire) -> Wire:
    return x * (_draw_keep_mask(op, x) / (1 - op.rate))


@spells(ops.AlphaDropout)
def _spell_alpha_dropout(op: ops.AlphaDropout, x: Wire) -> Wire:
    limit = -SELU_ALPHA * SELU_SCALE
    kept = _draw_keep_mask(op, x)
    return (x * kept + (1 - kept - op.rate) * limit) / math.sqrt((1 - op.rate) * (1 + op.rate * limit**2))


def _scramble(counter: Sequence[Wire], key: Sequence[int]) -> list[Wire]:
    """Philox 4x32-10, on words of 32 bits that are held in 64."""
    a, b, c, d = counter
    for key_0, key_1 in philox.list_round_keys(key):
        products = a * philox.MULTIPLIERS[0], c * philox.MULTIPLIERS[1]
        high_0, high_1 = (each.op("BitShift", 32, direction="RIGHT") for each in products)
        low_0, low_1 = (each.op("BitwiseAnd", 2**32 - 1) for each in products)
        a, b, c, d = high_1 ^ b ^ key_0, low_1, high_0 ^ d ^ key_1, low_0
    return [a, b, c, d]


@spells(ops.StatelessUniform, opset=18)
def _spell_stateless_uniform(op: ops.StatelessUniform, like: Wire) -> Wire:
    key, upper = philox.scramble_seeds(op.seeds)
    total = like.size(0) * op.count
    blocks = ((total + 3) / 4).arange().cast(UNSIGNED).unsqueeze(1)
    words = join(_scramble([blocks, *map(blocks.like, (0, *upper))], key), axis=1).reshape([-1])
    bits = words.take(total.arange()).op("BitwiseAnd", philox.FRACTIONS - 1)
    return (bits.cast(FLOAT) / philox.FRACTIONS).reshape([-1, op.count])
