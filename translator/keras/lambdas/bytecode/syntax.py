"""Builds and tidies the syntax trees in which a program is shown."""

import ast
from typing import Any

from translator.keras.lambdas.bytecode.instructions import Action, CallParts, Instruction, Marker, Program

_UNARY: dict[str, Any] = {"-": ast.USub, "+": ast.UAdd, "~": ast.Invert, "not": ast.Not}
_BINARY: dict[str, Any] = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "/2": ast.Div, "//": ast.FloorDiv, "%": ast.Mod,
    "**": ast.Pow, "@": ast.MatMult, "&": ast.BitAnd, "|": ast.BitOr, "^": ast.BitXor, "<<": ast.LShift,
    ">>": ast.RShift,
}  # fmt: skip
_COMPARISONS: dict[str, Any] = {
    "<": ast.Lt, "<=": ast.LtE, "==": ast.Eq, "!=": ast.NotEq, ">": ast.Gt, ">=": ast.GtE, "in": ast.In,
    "not in": ast.NotIn, "is": ast.Is, "is not": ast.IsNot,
}  # fmt: skip
_OPPOSITES: dict[type, Any] = {ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In}
_MAX_ITEMS = 32
_MAX_TEXT = 60


def append_statement(values: list[Any]) -> Any:
    """Return the statement with which a comprehension adds an item, or a key and its value."""
    return ast.Expr(ast.Call(ast.Name(".append"), values, []))


def tests_for_built_in(condition: Any) -> bool:
    """Whether it is the test with which Python 3.14 chooses its inlined copy of `tuple`, `all` or `any`."""
    match condition:
        case ast.Compare(left=ast.Name(id=left), ops=[ast.Is()], comparators=[ast.Name(id=right)]):
            return left == right
    return False


def size_of(node: Any) -> int:
    return sum(1 for _ in ast.walk(node)) if isinstance(node, ast.AST) else 1


def constant(value: Any, depth: int = 3) -> Any:
    if isinstance(value, tuple | frozenset) and depth and len(value) <= _MAX_ITEMS:
        items = value if isinstance(value, tuple) else sorted(value, key=repr)
        return ast.Tuple([constant(item, depth - 1) for item in items])
    if isinstance(value, slice) and depth:
        return _slice([constant(bound, 0) for bound in (value.start, value.stop, value.step)])
    if isinstance(value, int | float) and value < 0:
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    if isinstance(value, str):
        return ast.Constant(value if len(value) <= _MAX_TEXT else f"{value[:_MAX_TEXT]}...")
    return ast.Constant(value if isinstance(value, int | float | None) else ...)


def _slice(bounds: list[Any]) -> ast.Slice:
    return ast.Slice(*(None if isinstance(b, ast.Constant) and b.value is None else b for b in [*bounds, None][:3]))


def combine(instruction: Instruction, operands: list[Any]) -> Any:
    """Return the expression or the statement that an instruction makes of its operands."""
    action, argument = instruction
    match action:
        case Action.ATTRIBUTE:
            return ast.Attribute(operands[0], argument)
        case Action.SET_ATTRIBUTE:
            return ast.Assign([ast.Attribute(operands[1], argument)], operands[0])
        case Action.SET_ITEM:
            return ast.Assign([ast.Subscript(operands[1], operands[2])], operands[0])
        case Action.YIELD:
            return ast.Yield(operands[0])
        case Action.UNARY if argument in _UNARY:
            return ast.UnaryOp(_UNARY[argument](), operands[0])
        case Action.UNARY:  # the others are implied by where their result goes
            return ast.Tuple(operands[0].elts) if argument == "tuple" else operands[0]
        case Action.BINARY if argument == "[]":
            return ast.Subscript(operands[0], operands[1])
        case Action.BINARY if argument in _COMPARISONS:
            return ast.Compare(operands[0], [_COMPARISONS[argument]()], operands[1:])
        case Action.BINARY:
            return ast.BinOp(operands[0], _BINARY[argument.removesuffix("=")](), operands[1])
    return _build(argument[0], operands)


def _build(kind: str, parts: list[Any]) -> Any:
    match kind:
        case "slice":
            return _slice(parts)
        case "text":
            return ast.Constant("...")
        case "dict":
            return ast.Dict(parts[::2], parts[1::2])
        case "keyed dict":
            return ast.Dict(parts[-1].elts, parts[:-1])
        case "joined dict":
            return ast.Dict([None] * len(parts), parts)
    if kind.startswith("joined"):
        parts = [item for part in parts for item in _spread(part)]
    return ast.List(parts) if kind.endswith("list") else ast.Tuple(parts)


def _spread(sequence: Any) -> list[Any]:
    return sequence.elts if isinstance(sequence, ast.Tuple) else [ast.Starred(sequence)]


def grow(container: Any, action: Action, added: list[Any]) -> Any:
    """Return a list or dict display with more in it."""
    if isinstance(container, ast.List):
        items = _spread(added[0]) if action is Action.EXTEND else added
        return ast.List([*container.elts, *items])
    if not isinstance(container, ast.Dict):
        container = ast.Dict([None], [container])
    key = added[0] if action is Action.ADD_ENTRY else None
    if not container.keys and not key:  # `{**options}` is shown as `options`
        return added[0]
    return ast.Dict([*container.keys, key], [*container.values, added[-1]])


