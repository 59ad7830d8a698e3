"""What each opcode means, as instructions of our stack machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from translator.keras.lambdas.bytecode.instructions import Action, CallForm, Instruction, Marker
from translator.keras.lambdas.bytecode.marshalled import BytecodeError, CodeObject
from translator.keras.lambdas.bytecode.opcodes import Version


class UnreadSyntaxError(BytecodeError):
    """The function may well be sound, but uses a part of Python that is not read."""


_NONE = Instruction(Action.CONSTANT, None)
_NULL = Instruction(Action.CONSTANT, Marker.NULL)
_POP = Instruction(Action.POP)
_SWAP = Instruction(Action.SWAP, 2)
_INDEX = Instruction(Action.BINARY, "[]")
_SLICE = [Instruction(Action.BUILD, ("slice", 2)), _INDEX]
_ENTER = Instruction(Action.UNARY, "with")

_OPERATORS = {
    "ADD": "+", "AND": "&", "FLOOR_DIVIDE": "//", "LSHIFT": "<<", "MATRIX_MULTIPLY": "@", "MULTIPLY": "*",
    "MODULO": "%", "OR": "|", "POWER": "**", "RSHIFT": ">>", "SUBTRACT": "-", "TRUE_DIVIDE": "/", "XOR": "^",
}  # fmt: skip
_BINARY_OPS = [*_OPERATORS.values(), *(f"{symbol}=" for symbol in _OPERATORS.values()), "[]"]
_COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]
_COMMON_CONSTANTS = ["AssertionError", "NotImplementedError", "tuple", "all", "any"]
_INTRINSICS = {3: [], 5: [Instruction(Action.UNARY, "+")], 6: [Instruction(Action.UNARY, "tuple")]}
_FUNCTION_PARTS = {16: "annotations", 8: "closure", 4: "annotations", 2: "keyword defaults", 1: "defaults"}
_UNREAD = {
    "BREAK_LOOP": "a break statement",
    "SETUP_EXCEPT": "a try statement",
    "SETUP_FINALLY": "a try statement",
    "STORE_GLOBAL": "an assignment to a global",
}
_NO_EFFECT = (
    "CONVERT_VALUE", "COPY_FREE_VARS", "GEN_START", "NOP", "NOT_TAKEN", "POP_BLOCK", "PRECALL", "PRINT_NEWLINE",
    "RESUME", "SETUP_LOOP", "WITH_CLEANUP_FINISH",
)  # fmt: skip
# A `with` statement pushes its exit function and a None, and these drop them.
_POPS = ("POP_TOP", "POP_ITER", "PRINT_ITEM", "END_FINALLY", "POP_FINALLY", "WITH_CLEANUP", "WITH_CLEANUP_START")
# All but the first belong to handlers of exceptions, which are never reached.
_RAISES = ("RAISE_VARARGS", "POP_EXCEPT", "PUSH_EXC_INFO", "RERAISE", "WITH_EXCEPT_START")


def _rotate(count: int) -> list[Instruction]:
    """Move the top value down to this depth."""
    return [Instruction(Action.SWAP, depth) for depth in range(min(count, 255), 1, -1)]


_FIXED: dict[str, list[Instruction]] = {
    **{name: [] for name in _NO_EFFECT},
    **{name: [_POP] for name in _POPS},
    **{name: [Instruction(Action.RAISE)] for name in _RAISES},
    **{f"BINARY_{name}": [Instruction(Action.BINARY, symbol)] for name, symbol in _OPERATORS.items()},
    **{f"INPLACE_{name}": [Instruction(Action.BINARY, f"{symbol}=")] for name, symbol in _OPERATORS.items()},
    # With `from __future__ import division`, Python 2 compiles to TRUE_DIVIDE instead.
    "BINARY_DIVIDE": [Instruction(Action.BINARY, "/2")],
    "INPLACE_DIVIDE": [Instruction(Action.BINARY, "/2=")],
    "BEFORE_WITH": [_ENTER, _NONE],
    "BEGIN_FINALLY": [_NONE],
    "BINARY_SLICE": _SLICE,
    "BINARY_SUBSCR": [_INDEX],
    "DUP_TOP": [Instruction(Action.COPY, 1)],
    "DUP_TOP_TWO": [Instruction(Action.COPY, 2)] * 2,
    "FORMAT_SIMPLE": [Instruction(Action.BUILD, ("text", 1))],
    "FORMAT_WITH_SPEC": [Instruction(Action.BUILD, ("text", 2))],
    "GET_ITER": [Instruction(Action.UNARY, "iter")],
    "LIST_TO_TUPLE": [Instruction(Action.UNARY, "tuple")],
    "LOAD_ASSERTION_ERROR": [Instruction(Action.GLOBAL, "AssertionError")],
    "LOAD_SPECIAL": [_ENTER, _NULL],
    "PUSH_NULL": [_NULL],
    "RETURN_GENERATOR": [_NONE],
    "RETURN_VALUE": [Instruction(Action.RETURN)],
    "ROT_FOUR": _rotate(4),
    "ROT_THREE": _rotate(3),
    "ROT_TWO": [_SWAP],
    "SETUP_WITH": [_ENTER, _NONE],
    "SLICE+0": [_NONE, _NONE, *_SLICE],
    "SLICE+1": [_NONE, *_SLICE],
    "SLICE+2": [_NONE, _SWAP, *_SLICE],
    "SLICE+3": _SLICE,
    "STORE_MAP": [_SWAP, Instruction(Action.ADD_ENTRY, 1)],
    "STORE_SUBSCR": [Instruction(Action.SET_ITEM)],
    "TO_BOOL": [Instruction(Action.UNARY, "bool")],
    "UNARY_INVERT": [Instruction(Action.UNARY, "~")],
    "UNARY_NEGATIVE": [Instruction(Action.UNARY, "-")],
    "UNARY_NOT": [Instruction(Action.UNARY, "not")],
    "UNARY_POSITIVE": [Instruction(Action.UNARY, "+")],
    "YIELD_VALUE": [Instruction(Action.YIELD)],
}
_BY_DEPTH = {
    "COPY": Action.COPY,
    "DICT_MERGE": Action.EXTEND,
    "DICT_UPDATE": Action.EXTEND,
    "LIST_APPEND": Action.APPEND,
    "LIST_EXTEND": Action.EXTEND,
    "MAP_ADD": Action.ADD_ENTRY,
    "SWAP": Action.SWAP,
}
_BUILDS = {
    "BUILD_LIST": "list",
    "BUILD_LIST_UNPACK": "joined list",
    "BUILD_MAP_UNPACK": "joined dict",
    "BUILD_SLICE": "slice",
    "BUILD_STRING": "text",
    "BUILD_TUPLE": "tuple",
    "BUILD_TUPLE_UNPACK": "joined tuple",
    "BUILD_TUPLE_UNPACK_WITH_CALL": "joined tuple",
}
_LOADS = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK")
_FUSED = {
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": (Action.LOAD, Action.LOAD),
    "LOAD_FAST_LOAD_FAST": (Action.LOAD, Action.LOAD),
    "STORE_FAST_LOAD_FAST": (Action.STORE, Action.LOAD),
    "STORE_FAST_STORE_FAST": (Action.STORE, Action.STORE),
}
_ON_CELLS = {
    "LOAD_CLOSURE": Action.LOAD,
    "LOAD_DEREF": Action.LOAD_CELL,
    "MAKE_CELL": Action.MAKE_CELL,
    "STORE_DEREF": Action.STORE_CELL,
}


def _pick(table: Sequence[Any], index: int) -> Any:
    if index >= len(table):
        raise BytecodeError("an instruction's argument is out of range")
    return table[index]


def _read_comparison(argument: int, version: Version) -> str:
    """Return the operator of a COMPARE_OP. From Python 3.12 on, the low bits of its argument are flags."""
    if version < (3, 9):  # which gave `in` and `is` opcodes of their own
        return _pick([*_COMPARISONS, "in", "not in", "is", "is not"], argument)
    if version < (3, 12):
        return _pick(_COMPARISONS, argument)
    return _pick(_COMPARISONS, argument >> (4 if version == (3, 12) else 5))


@dataclass
class OpcodeMeanings:
    """Expands the opcodes of one code object, in their order. The targets of jumps are still offsets in bytes."""

    code: CodeObject
    constants: Sequence[Any]
    version: Version
    _has_keyword_names: bool = False

    def expand(self, name: str, argument: int, next_offset: int) -> list[Instruction]:
        if name in _UNREAD:
            raise UnreadSyntaxError(_UNREAD[name])
        if name in _FIXED:
            return _FIXED[name]
        if "JUMP" in name or name == "FOR_ITER":
            return self._expand_jump(name, argument, next_offset)
        for expand in (self._expand_access, self._expand_operation, self._expand_call):
            instructions = expand(name, argument)
            if instructions is not None:
                return instructions
        raise BytecodeError(f"{name} has the argument {argument}")

    def _expand_jump(self, name: str, argument: int, next_offset: int) -> list[Instruction]:
        target = 2 * argument if self.version >= (3, 10) else argument
        if "BACKWARD" in name:
            target = next_offset - target
        elif self.version >= (3, 11) or name in ("JUMP_FORWARD", "FOR_ITER"):
            target += next_offset
        if "_IF_" not in name:
            return [Instruction(Action.NEXT if name == "FOR_ITER" else Action.JUMP, target)]
        branch = Instruction(Action.JUMP_IF_FALSE if "FALSE" in name else Action.JUMP_IF_TRUE, target)
        if name.endswith("NONE"):
            return [_NONE, Instruction(Action.BINARY, "is not" if "NOT" in name else "is"), branch]
        return [Instruction(Action.COPY, 1), branch, _POP] if name.endswith("OR_POP") else [branch]

    def _expand_access(self, name: str, argument: int) -> list[Instruction] | None:
        """Expand what reads or writes a constant, a variable or an attribute."""
        code = self.code
        if name in _FUSED:
            variables = (_pick(code.variables, index) for index in divmod(argument, 16))
            return list(map(Instruction, _FUSED[name], variables))
        if name in _ON_CELLS:
            cells = code.variables if self.version >= (3, 11) else code.cells + code.frees
            return [Instruction(_ON_CELLS[name], _pick(cells, argument))]
        if name in (*_LOADS, "STORE_FAST"):
            return [Instruction(Action.LOAD if name in _LOADS else Action.STORE, _pick(code.variables, argument))]
        match name:
            case "LOAD_FAST_AND_CLEAR" | "DELETE_FAST":
                variable = _pick(code.variables, argument)
                clear = [Instruction(Action.CONSTANT, Marker.UNBOUND), Instruction(Action.STORE, variable)]
                return clear if name == "DELETE_FAST" else [Instruction(Action.LOAD, variable), *clear]
            case "LOAD_CONST" | "KW_NAMES":
                self._has_keyword_names |= name == "KW_NAMES"
                return [Instruction(Action.CONSTANT, _pick(self.constants, argument))]
            case "RETURN_CONST":
                return [Instruction(Action.CONSTANT, _pick(self.constants, argument)), Instruction(Action.RETURN)]
            case "LOAD_SMALL_INT":
                return [Instruction(Action.CONSTANT, argument)]
            case "LOAD_COMMON_CONSTANT":
                return [Instruction(Action.GLOBAL, _pick(_COMMON_CONSTANTS, argument))]
            case "LOAD_GLOBAL" if self.version >= (3, 11):
                load = Instruction(Action.GLOBAL, _pick(code.names, argument >> 1))
                if not argument & 1:
                    return [load]
                return [load, _NULL] if self.version >= (3, 13) else [_NULL, load]
            case "LOAD_GLOBAL":
                return [Instruction(Action.GLOBAL, _pick(code.names, argument))]
            case "LOAD_ATTR" if self.version >= (3, 12):
                load = Instruction(Action.ATTRIBUTE, _pick(code.names, argument >> 1))
                return [load, _NULL] if argument & 1 else [load]
            case "LOAD_METHOD" if self.version == (3, 11):
                return [Instruction(Action.ATTRIBUTE, _pick(code.names, argument)), _NULL]
            case "LOAD_ATTR" | "LOAD_METHOD":
                return [Instruction(Action.ATTRIBUTE, _pick(code.names, argument))]
            case "STORE_ATTR":
                return [Instruction(Action.SET_ATTRIBUTE, _pick(code.names, argument))]
            case "IMPORT_NAME":
                return [Instruction(Action.IMPORT, _pick(code.names, argument))]
            case "IMPORT_FROM":
                return [Instruction(Action.COPY, 1), Instruction(Action.ATTRIBUTE, _pick(code.names, argument))]
        return None

    def _expand_operation(self, name: str, argument: int) -> list[Instruction] | None:
        """Expand an operator, or what builds or rearranges values."""
        version = self.version
        if name in _BUILDS:
            return [Instruction(Action.BUILD, (_BUILDS[name], argument))]
        if name in _BY_DEPTH and argument:
            has_key_on_top = name == "MAP_ADD" and version < (3, 8)
            instruction = Instruction(_BY_DEPTH[name], argument)
            return [_SWAP, instruction] if has_key_on_top else [instruction]
        match name:
            case "BINARY_OP":
                return [Instruction(Action.BINARY, _pick(_BINARY_OPS, argument))]
            case "COMPARE_OP":
                return [Instruction(Action.BINARY, _read_comparison(argument, version))]
            case "CONTAINS_OP":
                return [Instruction(Action.BINARY, _pick(("in", "not in"), argument))]
            case "IS_OP":
                return [Instruction(Action.BINARY, _pick(("is", "is not"), argument))]
            case "CALL_INTRINSIC_1":
                return _INTRINSICS.get(argument)
            case "BUILD_MAP":
                return [Instruction(Action.BUILD, ("dict", 2 * argument if version >= (3, 5) else 0))]
            case "BUILD_CONST_KEY_MAP":
                return [Instruction(Action.BUILD, ("keyed dict", argument + 1))]
            case "BUILD_MAP_UNPACK_WITH_CALL":
                return [Instruction(Action.BUILD, ("joined dict", argument & 0xFF))]
            case "FORMAT_VALUE":
                return [Instruction(Action.BUILD, ("text", 2 if argument & 4 else 1))]
            case "UNPACK_SEQUENCE" if argument < 256:
                return [Instruction(Action.UNPACK, (argument, None))]
            case "UNPACK_EX" if argument < 256**2:
                after, before = divmod(argument, 256)
                return [Instruction(Action.UNPACK, (before + 1 + after, before))]
            case "DUP_TOPX" if argument in (2, 3):
                return [Instruction(Action.COPY, argument)] * argument
            case "ROT_N":
                return _rotate(argument)
            case "END_FOR":  # NEXT has dropped the iterator, which Python 3.13 does with one more instruction
                return [_NONE] if version >= (3, 13) else []
        return None

    def _expand_call(self, name: str, argument: int) -> list[Instruction] | None:
        """Expand what makes or calls a function."""
        version = self.version
        if name in ("MAKE_FUNCTION", "MAKE_CLOSURE"):
            return self._expand_definition(name, argument)
        if name == "SET_FUNCTION_ATTRIBUTE" and argument in _FUNCTION_PARTS:
            return [Instruction(Action.SET_FUNCTION, _FUNCTION_PARTS[argument])]
        if not name.startswith("CALL") or name == "CALL_INTRINSIC_1":
            return None
        if version < (3, 6):
            pairs, count = divmod(argument, 256)
            has_star = "VAR" in name
            is_below = has_star and pairs > 0 and version == (3, 5)
            form = CallForm(count, pairs, has_star=has_star, is_star_below_pairs=is_below, has_double_star="KW" in name)
        elif name == "CALL_FUNCTION_EX":
            has_double_star = version >= (3, 14) or bool(argument & 1)
            form = CallForm(has_star=True, has_double_star=has_double_star, has_self=version >= (3, 11))
        else:
            form = CallForm(argument, has_names="KW" in name or self._has_keyword_names, has_self=version >= (3, 11))
            self._has_keyword_names = False
        return [Instruction(Action.CALL, form)]

    def _expand_definition(self, name: str, argument: int) -> list[Instruction]:
        if self.version >= (3, 13):
            parts = []
        elif self.version >= (3, 6):
            parts = [part for bit, part in _FUNCTION_PARTS.items() if argument & bit]
        elif argument < 256:
            closure = ["closure"] if name == "MAKE_CLOSURE" else []
            parts = closure + ["one default"] * argument
        else:
            raise UnreadSyntaxError("an inner function with annotations or keyword-only defaults")
        has_name_on_top = (3, 0) <= self.version < (3, 11)
        settings = [Instruction(Action.SET_FUNCTION, part) for part in parts]
        definition = [Instruction(Action.FUNCTION), *settings]
        return [_POP, *definition] if has_name_on_top else definition
