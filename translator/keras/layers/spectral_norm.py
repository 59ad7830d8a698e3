"""Lowers SpectralNormalization. Training overwrites the wrapped layer's kernel, so prediction is that layer's."""

from typing import Any

import numpy as np

from nnlib.graph import Tensor
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.config.network import KerasLayer
from translator.keras.layers.built_in import check_built_in
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import TABLE, Build, Call, array_count_error, in_ranks, lowers

_WRAPPED = ("Dense", "EinsumDense", "Embedding", *in_ranks("Conv{}D"), *in_ranks("Conv{}DTranspose"))


@lowers("SpectralNormalization")
def spectral_normalization(options: Options) -> Build:
    check_built_in(options, (2, 13), "layer", "power_iterations")
    options.ignore("power_iterations")
    layer = options.raw("layer")
    if not isinstance(layer, KerasLayer):
        raise options.refusal("layer", "a layer")
    if layer.custom or layer.kind not in _WRAPPED:
        raise TranslationError(
            f"it wraps a {layer.saved_class}, but only Keras's {', '.join(_WRAPPED)} are implemented"
        )
    inner = options.inner(layer.kind, layer.config)
    build_inner = TABLE[layer.kind](inner)
    inner.check_all_read()
    for slot in inner.slots:
        options.slot(slot.role, slot.learned, f"layer/{slot.path}".rstrip("/"), frozen=not layer.trainable)
    options.slot("vector_u", learned=False)
    options.binds_arrays = True

    def build(call: Call, x: Tensor) -> Any:
        if call.training:
            raise TranslationError("it is called with training=True, where it changes its kernel at every call")
        call.untrainable[f"{call.name}/spectral_normalization"] = (
            f"Layer {call.name!r} normalises its kernel before each step, which is not implemented"
        )
        # A zip also has the kernel among the wrapper's own arrays, and HDF5 can have vector_u before the bias.
        if not call.fresh and len(call.stored) - len(inner.slots) not in (1, 2):
            raise array_count_error(call, options.slots)
        call.stored = sorted(call.stored, key=lambda array: "vector_u" in array.name)
        if not call.fresh and len(call.stored) == len(inner.slots) + 2:
            call.duplicates[call.stored[0]] = [
                array for array in call.stored[len(inner.slots) :] if _is_same(array, call.stored[0])
            ]
        y = build_inner(call, x)
        call.result_masks = ()
        return y

    return build


def _is_same(first: StoredArray, second: StoredArray) -> bool:
    return first.shape == second.shape and np.array_equal(first.read(), second.read())
