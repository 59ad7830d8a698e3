"""Lowers loops and conditionals. A loop is a recurrent layer, or else is unrolled."""

from dataclasses import dataclass, field, replace
from typing import Any

from nnlib.graph import Tensor, ops
from translator.common import limits
from translator.common.errors import TranslationError
from translator.keras.bare.arguments import as_tensor, read_integer, read_number
from translator.keras.bare.free_sizes import Size, sizes_of
from translator.keras.bare.joining import stack
from translator.keras.bare.slicing import get_item, make_span
from translator.keras.lowering import masks
from translator.keras.lowering.table import Call, insert_axes
from translator.keras.traces.cells import RecurrentLoop, recognize_loop
from translator.keras.traces.idioms import swap_first_axes
from translator.keras.traces.scalars import is_filled_with
from translator.keras.traces.table import Frame, shortcut, trace_op
from translator.keras.traces.trace import CONDITIONALS, LOOPS, Output, TraceNode


@dataclass(frozen=True)
class TensorList:
    """A tf.TensorArray. It holds one tensor whose first axis counts its items, or items that were set one by one."""

    length: Size
    stacked: Tensor | None = None
    items: dict[int, Any] = field(default_factory=dict)


@trace_op("TensorListFromTensor")
def list_from_tensor(call: Call, x: Any, element_shape: Any) -> TensorList:
    x = as_tensor(call, x)
    return TensorList(sizes_of(call, x)[0], x)


@trace_op("TensorListReserve")
def reserve_list(call: Call, element_shape: Any, length: Any) -> TensorList:
    return TensorList(length)


@trace_op("TensorListGetItem")
def get_list_item(call: Call, tensors: TensorList, index: Any, element_shape: Any) -> Any:
    index = read_integer("an index", index)
    return get_item(call, tensors.stacked, index) if tensors.stacked else tensors.items[index]


@trace_op("TensorListSetItem")
def set_list_item(call: Call, tensors: TensorList, index: Any, item: Any) -> TensorList:
    if tensors.stacked:
        raise TranslationError("changing a list that was made from a tensor is not implemented")
    return replace(tensors, items=tensors.items | {read_integer("an index", index): item})


@trace_op("TensorListStack")
def stack_list(call: Call, tensors: TensorList, element_shape: Any, num_elements: Any = None) -> Any:
    if tensors.stacked:
        return tensors.stacked
    items = [tensors.items[index] for index in range(read_integer("its length", tensors.length))]
    if all(isinstance(item, Tensor) and item.batched for item in items):
        return swap_first_axes(call, stack(call, items, 1))  # which the layer's own transpose then undoes
    return stack(call, items)


def _read_condition(value: Any, what: str) -> bool:
    if not isinstance(value, bool | int):
        raise TranslationError(
            f"{what} depends on the input's values or on a free size, which is not implemented. If it is a size other "
            "than the batch's, give it with --input-shape"
        )
    return bool(value)


@shortcut(*CONDITIONALS)
def take_branch(call: Call, node: TraceNode, frame: Frame) -> tuple[Any, ...]:
    condition, *arguments = map(frame.value, node.inputs)
    branch = "then_branch" if _read_condition(condition, "its tf.cond") else "else_branch"
    return tuple(frame.run(node.attributes[branch], arguments))


