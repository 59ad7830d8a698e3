"""Checks the names that a function uses before any shape is known, so that one refusal lists all Lambdas."""

from collections.abc import Iterator

from translator.common.errors import TranslationError
from translator.keras.lambdas.bytecode.instructions import Action, Program
from translator.keras.lambdas.evaluation import library
from translator.keras.lambdas.evaluation.values import LibraryName


def assumed_globals(program: Program) -> list[str]:
    """Return the function's globals that are taken to be modules."""
    names = (name for action, name in program.walk() if action is Action.GLOBAL)
    return [name for name in dict.fromkeys(names) if name in library.ASSUMED_GLOBALS]


def unknown_names(program: Program) -> list[str]:
    """Return why the function cannot be evaluated, if every way through it meets an unknown name.

    One that is only in a branch, such as that for another back end, does no harm unless the branch is taken.
    """
    instructions = program.instructions
    problems = {index: list(_problems_at(program, index)) for index in range(len(instructions))}
    seen = set()
    pending = [0]
    while pending:
        index = pending.pop()
        action, argument = instruction = instructions[index]
        if action is Action.RETURN:
            return []
        if index in seen or problems[index]:
            continue
        seen.add(index)
        successors = instruction.successors(index)
        if action is Action.NEXT:  # a loop is taken to run at least once
            successors = successors[:1]
        elif action is Action.JUMP and instructions[argument].action is Action.NEXT:
            successors += instructions[argument].successors(argument)
        pending += successors
    return list(dict.fromkeys(problem for at_index in problems.values() for problem in at_index))


def _problems_at(program: Program, index: int) -> Iterator[str]:
    action, argument = program.instructions[index]
    if isinstance(argument, Program):
        yield from unknown_names(argument)
    try:
        if action is Action.IMPORT:
            library.look_up(argument)
        elif action is Action.GLOBAL:
            _look_up_attributes(library.look_up_global(argument), program, index + 1)
    except TranslationError as error:
        yield str(error)


def _look_up_attributes(value: object, program: Program, start: int) -> None:
    """Follow the attributes that the instructions from `start` on take of a module, as in `tf.nn.relu`."""
    for index in range(start, len(program.instructions)):
        action, argument = program.instructions[index]
        if not isinstance(value, LibraryName) or action is not Action.ATTRIBUTE:
            return
        value = library.look_up(f"{value.path}.{argument}")
