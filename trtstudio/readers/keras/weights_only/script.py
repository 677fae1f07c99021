"""Finds the models that an author's Python file builds, and lets it train none. This runs only in a child process."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import json
import re
import sys
import tempfile
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf

from trtstudio.core.errors import UserError
from trtstudio.readers.keras.framework import error_text, failing_as, import_keras, prepare_for, share_with_lambdas
from trtstudio.readers.keras.recipe import Built, Script, ScriptResult
from trtstudio.readers.keras.weights_only.listing import tally

_WORK = "fit fit_generator train_on_batch evaluate evaluate_generator predict predict_generator save save_weights"
_BUILDING_CALLS = re.compile(r"add|pop|build|append|extend|insert|update|set_\w+|add_argument")
_IDLE_CALLS = ("compile", "summary", "plot_model")
_MAKES_MODELS = re.compile(r"Model|Sequential|applications|include_top")
_OLD_LAYER_MODULES = (
    "core convolutional pooling normalization recurrent embeddings merge wrappers noise advanced_activations"
)
_CLASS_COUNT = r"(?i)((n|nb|num|number|no)_?(of_)?)?(class(es)?|labels|outputs|categories)(_?(num|count))?|output_dim"
_SHAPE = r"(?i)((in|input|img|image)_?(shape|size|dims?)|shape)"
_SIDES = {r"(?i).*(height|rows)": 0, r"(?i).*(width|cols)": 1, r"(?i).*channels?|depth": -1}
_FOR_TRAINING = r"(?i)lr|.*(learning_?rate|dropout\w*|drop_rate|weight_decay|l2\w*)"


class _Stopped(BaseException):
    """The file began to train, predict or save. Its own `except Exception` does not catch this."""


class _Trimmer(ast.NodeTransformer):
    """Takes out the calls that play no part in building. Outside functions, that is any not known to."""

    def __init__(self) -> None:
        self._inside = False

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outside, self._inside = self._inside, True
        self.generic_visit(node)
        self._inside = outside
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        return self.generic_visit(node) if self._inside else ast.copy_location(ast.Pass(), node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        function = node.value.func if isinstance(node.value, ast.Call) else None
        name = str(getattr(function, "attr", getattr(function, "id", "")))
        handed = isinstance(function, ast.Name) and name != "print" and "model" in ast.unparse(node).lower()
        kept = name not in _IDLE_CALLS and (self._inside or handed or _BUILDING_CALLS.fullmatch(name))
        return node if kept else ast.copy_location(ast.Pass(), node)


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        is_main = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
        yield from _statements(statement.body) if is_main and isinstance(statement, ast.If) else [statement]


def _as_keras_was(keras: Any, script: Script) -> None:
    """The names and the defaults that a file from Keras 2's first years relies on."""
    for name in _OLD_LAYER_MODULES.split():
        sys.modules[f"keras.layers.{name}"] = keras.layers
    engine = types.ModuleType("keras.engine")
    vars(engine).update(
        Layer=keras.layers.Layer, InputSpec=keras.layers.InputSpec, Model=keras.Model, Input=keras.Input
    )
    sys.modules.update({f"keras.engine{part}": engine for part in ("", ".topology", ".base_layer", ".training")})
    for kind, defaults in script.defaults.items():
        layer = getattr(keras.layers, kind)
        layer.__init__ = functools.partialmethod(layer.__init__, **defaults)


