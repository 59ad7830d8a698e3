"""Runs a program's instructions on symbolic values."""

from collections.abc import Iterator
from typing import Any

from translator.common import limits
from translator.common.errors import TranslationError
from translator.keras.lambdas.bytecode.instructions import (
    BRANCHES,
    Action,
    CallParts,
    Instruction,
    Marker,
    Program,
    pop_items,
)
from translator.keras.lambdas.evaluation import attributes, library, operators, sequences
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.values import (
    BoundMethod,
    ClosureCell,
    LibraryName,
    Opaque,
    Unavailable,
    UserFunction,
    describe,
)

PYTHON_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What our functions raise for values that they were not written for."""
_STEPS_PER_CALL = 10


def call_value(evaluator: Evaluator, callee: Any, positional: list[Any], keywords: dict[str, Any]) -> Any:
    evaluator.spend(_STEPS_PER_CALL)
    if isinstance(callee, UserFunction):
        return _call_function(evaluator, callee, positional, keywords)
    try:
        if isinstance(callee, BoundMethod):
            return callee.function(*positional, **keywords)
        if isinstance(callee, LibraryName) and callee.path in library.FUNCTIONS:
            return library.FUNCTIONS[callee.path](evaluator, *positional, **keywords)
    except PYTHON_ERRORS as error:
        raise TranslationError(
            f"calls {describe(callee)} with arguments that are not implemented ({error!s:.200})"
        ) from None
    if isinstance(callee, str):  # Keras saves a function in a closure as its name
        raise TranslationError(f"calls {describe(callee)}, whose code is not in the file")
    raise TranslationError(f"calls {describe(callee)}, which is not implemented")


def _call_function(evaluator: Evaluator, function: UserFunction, positional: list[Any], keywords: Any) -> Any:
    if evaluator.depth >= limits.FUNCTION_DEPTH:
        raise TranslationError(f"calls functions more than {limits.FUNCTION_DEPTH} deep, which is the limit")
    evaluator.depth += 1
    variables = _bind_arguments(function, positional, keywords)
    evaluator.spend(len(variables))
    result = _CallFrame(evaluator, function.program, variables).run()
    evaluator.depth -= 1
    return result


def _bind_arguments(function: UserFunction, positional: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    program = function.program
    named = dict.fromkeys((*program.positional, *program.keyword_only))
    given = dict(zip(program.positional, positional, strict=False))
    extra_positional = tuple(positional[len(program.positional) :])
    extra_keywords = {name: value for name, value in keywords.items() if name not in named}
    has_extras = (extra_positional and not program.star) or (extra_keywords and not program.double_star)
    if has_extras or given.keys() & keywords:
        raise TranslationError(f"gives {program.name:.80} arguments that it does not take")
    variables = dict(zip(reversed(program.positional), reversed(function.defaults), strict=False))
    variables |= function.keyword_defaults | given | {name: keywords[name] for name in keywords if name in named}
    if missing := [name for name in named if name not in variables]:
        raise TranslationError(f"needs {missing[0]!r:.80}, whose default is not in the file. Pass it in `arguments`")
    if len(function.cells) != len(program.frees):
        raise TranslationError(f"needs {list(program.frees)!r:.80} from its closure, which is not in the file")
    if program.star:
        variables[program.star] = extra_positional
    if program.double_star:
        variables[program.double_star] = extra_keywords
    return variables | dict(zip(program.frees, function.cells, strict=True))


class _CallFrame:
    """One call of one function."""

    def __init__(self, evaluator: Evaluator, program: Program, variables: dict[str, Any]) -> None:
        self._evaluator = evaluator
        self._program = program
        self._variables = variables
        self._stack: list[Any] = []
        self._yielded: list[Any] = []

    def run(self) -> Any:
        """Return the function's result. A generator runs to its end at once."""
        stack = self._stack
        index = 0
        while True:
            self._evaluator.spend()
            action, argument = instruction = self._program.instructions[index]
            index += 1
            if action is Action.RETURN:
                return iter(self._yielded) if self._program.is_generator else stack.pop()
            if action is Action.JUMP:
                index = argument
            elif action in BRANCHES:
                if sequences.is_true(stack.pop()) == (action is Action.JUMP_IF_TRUE):
                    index = argument
            elif action is Action.NEXT:
                if not self._push_next_item():
                    index = argument
            else:
                self._apply(instruction)

    def _push_next_item(self) -> bool:
        """Push the next item of the iterator on top, or else drop that. Return whether it had one."""
        iterator = self._stack[-1]
        if not isinstance(iterator, Iterator):
            raise TypeError("a loop has no iterator")
        for item in iterator:
            self._stack.append(item)
            return True
        self._stack.pop()
        return False

    def _apply(self, instruction: Instruction) -> None:
        action, argument = instruction
        evaluator = self._evaluator
        stack = self._stack
        match action:
            case Action.CONSTANT:
                stack.append(argument)
            case Action.GLOBAL:
                stack.append(library.look_up_global(argument))
            case Action.LOAD:
                stack.append(_require_available(argument, self._variables.get(argument, Marker.UNBOUND)))
            case Action.LOAD_CELL:
                stack.append(_require_available(argument, self._variables[argument].contents))
            case Action.STORE:
                self._variables[argument] = stack.pop()
            case Action.STORE_CELL:
                self._cell(argument).contents = stack.pop()
            case Action.MAKE_CELL:
                self._variables[argument] = ClosureCell(self._variables.get(argument, Marker.UNBOUND))
            case Action.POP:
                stack.pop()
            case Action.COPY:
                stack.append(stack[-argument])
            case Action.SWAP:
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case Action.APPEND:
                item = stack.pop()
                list.append(stack[-argument], item)
            case Action.EXTEND:
                more = stack.pop()
                attributes.extend(evaluator, stack[-argument], more)
            case Action.ADD_ENTRY:
                key, value = pop_items(stack, 2)
                sequences.set_item(evaluator, stack[-argument], key, value)
            case Action.SET_ITEM:
                value, container, key = pop_items(stack, 3)
                sequences.set_item(evaluator, container, key, value)
            case Action.SET_ATTRIBUTE:
                attributes.set_attribute(pop_items(stack, 2)[1], argument)
            case Action.UNPACK:
                stack += reversed(_unpack(sequences.items_of(evaluator, stack.pop()), *argument))
            case Action.RAISE:
                raise TranslationError("raises an error on these inputs. Check any --input-shape")
            case _:
                stack.append(self._compute(instruction, pop_items(stack, instruction.stack_effect()[0])))

    def _cell(self, name: str) -> ClosureCell:
        cell = self._variables[name]
        if not isinstance(cell, ClosureCell):
            raise TypeError(f"{name} is no cell")
        return cell

    def _compute(self, instruction: Instruction, operands: list[Any]) -> Any:
        """Return the result of an instruction that has exactly one."""
        action, argument = instruction
        evaluator = self._evaluator
        match action:
            case Action.ATTRIBUTE:
                return attributes.get_attribute(evaluator, operands[0], argument)
            case Action.IMPORT:
                return library.look_up_import(argument, *operands)
            case Action.UNARY:
                return operators.unary(evaluator, argument, *operands)
            case Action.BINARY:
                return operators.binary(evaluator, argument, *operands)
            case Action.BUILD:
                return _build(evaluator, argument[0], operands)
            case Action.CALL:
                return _call(evaluator, argument.split(operands))
            case Action.FUNCTION if isinstance(operands[0], Program):
                return UserFunction(operands[0])
            case Action.SET_FUNCTION if isinstance(operands[1], UserFunction):
                return _set_part(evaluator, operands[1], argument, operands[0])
            case Action.YIELD:
                self._yielded += operands
                return None
        raise TypeError("a function is made of something else than code")


