"""Runs the author's Python file for the models that it defines, and leaves out what would train them.

Imports, functions and classes are run, and other statements unless they make a call that may do more than build.
The file's neighbours are imported in the same way. This spares the user a training run. It is no sandbox.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import importlib.machinery
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from trtstudio.core.author_code import import_roots, parse_code
from trtstudio.core.errors import UserError
from trtstudio.readers.pytorch.child.guard import AUTHORS
from trtstudio.readers.pytorch.child.loading import words_of
from trtstudio.readers.pytorch.child.reading import ClassCounter, name_the_cpu, value_of
from trtstudio.readers.pytorch.child.stand_ins import TrainingLibrary, TrainingLibraryFinder, without_weights

_BUILDING = (
    *("torch.nn.", "torch.device", "torch.cuda.is_", "torch.tensor", "torchvision.models", "torchvision.ops", "timm."),
    *("argparse.", "collections.", "functools.", "typing.", "math.", "logging.getLogger", "types.", "pathlib.Path"),
    *("copy.", "torch.backends", f"{without_weights.__module__}._from_hub"),
    *(f"builtins.{name}" for name in ("int", "float", "str", "len", "list", "tuple", "dict", "range", "min", "max")),
    *(f"builtins.{name}" for name in ("isinstance", "getattr", "setattr", "hasattr", "enumerate", "zip", "sorted")),
)
_METHODS = {
    *("to", "cuda", "cpu", "eval", "float", "half", "add_module", "append", "insert", "items", "keys", "values"),
    *("children", "named_children", "modules", "named_modules", "parameters", "named_parameters"),
    *("add_argument", "parse_args", "parse_known_args"),
}
_TRAINING = {"backward", "step", "fit", "save", "DataLoader", "open", "system", "makedirs", "mkdir"}
_MAKERS = {"nn", "models", "hub", "smp", "nets", "create_model"}
_LIBRARIES = ("torch.nn.", "torchvision.models.", "timm.", "segmentation_models_pytorch.", "monai.networks.")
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


class Definitions(contextlib.ExitStack):
    """While it is open, the author's modules can be imported, and building a model fetches nothing."""

    def __init__(self, file: Path, classes: int = 0) -> None:
        super().__init__()
        self.file, self.modules = file, list[types.ModuleType]()
        self.code, self._classes = list[tuple[ast.Module, dict[str, Any]]](), classes
        self.failures: list[BaseException] = []
        packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").exists(), file.parents))
        self._package = ".".join(folder.name for folder in packages[::-1])
        self._folders = list(map(str, import_roots(file)))

    def __enter__(self) -> Definitions:
        with contextlib.ExitStack() as undo:
            undo.enter_context(without_weights())
            undo.enter_context(mock.patch("sys.meta_path", [*sys.meta_path, self, TrainingLibraryFinder()]))
            undo.callback(self._forget_modules)
            # A package's modules are found through its path, which Python's own finder would search first.
            sys.meta_path.insert(0, types.SimpleNamespace(find_spec=self._find_within))
            name = (
                self.file.stem
                if self.file.stem.isidentifier() and self.file.stem not in sys.modules
                else "authors_file"
            )
            self.main = types.ModuleType(f"{self._package}.{name}".lstrip("."))
            self.main.__file__, self.main.__package__ = str(self.file), self._package or self.file.parent.name
            sys.modules[self.main.__name__] = self.main
            self.exec_module(self.main)
            self.push(undo.pop_all())
        return self

    def _forget_modules(self) -> None:
        for name, module in list(sys.modules.items()):
            if module in self.modules or isinstance(module, TrainingLibrary):
                del sys.modules[name]

    def find_spec(self, name: str, path: Sequence[str] | None, _: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path or self._folders)
        if spec and (spec.origin or "").endswith(".py"):
            spec.loader = self  # type: ignore[assignment]
        return spec

    def _find_within(self, name: str, path: Sequence[str] | None, _: Any = None) -> Any:
        roots = [Path(folder, name.partition(".")[0]) for folder in self._folders]
        is_theirs = any(Path(place).is_relative_to(root) for place in path or () for root in roots)
        return self.find_spec(name, path) if is_theirs else None

    def create_module(self, _: Any) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        file = Path(module.__file__ or "")
        try:
            tree = parse_code(file)
        except (SyntaxError, ValueError) as error:
            raise UserError(
                f"{file.name} is not Python 3 code ({error}). Give the .py file that defines the model."
            ) from None
        if not torch.cuda.is_available():
            name_the_cpu(tree)
        self.modules.append(module)
        self.code.append((tree, vars(module)))
        vars(module).update({AUTHORS: True, "len": _length})
        self._run(tree.body, module)
        if module is self.main:  # a script often builds its model there
            for main in (it for it in tree.body if isinstance(it, ast.FunctionDef) and it.name == "main"):
                self._run(main.body, module)

    def _run(self, statements: Sequence[ast.stmt], module: types.ModuleType) -> None:
        scope = vars(module)
        for statement in statements:
            try:
                if self._classes and isinstance(statement, ast.Assign):
                    ClassCounter(self._classes, scope).visit(statement)
                if isinstance(statement, ast.If):
                    if "__main__" in ast.unparse(statement.test):
                        self._run(statement.body if module is self.main else (), module)
                    elif _only_builds(statement.test, scope):
                        self._run(statement.body if value_of(statement.test, scope) else statement.orelse, module)
                elif isinstance(statement, ast.Try):
                    before = len(self.failures)
                    self._run(statement.body, module)
                    failed = len(self.failures) > before and statement.handlers
                    self._run(statement.handlers[0].body if failed else statement.orelse, module)
                elif isinstance(statement, _DEFINING) or (
                    isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.For)
                    and _only_builds(statement, scope)
                ):
                    exec(compile(ast.Module([statement], []), module.__file__ or "", "exec"), scope)
            except UserError:
                raise
            except (Exception, SystemExit) as error:  # what only training needs may well be missing
                self.failures.append(error)

    def values(self) -> Iterator[tuple[str, Any]]:
        """What the file names: its own, and what it imports from its neighbours."""
        own = {module.__name__ for module in self.modules}
        for name, value in list(vars(self.main).items()):
            if isinstance(value, torch.nn.Module) or (callable(value) and getattr(value, "__module__", "") in own):
                yield name, value

    def find(self, module: str, name: str) -> Any:
        for owner in (self.main, *self.modules):
            with contextlib.suppress(AttributeError):
                return operator.attrgetter(name)(owner)
        raise UserError(
            f"{self.file.name} does not define {name}, which the model needs from {module}. {self.advice()}"
        )

    def advice(self) -> str:
        missing = dict.fromkeys(
            str(it.name).partition(".")[0] for it in self.failures if isinstance(it, ModuleNotFoundError)
        )
        if missing:
            return (
                f"It imports {', '.join(missing)}, which PyTorch's environment lacks. If the model needs that, put its "
                f'file beside this one, or install it with: "{sys.executable}" -m pip install NAME'
            )
        failed = f" Part of this one failed: {words_of(self.failures[0])}." if self.failures else ""
        return f"Give the file that the model was trained with.{failed}"


@functools.wraps(len)
def _length(value: Any) -> Any:
    """A trace follows a tensor's size, but would fix the batch at what Python's `len` gave."""
    return value.size(0) if torch.jit.is_tracing() and torch.is_tensor(value) else len(value)


def _is_a_model(argument: ast.expr, scope: dict[str, Any]) -> bool:
    while isinstance(argument, ast.Attribute | ast.Subscript):
        argument = argument.value
    return isinstance(argument, ast.Name) and isinstance(scope.get(argument.id), torch.nn.Module)


def _only_builds(code: ast.AST, scope: dict[str, Any]) -> bool:
    for call in (node for node in ast.walk(code) if isinstance(node, ast.Call)):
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
        is_theirs = isinstance(getattr(sys.modules.get(origin.rpartition(".")[0]), "__loader__", None), Definitions)
        if is_theirs or origin.rpartition(".")[0] == scope["__name__"]:
            # Called for its effect alone, as main() is, a function matters only if it is handed a model to change.
            is_idle = isinstance(code, ast.Expr | ast.For) and not any(_is_a_model(it, scope) for it in call.args)
            if is_idle or may_train(called.__init__ if inspect.isclass(called) else called):
                return False
        elif not origin.startswith(_BUILDING):
            return False
    return True