def call(parts: CallParts) -> ast.Call:
    positional = parts.positional
    names = parts.keyword_names
    values = parts.keyword_values
    if isinstance(names, ast.Tuple):
        names = names.elts
        values = positional[len(positional) - len(names) :]
        positional = positional[: len(positional) - len(names)]
    keywords = [ast.keyword(str(names[i].value), _or_ellipsis(value)) for i, value in enumerate(values)]
    if parts.star is not Marker.NULL:
        positional = [*positional, *_spread(_or_ellipsis(parts.star))]
    if parts.double_star is not Marker.NULL:
        keywords.append(ast.keyword(None, _or_ellipsis(parts.double_star)))
    return ast.Call(parts.callee, positional, keywords)


def _or_ellipsis(value: Any) -> Any:
    return value if isinstance(value, ast.expr) else ast.Constant(...)


def parameters(program: Program) -> ast.arguments:
    return ast.arguments(
        posonlyargs=[],
        args=[ast.arg(name) for name in program.positional],
        vararg=ast.arg(program.star) if program.star else None,
        kwonlyargs=[ast.arg(name) for name in program.keyword_only],
        kw_defaults=[None] * len(program.keyword_only),
        kwarg=ast.arg(program.double_star) if program.double_star else None,
        defaults=[],
    )


def definition(name: str, arguments: ast.arguments, body: list[Any]) -> ast.FunctionDef:
    return ast.FunctionDef(name, arguments, body, [], None)


def import_as(statement: ast.Import | ast.ImportFrom, variable: str) -> Any:
    name = statement.names[0].name
    names = [ast.alias(name, None if variable == name.partition(".")[0] else variable)]
    return ast.Import(names) if isinstance(statement, ast.Import) else ast.ImportFrom(statement.module, names, 0)


def negate(condition: Any) -> Any:
    if isinstance(condition, ast.UnaryOp) and isinstance(condition.op, ast.Not):
        return condition.operand
    if isinstance(condition, ast.Compare) and type(condition.ops[0]) in _OPPOSITES:
        return ast.Compare(condition.left, [_OPPOSITES[type(condition.ops[0])]()], condition.comparators)
    return ast.UnaryOp(ast.Not(), condition)


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true if condition else if_false`, or the `and` or `or` that compiles to it."""
    if if_false is condition:
        return ast.BoolOp(ast.And(), [if_false, if_true])
    if isinstance(condition, ast.UnaryOp) and if_false is condition.operand:
        return ast.BoolOp(ast.Or(), [if_false, if_true])
    return ast.IfExp(condition, if_true, if_false)


def tidy_if(statement: ast.If) -> None:
    """Put back the `and` and `or` that were compiled to nested tests, and avoid a negated test with an `else`."""
    is_negated = isinstance(statement.test, ast.UnaryOp) and isinstance(statement.test.op, ast.Not)
    if statement.orelse and (is_negated or not statement.body):
        statement.test = negate(statement.test)
        statement.body, statement.orelse = statement.orelse, statement.body
    match statement.body, statement.orelse:
        case [ast.If() as inner], orelse if _are_alike(inner.orelse, orelse):
            statement.test = ast.BoolOp(ast.And(), [statement.test, inner.test])
            statement.body = inner.body
        case [ast.If() as inner], orelse if _are_alike(inner.body, orelse):
            statement.test = ast.BoolOp(ast.And(), [statement.test, negate(inner.test)])
            statement.body = inner.orelse
        case body, [ast.If() as inner] if _are_alike(inner.body, body):
            statement.test = ast.BoolOp(ast.Or(), [statement.test, inner.test])
            statement.orelse = inner.orelse
    statement.body = statement.body or [ast.Pass()]


def _are_alike(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(ast.dump(a) == ast.dump(b) for a, b in zip(first, second, strict=True))


def drop_last_continue(body: list[Any]) -> None:
    """Remove the `continue` that ends each way through a loop."""
    if body and isinstance(body[-1], ast.Continue):
        body.pop()
    match body:
        case [*before, ast.If(body=[ast.Continue()], orelse=[]) as guard, last]:
            body[:] = [*before, ast.If(negate(guard.test), [last], [])]
        case [*_, ast.If() as statement]:
            drop_last_continue(statement.body)
            drop_last_continue(statement.orelse)
            tidy_if(statement)


def returned_value(body: list[Any]) -> Any:
    """Return the expression that statements amount to if all that they do is to return one, or else None."""
    match body:
        case [ast.Return(value=value), *_]:
            return value
        case [ast.If() as statement, *rest]:
            values = returned_value(statement.body), returned_value(statement.orelse or rest)
            return choose(statement.test, *values) if all(values) else None
    return None


def as_comprehension(loop: ast.For) -> ast.ListComp | ast.DictComp | ast.GeneratorExp | None:
    """Return the comprehension that a loop came from, if it did."""
    generators: list[ast.comprehension] = []
    body: list[Any] = [loop]
    while True:
        match body:
            case [ast.For() as inner]:
                generators.append(ast.comprehension(inner.target, inner.iter, [], 0))
                body = inner.body
            case [ast.If(orelse=[]) as guard]:
                generators[-1].ifs.append(guard.test)
                body = guard.body
            case [ast.Expr(value=ast.Call(func=ast.Name(id=".append"), args=[value]))]:
                return ast.ListComp(value, generators)
            case [ast.Expr(value=ast.Call(func=ast.Name(id=".append"), args=[key, value]))]:
                return ast.DictComp(key, value, generators)
            case [ast.Expr(value=ast.Yield(value=ast.expr() as value))]:
                return ast.GeneratorExp(value, generators)
            case _:
                return None
