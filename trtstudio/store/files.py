"""Where the app keeps its own files, and how they are written so that a kill never leaves half of one."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import platformdirs

from trtstudio.core.renaming import patiently

APP = "trtstudio"
COMPONENTS_VARIABLE = "TRTSTUDIO_COMPONENTS"


def home() -> Path:
    """The folder of the settings and the history. TRTSTUDIO_HOME moves it, for example to a larger disk."""
    return Path(os.environ.get("TRTSTUDIO_HOME") or platformdirs.user_data_dir(APP, appauthor=False))


def components_folder() -> Path:
    """For what is installed apart from the app. On a server it outlasts the job, whose home does not."""
    return Path(os.environ.get(COMPONENTS_VARIABLE) or home() / "components")


def default_export_folder() -> Path:
    return platformdirs.user_documents_path() / "TRT Studio"


def read_object(path: Path) -> dict[str, Any]:
    """A JSON object, or an empty one where the file is missing or damaged."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def write_object(path: Path, value: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "w", encoding="utf-8") as file:
            json.dump(value, file, indent=1, default=str)
            file.flush()
            os.fsync(handle)
        patiently(Path(draft).replace, path)
    finally:
        Path(draft).unlink(missing_ok=True)