def _require_available(name: str, value: Any) -> Any:
    if isinstance(value, Unavailable):
        raise TranslationError(f"uses {name!r:.80}, which is {value.description} and is not in the file")
    return value


def _unpack(items: list[Any], count: int, starred: int | None) -> list[Any]:
    if starred is not None and len(items) >= count - 1:
        end = len(items) - (count - 1 - starred)
        items[starred:end] = [items[starred:end]]
    if len(items) != count:
        raise TranslationError(f"unpacks {len(items)} values into {count}. Check its inputs")
    return items


def _build(evaluator: Evaluator, kind: str, parts: list[Any]) -> Any:
    match kind:
        case "text":
            return Opaque.TEXT
        case "slice":
            return slice(*parts)
        case "dict":
            return dict(zip(map(sequences.dict_key, parts[::2]), parts[1::2], strict=True))
        case "keyed dict":
            return dict(zip(map(sequences.dict_key, parts[-1]), parts[:-1], strict=True))
    if kind.startswith("joined"):
        joined: Any = {} if kind == "joined dict" else []
        for part in parts:
            attributes.extend(evaluator, joined, part)
        parts = joined
    return tuple(parts) if kind.endswith("tuple") else parts


def _call(evaluator: Evaluator, parts: CallParts) -> Any:
    positional = parts.positional
    names = [] if parts.keyword_names is Marker.NULL else sequences.items_of(evaluator, parts.keyword_names)
    values = parts.keyword_values or pop_items(positional, len(names))
    keywords = dict(zip(map(sequences.dict_key, names), values, strict=True))
    if parts.star is not Marker.NULL:
        positional += sequences.items_of(evaluator, parts.star)
    if parts.double_star is not Marker.NULL:
        attributes.extend(evaluator, keywords, parts.double_star)
    return call_value(evaluator, parts.callee, positional, keywords)


def _set_part(evaluator: Evaluator, function: UserFunction, part: str, value: Any) -> UserFunction:
    match part:
        case "one default":
            function.defaults = (value, *function.defaults)
        case "defaults":
            function.defaults = tuple(sequences.items_of(evaluator, value))
        case "keyword defaults":
            attributes.extend(evaluator, function.keyword_defaults, value)
        case "closure":
            function.cells = tuple(sequences.items_of(evaluator, value))
    return function
