"""Lowers the dropout and noise layers."""

from dataclasses import replace

from nnlib.common import DType, spatial_axes
from nnlib.graph import Tensor, ops
from translator.keras.files.era import Era
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, check_spatial, identity, in_ranks, lowers, rank_of


def warn_if_always_random(call: Call, rate: float = 1.0) -> None:
    if call.training and rate:
        call.warnings.append(
            f"Layer {call.name!r} was called with training=True, so predictions are random, as in Keras"
        )


def apply_noise(call: Call, op: ops.Noise, x: Tensor) -> Tensor:
    """Add a noise op in the call's mode, unless the call is fixed to inference."""
    warn_if_always_random(call)
    return x if call.training is False else call.apply(replace(op, training=call.training), x)


def _build_noise(call: Call, op: ops.Noise, x: Tensor, era: Era) -> Tensor:
    """Build a noise layer. Integers pass unchanged in inference, and TensorFlow raises an error on them in training."""
    if x.dtype is not DType.INTEGER or call.training or era.standalone:
        return apply_noise(call, op, x)
    if call.training is None:
        call.untrainable[f"{call.name}/noise"] = f"The noise of layer {call.name!r} on integers is not implemented"
    return x


def read_rate(options: Options, key: str = "rate", *default: float) -> float:
    """Read a dropout rate. Standalone Keras takes one outside (0, 1) as no dropout at all."""
    rate = options.number(key, *default)
    if not 0 <= rate < 1 and not options.era.standalone:
        raise options.refusal(key, "at least 0 and below 1")
    return rate if 0 < rate < 1 else 0.0


@lowers("Dropout", "AlphaDropout")
def dropout(options: Options) -> Build:
    rate = read_rate(options)
    noise_shape = options.raw("noise_shape", [])
    kind = ops.Dropout if options.kind == "Dropout" else ops.AlphaDropout
    if not isinstance(noise_shape, list) or not all(isinstance(size, int | None) for size in noise_shape):
        raise options.refusal("noise_shape", "a list of sizes")

    def build(call: Call, x: Tensor) -> Tensor:
        if len(noise_shape) > x.rank:
            raise options.refusal("noise_shape", f"of {x.rank} axes at most")
        sizes = [1] * (x.rank - len(noise_shape)) + noise_shape if noise_shape else []
        shared_axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
        return _build_noise(call, kind(rate, shared_axes), x, options.era)

    return build if rate else identity


@lowers(*in_ranks("SpatialDropout{}D"))
def spatial_dropout(options: Options) -> Build:
    rank = rank_of(options)
    rate = read_rate(options)
    options.ignore("noise_shape")
    op = ops.Dropout(rate, spatial_axes(rank + 2, options.channels_last(rank)))
    return (lambda call, x: _build_noise(call, op, check_spatial(x, rank), options.era)) if rate else identity


@lowers("GaussianDropout")
def gaussian_dropout(options: Options) -> Build:
    op = ops.GaussianDropout(read_rate(options))
    return (lambda call, x: _build_noise(call, op, x, options.era)) if op.rate else identity


@lowers("GaussianNoise")
def gaussian_noise(options: Options) -> Build:
    op = ops.GaussianNoise(options.number("stddev"))
    return lambda call, x: _build_noise(call, op, x, options.era)
