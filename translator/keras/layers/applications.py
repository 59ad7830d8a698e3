"""Lowers the layers that keras.applications defines for itself.

Other code has classes of these names that do other things, and HDF5 records no module. So a layer counts as the
application's only if it has exactly its options, and the name or the neighbour that the application gives it.
"""

import re

from nnlib.graph import Tensor, ops
from translator.keras.layers.built_in import NotBuiltInError, check_built_in
from translator.keras.layers.noise import apply_noise, read_rate
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, lowers


def _check_is_convnext(options: Options, ending: str, *keys: str) -> None:
    check_built_in(options, (2, 10), *keys)
    if not re.search(rf"_stage_\d+_block_\d+_{ending}$", str(options.raw("name", ""))):
        raise NotBuiltInError(options.era)


@lowers("LayerScale")
def layer_scale(options: Options) -> Build:
    _check_is_convnext(options, "layer_scale", "init_values", "projection_dim")
    initial_value = options.number("init_values")
    width = options.size("projection_dim")
    gamma = options.slot("gamma")

    def build(call: Call, x: Tensor) -> Tensor:
        factor = call.param(gamma, (width,), lambda values: values * initial_value if call.fresh else values)
        return call.apply(ops.Scale(-1), x, factor)

    return build


@lowers("StochasticDepth")
def stochastic_depth(options: Options) -> Build:
    _check_is_convnext(options, "stochastic_depth", "drop_path_rate")
    rate = read_rate(options, "drop_path_rate")
    return lambda call, x: apply_noise(call, ops.Dropout(rate, tuple(range(1, x.rank))), x)


@lowers("CustomScaleLayer", "Custom>CustomScaleLayer")
def scaled_residual(options: Options) -> Build:
    check_built_in(options, (2, 10), "scale")
    scale = options.number("scale")

    def build(call: Call, x: Tensor, residual: Tensor) -> Tensor:
        if not re.search(r"(^|/)block(35|17|8)_\d+_conv$", residual.name):
            raise NotBuiltInError(options.era)
        return call.apply(ops.Add((1.0, scale)), x, residual)

    return build
