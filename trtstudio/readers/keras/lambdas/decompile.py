"""Turns a function without branches or loops into the one expression that it returns."""

from __future__ import annotations

import ast
import contextlib
from dataclasses import dataclass
from typing import Any

from trtstudio.readers.keras.failures import MALFORMED
from trtstudio.readers.keras.lambdas.marshalled import Code, NotSimple, read_code
from trtstudio.readers.keras.lambdas.opcodes import PYTHONS

_LARGEST = 100_000  # bytes
_DEEPEST = 100
_OPERATORS: dict[int, type[ast.operator]] = {
    0: ast.Add, 1: ast.BitAnd, 2: ast.FloorDiv, 4: ast.MatMult, 5: ast.Mult, 6: ast.Mod, 7: ast.BitOr, 8: ast.Pow,
    10: ast.Sub, 11: ast.Div,
}  # fmt: skip
_IN_PLACE, _SUBSCRIPT = 13, 26  # x += y is numbered 13 after x + y
_COMPARISONS = (ast.Lt, ast.LtE, ast.Eq, ast.NotEq, ast.Gt, ast.GtE)
_UNARY_PLUS, _TO_TUPLE = 5, 6


class Variable(ast.Name):
    """A parameter, or a value from the function around. Any other Name is a global."""


class OldDivision(ast.BinOp):
    """Python 2's, which rounds down between whole numbers."""


@dataclass(frozen=True)
class Function:
    parameters: tuple[str, ...]
    free: tuple[str, ...]
    body: ast.expr  # a part that the function keeps in a variable is one node, shared by its uses
    size: int  # the number of nodes, were it written out


def decompile(data: bytes) -> Function:
    for python in PYTHONS if len(data) <= _LARGEST else ():
        with contextlib.suppress(NotSimple, *MALFORMED):
            code = read_code(data, python.header, python.caches is not None)
            stack = _Stack(code)
            *steps, (last, argument) = python.decode(code.instructions)
            for step in steps:
                stack.do(*step)
            return stack.finish(last, argument)
    raise NotSimple


