"""Lists the files that a job on another computer needs, and no others. It runs in a worker, as it opens models.

Whatever would make a job here refuse its destination is met now, before anything is sent.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtstudio.core import jobs
from trtstudio.core.author_code import with_imports
from trtstudio.core.errors import UserError
from trtstudio.core.events import Progress, emit
from trtstudio.core.formats import HUB_FOLDER
from trtstudio.core.options import Options
from trtstudio.core.remote_paths import split_remote
from trtstudio.core.results import Export
from trtstudio.executors.remote.destinations import run_places
from trtstudio.executors.remote.tickets import Ticket
from trtstudio.executors.server.bootstrap import file_hash
from trtstudio.executors.server.folder import CargoItem, write_cargo
from trtstudio.runtime.datasets.listing import list_files
from trtstudio.runtime.manifest import MANIFEST
from trtstudio.store.files import home

_TENSORFLOW_FORMATS = ("keras", "tensorflow", "checkpoint")
_WITHOUT_TENSORFLOW = (".onnx", ".cfg", ".weights", ".names", ".pt", ".pth", ".pt2", ".safetensors", ".tflite")


def pack(folder: Path, computer: str) -> Path:
    ticket = Ticket(folder.name)
    for name, _ in filter(None, map(split_remote, ticket.request.places.values())):
        if name != computer:
            raise UserError(f"The job runs on {computer}, and one of its paths lies on {name}. Choose one computer.")
    packer = _Packer(ticket.job)
    write_cargo(ticket.cargo, sorted(packer.cargo()))
    ticket.write(
        replace(
            ticket.request,
            title=" ".join([type(ticket.job).__name__.removesuffix("Export"), *packer.subject]),
            cargo=file_hash(ticket.cargo),
            returned=tuple(map(str, packer.returned)),
            results=str(packer.results or ""),
            sources=tuple(map(str, packer.sources)),
            export_id=packer.export_id,
            needs_tensorflow=packer.needs_tensorflow,
        )
    )
    return folder


def _local(paths: Iterable[Path | None]) -> list[Path]:
    return [path for path in paths if path and not split_remote(path)]


def _files_in(model: Path) -> Iterable[Path]:
    """A hub's folder often holds the same weights for several frameworks."""
    from trtstudio.readers.huggingface.folder import HubFolder
    from trtstudio.readers.identify import kind_of

    return HubFolder(model).files() if kind_of(model) is HUB_FOLDER else model.rglob("*")


