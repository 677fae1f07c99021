"""A job on the server: a folder, which any later connection can follow.

request.json   a JobRequest
job.json       the job, as in job_folder.py
tree/          the user's files that it needs, under their paths on the user's computer
launch.json    the launcher's name and its handle
events.jsonl   its events, only ever appended to; the last line is its result or its Failure
cancel         asks it to stop
ended.json     a JobEnding; it appears last, in one step
"""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, NamedTuple

from trtstudio.core.jobs import Job
from trtstudio.core.remote_paths import remote_path, split_remote
from trtstudio.executors.job_folder import JobFolder
from trtstudio.executors.server.bootstrap import BlobStore
from trtstudio.runtime.deserialize import deserialize


class CargoItem(NamedTuple):
    """A file that travels. A list of them is a file too, with one JSON list a line."""

    path: str  # on the user's computer
    digest: str = ""
    size: int = 0
    modified: int = 0  # in nanoseconds, on the user's computer
    # "shared" may be a hard link, and so is never written to. "kept" stays at home, and is only listed.
    how: Literal["shared", "copied", "kept", "unreadable", "broken"] = "shared"


def read_cargo(file: Path) -> list[CargoItem]:
    with file.open("rb") as stream:
        return [CargoItem(*json.loads(line)) for line in stream]


def read_returned(file: Path) -> list[CargoItem]:
    """A server's list, which may hold anything. Raises TypeError or ValueError."""
    items = [CargoItem(*deserialize(tuple[str, str, int], item[:3])) for item in read_cargo(file)]
    if any(item.size < 0 for item in items):
        raise ValueError("a size is below 0")
    return items


def write_cargo(file: Path, items: list[CargoItem]) -> None:
    with file.open("w", newline="\n") as stream:
        stream.writelines(f"{json.dumps(item)}\n" for item in items)


@dataclass(frozen=True)
class JobRequest:
    computer: str  # the name that the user calls this server
    places: dict[str, str]  # as JobFolder's, on the user's computer or as NAME:/path
    title: str = ""
    cargo: str = ""  # the hash of the list of files
    returned: tuple[str, ...] = ()  # the files and folders that go back
    results: str = ""  # the one of them that is a results folder
    sources: tuple[str, ...] = ()  # the model's own files
    export_id: str = ""  # of the export that was made from `sources`
    needs_tensorflow: bool = False
    is_windows: bool = False  # the user's computer
    launch: dict[str, str] = field(default_factory=dict)  # Computer.launch


@dataclass(frozen=True)
class JobEnding:
    cargo: str  # the hash of the list of all that `returned` now holds, and of the result's arrays
    size: int


class ServerJob:
    def __init__(self, folder: Path) -> None:
        self.folder, self.root = folder, folder.parent.parent
        self.tree, self.events, self.cancel_file = folder / "tree", folder / "events.jsonl", folder / "cancel"
        self.launch_file, self.ending_file = folder / "launch.json", folder / "ended.json"
        self.blobs = BlobStore(self.root / "files")

    @cached_property
    def request(self) -> JobRequest:
        return deserialize(JobRequest, json.loads((self.folder / "request.json").read_bytes()))

    @cached_property
    def cargo(self) -> list[CargoItem]:
        return read_cargo(self.blobs.path(self.request.cargo))

    @cached_property
    def messages(self) -> JobFolder:
        return JobFolder(self.folder, {name: self.here(place) for name, place in self.request.places.items()})

    def read_job(self) -> Job[Any]:
        """With every path as it is on this server."""
        return self.messages.read_job()

    def here(self, path: str) -> str:
        """Where a path of the user's lies on this server."""
        if remote := split_remote(path):
            return os.path.abspath(Path(remote[1]).expanduser())  # noqa: PTH100
        if self.request.is_windows:
            path = PureWindowsPath(path).as_posix().replace("//", "UNC/", 1)
        return f"{self.tree}/{path.lstrip('/')}"

    def at_home(self, location: str) -> str:
        """The reverse of `here`."""
        if not location.startswith(f"{self.tree}/"):
            return str(remote_path(self.request.computer, location))
        path = location.removeprefix(str(self.tree))
        if not self.request.is_windows:
            return path
        return str(PureWindowsPath(path.replace("/UNC/", "//", 1) if path.startswith("/UNC/") else path[1:]))

    def append(self, message: object) -> None:
        """An event, or the job's result. Its sentences get the paths that the user knows."""
        prefix = json.dumps(f"{self.tree}{'/' * self.request.is_windows}")[1:-1].encode()
        line = self.messages.encode(message).replace(prefix, b"")
        with self.events.open("ab") as stream:
            stream.write(line)
