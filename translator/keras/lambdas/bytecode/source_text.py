"""Decompiles a program to Python's syntax, for comments and messages. Nothing is computed from this text.

The syntax trees are only ever printed. Where the control flow is unusual, or decoding stopped, the text ends in `...`.
"""

import ast
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from translator.keras.lambdas.bytecode import syntax
from translator.keras.lambdas.bytecode.instructions import BRANCHES, Action, Marker, Program, pop_items

_MAX_STEPS = 2000
_MAX_LINES = 40
_MAX_CHARACTERS = 600
_STORES = (Action.STORE, Action.STORE_CELL)
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<genexpr>")


class _GiveUpError(Exception):
    pass


@dataclass(frozen=True)
class _Definition:
    """An inner function on the stack."""

    program: Program


@dataclass(frozen=True)
class _Saved:
    """What is kept for the end of a block: a scope's exit, or a variable that an inlined comprehension hides."""


def source_lines(program: Program) -> list[str]:
    """Return the function's text. Its lines may hold any character."""
    try:
        lines = ast.unparse(ast.fix_missing_locations(_Decompiler(program, itertools.count()).define())).split("\n")
    except (RecursionError, ValueError):
        lines = [f"def {program.name}(...): ..."]
    lines = [line[:_MAX_CHARACTERS] for line in lines if line]
    return lines if len(lines) <= _MAX_LINES else [*lines[:_MAX_LINES], "..."]


def one_line(lines: Sequence[str]) -> str:
    text = " ".join(line.strip() if line.endswith(":") else f"{line.strip()};" for line in lines).removesuffix(";")
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}..."


