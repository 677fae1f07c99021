"""The Python environments of components that are kept apart from the app, as they bring their own CUDA packages."""

from __future__ import annotations

import os
from pathlib import Path

from trtstudio.core.errors import MachineError
from trtstudio.store.files import components_folder

READY = "ready.json"  # written last, so an environment without it is not whole
VARIABLES = {"pytorch": "TRTSTUDIO_PYTORCH", "onnxruntime-gpu": "TRTSTUDIO_ONNXRUNTIME_GPU"}


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def component_python(name: str) -> str | None:
    """None where it has not been added. The user's variable names a Python of her own in its place."""
    if named := os.environ.get(variable := VARIABLES[name]):
        if not Path(named).is_file():
            raise MachineError(f"{variable} names {named}, which is not a file. Set it to a Python, or unset it.")
        return named
    folder = components_folder() / name
    return str(python_in(folder)) if (folder / READY).exists() and python_in(folder).exists() else None