class _Stack:
    """Python's own stack, with expressions in place of values."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self._items: list[ast.expr] = []
        self._variables: dict[str, ast.expr] = {name: Variable(name) for name in (*code.parameters, *code.free)}
        self._keywords: tuple[str, ...] = ()
        self._measures: dict[ast.AST, tuple[int, int]] = {}

    def finish(self, name: str, argument: int) -> Function:
        if name == "RETURN_CONSTANT":
            self.do("CONSTANT", argument)
        elif name != "RETURN":
            raise NotSimple
        (body,) = self._items
        return Function(self._code.parameters, self._code.free, body, self._measure(body)[0])

    def _measure(self, node: ast.AST) -> tuple[int, int]:
        """Size and depth."""
        if node not in self._measures:
            parts = [self._measure(child) for child in ast.iter_child_nodes(node)]
            self._measures[node] = 1 + sum(size for size, _ in parts), 1 + max((depth for _, depth in parts), default=0)
        return self._measures[node]

    def _pop(self, count: int) -> list[ast.expr]:
        return [self._items.pop() for _ in range(count)][::-1]

    def do(self, name: str, argument: int) -> None:
        items = self._items
        match name:
            case "LOCAL_LOCAL" | "STORE_LOCAL" | "STORE_STORE":
                for part, slot in zip(name.split("_"), divmod(argument, 16), strict=True):
                    self.do(part, slot)
            case "STORE":
                self._variables[self._code.variables[argument]] = items.pop()
            case "POP":  # a call made for its effect would change values behind our back
                dropped = items.pop()
                if isinstance(dropped, ast.Call) and getattr(dropped.func, "attr", "") != "set_shape":
                    raise NotSimple
            case "SWAP":
                items[-1], items[-argument] = items[-argument], items[-1]
            case "ROTATE":
                items.insert(-2, items.pop())
            case "KEYWORDS":
                self._keywords = self._code.constants[argument]
            case "UNPACK" if argument < 256:
                whole = items.pop()
                items.extend(ast.Subscript(whole, ast.Constant(place)) for place in reversed(range(argument)))
            case _:
                items.append(self._result(name, argument))
                if self._measure(items[-1])[1] > _DEEPEST:
                    raise NotSimple

    def _result(self, name: str, argument: int) -> ast.expr:
        code, items = self._code, self._items
        match name:
            case "CONSTANT" | "NUMBER":
                return ast.Constant(code.constants[argument] if name == "CONSTANT" else argument)
            case "LOCAL" | "CELL":
                return self._variables[(code.variables if name == "LOCAL" else code.cells)[argument]]
            case "GLOBAL":
                return ast.Name(code.names[argument])
            case "ATTRIBUTE" | "IMPORT_FROM":
                return ast.Attribute(items.pop() if name == "ATTRIBUTE" else items[-1], code.names[argument])
            case "IMPORT":
                root, *path = code.names[argument].split(".", _DEEPEST)
                module: ast.expr = ast.Name(root)
                for part in path if _constant(self._pop(2)[1]) else ():
                    module = ast.Attribute(module, part)
                return module
            case "COPY":
                return items[-argument]
            case "NEGATE" | "INVERT":
                return ast.UnaryOp(ast.USub() if name == "NEGATE" else ast.Invert(), items.pop())
            case "BINARY" | "OLD_DIVIDE" | "COMPARE":
                return _combined(name, argument, *self._pop(2))
            case "TUPLE" | "LIST":
                return (ast.Tuple if name == "TUPLE" else ast.List)(self._pop(argument))
            case "APPEND" | "EXTEND":
                start, more = self._pop(2)
                return ast.List([*_elements(start), more if name == "APPEND" else ast.Starred(more)])
            case "INTRINSIC" if argument == _UNARY_PLUS:
                return items.pop()
            case "TO_TUPLE" | "INTRINSIC" if name == "TO_TUPLE" or argument == _TO_TUPLE:
                return ast.Tuple(_elements(items.pop()))
            case "SLICE":
                return _slice(*self._pop(argument))
            case "CUT" | "OLD_SLICE":
                bounds = [items.pop() if name == "CUT" or argument & bit else None for bit in (2, 1)]
                return ast.Subscript(items.pop(), _slice(*bounds[::-1]))
            case "CALL" | "CALL_KEYWORDS":
                names, self._keywords = _constant(items.pop()) if name == "CALL_KEYWORDS" else self._keywords, ()
                values = self._pop(len(names))
                return self._call(argument - len(names), names, values)
            case "CALL_PAIRS":
                pairs = self._pop(2 * (argument >> 8))
                return self._call(argument & 0xFF, [_constant(key) for key in pairs[::2]], pairs[1::2])
        raise NotSimple

    def _call(self, count: int, names: Any, values: list[ast.expr]) -> ast.expr:
        function, *arguments = self._pop(count + 1)
        return ast.Call(
            function, arguments, [ast.keyword(str(name), value) for name, value in zip(names, values, strict=True)]
        )


def _combined(name: str, argument: int, left: ast.expr, right: ast.expr) -> ast.expr:
    if name == "COMPARE":
        return ast.Compare(left, [_COMPARISONS[argument]()], [right])
    if name == "OLD_DIVIDE":
        return OldDivision(left, ast.Div(), right)
    if argument == _SUBSCRIPT:
        return ast.Subscript(left, right)
    return ast.BinOp(left, _OPERATORS[argument % _IN_PLACE](), right)


def _slice(*bounds: ast.expr | None) -> ast.Slice:
    given = [None if isinstance(bound, ast.Constant) and bound.value is None else bound for bound in bounds]
    return ast.Slice(*[*given, None][:3])


def _constant(node: ast.expr) -> Any:
    if not isinstance(node, ast.Constant):
        raise NotSimple
    return node.value


def _elements(node: ast.expr) -> list[ast.expr]:
    if not isinstance(node, ast.List):
        raise NotSimple
    return node.elts