class _ScriptRun:
    """One run of the file, a statement at a time. One that fails, as for want of the author's data, is passed over."""

    def __init__(self, script: Script, keras: Any) -> None:
        self._script, self._keras = script, keras
        self.namespace: dict[str, Any] = {"__name__": "authors_file", "__file__": str(script.code)}
        self.errors: list[str] = []
        self.wants_shape = False
        self.arguments: set[str] = set()
        self._met: list[Any] = []
        with failing_as(f"{script.code.name} cannot be read as Python 3. Choose the .py file that builds the model."):
            self._tree = _Trimmer().visit(ast.parse(script.code.read_bytes(), script.code.name))

    @contextlib.contextmanager
    def restrained(self) -> Iterator[None]:
        """In an empty folder, with no arguments, and with nothing downloaded, loaded, trained or saved by Keras."""

        def stop(model: Any, *_: Any, **__: Any) -> None:
            self._met += [model] if isinstance(model, self._keras.Model) else []
            raise _Stopped

        def fetch(*_: Any, **__: Any) -> str:
            return "not-downloaded.h5"

        get_file, model = self._keras.utils.get_file, self._keras.Model
        modules = [
            it for name, it in list(sys.modules.items()) if "keras" in name and vars(it).get("get_file") is get_file
        ]
        patches = [
            *((model, name, stop) for name in _WORK.split() if hasattr(model, name)),
            *((module, "get_file", fetch) for module in modules),
            (model, "load_weights", lambda own, *_, **__: self._met.append(own)),
            (self._keras.models, "save_model", stop),
            (tf.GradientTape, "__enter__", stop),
            (sys, "argv", [str(self._script.code)]),
        ]
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            yield

    def _attempt(self, place: str, work: Callable[[], Any]) -> tuple[bool, Any]:
        try:
            return True, work()
        except _Stopped:
            return True, None
        except (Exception, SystemExit) as error:
            self.errors.append(f"{place}, {error_text(error)}")
            return False, None

    def _models_in(self, value: Any, depth: int = 1) -> list[Any]:
        if isinstance(value, self._keras.Model):
            return [value]
        own = getattr(type(value), "__module__", "") == self.namespace["__name__"]
        parts = value if isinstance(value, list | tuple) else vars(value).values() if own else ()
        return [model for part in list(parts)[:50] for model in self._models_in(part, 0)] if depth else []

    def top_level(self) -> Iterator[tuple[str, Any]]:
        found: dict[int, tuple[str, Any]] = {}
        for statement in _statements(self._tree.body):
            code = compile(ast.Module([statement], []), str(self._script.code), "exec")
            if not self._attempt(f"line {statement.lineno}", functools.partial(exec, code, self.namespace))[0]:
                self._forget(statement, found)
            named = [(name, it) for name, value in self.namespace.items() for it in self._models_in(value)]
            for name, model in (*named, *(("model", it) for it in self._met)):
                taken = any(name == other for other, _ in found.values())
                found.setdefault(id(model), (f"{name}#{len(found) + 1}" if taken else name, model))
            self._met.clear()
        share_with_lambdas(self.namespace)
        yield from found.values()

    def _forget(self, statement: ast.stmt, found: dict[int, tuple[str, Any]]) -> None:
        """What a failed statement would have changed is unsound, and nothing may be built from it."""
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.namespace.pop(node.id, None)
            elif isinstance(node, ast.Attribute) and node.attr in ("add", "pop") and isinstance(node.value, ast.Name):
                found.pop(id(self.namespace.pop(node.value.id, None)), None)

    def from_builders(self) -> Iterator[tuple[str, Any]]:
        for name, builder in self._builders():
            for arguments in self._ways_to_call(name, builder):
                self._keras.backend.clear_session()
                self._met.clear()
                result = self._attempt(f"{name}()", functools.partial(builder, **arguments))[1]
                listed = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
                for number, model in enumerate(self._models_in(result) or self._met):
                    yield f"{name}({listed})" + (f"[{number}]" if number else ""), model

    def _builders(self) -> Iterator[tuple[str, Any]]:
        """Only what speaks of a Keras model, or uses something that does, is ever called."""
        kinds = ast.FunctionDef | ast.ClassDef
        sources = {it.name: it for it in _statements(self._tree.body) if isinstance(it, kinds)}
        words = {name: set(re.findall(r"\w+", ast.unparse(node))) for name, node in sources.items()}
        makers = {name for name, node in sources.items() if _MAKES_MODELS.search(ast.unparse(node))}
        makers |= {name for name in sources if words[name] & makers}
        for name in (name for name in sources if name in makers and name in self.namespace):
            value = self.namespace[name]
            static = [key for key, it in vars(value).items() if isinstance(it, staticmethod)]
            yield from [(f"{name}.{key}", getattr(value, key)) for key in static] or [(name, value)]

    def _ways_to_call(self, name: str, builder: Any) -> list[dict[str, Any]]:
        """With its own defaults; and then with the classes and the size that the weights and the user give."""
        script, needed, optional = self._script, {}, {}
        signature = inspect.signature(builder.__init__ if inspect.isclass(builder) else builder)
        for key, parameter in list(signature.parameters.items())[inspect.isclass(builder) :]:
            if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                continue
            value, required = self._argument(key, parameter.default), parameter.default is parameter.empty
            if key in script.values:
                self.arguments.add(key)
                needed[key] = script.values[key]
            elif value is None and required:
                self.wants_shape |= any(re.fullmatch(pattern, key) for pattern in (_SHAPE, *_SIDES))
                self.errors.append(f"{name}() needs a value for {key} (--set {key}=VALUE)")
                return []
            elif required:
                needed[key] = value
            elif value is not None and not re.fullmatch(_FOR_TRAINING, key):
                optional[key] = value
        sized = {key: value for key, value in optional.items() if not re.fullmatch(_CLASS_COUNT, key)}
        return [needed | sized, *([needed | optional] if optional != sized else [])]

    def _argument(self, key: str, default: Any) -> Any:
        shape = self._script.shape
        if re.fullmatch(_CLASS_COUNT, key):
            return self._script.classes
        if re.fullmatch(_FOR_TRAINING, key):
            return 0.001
        if shape and re.fullmatch(_SHAPE, key):
            whole = isinstance(default, tuple | list) or "shape" in key.lower()
            return shape[: len(default) if isinstance(default, tuple | list) else None] if whole else shape[0]
        return next(
            (shape[axis] for names, axis in _SIDES.items() if len(shape) > 2 and re.fullmatch(names, key)), None
        )

    def fits(self, name: str, model: Any) -> bool:
        if not model.built and self._script.shape:
            self._attempt(name, lambda: model(tf.zeros([1, *(size or 32 for size in self._script.shape)])))
        self.wants_shape |= not model.built and not self._script.shape
        if not model.built:
            return False
        weights = [it for it in model.weights if "int" not in str(it.dtype)]
        return tally(tuple(weight.shape) for weight in weights) == self._script.shapes