@shortcut(*LOOPS)
def recurrent_layer(call: Call, node: TraceNode, frame: Frame) -> tuple[Any, ...] | None:
    loop = recognize_loop(node)
    if not loop:
        return None
    read = [position for position in (loop.x, loop.mask) if position is not None]
    sequences = [frame.value(node.inputs[position]) for position in read]
    if not all(isinstance(each, TensorList) and each.stacked and each.stacked.rank == 3 for each in sequences):
        return None
    steps = sequences[0].length
    if {limit.number or frame.value(limit) for limit in loop.limits} - {-1} != {steps}:
        return None
    lengths = {position: frame.value(node.inputs[position]).length for position in (*loop.all_steps, *loop.last_step)}
    if any(length != (steps if position in loop.all_steps else 1) for position, length in lengths.items()):
        return None

    initial_states = [_initial_state(call, frame, node.inputs[position]) for position in loop.states]
    stacks = [each.stacked for each in sequences]
    unreversed = [_before_reversal(node.inputs[position]) for position in read]
    if all(unreversed):
        loop.op = replace(loop.op, backwards=True)
        stacks = [frame.value(each) for each in unreversed if each]
    x, *mask = (swap_first_axes(call, each) for each in stacks)
    sequence, *final_states = _add_recurrent_op(call, loop, frame, x, mask, initial_states)
    if loop.op.backwards:
        sequence = call.apply(ops.StridedSlice(1, step=-1), sequence)
    last = get_item(call, sequence, [..., -1, make_span()])
    if not mask or not (loop.zeroes_masked or any(initial_states)):
        last = final_states[0]

    results: dict[int, Any] = dict(zip(loop.states, final_states, strict=True))
    results |= dict.fromkeys(loop.counters, steps) | dict.fromkeys(loop.last_output, last)
    results |= dict.fromkeys(loop.all_steps, TensorList(steps, swap_first_axes(call, sequence)))
    results |= dict.fromkeys(loop.last_step, TensorList(1, swap_first_axes(call, insert_axes(call, last, 1))))
    return tuple(results.get(position) for position in range(len(node.inputs)))


def _before_reversal(tensors: Output) -> Output | None:
    """Return the tensor of which a list holds the steps in reverse."""
    stacked = tensors.made_by("TensorListFromTensor")
    reversal = stacked[0].made_by("ReverseV2") if stacked else []
    return reversal[0] if reversal and reversal[1].constant == [0] else None


def _initial_state(call: Call, frame: Frame, state: Output) -> Tensor | None:
    if is_filled_with(state, 0):
        return None
    tensor = as_tensor(call, frame.value(state))
    if not tensor.batched:
        raise TranslationError("a constant initial_state is not implemented. Make it an input of the model")
    return tensor


def _add_recurrent_op(
    call: Call, loop: RecurrentLoop, frame: Frame, x: Tensor, mask: list[Tensor], initial_states: list[Tensor | None]
) -> list[Tensor]:
    """Add a dense layer and a recurrent op on tensors with the batch first. Return the sequence and the last states."""
    kernel, recurrent_kernel = (
        call.apply(ops.Transpose((1, 0)), as_tensor(call, frame.value(weight))) for weight in loop.kernels
    )
    bias = as_tensor(call, frame.value(loop.bias)) if loop.bias else None
    recurrent_bias = None
    if bias and bias.rank == 2:
        bias, recurrent_bias = (call.apply(ops.Flatten(0), row) for row in call.apply_multi(ops.Split(2, 0), bias))
    weights = [recurrent_kernel, recurrent_bias] if isinstance(loop.op, ops.Gru) else [recurrent_kernel]
    step_mask = call.apply(ops.Reshape((), 2, 3), mask[0]) if mask else None
    if loop.op.dropout or (loop.input_dropout and loop.op.gates > 1):
        call.warnings.append(
            "In training, a recurrent layer's dropout hides the same cells from all its gates, and its "
            "recurrent_dropout the same in all steps"
        )
    if loop.input_dropout:
        x = call.apply(ops.Dropout(read_number("the rate", loop.input_dropout)), x)
    x = call.apply(ops.Dense(), x, kernel, bias)
    sequence, *final_states = call.apply_multi(loop.op, x, *weights, *initial_states, step_mask)
    if step_mask and loop.zeroes_masked:
        sequence = masks.zero_masked_steps(call, sequence, step_mask)
    return [sequence, *final_states]


@shortcut(*LOOPS)
def unroll(call: Call, node: TraceNode, frame: Frame) -> tuple[Any, ...]:
    values = list(map(frame.value, node.inputs))
    for _ in range(limits.LOOP_STEPS + 1):
        condition, *_ = frame.run(node.attributes["cond"], values)
        if not _read_condition(condition, "its loop is no LSTM, GRU or SimpleRNN, and the number of its steps"):
            return tuple(values)
        values = frame.run(node.attributes["body"], values)
    raise TranslationError(f"its loop takes more than {limits.LOOP_STEPS:,} steps, which is the limit for unrolling")
