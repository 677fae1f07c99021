"""How models and their results are named on disk and kept in the history."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Container
from pathlib import Path

from trtstudio.app.model import OpenModel
from trtstudio.core import summary
from trtstudio.core.hub_folders import folder_name as folder_title
from trtstudio.core.jobs import Failure
from trtstudio.core.results import Export, Results
from trtstudio.store.history import History, HistoryEntry

_ENDINGS = {
    "done": "The conversion finished just before TRT Studio was stopped.",
    "interrupted": "TRT Studio was stopped before this conversion finished.",
}


def model_name(files: tuple[Path, ...]) -> str:
    first = files[0]
    if first.is_dir():
        return folder_title(first)
    if first.parent.name == "weights" and first.name in ("best.pt", "last.pt"):
        return f"{first.parent.parent.name}-{first.stem}"
    for folder in first.parents[:2] if first.name == "model.onnx" else ():
        if (folder / "config.json").is_file() and (folder == first.parent or first.parent.name == "onnx"):
            return folder_title(folder)
    is_nameless = first.name in ("saved_model.pb", "frozen_inference_graph.pb", "checkpoint", "config.json")
    return folder_title(first.parent) if is_nameless else first.stem


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:80] or "model"


def unused(parent: Path, stem: str, suffix: str = "", taken: Container[Path] = ()) -> Path:
    """A path that does not exist yet, so that one click can never replace anything."""
    paths = (parent / f"{stem if number == 1 else f'{stem}-{number}'}{suffix}" for number in itertools.count(1))
    return next(path for path in paths if path not in taken and not os.path.lexists(path))


def run_folder(model: OpenModel) -> Path | None:
    """The history folder whose results or log the model shows."""
    return model.export.folder.parent if model.export else model.run_folder


def finish(history: History, run: HistoryEntry, result: Export | Failure, began: bool = True) -> None:
    if isinstance(result, Export):
        full = result.manifest.results
        history.finish(run, "done", results=Results(full.verdict, full.reference, (full.engine,), 0, full.original))
    elif began:
        history.finish(run, "cancelled" if result.kind == "cancelled" else "failed", result.message)
    else:
        history.delete(run)


def refresh(history: History, export: Export) -> None:
    """A past run that is verified or timed later lists its new results."""
    for run in history.runs():
        if run.export == export.folder:
            finish(history, run, export)


def sentence(run: HistoryEntry) -> str:
    return summary.headline(run.results) if run.results else run.message or _ENDINGS.get(run.status, "")
