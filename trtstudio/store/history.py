"""Past conversions. Each has a folder that only its own copy of the app writes to, so nothing needs a lock."""

from __future__ import annotations

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeAlias

import psutil

from trtstudio.core.errors import UserError
from trtstudio.core.events import Event, Log, Memory, StageStarted
from trtstudio.core.options import Options
from trtstudio.core.results import Results
from trtstudio.runtime.deserialize import deserialize
from trtstudio.runtime.manifest import reading_manifest
from trtstudio.runtime.migrations import rename_to_2
from trtstudio.store.files import read_object, write_object

VERSION = 2
RECORD, JOURNAL, EXPORT, DELETED = "run.json", "events.jsonl", "export", ".deleted-"
JOURNALLED: dict[str, type[Event]] = {kind.__name__: kind for kind in (Log, Memory, StageStarted)}
Status: TypeAlias = Literal["running", "done", "failed", "cancelled", "interrupted"]


@dataclass(frozen=True)
class Owner:
    """A process. Its start time tells it from a later one with the same number."""

    pid: int = field(default_factory=lambda: psutil.Process().pid)
    started: float = field(default_factory=lambda: psutil.Process().create_time())

    @property
    def alive(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


@dataclass(frozen=True)
class HistoryEntry:
    folder: Path
    name: str
    files: tuple[Path, ...]
    options: Options
    started: str  # ISO 8601
    owner: Owner = field(default_factory=Owner)
    status: Status = "running"
    message: str = ""  # why it failed; version 1 worded every ending
    results: Results | None = None  # enough to list and compare it without opening its export
    bytes_kept: int = 0
    version: int = VERSION

    @property
    def began(self) -> datetime:
        return datetime.fromisoformat(self.started)

    @property
    def export(self) -> Path:
        return self.folder / EXPORT

    def journal(self, events: Iterable[Event]) -> None:
        """Append the log, stages and memory as they come, so that a killed run keeps them."""
        lines = [
            json.dumps([name, vars(event)]) + "\n" for event in events if (name := type(event).__name__) in JOURNALLED
        ]
        with contextlib.suppress(OSError), (self.folder / JOURNAL).open("a", encoding="utf-8") as file:
            file.writelines(lines)

    def replay(self) -> Iterator[Event]:
        """The journal, up to the line that a kill cut short."""
        damage = contextlib.suppress(OSError, ValueError, TypeError, KeyError)
        with damage, (self.folder / JOURNAL).open(encoding="utf-8") as file:
            for line in file:
                name, fields = json.loads(line)
                yield JOURNALLED[name](**fields)


def _read(path: Path) -> HistoryEntry:
    record = read_object(path)
    if record.get("version") == 1:
        rename_to_2(record)
        record["version"] = 2
        if record.get("figures"):  # they were words, and the export has the facts
            with contextlib.suppress(UserError), reading_manifest(path.parent / EXPORT) as manifest:
                record["results"] = manifest["results"]
    return deserialize(HistoryEntry, {**record, "folder": path.parent})


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._known: dict[tuple[Path, int, int], HistoryEntry] = {}  # by record, and its time and number on the disk

    def begin(self, name: str, files: tuple[Path, ...], options: Options) -> HistoryEntry:
        now = datetime.now().astimezone()
        self.folder.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self.folder, prefix=f"{now:%Y%m%d-%H%M%S}-"))
        run = HistoryEntry(folder, name, files, replace(options, trust_code=False), now.isoformat())
        write_object(folder / RECORD, asdict(run))
        return run

    def reopen(self, run: HistoryEntry) -> HistoryEntry:
        """It has gone on elsewhere, and its events come again from the first."""
        with contextlib.suppress(OSError):
            (run.folder / JOURNAL).unlink()
        return self.finish(replace(run, owner=Owner()), "running")

    def finish(
        self, run: HistoryEntry, status: Status, message: str = "", results: Results | None = None
    ) -> HistoryEntry:
        """On a full disk the record stays as it was, and the next start settles it."""
        run = replace(run, status=status, message=message, results=results)
        with contextlib.suppress(OSError):
            if run.folder.is_dir():  # another copy of the app may have deleted it
                sizes = (path.stat().st_size for path in run.folder.rglob("*") if path.is_file())
                run = replace(run, bytes_kept=sum(sizes))
                write_object(run.folder / RECORD, asdict(run))
        return run

    def runs(self) -> list[HistoryEntry]:
        """Newest first. A damaged record, or one from a later release, is left alone and not listed."""
        known, self._known = self._known, {}
        for path in self.folder.glob(f"[!.]*/{RECORD}"):
            with contextlib.suppress(OSError, TypeError, ValueError):
                status = path.stat()
                key = (path, status.st_mtime_ns, status.st_ino)
                run = known.get(key) or _read(path)
                if run.version <= VERSION and run.began:
                    self._known[key] = run
        return sorted(self._known.values(), key=lambda run: -run.began.timestamp())

    def delete(self, run: HistoryEntry) -> None:
        """The run leaves the list in one step, however long its files take to go."""
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(run.folder.rename(self.folder / f"{DELETED}{run.folder.name}"), ignore_errors=True)

    def recover(self) -> None:
        """Settle the runs of a copy that was killed, and clear what it left half written."""
        for folder in self.folder.glob(f"{DELETED}*"):
            shutil.rmtree(folder, ignore_errors=True)
        for run in self.runs():
            if run.status != "running" or run.owner.alive:
                continue
            for path in run.folder.glob("*/"):
                if path != run.export:
                    shutil.rmtree(path, ignore_errors=True)
            self.finish(run, "done" if run.export.is_dir() else "interrupted")
