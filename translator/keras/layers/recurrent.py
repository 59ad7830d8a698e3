"""Lowers the recurrent layers and Bidirectional: which cells run in which direction, under which mask."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnlib.graph import Op, Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.config.network import KerasLayer
from translator.keras.config.nodes import iter_leaves
from translator.keras.config.origins import snake_case
from translator.keras.files.era import Era
from translator.keras.layers.recurrent_cells import OPS, LayerCell, Loop, read_cell
from translator.keras.layers.recurrent_weights import Place
from translator.keras.layers.unrolled import drop_time_axis
from translator.keras.lowering import masks
from translator.keras.lowering.options import Options
from translator.keras.lowering.states import bidirectional_forgets, report_old_bidirectional
from translator.keras.lowering.table import Build, Call, lowers
from translator.keras.lowering.wrappers import CELLS, STACK

_KINDS = (*OPS, STACK)
_NATURAL_STATE_ORDER = (2, 2, 3)
"""From this version on, the states of the first of stacked cells come first."""
_MERGES: dict[str, Op] = {"concat": ops.Concat(), "sum": ops.Add(), "mul": ops.Multiply(), "ave": ops.Add((0.5, 0.5))}


@dataclass(frozen=True)
class _Direction:
    """A recurrent layer, or one of the two in a Bidirectional."""

    cells: Sequence[LayerCell]
    """Each reads the sequence of the one before it."""
    loop: Loop
    returns_sequence: bool
    returns_states: bool
    zeroes_masked: bool
    lists_last_cell_first: bool
    """In the states that it takes and returns."""

    @property
    def state_roles(self) -> list[str]:
        cells = self.cells[::-1] if self.lists_last_cell_first else self.cells
        return [role for cell in cells for role in cell.state_roles]

    def run(self, call: Call, x: Tensor, mask: Tensor | None, initial_states: Sequence[Tensor]) -> list[Tensor]:
        """Return the output, with its steps in the input's order, and then the final states."""
        if len(initial_states) not in (0, len(self.state_roles)):
            raise TranslationError(f"it takes {len(self.state_roles)} first states or none, not {len(initial_states)}")
        if initial_states and self.loop.stateful and self.loop.prefers_carried and len(self.cells) > 1:
            raise TranslationError("a stateful stack of cells with an initial_state is not implemented. Use layers")
        given = dict(zip(self.state_roles, initial_states, strict=False))
        final: dict[str, Tensor] = {}
        for cell in self.cells:
            x, *states = cell.run(call, x, mask, [given[role] for role in cell.state_roles if given])
            final |= zip(cell.state_roles, states, strict=True)
        final_states = [final[role] for role in self.state_roles]
        if mask and self.zeroes_masked:
            x = masks.zero_masked_steps(call, x, mask)
        if self.returns_sequence:
            return [x, *final_states]
        # Under a mask, the last output can be zeros where the last state is not.
        if not (mask and (initial_states or self.loop.stateful or self.zeroes_masked)):
            return [states[0], *final_states]
        axis = self.loop.time_axis
        last_step = ops.StridedSlice(axis, 0, 1) if self.loop.backwards else ops.StridedSlice(axis, -1)
        return [drop_time_axis(call, call.apply(last_step, x), axis), *final_states]

    def without_states(self) -> "_Direction":
        loop = replace(self.loop, stateful=False)
        return replace(self, loop=loop, cells=[replace(cell, loop=loop) for cell in self.cells])

    def reverse(self, call: Call, sequence: Tensor) -> Tensor:
        return call.apply(ops.StridedSlice(self.loop.time_axis, step=-1), sequence)


def _read_stack(options: Options, place: Place, loop: Loop) -> list[LayerCell]:
    layers = options.raw("cells")
    if not isinstance(layers, list) or not layers or not all(isinstance(layer, KerasLayer) for layer in layers):
        raise options.refusal("cells", "a list of cells, inside an RNN")
    if options.era.tf_keras and options.era.version < _NATURAL_STATE_ORDER:
        options.warnings.append(
            "Stacked cells take and return the last cell's states first. Not every TensorFlow that records "
            f"{options.era.label} may do so, which matters for initial_state and return_state"
        )
    cells = []
    seen = Counter[str]()
    for number, layer in enumerate(layers):
        inner = options.inner(CELLS[layer.kind], layer.config)
        name = snake_case(layer.kind) + (f"_{seen[layer.kind]}" if seen[layer.kind] else "")
        seen[layer.kind] += 1
        cells.append(read_cell(inner, place.in_stack(number, name), loop))
        inner.check_all_read()
    return cells


def _read_direction(options: Options, place: Place) -> _Direction:
    options.ignore("unroll", "use_cudnn")
    loop = Loop(options.flag("go_backwards", False), options.flag("time_major", False), options.flag("stateful", False))
    if options.era.tf_keras and not options.kind.startswith("CuDNN"):
        loop = replace(loop, prefers_carried=True)
    return _Direction(
        _read_stack(options, place, loop) if options.kind == STACK else [read_cell(options, place, loop)],
        loop,
        returns_sequence=options.flag("return_sequences", False),
        returns_states=options.flag("return_state", False),
        zeroes_masked=options.flag("zero_output_for_mask", False) and _can_zero_masked(options),
        lists_last_cell_first=options.era.version < _NATURAL_STATE_ORDER,
    )


