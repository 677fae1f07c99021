"""Reads an export's manifest, and holds its files to it."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from .deserialize import deserialize
from .errors import UserError
from .migrations import MANIFEST_STEPS, Plain, migrate
from .spec import ExportSpec

FORMAT_VERSION = len(MANIFEST_STEPS) + 1
MANIFEST, REFERENCE = "manifest.json", "reference.npz"
_SEALED = ("export_spec", "heads", "stored", "files")  # all that decides the answers, and how they are judged


def is_inside(name: str) -> bool:
    path = PurePath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts


def sha256(file: Path) -> str:
    digest = hashlib.sha256()  # hashlib.file_digest needs Python 3.11
    with file.open("rb") as stream:
        while block := stream.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


@dataclass(frozen=True)
class OwnFile:
    """A file that TRT Studio wrote. Version 1 recorded neither hash nor size."""

    name: str
    sha256: str = ""
    size: int | None = None

    def __post_init__(self) -> None:
        if not is_inside(self.name):
            raise ValueError(f"{self.name} lies outside the folder")

    def has_changed(self, folder: Path) -> bool:
        return bool(self.sha256) and sha256(folder / self.name) != self.sha256


def checksum(manifest: Plain) -> str:
    return hashlib.sha256(json.dumps([manifest[key] for key in _SEALED], sort_keys=True).encode()).hexdigest()


def damaged(folder: Path, cause: object) -> UserError:
    return UserError(f"The export in {folder} is damaged ({cause}). Copy or convert it again.")


@contextlib.contextmanager
def reading_manifest(folder: Path, sealed: bool = True) -> Iterator[Plain]:
    """The manifest's JSON in today's form, with its own format version. What does not fit in use is damage."""
    file = folder / MANIFEST
    if not file.is_file():
        raise UserError(f"{folder} is not an export: it has no {MANIFEST}. Give the folder that a conversion wrote.")
    try:
        manifest = json.loads(file.read_bytes())
        version = manifest["format_version"]
        if version > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer TRT Studio. Update TRT Studio to open it.")
        if version < 1 or (sealed and version > 1 and manifest["checksum"] != checksum(manifest)):
            raise ValueError(f"{MANIFEST} has been edited")
        yield migrate(manifest, MANIFEST_STEPS, version, folder)
    except (ValueError, TypeError, LookupError, AttributeError, FileNotFoundError) as error:
        raise damaged(folder, error) from error


def own_files(manifest: Plain) -> list[OwnFile]:
    return [deserialize(OwnFile, entry) for entry in manifest["files"]]


def read_export_spec(folder: Path) -> ExportSpec:
    """It looks only at the files' sizes, to be quick. `segment_file` hashes each one that is used."""
    with reading_manifest(folder) as manifest:
        export_spec = deserialize(ExportSpec, manifest["export_spec"])
        given = {name for segment in export_spec.segments for name in segment.outputs}
        given.update(spec.name for spec in export_spec.inputs)
        if not (export_spec.segments and export_spec.outputs and given.issuperset(s.name for s in export_spec.outputs)):
            raise ValueError("its segments do not give its outputs")
        needed = {REFERENCE, *(name for segment in export_spec.segments for name in (segment.graph, segment.engine))}
        for own in own_files(manifest):
            file = folder / own.name
            if own.name in needed and file.is_file() and own.size not in (None, file.stat().st_size):
                raise ValueError(f"{own.name} has changed in size")
        return export_spec


def needs_verifying(folder: Path, gpu: str) -> bool:
    """False once the engine has passed on a GPU of this name, and for a mismatch that its user accepted."""
    with reading_manifest(folder) as manifest:
        accepted = manifest["results"]["verdict"] == "mismatch" and manifest["options"]["accept_mismatch"]
        return not accepted and gpu not in manifest["verified_on"]


def passed_made_up(folder: Path, gpu: str) -> bool:
    """Whether the engine was held to the original on the made-up inputs. A user's samples may have had other sizes."""
    with reading_manifest(folder) as manifest:
        stored, is_made_up = manifest["stored"], manifest["results"]["reference"]["sample_kind"] == "generated"
        return bool(stored) and not stored.get("of_built_graph") and (is_made_up or stored.get("passed_on") == gpu)


def segment_file(folder: Path, name: str) -> Path:
    """One of an export's files, as it was written. A folder in which engines are still being built has no manifest."""
    if not (folder / name).is_file():
        raise UserError(f"The export in {folder} has lost its {name}. Copy the whole folder, or convert again.")
    if (folder / MANIFEST).is_file():
        with reading_manifest(folder) as manifest:
            if any(own.name == name and own.has_changed(folder) for own in own_files(manifest)):
                raise ValueError(f"{name} has changed since it was written")
    return folder / name
