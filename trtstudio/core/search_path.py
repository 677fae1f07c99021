"""The folders that a script adds to `sys.path`, worked out without running it."""

from __future__ import annotations

import ast
import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

_LONGEST = 4096
_FUNCTIONS: dict[str, Any] = {
    "getcwd": lambda: os.curdir,
    "cwd": lambda: os.curdir,
    "dirname": lambda path: os.path.normpath(f"{path}/.."),
    "split": lambda path: [os.path.normpath(f"{path}/..")],
}
_FUNCTIONS |= dict.fromkeys(("join", "Path", "joinpath"), os.path.join)
_FUNCTIONS |= dict.fromkeys(
    ("abspath", "realpath", "normpath", "resolve", "absolute", "str", "as_posix"), os.path.normpath
)


def added_folders(nodes: Sequence[ast.AST], file: Path, starts: Sequence[Path]) -> Iterator[Path]:
    """A relative path counts from each of `starts`. So does the end of one from another computer, such as Colab's."""
    if not any(
        isinstance(node, ast.Attribute) and node.attr == "path" and ast.unparse(node) == "sys.path" for node in nodes
    ):
        return
    names: dict[str, Any] = {"__file__": str(file.absolute())}
    for node in (it for it in nodes if isinstance(it, ast.Assign | ast.AugAssign | ast.Expr)):
        with contextlib.suppress(LookupError, TypeError, ValueError, OSError, RecursionError):
            if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                names[target.id] = _value(node.value, names)
            elif "path" in ast.unparse(node).partition("(")[0]:  # a function of the script's own may add it
                added = node.value.args[-1] if isinstance(node.value, ast.Call) else node.value
                paths = _value(added, names)
                for path in paths if isinstance(paths, list) else [paths]:
                    yield from _found(path.replace("\\", "/"), starts)


def _found(path: str, starts: Sequence[Path]) -> list[Path]:
    parts = PurePosixPath(path).parts
    is_foreign = (path.startswith("/") or path[1:2] == ":") and not Path(path).exists()
    for end in ["/".join(parts[place:]) for place in range(1, len(parts))] if is_foreign else [path]:
        folders = [Path(os.path.normpath(start / end)) for start in starts]
        if found := [it for it in folders if it.is_dir() and not it.name.endswith("-packages")]:
            return found[:1]
    return []


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    """A path or a list of them. Raises LookupError, TypeError or ValueError for any other expression."""
    match node:
        case ast.Constant(str(text)):
            value: Any = text
        case ast.Name(name):
            value = names[name]
        case ast.List(items) | ast.Tuple(items):
            value = [_text(item, names) for item in items]
        case ast.JoinedStr(items):
            value = "".join(_text(it.value if isinstance(it, ast.FormattedValue) else it, names) for it in items)
        case ast.BinOp(left, ast.Add() | ast.Div() as operator, right):
            value = _text(left, names) + "/" * isinstance(operator, ast.Div) + _text(right, names)
        case ast.Attribute(_, "pardir"):
            value = os.pardir
        case ast.Attribute(path, "parent"):
            value = f"{_text(path, names)}/.."
        case ast.Subscript(ast.Attribute(path, "parents"), ast.Constant(int(level))) if level < _LONGEST:
            value = _text(path, names) + "/.." * (level + 1)
        case ast.Subscript(ast.Call() as call, ast.Constant(0)):
            value = _value(call, names)[0]
        case ast.Call(ast.Attribute(owner, "resolve" | "absolute" | "as_posix" | "joinpath" as name), arguments):
            value = _FUNCTIONS[name](*(_text(it, names) for it in (owner, *arguments)))
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments):
            value = _FUNCTIONS[name](*(_text(it, names) for it in arguments))
        case _:
            raise ValueError
    if len(value) > _LONGEST:
        raise ValueError
    return value


def _text(node: ast.expr, names: dict[str, Any]) -> str:
    if not isinstance(value := _value(node, names), str):
        raise TypeError
    return value
