"""Decodes a code object as one Python would, and checks that this Python's compiler could have written it."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from translator.keras.files.budget import StepBudget
from translator.keras.lambdas.bytecode.instructions import JUMPS, Action, Instruction, Program
from translator.keras.lambdas.bytecode.marshalled import BACKSLASH, SLASH, BytecodeError, CodeObject
from translator.keras.lambdas.bytecode.meanings import OpcodeMeanings, UnreadSyntaxError
from translator.keras.lambdas.bytecode.opcodes import OPCODES, Version

_FIRST_WITH_ARGUMENT = 90
_HAS_STAR = 0x04
_HAS_DOUBLE_STAR = 0x08
_IS_GENERATOR = 0x20
_BEFORE_RESUME = ("COPY_FREE_VARS", "EXTENDED_ARG", "MAKE_CELL", "POP_TOP", "RETURN_GENERATOR")


class PartlyReadError(BytecodeError):
    """Decoding stopped at an instruction. `start` is the function up to there."""

    def __init__(self, cause: BytecodeError, start: Program) -> None:
        super().__init__(str(cause))
        self.is_unread_syntax = isinstance(cause, UnreadSyntaxError)
        self.start = start


class _RawInstruction(NamedTuple):
    name: str
    argument: int
    offset: int
    next_offset: int


def decode(code: CodeObject, version: Version, steps: StepBudget) -> Program:
    """Return the program, or raise BytecodeError if the code is not valid in this version."""
    _check_line_table(code, version)
    constants = [decode(value, version, steps) if isinstance(value, CodeObject) else value for value in code.constants]
    meanings = OpcodeMeanings(code, constants, version)
    instructions = [] if version >= (3, 11) else [Instruction(Action.MAKE_CELL, name) for name in code.cells]
    indices = {}
    try:
        for raw in _check_order(_split_bytecode(code.bytecode, version), version):
            indices[raw.offset] = len(instructions)
            expanded = meanings.expand(raw.name, raw.argument, raw.next_offset)
            steps.spend(1 + len(expanded))
            instructions += expanded
    except BytecodeError as error:
        start = _link_jumps(instructions, indices, missing=len(instructions))
        raise PartlyReadError(error, _make_program(code, version, start)) from None
    program = _make_program(code, version, _link_jumps(instructions, indices, missing=-1))
    _check_keywords(program.instructions, _measure_stack(program.instructions))
    return program


def _argument_width(opcode: int, version: Version) -> int:
    if version >= (3, 6):
        return 1
    return 2 if opcode >= _FIRST_WITH_ARGUMENT else 0


def _split_bytecode(bytecode: bytes, version: Version) -> Iterator[_RawInstruction]:
    position = start = prefix = 0
    while position < len(bytecode):
        number = bytecode[position]
        if number not in OPCODES[version]:
            raise BytecodeError(f"the opcode {number} is not one of those that are read")
        name, caches = OPCODES[version][number]
        width = _argument_width(number, version)
        argument_end = position + 1 + width
        argument = prefix << 8 * width | int.from_bytes(bytecode[position + 1 : argument_end], "little")
        position = argument_end + 2 * caches
        if position > len(bytecode) or any(bytecode[argument_end:position]) or argument >= 2**32:
            raise BytecodeError(f"{name} is malformed")
        if name == "EXTENDED_ARG":
            prefix = argument
        else:
            yield _RawInstruction(name, argument, start, position)
            start = position
            prefix = 0


def _check_order(instructions: Iterator[_RawInstruction], version: Version) -> Iterator[_RawInstruction]:
    """Check the opcodes that come only in fixed places."""
    has_resumed = version < (3, 11)
    previous = ""
    awaited_entries = 0
    for raw in instructions:
        has_resumed |= raw.name == "RESUME"
        if not has_resumed and raw.name not in _BEFORE_RESUME:
            raise BytecodeError("it does not start with RESUME")
        # From Python 3.11 on, only its handler shows a try statement.
        if previous == "PUSH_EXC_INFO" and raw.name != "WITH_EXCEPT_START":
            raise UnreadSyntaxError("a try statement")
        # Python 3.4 adds a dict's entries one by one, where 3.5 takes them from the stack.
        if version == (3, 4) and raw.name == "BUILD_MAP":
            awaited_entries += raw.argument
        elif version == (3, 4) and raw.name == "STORE_MAP":
            awaited_entries -= 1
        previous = raw.name
        yield raw
    if awaited_entries:
        raise BytecodeError("a dict lacks its entries")


def _check_line_table(code: CodeObject, version: Version) -> None:
    """Tell Python 3.10 from 3.8 and 3.9, which count a jump's distance in other units.

    In 3.10 the table has the length of each line's bytecode. Before, it has the distances between the lines' starts.
    """
    if not (3, 8) <= version <= (3, 10):
        return
    lengths = code.line_table[::2]
    shortfall = len(code.bytecode) - sum(lengths)
    if version == (3, 10):
        is_valid = shortfall in itertools.accumulate([BACKSLASH - SLASH] * lengths.count(SLASH), initial=0)
    else:
        is_valid = shortfall > 0 or lengths[:1] == b"\0"
    if not is_valid:
        raise BytecodeError("its table of lines does not fit its bytecode")


def _link_jumps(instructions: list[Instruction], indices: dict[int, int], missing: int) -> tuple[Instruction, ...]:
    """Replace the offset in each jump by the index of the instruction there."""
    return tuple(
        Instruction(action, indices.get(argument, missing) if action in JUMPS else argument)
        for action, argument in instructions
    )


def _measure_stack(instructions: tuple[Instruction, ...]) -> dict[int, int]:
    """Return the stack's depth at each instruction that is reached. It must suffice, and be the same on every path."""
    depths = {0: 0}
    pending = [0]
    while pending:
        index = pending.pop()
        if not 0 <= index < len(instructions):
            raise BytecodeError("it jumps or runs to where no instruction is")
        instruction = instructions[index]
        needed, left = instruction.stack_effect()
        if depths[index] < needed:
            raise BytecodeError("an instruction lacks its operands")
        for way, successor in enumerate(instruction.successors(index)):
            leaves_loop = instruction.action is Action.NEXT and way == 1
            depth = depths[index] - needed + (0 if leaves_loop else left)
            if successor not in depths:
                depths[successor] = depth
                pending.append(successor)
            elif depths[successor] != depth:
                raise BytecodeError("its branches leave different stacks")
    return depths


