"""Loads pyqtgraph a statement at a time: in one go it would hold the window for over a tenth of a second."""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

_UNWANTED = "cuda.bindings"  # pyqtgraph would load it into the window's process, for a widget that we never use


def _steps() -> Iterator[None]:
    if "pyqtgraph" in sys.modules:
        return
    spec = importlib.util.find_spec("pyqtgraph")
    assert spec and spec.origin
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(_UNWANTED, None)  # type: ignore[arg-type]  # None makes its import fail
    try:
        for statement in ast.parse(Path(spec.origin).read_bytes()).body:
            exec(compile(ast.Module([statement], []), spec.origin, "exec"), vars(package))
            yield
    finally:
        if sys.modules[_UNWANTED] is None:
            del sys.modules[_UNWANTED]


REMAINING = _steps()
