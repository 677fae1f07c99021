"""The files that an author's Python file imports from its own project, found without running it."""

from __future__ import annotations

import ast
import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from trtstudio.core.search_path import added_folders

CODE_SUFFIXES = (".py", ".ipynb")
OF_SETTINGS = "(conf|cfg|param|arg|opt|setting)"  # what tells a JSON file of settings from one of data
_SETTINGS = re.compile(rf"(?i)[\w ./-]*(\.ya?ml|{OF_SETTINGS}[\w.-]*\.json)")
_MAGIC = re.compile(r"(?m)^([ \t]*)(?:%|!)(?=[%\w]).*$")  # a line for Jupyter or the shell


def parse_code(file: Path) -> ast.Module:
    """A Python file, or those cells of a notebook that are Python. Raises SyntaxError or ValueError."""
    if file.suffix.lower() != ".ipynb":
        return ast.parse(file.read_bytes(), file)
    try:
        cells = ["".join(it["source"]) for it in json.loads(file.read_bytes())["cells"] if it["cell_type"] == "code"]
    except (KeyError, TypeError):
        raise ValueError("it has no cells") from None
    tree = ast.Module([], [])
    for cell in cells:
        with contextlib.suppress(SyntaxError):
            tree.body += ast.parse(_MAGIC.sub(r"\1pass", cell)).body
    return tree


def import_roots(code: Path) -> list[Path]:
    """Its own folder and the one above, as for models/net.py; more where it lies deeper in a package.

    Then come those that it adds to `sys.path`, by itself or through a neighbour such as _init_paths.py.
    """
    folders = code.absolute().parents
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").exists(), folders))
    roots = folders[: max(len(packages) + 1, 2)]
    nodes = _nodes(code)
    added = list(added_folders(nodes, code, roots))
    for file in dict.fromkeys(folders[0] / f"{it.name}.py" for it in _modules(code, nodes, folders[0])):
        added += added_folders(_nodes(file), file, roots)
    return list(dict.fromkeys((*roots, *added)))


def settings_file(name: object, roots: Iterable[Path]) -> Path | None:
    """The project's own file of settings that its code would open by that name."""
    if not (isinstance(name, str) and len(name) < 200 and _SETTINGS.fullmatch(name)):
        return None
    places = ((root, Path(os.path.normpath(root / name))) for root in roots)
    return next((place for root, place in places if place.is_relative_to(root) and place.is_file()), None)


def with_imports(code: Path) -> list[Path]:
    """The file itself comes first, and the files of settings that any of them names come last."""
    found, roots, named = [code], import_roots(code), list[Path | None]()
    for file in found:  # it grows
        nodes = _nodes(file)
        for module in (module for root in roots for module in _modules(file, nodes, root)):
            options = module.with_name(f"{module.name}.py"), module / "__init__.py"
            found += [it for it in options if it not in (*found, code.absolute()) and it.is_file()]
        named += [settings_file(node.value, roots) for node in nodes if isinstance(node, ast.Constant)]
    return [*found, *dict.fromkeys(filter(None, named))]


def _nodes(file: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(parse_code(file)))
    except (OSError, SyntaxError, ValueError, RecursionError):  # whoever runs it says what is wrong
        return []


def _modules(file: Path, nodes: Iterable[ast.AST], root: Path) -> Iterator[Path]:
    """Each as a path with no ending, after the packages that it lies in."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = (node.level, node.module or "") if isinstance(node, ast.ImportFrom) else (0, "")
            for alias in node.names:
                place = file.absolute().parents[level - 1] if 0 < level < len(file.absolute().parts) else root
                for part in filter(str.isidentifier, f"{package}.{alias.name}".split(".")):
                    yield (place := place / part)
