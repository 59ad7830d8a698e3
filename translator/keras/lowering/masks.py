"""Keras's masks: 1 where a step is real, and 0 where it is padding.

A mask has its tensor's axes but the last. A builder reads its inputs' masks from the Call, and may set its results'.
"""

from collections.abc import Sequence

from nnlib.graph import Tensor, ops
from translator.keras.files.era import Era
from translator.keras.lowering.table import Call, in_ranks, insert_axes

_PROPAGATING = {
    "Activation", "ActivityRegularization", "AlphaDropout", "BatchNormalization", "Dense", "Dropout", "ELU",
    "GaussianDropout", "GaussianNoise", "GroupNormalization", "Layer", "LayerNormalization", "LeakyReLU", "PReLU",
    "ReLU", "Softmax", "ThresholdedReLU", "UnitNormalization", *in_ranks("SpatialDropout{}D"),
}  # fmt: skip
_PROPAGATING_IN_KERAS_3 = {"Identity", "Normalization", "Rescaling", "TernaryDense"}

LOST_IN_KERAS = (
    "Keras 3.16 loses a mask behind a recurrent layer or TimeDistributed. The translation keeps it, as other versions "
    "do, so later layers and losses can differ from that version on padded samples"
)


def propagates_mask(kind: str, era: Era) -> bool:
    """Whether a layer gives its result the mask of its input. Any other drops it, unless its lowering sets one."""
    return kind in _PROPAGATING or (era.version >= (3,) and kind in _PROPAGATING_IN_KERAS_3)


def zero_masked_steps(call: Call, x: Tensor, mask: Tensor) -> Tensor:
    return call.apply(ops.Where(), insert_axes(call, mask, -1, x.rank - mask.rank), x, call.number(0, like=x))


def all_of(call: Call, masks: Sequence[Tensor]) -> Tensor:
    """Return the logical and of masks. It is a product, since a mask argument may have any number but 0 for true."""
    distinct = list(dict.fromkeys(masks))
    return call.apply(ops.Multiply(), *distinct) if len(distinct) > 1 else masks[0]


def any_of(call: Call, masks: Sequence[Tensor]) -> Tensor:
    """Return the logical or of masks."""
    distinct = list(dict.fromkeys(masks))
    return call.apply(ops.Maximum(), *distinct) if len(distinct) > 1 else masks[0]