class _Packer:
    """It goes by the names of a job's fields, which mean the same in every kind of job."""

    def __init__(self, job: Any) -> None:
        self._files: dict[str, Any] = {}  # how each travels
        self.subject: list[str] = []
        self.returned: list[Path] = []
        self.sources: Sequence[Path] = ()
        self.results: Path | None = None
        self.export_id, self.needs_tensorflow = "", False
        fields, export, leave_out = vars(job), None, []
        options = fields["options"] if isinstance(fields.get("options"), Options) else Options()
        if "files" in fields:
            self._add_model(job.files, options)
        if "component" in fields:
            self.subject, self.needs_tensorflow = [job.component], job.component == "tensorflow"
        if "folder" in fields:
            export = self._add_export(job.folder, isinstance(job, jobs.RunExport))
        if _local([fields.get("destination")]):
            leave_out = self._add_destination(job, export, [*self.sources, *options.paths])
        code = [file for own in _local([options.custom_code]) for file in with_imports(own)]
        self._add([*_local([options.names]), *code], "copied")
        data = [*options.samples, *(path for name in ("inputs", "samples", "paths") for path in fields.get(name, ()))]
        self._add_data(_local([*data, fields.get("file")]), leave_out)
        if isinstance(job, jobs.Evaluate):
            self._add_labelled(job.data, job.labels)
        elif options.labelled_data:
            self._add_labelled(options.labelled_data, options.labels)

    def cargo(self) -> Iterator[CargoItem]:
        with _known_hashes() as known:
            for number, (path, how) in enumerate(self._files.items()):
                if number % 200 == 199:
                    emit(Progress(number / len(self._files), f"{number:,} of {len(self._files):,} files"))
                    known.commit()
                try:
                    yield CargoItem(path, how=how) if how == "broken" else _item(path, how, known)
                except PermissionError:  # the job there then skips it, or says so
                    yield CargoItem(path, how="unreadable")

    def _add(self, files: Iterable[Path | str], how: str) -> None:
        """What is missing here is missing there too, where the job has its own words for that."""
        self._files |= {str(file): how for file in files if os.path.isfile(file)}  # noqa: PTH113

    def _add_model(self, files: Sequence[Path], options: Options) -> None:
        self.subject = [files[0].name] if files else []
        if len(_local(files)) < len(files):
            self._add(_local(files), "copied")
            self.needs_tensorflow = not all(file.suffix.lower() in _WITHOUT_TENSORFLOW for file in files)
            return
        from trtstudio.readers import format_of, open_model

        entry, own = format_of(files)
        if "trust_code" in entry.options:  # its scan needs PyTorch and may run its code, which is for the server to do
            self.sources = [*own, *(file for path in own if path.is_dir() for file in _files_in(path))]
            self._add_sources([*own, *filter(Path.is_file, files)])
            return
        scanned = open_model(files).scan(replace(options, names=next(iter(_local([options.names])), None)))
        self.sources, self.needs_tensorflow = scanned.files, scanned.graph.format in _TENSORFLOW_FORMATS
        self._add_sources([*scanned.files, *filter(Path.is_file, files)])

    def _add_sources(self, files: Sequence[Path]) -> None:
        """As copies: a new link to a file would look like a change to a job that is reading it."""
        for path in files:
            self._add(_files_in(path) if path.is_dir() else [path], "copied")
            if path.name == "model.weights.h5":  # of an unpacked archive, which says there what wrote it
                self._add([path.with_name("metadata.json")], "copied")

    def _add_export(self, folder: Path, is_run: bool) -> Export | None:
        self.subject = [folder.name]
        if split_remote(folder):
            return None
        from trtstudio.export.folder import read_export

        manifest = (export := read_export(folder)).manifest
        names = [own.name for own in manifest.files if not own.name.endswith((".py", ".html"))]
        self._add((folder / name for name in (MANIFEST, *names)), "shared")
        self.returned.append(folder)
        references = (manifest.results.reference, *([manifest.stored.reference] if manifest.stored else []))
        sources = [file for file in export.inspection.files if file.is_absolute() or split_remote(file)]
        if sources and any(own.independent for own in references) and not (is_run and manifest.stored):
            self.sources, self.export_id = sources, manifest.id
            self.needs_tensorflow = export.inspection.graph.format in _TENSORFLOW_FORMATS
            self._add_sources(_local(sources))
        self.needs_tensorflow |= any(segment.graph.endswith(".pb") for segment in manifest.export_spec.segments)
        return export

    def _add_destination(self, job: Any, export: Export | None, inputs: Sequence[Path]) -> list[Path]:
        """Gives what a run must not take for its inputs."""
        if isinstance(job, jobs.RunExport):
            places = run_places(job, export.manifest.export_spec if export else None)
            self._add(places.check(), "kept" if job.overwrite else "copied")
            self.returned += places.all
            self.results = places.folder
            return places.all
        if isinstance(job, jobs.Evaluate):  # its report is written here, from the figures
            from trtstudio.export.accuracy_folder import replaceable_report

            replaceable_report(job.destination, job.overwrite)  # type: ignore[arg-type]
            return []
        if isinstance(job, jobs.Convert):
            from trtstudio.export.ownership import replaceable

            replaceable(job.destination, job.overwrite, inputs)
        elif any(job.destination.resolve() == file.resolve() for file in inputs):
            raise UserError(f"{job.destination.name} is the model itself. Choose another name.")
        self.returned.append(job.destination)
        return []

    def _add_data(self, paths: Sequence[Path], leave_out: Sequence[Path] = ()) -> None:
        unwanted = set(map(str, leave_out))
        for path in paths:
            if path.suffix.lower() == ".mrxs" and path.with_suffix("").is_dir():  # a slide keeps its pixels there
                self._add(path.with_suffix("").iterdir(), "shared")
            for file in list_files([path], leave_out):
                if file.problem or not os.path.isfile(file.location):  # noqa: PTH113
                    self._files[file.location] = "broken"
                elif file.location not in unwanted:
                    self._files.setdefault(file.location, "shared")

    def _add_labelled(self, data: Path, labels: Path | None) -> None:
        from trtstudio.executors.remote.label_files import files_with_labels

        if not split_remote(data):
            self._add_data([data])
        for file in files_with_labels(next(iter(_local([data])), None), labels):
            self._files.setdefault(file, "shared")


@contextlib.contextmanager
def _known_hashes() -> Iterator[sqlite3.Connection]:
    """So that the second job on a large data set does not read it all again."""
    with contextlib.closing(sqlite3.connect(home() / "hashes.sqlite", timeout=600)) as known, known:
        known.execute("create table if not exists hashes (path blob primary key, stamp text, digest text)")
        yield known


def _item(path: str, how: Any, known: sqlite3.Connection) -> CargoItem:
    status = os.stat(path)  # noqa: PTH116
    key, stamp = os.fsencode(path), f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    item = functools.partial(CargoItem, path, size=status.st_size, modified=status.st_mtime_ns, how=how)
    if found := known.execute("select digest from hashes where path = ? and stamp = ?", (key, stamp)).fetchone():
        return item(found[0])
    digest = file_hash(Path(path))
    known.execute("replace into hashes values (?, ?, ?)", (key, stamp, digest))
    return item(digest)
