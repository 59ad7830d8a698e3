"""What a recurrent layer with `stateful=True` adds to the graph: its states as further inputs and outputs."""

from collections.abc import Mapping, Sequence

from nnlib.common import Shape, show_shape
from nnlib.graph import StateInput, Tensor
from translator.common.errors import TranslationError
from translator.keras.files.era import Era
from translator.keras.lowering.table import Call


def first_states(
    call: Call, era: Era, shapes: Mapping[str, Shape], given: Sequence[Tensor], mask: Tensor | None
) -> Sequence[Tensor]:
    """Return the states that a stateful layer starts from. Pass them to `keep_states` with those that it ends in.

    `shapes` has each state's shape by its role, such as "h", with None for the batch. `given` is `initial_state`.
    """
    if given and era.tf_keras:
        raise TranslationError(
            f"it is stateful and has an initial_state, which {era.label} may read only while the carried state is all "
            "zeros. That is not implemented. Rebuild it with return_state in place of stateful"
        )
    if given:  # the carried state is written, but never read
        return given
    if mask and era.standalone and era.version < (2, 3):
        raise TranslationError(f"{era.label} fills leading padding from the carried state, which is not implemented")
    for shape in shapes.values():
        if None in shape[1:]:
            raise TranslationError(f"it is stateful, and its state would be {show_shape(shape)}. Give --input-shape")
    return [call.builder.read_state(call.name, role, shape) for role, shape in shapes.items()]


def keep_states(call: Call, first: Sequence[Tensor], last: Sequence[Tensor]) -> None:
    """Hand the states `last` to the model's next call, if `first` came from the one before."""
    call.builder.write_states(first, last)
