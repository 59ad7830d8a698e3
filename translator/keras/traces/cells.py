"""Recognises the loops that Keras writes for LSTM, GRU and SimpleRNN.

The loop's step is brought into a normal form, and must equal that of a cell. So no loop is taken for what it is not.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nnlib.graph import ops
from translator.common.floats import shortest_decimal
from translator.keras.traces.algebra import (
    Applied,
    DropoutMask,
    MatrixProduct,
    NotACellError,
    Polynomial,
    Weight,
    apply,
    atom,
    number,
)
from translator.keras.traces.noise import DROPOUT
from translator.keras.traces.scalars import ADDS, is_filled_with
from translator.keras.traces.trace import ARGUMENT, VARIABLE, Output, Trace, TraceNode

_FUNCTIONS = ("Tanh", "Sigmoid", "Relu", "Elu", "Selu", "Softsign", "Softplus")
_HARD_SIGMOID_SLOPES = (0.2, 1 / 6)
_MAX_STEP_OPS = 400
_MAX_STEP_DEPTH = 40
_ZERO = number(0)
_ONE = number(1)


@dataclass(frozen=True)
class _Carried:
    """A variable of the loop, as it is before the step."""

    position: int


@dataclass(frozen=True)
class _Item:
    """This step's item of a list."""

    position: int


class _Update(NamedTuple):
    """What a step makes of one variable."""

    mask: int | None
    """The position of the mask's list."""
    unmasked: Polynomial
    masked: Polynomial | None


@dataclass
class RecurrentLoop:
    """What a loop computes. The numbers are the positions of its variables."""

    op: ops.Recurrent
    kernels: tuple[Output, Output]
    bias: Output | None
    x: int
    states: Sequence[int]
    mask: int | None = None
    zeroes_masked: bool = False
    input_dropout: float = 0.0
    limits: list[Output] = field(default_factory=list)
    """The loop runs while its counters are below all of these."""
    counters: list[int] = field(default_factory=list)
    all_steps: list[int] = field(default_factory=list)
    last_step: list[int] = field(default_factory=list)
    """The lists that collect the output of every step, and of the last one."""
    last_output: list[int] = field(default_factory=list)


class _Step:
    """The normal form of a loop's body."""

    def __init__(self, loop: TraceNode) -> None:
        self.loop = loop
        self.body: Trace = loop.attributes["body"]
        if len(self.body.nodes) > _MAX_STEP_OPS:
            raise NotACellError
        pairs = list(enumerate(zip(self.body.outputs, self.body.arguments, strict=True)))
        self.changing = [position for position, (after, before) in pairs if after.node is not before]
        self.counters = [position for position, (after, before) in pairs if self._counts(position, after, before)]
        self.dropout_rates = defaultdict[Output, set[float]](set)
        """For each kernel, those of the values that it multiplies."""
        self._forms: dict[Output, Polynomial] = {}

    def _counts(self, position: int, after: Output, before: TraceNode) -> bool:
        terms = after.made_by(*ADDS)
        adds_one = len(terms) == 2 and terms[0].node is before and terms[1].number == 1
        return adds_one and self.loop.inputs[position].number == 0

    def position_of(self, x: Output) -> int | None:
        return x.node.attributes["position"] if x.node.op == ARGUMENT else None

    def form(self, x: Output, is_outer: bool = False, depth: int = 0) -> Polynomial:
        """Return the normal form of a value in the body, or of one before the loop that the body reads."""
        if depth > _MAX_STEP_DEPTH:
            raise NotACellError
        if x not in self._forms:
            self._forms[x] = self._compute_form(x, is_outer, lambda y: self.form(y, is_outer, depth + 1))
        return self._forms[x]

    def _compute_form(self, x: Output, is_outer: bool, form: Callable[[Output], Polynomial]) -> Polynomial:
        node = x.node
        inputs = node.inputs
        if x.number is not None:
            return number(x.number)
        if is_filled_with(x, 0) or is_filled_with(x, 1):
            return number(is_filled_with(x, 1))
        if node.op == VARIABLE and (shape := node.variable.array.shape):
            return atom(Weight(x, len(shape), 0, shape[-1]))
        if not is_outer and (position := self.position_of(x)) is not None:
            if position in self.changing:
                return atom(_Carried(position))
            return self.form(self.loop.inputs[position], is_outer=True)
        if not is_outer and node.op == "TensorListGetItem" and self.position_of(inputs[1]) in self.counters:
            position = self.position_of(inputs[0])
            if position is not None and position not in self.changing:
                return atom(_Item(position))
        is_only_for_training = node.op == DROPOUT and node.attribute("training") is None
        if is_only_for_training and not is_outer:
            return form(inputs[0]) * atom(DropoutMask(node.attribute("rate")))
        if node.op == "MatMul" and not node.attribute("transpose_a") and not node.attribute("transpose_b"):
            return self._multiply(form(inputs[0]), form(inputs[1]))
        return _form_of_op(x, form)

    def _multiply(self, x: Polynomial, kernel: Polynomial) -> Polynomial:
        x, rate = x.split_dropout()
        if isinstance(weight := kernel.as_atom(), Weight):
            self.dropout_rates[weight.variable].add(rate)
        return x @ kernel