def _can_zero_masked(options: Options) -> bool:
    """tf.keras's ConvLSTM saves zero_output_for_mask, but does not apply it."""
    return options.era.version >= (3,) or not options.kind.startswith("ConvLSTM")


def _initial_states_of(call: Call, given: Sequence[Tensor]) -> Sequence[Tensor]:
    states = given or [state for _, state in iter_leaves(call.keywords.get("initial_state")) if state is not None]
    if not all(isinstance(state, Tensor) and state.batched for state in states):
        raise TranslationError("a constant initial_state is not implemented. Make it an input of the model")
    return states


def _run_in_keras_order(
    call: Call, direction: _Direction, x: Tensor, mask: Tensor | None, initial_states: Sequence[Tensor]
) -> list[Tensor]:
    """Run a direction, and return its steps in the order in which they were computed, as Keras does."""
    y, *final_states = direction.run(call, x, mask, initial_states)
    if direction.loop.backwards and direction.returns_sequence:
        y = direction.reverse(call, y)
    return [y, *final_states]


def _propagate_mask(call: Call, x: Tensor, options: Options, count: int = 1) -> None:
    if mask := call.masks.get(x):
        call.result_masks = [mask] * count
        if options.era.version >= (3, 16):
            call.warnings.append(masks.LOST_IN_KERAS)


def _step_mask(call: Call, x: Tensor, initial_states: Sequence[Tensor], era: Era) -> Tensor | None:
    """Return the mask that the layer's steps obey."""
    if x in call.masks and initial_states:
        if era.standalone and era.version < (2, 3):
            raise TranslationError(f"{era.label} fills leading padding from the first state, which is not implemented")
        if era.version >= (3,) and not call.keywords.get("mask"):
            call.warnings.append(f"Layer {call.name!r} reads padding, as in Keras 3, where initial_state hides a mask")
            return None
    return call.masks.get(x)


@lowers(*_KINDS)
def recurrent(options: Options) -> Build:
    direction = _read_direction(options, Place(options, "", "" if options.kind.startswith("CuDNN") else "cell"))
    options.takes("initial_state")

    def build(call: Call, x: Tensor, *given: Tensor) -> list[Tensor]:
        initial_states = _initial_states_of(call, given)
        mask = _step_mask(call, x, initial_states, options.era)
        results = _run_in_keras_order(call, direction, x, mask, initial_states)
        call.suffixes = direction.state_roles
        if direction.returns_sequence:
            _propagate_mask(call, x, options)
        return results if direction.returns_states else results[:1]

    return build


def _inner_options(options: Options, key: str, is_reversed: bool = False) -> Options:
    if not isinstance(inner := options.raw(key), KerasLayer):
        raise options.refusal(key, "a layer")
    if inner.custom or inner.kind not in _KINDS:
        raise TranslationError(f"it wraps a {inner.saved_class}, but only Keras's recurrent layers are implemented")
    direction = {"go_backwards": not inner.config.get("go_backwards")} if is_reversed else {}
    return options.inner(inner.kind, inner.config | direction)


@lowers("Bidirectional")
def bidirectional(options: Options) -> Build:
    inners = [_inner_options(options, "layer")]
    if options.has("backward_layer"):
        inners.append(_inner_options(options, "backward_layer"))
    else:
        inners.append(_inner_options(options, "layer", is_reversed=True))
    forward, backward = (
        _read_direction(inner, Place(options, f"{side}_", f"{side}_layer/cell"))
        for inner, side in zip(inners, ("forward", "backward"), strict=True)
    )
    for inner in inners:
        inner.check_all_read()
    is_stateful = forward.loop.stateful
    if is_stateful and bidirectional_forgets(options.era):
        forward, backward = forward.without_states(), backward.without_states()
    zeroes = forward.returns_sequence and not options.era.standalone
    forward = replace(forward, zeroes_masked=zeroes and _can_zero_masked(inners[0]))
    backward = replace(backward, zeroes_masked=zeroes and _can_zero_masked(inners[1]))
    if not options.lists("merge_mode"):
        raise TranslationError("the option merge_mode is missing")
    merge = _MERGES[options.choice("merge_mode", _MERGES, "")] if options.has("merge_mode") else None
    options.takes("initial_state")

    def build(call: Call, x: Tensor, *given: Tensor) -> list[Tensor]:
        initial_states = _initial_states_of(call, given)
        mask = _step_mask(call, x, initial_states, options.era)
        if is_stateful:
            report_old_bidirectional(call, options.era)
        half = len(initial_states) // 2
        y_forward, *forward_states = _run_in_keras_order(call, forward, x, mask, initial_states[:half])
        # Keras turns the second sequence round, whichever way it ran.
        y_backward, *backward_states = backward.run(call, x, mask, initial_states[half:])
        if backward.returns_sequence and not backward.loop.backwards:
            y_backward = backward.reverse(call, y_backward)
        y_forward.name = f"{call.name}_forward"
        y_backward.name = f"{call.name}_backward"
        results = [call.apply(merge, y_forward, y_backward)] if merge else [y_forward, y_backward]
        states = forward.state_roles + backward.state_roles
        call.suffixes = states if merge else ["backward", *states]
        if forward.returns_sequence:
            _propagate_mask(call, x, options, len(results))
        return results + (forward_states + backward_states if forward.returns_states else [])

    return build
