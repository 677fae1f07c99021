"""The files that an author's Python file imports from its own folder, found without running it."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from pathlib import Path


def with_imports(code: Path) -> list[Path]:
    """The file itself comes first."""
    found = [code]
    for file in found:  # it grows
        for module in _modules(file, code.parent):
            options = module.with_name(f"{module.name}.py"), module / "__init__.py"
            found += [it for it in options if it not in found and it.is_file()]
    return found


def _modules(file: Path, root: Path) -> Iterator[Path]:
    """Each as a path with no ending, after the packages that it lies in."""
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):  # whoever runs it says what is wrong
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, package = (node.level, node.module or "") if isinstance(node, ast.ImportFrom) else (0, "")
                for alias in node.names:
                    place = file.absolute().parents[level - 1] if 0 < level < len(file.absolute().parts) else root
                    for part in filter(str.isidentifier, f"{package}.{alias.name}".split(".")):
                        yield (place := place / part)
