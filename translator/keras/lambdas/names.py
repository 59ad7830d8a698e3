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
    return list(dict.fromkeys(problem for found in problems.values() for problem in found))


def _problems_at(program: Program, index: int) -> Iterator[str]:
    instructions = program.instructions
    action, argument = instructions[index]
    if isinstance(argument, Program):
        yield from unknown_names(argument)
    elif action in (Action.GLOBAL, Action.IMPORT):
        try:
            value = library.look_up_global(argument) if action is Action.GLOBAL else library.look_up(argument)
            for following in range(index + 1, len(instructions) if action is Action.GLOBAL else 0):
                if not isinstance(value, LibraryName) or instructions[following].action is not Action.ATTRIBUTE:
                    break
                value = library.look_up(f"{value.path}.{instructions[following].argument}")
        except TranslationError as error:
            yield str(error)
