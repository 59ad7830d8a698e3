"""Reads a layer that has LoRA adapters, whose kernel is W + (alpha / rank) A B.

Keras's own formats store that sum. HDF5 and checkpoints store the three arrays, which are summed here.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnlib.common import Array
from nnlib.graph import Tensor
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.files.weight_stores import OTHER_MODEL
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, in_ranks

KINDS = ("Dense", "EinsumDense", "Embedding", *in_ranks("Conv{}D"))
_ADAPTER = re.compile(r"(^|/)lora_(kernel|embeddings)_[ab](/\.ATTRIBUTES/\w+)?$")
_KERNEL = re.compile(r"(^|/)_?(kernel|embeddings)(/\.ATTRIBUTES/\w+)?$")


def merge_adapters(options: Options, build: Build) -> Build:
    """Declare the adapters of a layer whose first array is its kernel. Return a `build` that sees only their sum."""
    rank = options.size("lora_rank")
    scale = options.number("lora_alpha", rank) / rank
    roles = [slot.role for slot in options.slots]
    options.slots[0] = replace(options.slots[0], learned=False)  # which moves it to the end of an HDF5 file's list
    options.slot("lora_a")
    options.slot("lora_b")
    options.binds_arrays = True

    def build_merged(call: Call, x: Tensor) -> Any:
        is_summed = not call.fresh and len(call.stored) != len(roles)
        if is_summed:
            call.stored = _merged_arrays(call.stored, roles, rank, scale)
        call.recasts_weights = True
        call.untrainable[f"{call.name}/lora"] = (
            f"The LoRA adapters of layer {call.name!r} are merged into its {roles[0]}, and cannot train by themselves"
        )
        y = build(call, x)
        if is_summed:  # no array in the file holds the sum
            call.origins.pop(call.params[roles[0]], None)
        return y

    return build_merged


def _merged_arrays(stored: Sequence[StoredArray], roles: list[str], rank: int, scale: float) -> list[StoredArray]:
    """Return the arrays of the same layer without adapters. Their order depends on what is frozen, so names decide."""
    adapters = [array for array in stored if _ADAPTER.search(array.name)]
    others = [array for array in stored if array not in adapters]
    kernel = next((array for array in others if _KERNEL.search(array.name)), None)
    if kernel is None or len(adapters) != 2 or len(others) != len(roles):
        raise TranslationError(
            f"it needs the arrays {roles}, with or without two LoRA adapters, but {[array.name for array in stored]} "
            f"are stored for it. {OTHER_MODEL}"
        )
    a, b = adapters
    if (a.shape, b.shape) != ((*kernel.shape[:-1], rank), (rank, *kernel.shape[-1:])):
        raise TranslationError(
            f"its LoRA adapters are stored with shapes {a.shape} and {b.shape}, which do not fit lora_rank = {rank} "
            f"and a kernel of {kernel.shape}. {OTHER_MODEL}"
        )

    def read_sum() -> Array:
        return kernel.read() + scale * (a.read() @ b.read())

    return [replace(kernel, _load=read_sum), *(array for array in others if array is not kernel)]
