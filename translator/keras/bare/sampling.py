"""Ops that draw random numbers, in inference too. No seed or key gives the source's draws, so none is read."""

from typing import Any

from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import apply_op, is_number, read_number
from translator.keras.bare.arithmetic import add, multiply, subtract
from translator.keras.bare.casting import cast, to_floats
from translator.keras.bare.filling import fill
from translator.keras.bare.functions import floor
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call


def _draw(call: Call, noise: type[ops.GaussianNoise | ops.UniformNoise], shape: Any, offset: Any, scale: Any) -> Any:
    """Build offset + scale * noise, as noise that is added to a constant."""
    warning = f"{call.name!r} draws random numbers, so predictions are random, and differ from those of the source"
    if warning not in call.warnings:
        call.warnings.append(warning)
    if is_number(offset) and is_number(scale):
        return apply_op(call, noise(read_number("the scale", scale), training=True), fill(call, shape, float(offset)))
    standard = apply_op(call, noise(1.0, training=True), fill(call, shape, 0.0))
    return add(call, multiply(call, standard, scale), offset)


@bare("random_normal", "random.normal")
def normal(call: Call, shape: Any, mean: Any = 0, stddev: Any = 1, dtype: Any = "float32", seed: Any = None) -> Any:
    return cast(call, _draw(call, ops.GaussianNoise, shape, mean, stddev), dtype)


@bare("random_uniform", "random.uniform")
def uniform(call: Call, shape: Any, minval: Any = 0, maxval: Any = 1, dtype: Any = "float32", seed: Any = None) -> Any:
    width = subtract(call, maxval, minval)
    if "int" not in dtype:
        return cast(call, _draw(call, ops.UniformNoise, shape, minval, width), dtype)
    # The offset is added last, since in floats the sum could round up to the upper bound.
    steps = floor(call, _draw(call, ops.UniformNoise, shape, 0, to_floats(call, width)))
    return add(call, cast(call, steps, dtype), minval)


@bare("random_normal", "", "RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2", seed="seed2 Tseed")
def normal_node(call: Call, shape: Any, *generator: Tensor, dtype: Any = "float32", seed: Any = None) -> Any:
    return normal(call, shape, dtype=dtype)


@bare("random_uniform", "", "RandomUniform StatelessRandomUniform StatelessRandomUniformV2", seed="seed2 Tseed")
def uniform_node(call: Call, shape: Any, *generator: Tensor, dtype: Any = "float32", seed: Any = None) -> Any:
    return uniform(call, shape, dtype=dtype)


@bare(
    "random_uniform",
    "",
    "RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2",
    dtype="Tout",
    seed="seed2 Tseed",
)
def uniform_integers_node(call: Call, shape: Any, *inputs: Any, dtype: Any = "int32", seed: Any = None) -> Any:
    *_, minval, maxval = inputs
    return uniform(call, shape, minval, maxval, dtype)


@bare("random_key", "", "StatelessRandomGetKeyCounter", seed_type="Tseed")
def key_and_counter(call: Call, seed: Any, seed_type: Any = None) -> tuple[int, int]:
    return 0, 0


@bare("random_key", "", "StatelessRandomGetKeyCounterAlg", seed_type="Tseed")
def key_counter_and_algorithm(call: Call, seed: Any, seed_type: Any = None) -> tuple[int, int, int]:
    return 0, 0, 0


@bare("random_key", "", "StatelessRandomGetAlg")
def algorithm(call: Call) -> int:
    return 0
