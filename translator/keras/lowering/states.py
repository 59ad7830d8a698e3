"""What a recurrent layer with `stateful=True` adds to the graph: its states as further inputs and outputs."""

from collections.abc import Mapping, Sequence

from nnlib.common import Shape, show_shape
from nnlib.graph import StateInput, Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.files.era import Era
from translator.keras.lowering.table import Call


def carried_states(call: Call, shapes: Mapping[str, Shape]) -> list[StateInput]:
    """Return a stateful layer's inputs, which all its calls share. Pass them to the builder's `write_states`.

    `shapes` has each state's shape by its role, such as "h", with None for the batch.
    """
    for shape in shapes.values():
        if None in shape[1:]:
            raise TranslationError(f"it is stateful, and its state would be {show_shape(shape)}. Give --input-shape")
    known = {state.name: state for state in call.builder.states if state.layer == call.name}
    states = [call.builder.read_state(call.name, role, shape) for role, shape in shapes.items()]
    return [known.get(state.name, state) for state in states]


def first_states(
    call: Call, era: Era, carried: Sequence[StateInput], given: Sequence[Tensor], mask: Tensor | None
) -> Sequence[Tensor]:
    """Return the states that this call of a stateful layer starts from. `given` is its `initial_state`."""
    if mask and era.standalone and era.version < (2, 3):
        raise TranslationError(f"{era.label} fills leading padding from the carried state, which is not implemented")
    current = [call.builder.states.get(state, state) for state in carried]
    return _given_while_zero(call, era, current, given) if given else current


def _given_while_zero(call: Call, era: Era, current: Sequence[Tensor], given: Sequence[Tensor]) -> list[Tensor]:
    """Follow tf.keras, which reads `initial_state` only while the carried states of the whole batch are zeros."""
    if era.version < (2, 3):
        raise TranslationError(
            "it is stateful and has an initial_state. Which of the two it starts from changed in TensorFlow 2.1, "
            f"which {era.label} does not tell apart from 2.0. Save it again with a later one"
        )
    magnitudes = [call.apply(ops.Absolute(), state) for state in current]
    largest = call.apply(ops.Maximum(), *magnitudes) if len(magnitudes) > 1 else magnitudes[0]
    has_begun = call.apply(ops.Reduce(tuple(range(largest.rank)), kind="max", keepdims=True), largest)
    return [call.apply(ops.Where(), has_begun, *pair) for pair in zip(current, given, strict=True)]


def bidirectional_forgets(era: Era) -> bool:
    """Whether Bidirectional loses its `stateful` flag, so that only training steps store its states."""
    return era.standalone and era.version >= (2, 1, 4) and not era.javascript


def report_old_bidirectional(call: Call, era: Era) -> None:
    """Tell the user where a stateful Bidirectional carries no states in the source, or may not."""
    if bidirectional_forgets(era):
        call.warnings.append(
            f"Layer {call.name!r} is stateful, but a Bidirectional of {era.label} carries no states in predict, so "
            "the translation carries none. To have them carried, save the model again with tf_keras"
        )
        call.untrainable[f"{call.name}/stateful"] = (
            f"In {era.label}, layer {call.name!r} carries its states in training steps alone, which is not implemented"
        )
    elif era.tf_keras and not era.runs_in_order:
        call.warnings.append(
            f"Layer {call.name!r} carries its states, as in TensorFlow 2. If {era.label} was that of TensorFlow 1, its "
            "Bidirectional carried none in predict"
        )