def _check_keywords(instructions: tuple[Instruction, ...], depths: dict[int, int]) -> None:
    """Check that a call finds texts for its keywords. Python 3.4 and 3.5 put those on either side of a `*args`."""
    is_text: dict[int, bool] = {}  # by the position in the stack
    for index, depth in sorted(depths.items()):
        action, argument = instruction = instructions[index]
        needed, left = instruction.stack_effect()
        if action is Action.CALL and argument.pairs:
            positions = argument.split(range(depth - needed, depth)).keyword_names
            if not all(map(is_text.get, positions)):
                raise BytecodeError("a keyword is no text")
        if left:
            is_text[depth - needed + left - 1] = action is Action.CONSTANT and isinstance(argument, str)


def _make_program(code: CodeObject, version: Version, instructions: tuple[Instruction, ...]) -> Program:
    named = code.positional_count + code.keyword_only_count
    has_star = bool(code.flags & _HAS_STAR)
    has_double_star = bool(code.flags & _HAS_DOUBLE_STAR)
    parameter_count = named + has_star + has_double_star
    if min(code.positional_count, code.keyword_only_count) < 0 or parameter_count > len(code.variables):
        raise BytecodeError("it has more parameters than variables")
    if len(set(code.variables)) < len(code.variables):
        raise BytecodeError("two of its variables have one name")
    return Program(
        name=code.name,
        filename=code.filename,
        positional=code.variables[: code.positional_count],
        keyword_only=code.variables[code.positional_count : named],
        star=code.variables[named] if has_star else None,
        double_star=code.variables[parameter_count - 1] if has_double_star else None,
        frees=code.frees,
        is_generator=bool(code.flags & _IS_GENERATOR),
        is_python_2=version < (3, 0),
        instructions=instructions,
    )