class _Decompiler:
    """Runs a program on a stack of syntax trees."""

    def __init__(self, program: Program, steps: "itertools.count[int]") -> None:
        self._program = program
        self._instructions = program.instructions
        self._steps = steps
        self._loops: list[int] = []
        self._copied: list[Any] = []

    def define(self) -> Any:
        """Return a lambda, or a def statement."""
        program = self._program
        body = self._decompile_body()
        parameters = syntax.parameters(program)
        if program.name == "<lambda>" and (value := syntax.returned_value(body)):
            return ast.Lambda(parameters, value)
        return syntax.definition(program.name, parameters, body)

    def _decompile_body(self) -> list[Any]:
        body: list[Any] = []
        stack: list[Any] = []
        try:
            self._run(0, None, stack, body)
        except (_GiveUpError, AttributeError, LookupError, TypeError, ValueError):
            body += [ast.Expr(value) for value in stack[-3:] if isinstance(value, ast.expr)]
            body.append(ast.Expr(ast.Constant(...)))
        return body

    def _spend(self, steps: int = 1) -> None:
        for _ in range(steps):
            if next(self._steps) > _MAX_STEPS:
                raise _GiveUpError

    def _run(self, index: int, stop: int | None, stack: list[Any], body: list[Any]) -> bool:
        """Add the statements from `index` on to `body`. Return whether control gets to `stop`."""
        while index != stop:
            self._spend()
            action, argument = self._instructions[index]
            if action is Action.RETURN:
                body.append(ast.Return(self._expression(stack.pop())))
                return False
            if action is Action.RAISE:
                body.append(ast.Raise(self._expression(stack[-1]) if stack else None))
                return False
            if action is Action.JUMP and argument <= index:
                if argument not in self._loops[-1:]:
                    raise _GiveUpError
                body.append(ast.Continue())
                return False
            if action is Action.JUMP:
                index = argument
            elif action is Action.NEXT:
                self._run_loop(index, stack, body)
                index = argument
            elif action in BRANCHES:
                join = self._run_branches(index, stop, stack, body)
                if join is None:
                    return False
                index = join
            elif action in (*_STORES, Action.UNPACK):
                index = self._run_assignment(index, stack, body)
            else:
                self._apply(index, stack, body)
                index += 1
        return True

    def _find_join(self, index: int, stop: int | None) -> int | None:
        """Return where the ways that part at `index` meet again, or where the last goes on after the others ended."""
        frontier = {index}
        while len(frontier) > 1 or index in frontier:
            self._spend()
            first = min(frontier)
            frontier.remove(first)
            successors = self._instructions[first].successors(first) if first < len(self._instructions) else []
            frontier |= {successor for successor in successors if successor > first}
        join = min(frontier, default=stop)
        return join if join is None or stop is None else min(join, stop)

    def _run_branches(self, index: int, stop: int | None, stack: list[Any], body: list[Any]) -> int | None:
        action, target = self._instructions[index]
        condition = self._expression(stack.pop())
        if target <= index and target not in self._loops[-1:]:
            raise _GiveUpError
        if syntax.tests_for_built_in(condition):
            return int(target)
        statement = ast.If(condition if action is Action.JUMP_IF_FALSE else syntax.negate(condition), [], [])
        body.append(statement)
        join = self._find_join(index, stop)
        taken = list(stack)
        goes_on = self._run(index + 1, join, stack, statement.body)
        if target in self._loops[-1:]:
            statement.orelse.append(ast.Continue())
        elif self._run(target, join, taken, statement.orelse):
            if not goes_on:
                stack[:] = taken
            elif not statement.body and not statement.orelse:
                body.pop()
                stack[:] = [
                    a if a is b else syntax.choose(statement.test, self._expression(a), self._expression(b))
                    for a, b in zip(stack, taken, strict=True)
                ]
                self._spend(syntax.size_of(statement.test))
            elif any(a is not b for a, b in zip(stack, taken, strict=True)):
                raise _GiveUpError
            goes_on = True
        syntax.tidy_if(statement)
        return join if goes_on else None

    def _run_loop(self, index: int, stack: list[Any], body: list[Any]) -> None:
        target, start = self._read_target(index + 1)
        loop = ast.For(target, self._expression(stack[-1]), [], [])
        body.append(loop)
        self._loops.append(index)
        if self._run(start, self._instructions[index].argument, list(stack), loop.body):
            loop.body.append(ast.Break())
        self._loops.pop()
        stack.pop()
        syntax.drop_last_continue(loop.body)
        comprehension = syntax.as_comprehension(loop)
        if isinstance(comprehension, ast.GeneratorExp) and not self._loops:
            body[-1] = ast.Return(comprehension)
        elif comprehension and stack and isinstance(stack[-1], ast.List | ast.Dict):
            body.pop()
            stack[-1] = comprehension

    def _read_target(self, index: int) -> tuple[Any, int]:
        """Return what the instructions from `index` on assign one value to, and the index after them."""
        self._spend()
        action, argument = self._instructions[index]
        if action in _STORES:
            return ast.Name(argument), index + 1
        if action is not Action.UNPACK:
            raise _GiveUpError
        count, starred = argument
        targets = []
        index += 1
        for position in range(count):
            target, index = self._read_target(index)
            targets.append(ast.Starred(target) if position == starred else target)
        return ast.Tuple(targets), index

    def _run_assignment(self, index: int, stack: list[Any], body: list[Any]) -> int:
        """Read stores that follow each other as one statement, since `a, b = b, a` differs from two."""
        pairs = []
        while index < len(self._instructions) and self._instructions[index].action in (*_STORES, Action.UNPACK):
            target, index = self._read_target(index)
            value = stack.pop()
            if value is Marker.UNBOUND and stack and getattr(stack[-1], "id", None) == target.id:
                stack[-1] = _Saved()
            elif isinstance(value, _Definition) and value.program.name != "<lambda>":
                body.append(_Decompiler(value.program, self._steps).define())
            elif isinstance(value, ast.Import | ast.ImportFrom):
                body.append(syntax.import_as(value, target.id))
            elif not isinstance(value, Marker | _Saved):
                pairs.append((target, self._expression(value)))
        if len(pairs) == 1:
            target, value = pairs[0]
            body.append(ast.Assign([target], value))
        elif pairs:
            targets, values = zip(*pairs, strict=True)
            body.append(ast.Assign([ast.Tuple(list(targets))], ast.Tuple(list(values))))
        return index

    def _expression(self, value: Any) -> Any:
        if isinstance(value, _Definition):
            value = _Decompiler(value.program, self._steps).define()
        return value if isinstance(value, ast.expr) else ast.Constant(...)

    def _apply(self, index: int, stack: list[Any], body: list[Any]) -> None:
        """Apply an instruction that neither jumps nor stores a variable."""
        action, argument = instruction = self._instructions[index]
        match action:
            case Action.CONSTANT if isinstance(argument, Program):
                stack.append(_Definition(argument))
            case Action.CONSTANT:
                stack.append(argument if isinstance(argument, Marker) else syntax.constant(argument))
            case Action.GLOBAL | Action.LOAD | Action.LOAD_CELL:
                stack.append(ast.Name(argument))
            case Action.COPY:
                self._spend(syntax.size_of(stack[-argument]))  # its text is printed twice
                stack.append(stack[-argument])
                self._copied.append(stack[-1])
            case Action.SWAP:
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case Action.POP:
                value = stack.pop()
                if isinstance(value, ast.Call | ast.Yield) and value not in self._copied:
                    body.append(ast.Expr(value))
            case Action.SET_FUNCTION:
                del stack[-2]
            case Action.CALL:
                stack.append(self._call(argument.split(pop_items(stack, argument.size))))
            case Action.IMPORT:
                _, names = pop_items(stack, 2)
                is_from = isinstance(names, ast.Tuple)
                stack.append(ast.ImportFrom(argument, [], 0) if is_from else ast.Import([ast.alias(argument)]))
            case Action.ATTRIBUTE if isinstance(stack[-1], ast.ImportFrom):
                stack[-1] = ast.ImportFrom(stack[-1].module, [ast.alias(argument)], 0)
            case Action.ATTRIBUTE if isinstance(stack[-1], ast.Import):
                pass  # `import a.b as c` walks down from a
            case Action.UNARY if argument == "with":
                stack[-1] = _Saved()  # a scope changes no value, so it is left out
            case Action.APPEND | Action.ADD_ENTRY if self._loops and argument > 1:
                added = pop_items(stack, 2 if action is Action.ADD_ENTRY else 1)
                body.append(syntax.append_statement(list(map(self._expression, added))))
            case Action.APPEND | Action.EXTEND | Action.ADD_ENTRY:
                added = list(map(self._expression, pop_items(stack, 2 if action is Action.ADD_ENTRY else 1)))
                stack[-argument] = syntax.grow(stack[-argument], action, added)
            case Action.MAKE_CELL | Action.FUNCTION:
                pass
            case _:
                needed, left = instruction.stack_effect()
                node = syntax.combine(instruction, list(map(self._expression, pop_items(stack, needed))))
                (stack if left else body).append(node)

    def _call(self, parts: Any) -> Any:
        callee = parts.callee
        if isinstance(callee, _Saved):
            return ast.Constant(None)
        if isinstance(callee, _Definition) and callee.program.name in _COMPREHENSIONS:
            value = syntax.returned_value(_Decompiler(callee.program, self._steps)._decompile_body())
            if not isinstance(value, ast.ListComp | ast.DictComp | ast.GeneratorExp):
                return ast.Constant(...)
            value.generators[0].iter = self._expression(parts.positional[0])
            return value
        positional = list(map(self._expression, parts.positional))
        return syntax.call(parts._replace(callee=self._expression(callee), positional=positional))
