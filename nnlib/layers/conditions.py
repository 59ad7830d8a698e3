"""Layers that decide between values. True is 1 and false 0, and a condition holds where it is not 0."""

import operator

from nnlib.common.arrays import Array, float_type, namespace, scalar_like
from nnlib.common.dtypes import is_integer
from nnlib.common.errors import check_choice
from nnlib.reference.sums import sum_to

__all__ = ["causal", "causal_backward", "compare", "compare_tensors", "rounded", "where", "where_backward"]

RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ROUNDINGS = {"down": "floor", "up": "ceil", "inward": "trunc", "even": "rint", "sign": "sign"}


def compare(x: Array, *, relation: str, value: float = 0.0) -> Array:
    """Return 1 where x stands in the `relation`, such as ">=", to `value`, and 0 elsewhere."""
    check_choice("relation", relation, RELATIONS)
    return RELATIONS[relation](x, scalar_like(x, value)).astype(float_type(x))


def compare_tensors(a: Array, b: Array, *, relation: str) -> Array:
    """Return 1 where a stands in the `relation` to b, and 0 elsewhere. The two broadcast."""
    check_choice("relation", relation, RELATIONS)
    return RELATIONS[relation](a, b).astype(float_type(a))


def rounded(x: Array, *, way: str) -> Array:
    """Round "down", "up", "inward" to zero, to the nearest with ties to "even", or to the "sign"."""
    check_choice("way", way, ROUNDINGS)
    xp = namespace(x)
    if is_integer(x):
        return xp.sign(x) if way == "sign" else x
    return xp.where(xp.isnan(x), x, getattr(xp, ROUNDINGS[way])(x))


def where(condition: Array, a: Array, b: Array) -> Array:
    """Return a where the condition holds, and b elsewhere. The three broadcast."""
    return namespace(a).where(condition != 0, a, b)


def where_backward(dout: Array, condition: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the gradients of `where`: (da, db). Only the shapes of `a` and `b` are read."""
    xp = namespace(dout)
    holds = condition != 0
    return sum_to(xp.where(holds, dout, 0), a.shape), sum_to(xp.where(holds, 0, dout), b.shape)


def causal(x: Array, *, fill: float = 0.0) -> Array:
    """Put `fill` above the diagonal of the last two axes, where a query would see a later key."""
    xp = namespace(x)
    queries, keys = x.shape[-2:]
    return xp.where(xp.arange(queries)[:, None] >= xp.arange(keys), x, fill)


def causal_backward(dout: Array) -> Array:
    """Return dx, the gradient of `causal`."""
    return causal(dout)
