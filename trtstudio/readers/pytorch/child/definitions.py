"""Runs the author's Python file for the models that it defines, and leaves out what would train them.

Imports, functions and classes are run, and other statements unless they make a call that may do more than build.
The file's neighbours are imported in the same way. This spares the user a training run. It is no sandbox.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.machinery
import itertools
import operator
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from trtstudio.core.author_code import import_roots, parse_code, settings_file
from trtstudio.core.errors import UserError
from trtstudio.readers.pytorch.checkpoint import TrainingCheckpoint
from trtstudio.readers.pytorch.child.guard import AUTHORS
from trtstudio.readers.pytorch.child.loading import words_of
from trtstudio.readers.pytorch.child.reading import ClassCounter, name_the_cpu, saved_objects, value_of, without_missing
from trtstudio.readers.pytorch.child.settings import restore_settings
from trtstudio.readers.pytorch.child.stand_ins import Missing, TrainingLibrary, TrainingLibraryFinder, without_weights
from trtstudio.readers.pytorch.child.statements import is_wanted, only_builds


class Definitions(contextlib.ExitStack):
    """While it is open, the author's modules can be imported, and building a model fetches nothing."""

    def __init__(self, file: Path, classes: int = 0, checkpoint: TrainingCheckpoint | None = None) -> None:
        """The settings that training wrote into the checkpoint go before the file's."""
        super().__init__()
        self._checkpoint = checkpoint or TrainingCheckpoint(frozenset())
        self.file, self.modules = file, list[types.ModuleType]()
        self.code, self._classes = list[tuple[ast.Module, dict[str, Any]]](), classes
        self._saved: dict[types.ModuleType, dict[str, str]] = {}
        self.failures: list[BaseException] = []
        self._not_imported: list[tuple[dict[str, Any], str, ImportError]] = []  # each name, with its globals
        packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").exists(), file.parents))
        self._package = ".".join(folder.name for folder in packages[::-1])
        self._folders = list(map(str, import_roots(file)))

    def __enter__(self) -> Definitions:
        with contextlib.ExitStack() as undo:
            undo.enter_context(without_weights(self._checkpoint.settings))
            undo.enter_context(mock.patch("sys.meta_path", [*sys.meta_path, self, TrainingLibraryFinder()]))
            undo.callback(self._forget_modules)
            undo.callback(self._explain_missing_names)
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

    def _explain_missing_names(self) -> None:
        """For a model that first uses one when it runs."""
        for scope, name, error in self._not_imported:
            scope.setdefault(name, Missing(f"The model uses {name}, which cannot be imported. {_advice([error])}"))

    def _open(self, file: Any, *arguments: Any, **named: Any) -> Any:
        """A script takes itself to be started from its project's folder."""
        file = settings_file(file, map(Path, self._folders)) or file
        return open(file, *arguments, **named)  # noqa: PTH123  # it may be a descriptor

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
        self._saved[module] = saved_objects(tree)
        self.code.append((tree, vars(module)))
        vars(module).update({AUTHORS: True, "len": _length, "open": self._open})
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
                    elif only_builds(statement.test, scope):
                        self._run(statement.body if value_of(statement.test, scope) else statement.orelse, module)
                elif isinstance(statement, ast.Try):
                    before = len(self.failures)
                    self._run(statement.body, module)
                    failed = len(self.failures) > before and statement.handlers
                    self._run(statement.handlers[0].body if failed else statement.orelse, module)
                elif is_wanted(statement, scope):
                    tree = ast.Module([without_missing(statement, scope)], [])
                    exec(compile(tree, module.__file__ or "", "exec"), scope)
                    restore_settings(scope, self._checkpoint, self._saved[module])
            except UserError:
                raise
            except (Exception, SystemExit) as error:  # what only training needs may well be missing
                self.failures.append(error)
                if isinstance(statement, ast.Import | ast.ImportFrom) and isinstance(error, ImportError):
                    names = (alias.asname or alias.name.partition(".")[0] for alias in statement.names)
                    self._not_imported += [(scope, name, error) for name in names]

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
        return _advice(self.failures)


def _advice(failures: Sequence[BaseException]) -> str:
    lacking = (str(it.name) for it in failures if isinstance(it, ModuleNotFoundError))
    if missing := dict.fromkeys(name for name in lacking if "." not in name):
        return (
            f"It imports {', '.join(missing)}, which PyTorch's environment lacks. If the model needs that, put its "
            f'file beside this one, or install it with: "{sys.executable}" -m pip install NAME'
        )
    failed = f" Part of this one failed: {words_of(failures[0])}." if failures else ""
    return f"Give the file that the model was trained with.{failed}"


@functools.wraps(len)
def _length(value: Any) -> Any:
    """A trace follows a tensor's size, but would fix the batch at what Python's `len` gave."""
    return value.size(0) if torch.jit.is_tracing() and torch.is_tensor(value) else len(value)