def _form_of_op(x: Output, form: Callable[[Output], Polynomial]) -> Polynomial:
    node = x.node
    inputs = node.inputs
    match node.op:
        case "Add" | "AddV2" | "BiasAdd":
            return form(inputs[0]) + form(inputs[1])
        case "Cast" if {node.attribute("SrcT"), node.attribute("DstT")} == {"float32", "float16"}:  # mixed precision
            return form(inputs[0])
        case "Sub":
            return form(inputs[0]) - form(inputs[1])
        case "Mul":
            return form(inputs[0]) * form(inputs[1])
        case "RealDiv" if divisor := inputs[1].number:
            return form(inputs[0]) * number(1 / divisor)
        case op if op in _FUNCTIONS:
            return apply(op.lower(), form(inputs[0]))
        case "Relu6":
            return apply("clip", form(inputs[0]) * number(1 / 6)) * number(6)
        case "Maximum" if inputs[1].number == 0 and (inner := inputs[0].made_by("Minimum")) and inner[1].number == 1:
            return apply("clip", form(inner[0]))
        case "Select" | "SelectV2":
            return apply("where", *map(form, inputs))
        case "Tile" if isinstance(form(inputs[0]).as_atom(), _Item):  # a mask, to the width of a state
            return form(inputs[0])
        case "Unpack" if node.attribute("num") == 2 and not node.attribute("axis"):
            return _row_of(form(inputs[0]), x.position)
        case "Squeeze" if (split := inputs[0].made_by("Split")) and node.attribute("squeeze_dims") == [0]:
            if split[0].constant == 0 and inputs[0].node.attribute("num_split") == 2:
                return _row_of(form(split[1]), inputs[0].position)
        case "Split" | "SplitV" | "StridedSlice":
            return _form_of_slice(x, form)
    raise NotACellError


def _row_of(biases: Polynomial, row: int) -> Polynomial:
    weight = biases.as_atom()
    if not isinstance(weight, Weight) or weight.rank != 2:
        raise NotACellError
    return atom(weight._replace(rank=1, row=row))


def _unmask_bounds(bounds: list[int], mask: int) -> list[int | None]:
    """Return a StridedSlice's bounds, with None for each axis whose bit is set in `mask`."""
    return [None if (mask >> axis) & 1 else bound for axis, bound in enumerate(bounds)]


