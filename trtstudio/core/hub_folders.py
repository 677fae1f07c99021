"""The folders of Hugging Face's cache, which are named after versions and not after models."""

from __future__ import annotations

import contextlib
from pathlib import Path

_CACHED = "models--"


def snapshot_of(folder: Path) -> Path | None:
    """The version that a cached model's folder stands for: its main branch, or else the newest."""
    folder = folder.parent if folder.name == "snapshots" else folder
    if not folder.name.startswith(_CACHED):
        return None
    found = sorted(
        (config.parent for config in folder.glob("snapshots/*/config.json")), key=lambda it: it.stat().st_mtime
    )
    with contextlib.suppress(OSError, ValueError):
        main = (folder / "refs" / "main").read_text().strip()
        found = [snapshot for snapshot in found if snapshot.name == main] or found
    return found[-1] if found else None


def folder_name(folder: Path) -> str:
    """What the model in a folder is called."""
    cached = next((own for own in (folder, *folder.parents[:2]) if own.name.startswith(_CACHED)), None)
    return cached.name.rpartition("--")[2] if cached else folder.name
