"""A job's temporary folder, and folders that appear whole or not at all, however the job ends."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

JOB_FOLDER_VARIABLE = "TRTSTUDIO_JOB_FOLDER"
_JOB_PREFIX = "trtstudio-job-"
_LOG_PREFIX = "trtstudio-log-"
_LOG_LIFE_SECONDS = 7 * 24 * 3600
_JOURNAL = "staged.json"


def new_job_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix=f"{_JOB_PREFIX}{os.getpid()}-"))


def new_log_file() -> Path:
    descriptor, name = tempfile.mkstemp(prefix=_LOG_PREFIX, suffix=".txt")
    os.close(descriptor)
    return Path(name)


def clear_job(folder: Path) -> None:
    """Remove a job's folder, and undo whatever it had half done beside its destination."""
    with contextlib.suppress(OSError, ValueError):
        _settle(*map(Path, json.loads((folder / _JOURNAL).read_bytes())))
    shutil.rmtree(folder, ignore_errors=True)


def clear_abandoned() -> None:
    """Clear the jobs of copies of the app that no longer run, and old logs."""
    root = Path(tempfile.gettempdir())
    for folder in root.glob(f"{_JOB_PREFIX}[0-9]*-*"):
        owner = folder.name.removeprefix(_JOB_PREFIX).split("-")[0]
        if owner.isdecimal() and _is_ours(folder) and not psutil.pid_exists(int(owner)):
            clear_job(folder)
    for log in root.glob(f"{_LOG_PREFIX}*.txt"):
        with contextlib.suppress(OSError):
            if time.time() - log.stat().st_mtime > _LOG_LIFE_SECONDS:
                log.unlink()


def _is_ours(folder: Path) -> bool:
    """The temporary folder is shared, and another user's journal could name any path."""
    with contextlib.suppress(OSError):
        return not folder.is_symlink() and (os.name == "nt" or folder.stat().st_uid == os.getuid())
    return False


@contextlib.contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `destination` once the block has ended well."""
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    token = uuid.uuid4().hex[:8]
    partial, earlier = (destination.with_name(f".trtstudio-{state}-{token}") for state in ("partial", "earlier"))
    if job_folder := os.environ.get(JOB_FOLDER_VARIABLE):
        Path(job_folder, _JOURNAL).write_text(json.dumps([str(destination), str(partial), str(earlier)]))
    try:
        partial.mkdir()
        yield partial
        if destination.exists():
            destination.rename(earlier)
        partial.rename(destination)
    finally:
        _settle(destination, partial, earlier)


def _settle(destination: Path, partial: Path, earlier: Path) -> None:
    if earlier.exists() and not destination.exists():
        earlier.rename(destination)
    shutil.rmtree(earlier, ignore_errors=True)
    shutil.rmtree(partial, ignore_errors=True)


@contextlib.contextmanager
def staged_file(destination: Path) -> Iterator[Path]:
    """A path that takes the place of `destination` once the block has ended well."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".trtstudio-partial-{uuid.uuid4().hex[:8]}")
    try:
        yield partial
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)