def _form_of_slice(x: Output, form: Callable[[Output], Polynomial]) -> Polynomial:
    node = x.node
    whole = form(node.inputs[1 if node.op == "Split" else 0])
    weight = whole.as_atom()
    last_axis = weight.rank - 1 if isinstance(weight, Weight) else 1
    constants = [each.constant for each in node.inputs]
    if node.op == "Split" and constants[0] in (-1, last_axis):
        return whole.parts(node.attribute("num_split"))[x.position]
    if node.op == "SplitV" and constants[2] in (-1, last_axis) and -1 not in constants[1][:-1]:
        edges = [0, *itertools.accumulate(constants[1][:-1]), None]
        return whole.columns(edges[x.position], edges[x.position + 1])
    changes_rank = any(map(node.attribute, ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")))
    if node.op == "StridedSlice" and not changes_rank:
        starts = _unmask_bounds(constants[1], node.attribute("begin_mask", 0))
        stops = _unmask_bounds(constants[2], node.attribute("end_mask", 0))
        if constants[3] == [1] * (last_axis + 1) and not any(starts[:-1]) and set(stops[:-1]) <= {None}:
            return whole.columns(starts[-1], stops[-1])
    raise NotACellError


def _activate(name: str, slope: float, x: Polynomial) -> Polynomial:
    if name == "hard_sigmoid":
        return apply("clip", x * number(slope) + number(0.5))
    return x if name == "linear" else apply(name, x)


def _step_of(
    op: ops.Recurrent, inputs: Polynomial, kernel: Polynomial, bias: Polynomial, states: list[Polynomial]
) -> list[Polynomial]:
    """Return the states after a cell's step. `inputs` has passed its dense layer, and `bias` is the recurrent one."""
    h_prev = states[0]

    def activate(x: Polynomial) -> Polynomial:
        return _activate(op.activation, op.slope, x)

    def gate(x: Polynomial) -> Polynomial:
        return _activate(getattr(op, "gate", ""), op.slope, x)

    if isinstance(op, ops.Lstm):
        i, f, g, o = (inputs + h_prev @ kernel).parts(4)
        c = gate(f) * states[1] + gate(i) * activate(g)
        return [gate(o) * activate(c), c]
    if isinstance(op, ops.Gru):
        x_z, x_r, x_h = inputs.parts(3)
        h_z, h_r, h_h = (h_prev @ kernel + bias).parts(3)
        z = gate(x_z + h_z)
        r = gate(x_r + h_r)
        candidate = activate(x_h + (r * h_h if op.reset_after else (r * h_prev) @ kernel.parts(3)[2]))
        return [z * h_prev + (_ONE - z) * candidate]
    return [activate(inputs + h_prev @ kernel)]


def _candidate_ops(gates: float, functions: set[str]) -> Iterator[ops.Recurrent]:
    names = ["linear", *sorted("hard_sigmoid" if name == "clip" else name for name in functions - {"where"})]
    slopes = [{"slope": slope} for slope in _HARD_SIGMOID_SLOPES] if "clip" in functions else [{}]
    for activation, slope in itertools.product(names, slopes):
        settings: dict[str, Any] = {"activation": activation, "training": False, **slope}
        if gates == 1:
            yield ops.Rnn(**settings)
        for gate in names:
            if gates == 4:
                yield ops.Lstm(gate=gate, **settings)
            elif gates == 3:
                yield from (ops.Gru(gate=gate, reset_after=flag, **settings) for flag in (True, False))


def _single_member(values: set[Any]) -> Any:
    if len(values) != 1:
        raise NotACellError
    return next(iter(values))


def _whole_weight(variable: Output, row: int | None = None) -> Polynomial:
    shape = variable.node.variable.array.shape
    return atom(Weight(variable, len(shape) - (row is not None), 0, shape[-1], row))


def _match_cell(updates: dict[int, Polynomial]) -> tuple[RecurrentLoop, Polynomial]:
    """Find the cell whose step gives some of these updates, without their masks. Return it with the new state h."""
    atoms = {each for update in updates.values() for each in update.atoms()}
    products = [each for each in atoms if isinstance(each, MatrixProduct)]
    x, kernel = _single_member(
        {(p.x.as_atom(), p.kernel.variable) for p in products if isinstance(p.x.as_atom(), _Item)}
    )
    recurrent_kernel = _single_member({product.kernel.variable for product in products} - {kernel})
    biases = {each for each in atoms if isinstance(each, Weight)}
    bias = _single_member({each.variable for each in biases}) if biases else None
    input_bias = recurrent_bias = _ZERO
    if bias and any(each.row for each in biases):
        input_bias, recurrent_bias = _whole_weight(bias, 0), _whole_weight(bias, 1)
    elif bias:
        input_bias = _whole_weight(bias)
    inputs = atom(x) @ _whole_weight(kernel) + input_bias
    units, width = recurrent_kernel.node.variable.array.shape
    for op in _candidate_ops(width / units, {each.function for each in atoms if isinstance(each, Applied)}):
        for states in itertools.permutations(updates, op.states):
            before = [atom(_Carried(position)) for position in states]
            after = _step_of(op, inputs, _whole_weight(recurrent_kernel), recurrent_bias, before)
            takes_bias = recurrent_bias == _ZERO or getattr(op, "reset_after", False)
            if takes_bias and after == [updates[position] for position in states]:
                return RecurrentLoop(op, (kernel, recurrent_kernel), bias, x.position, states), after[0]
    raise NotACellError


def _split_mask(update: Polynomial) -> _Update:
    choice = update.as_atom()
    if isinstance(choice, Applied) and choice.function == "where":
        mask, new, old = choice.arguments
        if isinstance(item := mask.as_atom(), _Item):
            return _Update(item.position, new, old)
    return _Update(None, update, None)


def _read_limits(step: _Step) -> list[Output]:
    condition: Trace = step.loop.attributes["cond"]
    limits = []
    for comparison in condition.outputs[0].made_by("LogicalAnd") or condition.outputs:
        counter, limit = comparison.made_by("Less")
        position = step.position_of(limit)
        if step.position_of(counter) not in step.counters or position in step.changing:
            raise NotACellError
        if position is None and limit.number is None:
            raise NotACellError
        limits.append(limit if position is None else step.loop.inputs[position])
    return limits


def _read_loop(step: _Step) -> RecurrentLoop:
    written: dict[int, list[Output]] = {}
    updates: dict[int, _Update] = {}
    for position in set(step.changing) - set(step.counters):
        after = step.body.outputs[position]
        if (arguments := after.made_by("TensorListSetItem")) and step.position_of(arguments[0]) == position:
            written[position] = arguments[1:]
        else:
            updates[position] = _split_mask(step.form(after))
    if len(updates) > 3:
        raise NotACellError
    loop, h = _match_cell({position: updates[position].unmasked for position in sorted(updates)})
    loop.mask = updates[loop.states[0]].mask
    loop.input_dropout, recurrent_dropout = (_single_member(step.dropout_rates[kernel]) for kernel in loop.kernels)
    if recurrent_dropout:
        loop.op = replace(loop.op, dropout=shortest_decimal("the rate", recurrent_dropout), training=None)
    loop.limits = _read_limits(step)
    loop.counters = step.counters
    for position in loop.states:
        kept_state = None if loop.mask is None else atom(_Carried(position))
        if updates[position].mask != loop.mask or updates[position].masked != kept_state:
            raise NotACellError

    _read_outputs(step, loop, h, updates, written)
    return loop


def _read_outputs(
    step: _Step, loop: RecurrentLoop, h: Polynomial, updates: dict[int, _Update], written: dict[int, list[Output]]
) -> None:
    """Note in `loop` the variables that hand on the new state `h`. `written` has the index and item of each list."""
    # On a masked step the output is zero, or repeats the last one, which starts as zero.
    loop.last_output = [position for position in updates if position not in loop.states]
    outputs = [updates[position] for position in loop.last_output]
    outputs += [_split_mask(step.form(item)) for _, item in written.values()]
    mask, output, masked_output = _single_member(set(outputs))
    repeats = [atom(_Carried(each)) for each in loop.last_output if is_filled_with(step.loop.inputs[each], 0)]
    if (mask, output) != (loop.mask, h) or masked_output not in (None, _ZERO, *repeats):
        raise NotACellError
    loop.zeroes_masked = masked_output == _ZERO
    loop.all_steps = [each for each, (index, _) in written.items() if step.position_of(index) in step.counters]
    loop.last_step = [each for each, (index, _) in written.items() if index.number == 0]
    if len(loop.all_steps) + len(loop.last_step) != len(written):
        raise NotACellError


def recognize_loop(node: TraceNode) -> RecurrentLoop | None:
    try:
        return _read_loop(_Step(node))
    except (NotACellError, ArithmeticError, LookupError, TypeError, ValueError):  # an op has other inputs than a cell's
        return None
