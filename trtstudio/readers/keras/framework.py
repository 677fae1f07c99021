"""Keras itself, and the ways in which it and an author's code fail. This runs only in the TensorFlow process."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from trtstudio.core.errors import UserError


def error_text(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if isinstance(error, tf.errors.OpError):  # the cause stands under a traceback, over the node's name
        lines = [line for line, after in itertools.pairwise(lines) if after.startswith("[[")] or lines
    causes = (line for line in reversed(lines) if line.startswith("Exception encountered: "))
    return f"{type(error).__name__}: {next(causes, lines[0] if lines else '')[:300]}"


@contextlib.contextmanager
def failing_as(sentence: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # Keras, and an author's code, may raise anything
        raise UserError(f"{sentence} ({error_text(error)})") from None


def import_keras(major: int) -> Any:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    return importlib.import_module("keras" if major == 3 else "tf_keras")


def prepare_for(code: Path, keras: Any) -> None:
    """Make `keras` and `tf.keras` stand for the major version that saved the model, and find the file's neighbours."""
    tf.keras = keras
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == keras.__name__:
            for alias in ("keras", "tensorflow.keras"):
                sys.modules[alias + name.removeprefix(keras.__name__).removeprefix(".api._v2.keras")] = module
    sys.path.append(str(code.parent))
    sys.dont_write_bytecode = True


def share_with_lambdas(namespace: Mapping[str, Any]) -> dict[str, Any]:
    names = {name: value for name, value in namespace.items() if not name.startswith("__")}
    for name, value in names.items():  # where a Lambda looks for a global name last
        vars(builtins).setdefault(name, value)
    return names
