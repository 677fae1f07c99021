"""A job's temporary folder, and changes to a folder that are made whole or not at all, however the job ends."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import psutil

from trtstudio.core.renaming import patiently
from trtstudio.runtime.errors import UserError
from trtstudio.runtime.manifest import is_inside

JOB_FOLDER_VARIABLE = "TRTSTUDIO_JOB_FOLDER"
_JOB_PREFIX = "trtstudio-job-"
_LOG_PREFIX = "trtstudio-log-"
_LOG_LIFE_SECONDS = 7 * 24 * 3600
_JOURNAL = "staged.json"
_SAVED = "saved"
STAGING_PREFIX = ".trtstudio-"
# A staging folder takes this name in the destination while its files change places, so it is the lock too.
_SWAP = f"{STAGING_PREFIX}swap"
_OWNER, _PLAN, _NEW, _EARLIER = "owner.json", "plan.json", "new", "earlier"
_LOCK_TRIES = 100


def _own_prefix() -> str:
    """A cluster's nodes, and containers, may share the temporary folder, and a pid means nothing to the others."""
    namespace = Path("/proc/self/ns/pid")
    place = f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}"
    return f"{_JOB_PREFIX}n{hashlib.sha256(place.encode()).hexdigest()[:8]}-"


def new_job_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix=f"{_own_prefix()}{os.getpid()}-"))


def new_log_file() -> Path:
    descriptor, name = tempfile.mkstemp(prefix=_LOG_PREFIX, suffix=".txt")
    os.close(descriptor)
    return Path(name)


def clear_job(folder: Path) -> None:
    """Remove a job's folder, and undo whatever it had half done at its destination."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        destination, staging = map(Path, json.loads((folder / _JOURNAL).read_bytes()))
        _settle(destination, staging, keep=has_saved(folder))
    shutil.rmtree(folder, ignore_errors=True)


def has_saved(folder: Path) -> bool:
    """Whether the job that this folder belongs to has changed its destination for good."""
    return (folder / _SAVED).exists()


def clear_abandoned() -> None:
    """Clear the jobs of copies of the app that no longer run, and old logs."""
    root, prefix = Path(tempfile.gettempdir()), _own_prefix()
    for folder in root.glob(f"{prefix}[0-9]*-*"):
        owner = folder.name.removeprefix(prefix).split("-")[0]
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


def files_under(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def _journalled(destination: Path, place: Path) -> Path:
    """A new name in `place`, which whoever clears the job removes."""
    staging = place / f"{STAGING_PREFIX}partial-{uuid.uuid4().hex[:8]}"
    if job_folder := os.environ.get(JOB_FOLDER_VARIABLE):
        Path(job_folder, _SAVED).unlink(missing_ok=True)
        Path(job_folder, _JOURNAL).write_text(json.dumps([str(destination), str(staging)]))
    return staging


@contextlib.contextmanager
def work_folder(place: Path) -> Iterator[Path]:
    """An empty folder in `place`, and so on its disk, that goes however the job ends."""
    (folder := _journalled(place.resolve(), place.resolve())).mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def staged_files(destination: Path, make_room: Callable[[Path], Iterable[str]]) -> Iterator[Path]:
    """An empty folder whose files all move into `destination` once the block has ended well.

    `make_room` gets that folder while no other job can change the destination. It names the files to remove, or raises.
    """
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    place = destination if destination.is_dir() else destination.parent
    staging = _journalled(destination, place)
    saved = False
    try:
        (staging / _NEW).mkdir(parents=True)
        (staging / _OWNER).write_text(json.dumps([socket.gethostname(), os.getpid(), staging.name]))
        yield staging / _NEW
        if destination.exists() or not _renamed(staging / _NEW, destination):
            _lock(staging, destination)
            _swap(destination, set(make_room(destination / _SWAP / _NEW)))
        if job_folder := os.environ.get(JOB_FOLDER_VARIABLE):
            Path(job_folder, _SAVED).touch()
        saved = True
    finally:
        _settle(destination, staging, keep=saved)


def _renamed(folder: Path, name: Path) -> bool:
    """False where another job's folder has the name."""
    try:
        patiently(folder.rename, name)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
        return False
    return True


def _lock(staging: Path, destination: Path) -> None:
    for _ in range(_LOCK_TRIES):
        if _renamed(staging, destination / _SWAP):
            return
        undo_abandoned(destination)
        time.sleep(0.1)
    raise UserError(f"Another job is writing to {destination}. Wait until it ends, or choose another folder.")


def undo_abandoned(destination: Path) -> None:
    """Undo the swap of a job that died and whose journal is gone, as after a power cut."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        host, pid, name = json.loads((destination / _SWAP / _OWNER).read_bytes())
        if host == socket.gethostname() and _is_ours(destination / _SWAP) and not psutil.pid_exists(pid):
            _settle(destination, destination / f"{STAGING_PREFIX}partial-{name[-8:]}", keep=False)


def _swap(destination: Path, removed: set[str]) -> None:
    swap = destination / _SWAP
    added = files_under(swap / _NEW)
    for name in added:
        if name not in removed and os.path.lexists(destination / name):
            raise UserError(
                f"{destination / name} was not written by TRT Studio, so it is never replaced. "
                "Rename it, or choose another folder."
            )
    with staged_file(swap / _PLAN) as plan:
        plan.write_text(json.dumps(added))
    for name in removed:
        if (destination / name).is_file():
            if (swap / _NEW / name).is_file():
                shutil.copymode(destination / name, swap / _NEW / name)
            _move(name, destination, swap / _EARLIER)
    for name in added:
        _move(name, swap / _NEW, destination)


def _move(name: str, source: Path, target: Path) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    patiently((source / name).rename, target / name)


def _settle(destination: Path, staging: Path, keep: bool) -> None:
    """It may be stopped at any point, and run again."""
    swap = destination / _SWAP
    owner = swap / _OWNER
    if not staging.exists() and owner.exists() and json.loads(owner.read_bytes())[-1] == staging.name:
        added = json.loads((swap / _PLAN).read_bytes()) if (swap / _PLAN).exists() else []
        removed = files_under(swap / _EARLIER)
        if not keep:
            for name in added:
                if is_inside(name) and not (swap / _NEW / name).exists() and (destination / name).exists():
                    _move(name, destination, swap / _NEW)
            for name in removed:
                _move(name, swap / _EARLIER, destination)
        for name in filter(is_inside, (*added, *removed)):
            for parent in Path(name).parents[:-1]:
                with contextlib.suppress(OSError):  # it still holds something
                    (destination / parent).rmdir()
        patiently(swap.rename, staging)
    shutil.rmtree(staging, ignore_errors=True)


@contextlib.contextmanager
def staged_file(destination: Path) -> Iterator[Path]:
    """A path that takes the place of `destination`, and its permissions, once the block has ended well."""
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f"{STAGING_PREFIX}partial-{uuid.uuid4().hex[:8]}")
    try:
        yield partial
        if destination.exists():
            shutil.copymode(destination, partial)
        patiently(partial.replace, destination)
    finally:
        partial.unlink(missing_ok=True)
