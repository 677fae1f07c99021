"""Tells the statements and functions of an author's file that build a model from those that would do more."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
import sys
from typing import Any

import torch

from trtstudio.core.author_code import OF_SETTINGS
from trtstudio.readers.pytorch.child.guard import AUTHORS
from trtstudio.readers.pytorch.child.reading import value_of
from trtstudio.readers.pytorch.child.stand_ins import without_weights

_BUILDING = (
    *("torch.nn.", "torch.device", "torch.cuda.is_", "torch.tensor", "torchvision.models", "torchvision.ops", "timm."),
    *("argparse.", "collections.", "functools.", "typing.", "math.", "logging.getLogger", "types.", "pathlib.Path"),
    *(f"torch.{name}" for name in ("zeros", "ones", "full", "eye", "arange", "linspace", "from_numpy", "as_tensor")),
    *(f"numpy.{name}" for name in ("array", "asarray", "zeros", "ones", "eye", "arange", "linspace", "prod", "sum")),
    *(f"numpy.{name}" for name in ("sqrt", "log", "exp", "ceil", "floor", "round", "float32")),
    *(f"builtins.{name}" for name in ("bool", "set", "round", "sum", "abs", "pow", "vars")),
    *("torch.Tensor", "torch.FloatTensor", "torch.cuda.device_count", "easydict."),
    f"{without_weights.__module__}.HyperParameters",
    *("copy.", "torch.backends", f"{without_weights.__module__}._from_hub"),
    *(f"builtins.{name}" for name in ("int", "float", "str", "len", "list", "tuple", "dict", "range", "min", "max")),
    *(f"builtins.{name}" for name in ("isinstance", "getattr", "setattr", "hasattr", "enumerate", "zip", "sorted")),
)
_METHODS = {
    *("to", "cuda", "cpu", "eval", "float", "half", "add_module", "append", "insert", "items", "keys", "values"),
    *("children", "named_children", "modules", "named_modules", "parameters", "named_parameters"),
    *("add_argument", "add_argument_group", "set_defaults", "parse_args", "parse_known_args"),
    *("view", "reshape", "unsqueeze", "astype"),
}
_TRAINING = {"backward", "step", "fit", "save", "DataLoader", "open", "system", "makedirs", "mkdir"}
_MAKERS = {"nn", "models", "hub", "smp", "nets", "create_model"}
_LIBRARIES = ("torch.nn.", "torchvision.models.", "timm.", "segmentation_models_pytorch.", "monai.networks.")
_LOADS_SETTINGS = re.compile(rf"(?is)\byaml\.\w*load\(|^(?=.*\bjson\.load\().*{OF_SETTINGS}")
_READING = re.compile(r"open|yaml\.\w*load|json\.load|os\.path\.\w+")
_DEFINING = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


def _names_used(function: Any) -> dict[str, Any]:
    """By it, and by the author's functions that it calls; each with the global of that name."""
    functions, names = [function] if inspect.isfunction(function) else [], dict[str, Any]()
    for own in functions:  # both lists grow
        codes = [own.__code__]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
            names |= (used := {name: own.__globals__.get(name) for name in code.co_names})
            functions += [
                it
                for it in used.values()
                if inspect.isfunction(it) and AUTHORS in it.__globals__ and it not in functions
            ]
    return names


def may_train(function: Any) -> bool:
    return not _TRAINING.isdisjoint(_names_used(function))


def may_build(function: Any) -> bool:
    """Whether it names a kind of module, or a library of them. No other function is ever tried."""
    return any(
        name in _MAKERS
        or (inspect.isclass(it) and issubclass(it, torch.nn.Module))
        or f"{getattr(it, '__module__', getattr(it, '__name__', ''))}.".startswith(_LIBRARIES)
        for name, it in _names_used(function).items()
    )


def _is_a_model(argument: ast.expr, scope: dict[str, Any]) -> bool:
    while isinstance(argument, ast.Attribute | ast.Subscript):
        argument = argument.value
    return isinstance(argument, ast.Name) and isinstance(scope.get(argument.id), torch.nn.Module)


def is_wanted(statement: ast.stmt, scope: dict[str, Any]) -> bool:
    if isinstance(statement, ast.Assign | ast.With) and _LOADS_SETTINGS.search(ast.unparse(statement)):
        return only_builds(statement, scope, may_read=True)
    is_plain = isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.For)
    return isinstance(statement, _DEFINING) or (is_plain and only_builds(statement, scope))


def only_builds(code: ast.AST, scope: dict[str, Any], may_read: bool = False) -> bool:
    for call in (node for node in ast.walk(code) if isinstance(node, ast.Call)):
        if may_read and _READING.fullmatch(ast.unparse(call.func)):
            continue
        if isinstance(call.func, ast.Attribute) and call.func.attr in _METHODS:
            continue
        if any(isinstance(node, ast.Call) for node in ast.walk(call.func)):
            return False
        called = value_of(call.func, scope)
        if isinstance(called, torch.nn.Module):  # which would run it
            return False
        if inspect.isclass(called) and (issubclass(called, torch.nn.Module) or dataclasses.is_dataclass(called)):
            continue
        origin = f"{getattr(called, '__module__', '')}.{getattr(called, '__name__', '')}"
        is_theirs = AUTHORS in getattr(sys.modules.get(origin.rpartition(".")[0]), "__dict__", ())
        if is_theirs or origin.rpartition(".")[0] == scope["__name__"]:
            # Called for its effect alone, as main() is, a function matters only if it is handed a model to change.
            is_idle = isinstance(code, ast.Expr | ast.For) and not any(_is_a_model(it, scope) for it in call.args)
            if is_idle or may_train(called.__init__ if inspect.isclass(called) else called):
                return False
        elif not origin.startswith(_BUILDING):
            return False
    return True
