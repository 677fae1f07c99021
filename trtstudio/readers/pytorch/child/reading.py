"""What an author's code says, read without running it."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, cast

from trtstudio.core.findings import Change

Code: TypeAlias = Sequence[tuple[ast.Module, dict[str, Any]]]  # each file, with its globals
_OF_CLASSES = re.compile(r"(?i)class|label|categor")
_A_WHOLE_OBJECT = re.compile(r"(?:vars|dict|(?:\w+\.)?asdict)\((\w+)\)|(\w+)(?:\.__dict__)?")
_A_GPU = re.compile(r"cuda(:\d+)?|mps")
_ITS_TENSOR = re.compile(r"^torch\.cuda\.(\w+Tensor)$")


def value_of(expression: ast.expr, scope: dict[str, Any]) -> Any:
    return eval(compile(ast.Expression(expression), "", "eval"), scope)


def saved_objects(tree: ast.AST) -> dict[str, str]:
    """The name under each key, from entries such as `{"config": hyper}` or `dict(args=vars(flags))`."""
    names: dict[str, set[str]] = {}
    for node in ast.walk(tree):
        entries: list[tuple[Any, ast.expr]] = []
        if isinstance(node, ast.Dict):
            entries = [(getattr(key, "value", None), it) for key, it in zip(node.keys, node.values, strict=True)]
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "dict":
            entries = [(it.arg, it.value) for it in node.keywords]
        for key, value in entries:
            if isinstance(key, str) and (whole := _A_WHOLE_OBJECT.fullmatch(ast.unparse(value))):
                names.setdefault(key, set()).add(whole[1] or whole[2])
    return {key: own.pop() for key, own in names.items() if len(own) == 1}  # several may be those of several trainings


def name_the_cpu(tree: ast.AST) -> None:
    """Wherever the code names a GPU, other than to ask whether it is on one."""
    for parent in (it for it in ast.walk(tree) if not isinstance(it, ast.Compare)):
        for text in ast.iter_child_nodes(parent):
            if isinstance(text, ast.Constant) and isinstance(text.value, str):
                text.value = "cpu" if _A_GPU.fullmatch(text.value) else _ITS_TENSOR.sub(r"torch.\1", text.value)


def without_missing(statement: ast.stmt, scope: dict[str, Any]) -> ast.stmt:
    """A class or a function without what it takes from packages that are not here: a registry, or a setting's value."""
    if not isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return statement
    known = {*scope, *vars(builtins)}
    statement.decorator_list = [
        decorator
        for decorator in statement.decorator_list
        if "regist" not in ast.unparse(decorator).lower() or _names(decorator) <= known
    ]
    for place, own in enumerate(statement.body if isinstance(statement, ast.ClassDef) else ()):
        if isinstance(own, ast.Assign):
            guarded = cast(ast.Try, ast.parse("try: pass\nexcept (NameError, OSError): pass").body[0])
            guarded.body = [own]
            statement.body[place] = guarded
    return statement


def _names(code: ast.AST) -> set[str]:
    return {it.id for it in ast.walk(code) if isinstance(it, ast.Name)}


class ClassCounter(ast.NodeTransformer):
    """Puts a number in the place of `len(data.classes)`, where the data has not been read."""

    def __init__(self, count: int, scope: dict[str, Any]) -> None:
        self._count, self._scope = count, scope

    def visit_Call(self, call: ast.Call) -> ast.AST:
        counts_classes = ast.unparse(call.func) == "len" and _OF_CLASSES.search(ast.unparse(call))
        if counts_classes and not _names(call) <= self._scope.keys():
            return ast.copy_location(ast.Constant(self._count), call)
        return self.generic_visit(call)


def _calls(code: Code, name: str, function: Callable[..., Any]) -> Iterator[dict[str, Any]]:
    """Of each call by that name, the arguments that are known without calling anything."""
    for tree, scope in code:
        for call in (it for it in ast.walk(tree) if isinstance(it, ast.Call)):
            if ast.unparse(call.func).rpartition(".")[2] == name:
                given = dict(zip(inspect.signature(function).parameters, call.args, strict=False))
                found = {}
                for key, argument in (given | {it.arg: it.value for it in call.keywords if it.arg}).items():
                    if not any(isinstance(it, ast.Call) for it in ast.walk(argument)):
                        with contextlib.suppress(Exception):  # such as a name that is local to a function
                            found[key] = value_of(argument, scope)
                yield found


def agreed_arguments(code: Code, name: str, function: Callable[..., Any]) -> dict[str, Any]:
    """Those that have one value wherever the code gives them."""
    calls = list(_calls(code, name, function))
    merged = {key: value for call in calls for key, value in call.items()}
    return {key: it for key, it in merged.items() if len({repr(call[key]) for call in calls if key in call}) == 1}


def scaling_hints(code: Code) -> tuple[Change, ...]:
    """Only a hint, since the code may do more to a picture than this."""
    found = agreed_arguments(code, "Normalize", lambda mean, std: None)
    try:
        mean, deviation = (",".join(f"{number:g}" for number in found[key]) for key in ("mean", "std"))
    except (KeyError, TypeError, ValueError):
        return ()
    flags = f"--preset 0-1 --mean {mean} --deviation {deviation}"
    return (Change(f"The code normalises pictures by the mean {mean} and the deviation {deviation} ({flags})."),)
