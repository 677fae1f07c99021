"""Python's marshal format, as far as a simple function needs it. Python's own reader trusts its input."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

_SINGLETONS = {"N": None, "T": True, "F": False, ".": ...}
_DEEPEST = 16
_STARRED = 0x04 | 0x08  # the function takes *args or **kwargs
_FREE = 0x80


class NotSimple(Exception):
    """The bytes are not those of a function of plain steps, in the Python that was assumed."""


@dataclass(frozen=True)
class Code:
    parameters: tuple[str, ...]
    instructions: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    variables: tuple[str, ...]
    free: tuple[str, ...]  # the names that it takes from the function around it
    cells: tuple[str, ...]  # what LOAD_DEREF counts in


def read_code(data: bytes, header: int, modern: bool) -> Code:
    """`header` is how many numbers start a function. `modern` is the layout of Python 3.11 and later."""
    stream = _MarshalReader(data)
    if stream.take(1)[0] not in (ord("c"), ord("c") | 0x80):
        raise NotSimple
    numbers = struct.unpack(f"<{header}I", stream.take(4 * header))
    if numbers[-1] & _STARRED:
        raise NotSimple
    instructions, constants, names, variables, fifth = (stream.item(0) for _ in range(5))
    if not isinstance(instructions, bytes) or not all(isinstance(it, tuple) for it in (constants, names, variables)):
        raise NotSimple
    names, variables = _text(names), _text(variables)
    free = tuple(name for name, kind in zip(variables, fifth, strict=True) if kind & _FREE) if modern else _text(fifth)
    return Code(
        variables[: numbers[0]], instructions, _text(constants), names, variables, free, variables if modern else free
    )


def _text(value: Any) -> Any:
    """Python 2's strings are bytes."""
    if isinstance(value, tuple):
        return tuple(map(_text, value))
    return value.decode("latin-1") if isinstance(value, bytes) else value


class _MarshalReader:
    def __init__(self, data: bytes) -> None:
        self._data, self._place = data, 0
        self._references: list[Any] = [None] if data[:1] >= b"\x80" else []
        self._interned: list[bytes] = []

    def take(self, count: int) -> bytes:
        self._place += count
        if self._place > len(self._data):
            raise NotSimple
        return self._data[self._place - count : self._place]

    def _number(self, form: str) -> Any:
        return struct.unpack(f"<{form}", self.take(struct.calcsize(form)))[0]

    def item(self, depth: int) -> Any:
        if depth > _DEEPEST:
            raise NotSimple
        code, slot = self.take(1)[0], len(self._references)
        if code & 0x80:
            self._references.append(None)
        value = self._value(chr(code & 0x7F), depth)
        if code & 0x80:
            self._references[slot] = value
        return value

    def _value(self, kind: str, depth: int) -> Any:
        match kind:
            case "i" | "I" | "g":
                return self._number({"i": "i", "I": "q", "g": "d"}[kind])
            case "y":
                return complex(self._number("d"), self._number("d"))
            case "l":
                length = self._number("i")
                if abs(length) > 5:
                    raise NotSimple
                size = sum(self._number("H") << 15 * place for place in range(abs(length)))
                return -size if length < 0 else size
            case "s":
                return self.take(self._number("I"))
            case "t":
                self._interned.append(self.take(self._number("I")))
                return self._interned[-1]
            case "u" | "a" | "A" | "z" | "Z":
                return self.take(self._number("B" if kind in "zZ" else "I")).decode(errors="replace")
            case "(" | ")":
                items = tuple(self.item(depth + 1) for _ in range(self._number("B" if kind == ")" else "I")))
                if len(repr(items)) > 16 * len(self._data):  # references let a short file hold an enormous tuple
                    raise NotSimple
                return items
            case ":":
                return slice(*(self.item(depth + 1) for _ in range(3)))
            case "r" | "R":
                return (self._references if kind == "r" else self._interned)[self._number("I")]
        return _SINGLETONS[kind]