def _fitting(script: Script) -> tuple[_ScriptRun, dict[str, Any]]:
    """What the file itself builds goes before what its functions build when we call them."""
    keras = import_keras(script.major)
    prepare_for(script.code, keras)
    if script.major == 2:
        _as_keras_was(keras, script)
    run = _ScriptRun(script, keras)
    with run.restrained():
        for models in (run.top_level, run.from_builders):
            if fitting := {name: model for name, model in models() if run.fits(name, model)}:
                return run, fitting
    return run, {}


def _description(model: Any, major: int) -> Built:
    """A model that Keras cannot describe is drawn as one layer."""
    with contextlib.suppress(Exception):
        if "layers" in json.loads((built := Built.of(model)).description)["config"]:
            return built
    shape = getattr(model, "input_shape", None) if getattr(model, "inputs", None) else None
    whole = {
        "class_name": f"Own{type(model).__name__}",
        "config": {"name": "model"},
        "build_config": {"input_shape": shape},
    }
    return Built(json.dumps({**whole, "keras_version": import_keras(major).__version__}), ())


def describe(script: Script) -> ScriptResult:
    run, fitting = _fitting(script)
    distinct: dict[str, tuple[str, Built]] = {}
    for name, model in fitting.items():
        built = _description(model, script.major)
        distinct.setdefault(re.sub(r'_\d+(?="|_input)|"shared_object_id": \d+', "", built.description), (name, built))
    return ScriptResult(dict(distinct.values()), tuple(run.errors), run.wants_shape, frozenset(run.arguments))


def build(script: Script, name: str) -> Any:
    if model := _fitting(script)[1].get(name):
        return model
    raise UserError(f"{script.code.name} no longer builds {name}. Open the model again.")
