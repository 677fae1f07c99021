"""Reads and writes the export folder."""

from __future__ import annotations

import contextlib
import json
import shutil
import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

import trtstudio.runtime
from trtstudio.core.errors import UserError
from trtstudio.core.evaluation import Evaluation
from trtstudio.core.findings import Inspection
from trtstudio.core.resources import RESOURCES
from trtstudio.core.results import Export, Manifest
from trtstudio.export.accuracy_files import write_accuracy_files
from trtstudio.export.ownership import give_way, hashed, listing, replaceable, with_kernels
from trtstudio.export.privacy import shareable
from trtstudio.export.report import render_report
from trtstudio.runtime.deserialize import deserialize
from trtstudio.runtime.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    REFERENCE,
    OwnFile,
    checksum,
    damaged,
    own_files,
    read_export_spec,
    reading_manifest,
    segment_file,
)
from trtstudio.runtime.migrations import GRAPH_STEPS, migrate
from trtstudio.scratch import files_under, staged_files, undo_abandoned
from trtstudio.store.sources import recall_sources, remember_sources

BASELINE = Path("baseline", "model.onnx")
FP32 = "fp32"  # the graphs to fall back on, where the engine has a lower precision
EARLIER = "earlier-engines"
_GRAPH = "graph.json"
_ACCURACY = "accuracy/"
_EVALUATION = f"{_ACCURACY}evaluation.json"

# Puts engines, graphs and the reference into a folder.
Fill = Callable[[Path], None]


def read_export(folder: Path) -> Export:
    undo_abandoned(folder)
    read_export_spec(folder)
    with reading_manifest(folder) as plain:
        manifest = deserialize(Manifest, plain)
        graph = json.loads(segment_file(folder, _GRAPH).read_bytes())
        inspection = deserialize(Inspection, migrate(graph, GRAPH_STEPS, manifest.format_version, folder))
        results = manifest.results
        comparison = results.engine.comparison
        excused = ("within_budget",) if results.engine.accuracy and results.engine.accuracy.within_budget else ()
        if results.verdict not in ("mismatch", comparison.verdict if comparison else "built", *excused):
            raise damaged(folder, "its verdict is not its comparison's")
        files = recall_sources(manifest.id) if manifest.id else ()
    if manifest.format_version == 1:
        manifest = _with_task(manifest, folder)
        inspection = replace(inspection, task=manifest.export_spec.task)
    inspection = replace(inspection, files=files or inspection.files)
    return Export(folder, manifest, inspection, evaluation=_read_evaluation(folder, manifest))


def _read_evaluation(folder: Path, manifest: Manifest) -> Evaluation | None:
    """The export is whole without it, so one that was removed or edited is passed over."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        if any(own.name == _EVALUATION and not own.has_changed(folder) for own in manifest.files):
            return deserialize(Evaluation, json.loads((folder / _EVALUATION).read_bytes()))
    return None


def _with_task(manifest: Manifest, folder: Path) -> Manifest:
    """Version 1 knew no task but detection."""
    from trtstudio.diagnose.task import propose_task

    task = manifest.export_spec.task
    if task.detector or not (folder / BASELINE).is_file():
        return manifest
    try:
        baseline = onnx.load(folder / BASELINE)
    except DecodeError as error:
        raise damaged(folder, f"{BASELINE.as_posix()} cannot be read") from error
    return replace(manifest, export_spec=replace(manifest.export_spec, task=propose_task(baseline, task.labels)))


def model_files(export: Export) -> list[str]:
    """The engines, graphs, tokenizer and reference, each checked against its hash."""
    text = export.manifest.export_spec.text
    names = [
        own.name
        for own in export.manifest.files
        if own.name in (REFERENCE, text and text.tokenizer)
        or (own.name.endswith((".engine", ".onnx", ".pb")) and EARLIER not in own.name)
    ]
    for name in names:
        segment_file(export.folder, name)
    return names


def write_export(export: Export, fill: Fill, overwrite: bool, sources: Sequence[Path]) -> Export:
    """A whole export, in the place of the earlier one's files."""

    def make_room(staged: Path) -> list[str]:
        return give_way(replaceable(export.folder, overwrite, sources), export.folder, staged)

    with staged_files(export.folder, make_room) as staged:
        fill(staged)
        _write_runtime(staged)
        return _write_records(export, staged, ())


def write_results(export: Export, fill: Fill | None = None) -> Export:
    """Replace the manifest, the report and what `fill` writes, in one step. An earlier format gets today's runtime."""
    folder, listed = export.folder, export.manifest.files

    def make_room(staged: Path) -> list[str]:
        with reading_manifest(folder) as manifest:
            now = own_files(manifest)
        if _built(now) != _built(listed):
            raise UserError(f"Another job changed {folder} meanwhile, so these results were not saved. Try again.")
        replaced = (own for own in now if own.name in new or _is_outdated(own, export))
        return give_way([OwnFile(MANIFEST), *with_kernels(replaced)], folder, staged)

    with staged_files(folder, make_room) as staged:
        if fill:
            fill(staged)
        if export.manifest.format_version < FORMAT_VERSION:
            _write_runtime(staged)
        export = _write_records(export, staged, listed)
        new = files_under(staged)
    return export


def _built(files: Sequence[OwnFile]) -> set[OwnFile]:
    return {own for own in files if own.name.endswith((".engine", ".onnx"))}


def _write_runtime(folder: Path) -> None:
    shutil.copyfile(RESOURCES / "run.py", folder / "run.py")
    package = Path(trtstudio.runtime.__file__).parent
    for file in package.rglob("*.py"):
        copy = folder / file.relative_to(package.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _write_records(export: Export, staged: Path, earlier: Sequence[OwnFile]) -> Export:
    """The manifest lists what is staged, and those of the `earlier` files that stay."""
    sources, shared = export.inspection.files, shareable(export)
    manifest, inspection = shared.manifest, shared.inspection
    if not manifest.id:
        manifest = replace(manifest, id=uuid.uuid4().hex)
        remember_sources(manifest.id, sources)
    (staged / _GRAPH).write_text(json.dumps(asdict(inspection), default=str))
    if evaluation := export.evaluation and export.evaluation.without_samples():
        write_accuracy_files(evaluation, staged / _ACCURACY)
        (staged / _EVALUATION).write_text(json.dumps(asdict(evaluation)))
    (staged / "report.html").write_text(render_report(manifest, inspection, evaluation), "utf-8", "replace")
    files = {own.name: own if own.sha256 else hashed(export.folder, own.name) for own in earlier if _stays(own, export)}
    files |= {own.name: own for own in listing(staged) if not own.name.endswith(".kernels")}  # they change
    manifest = replace(manifest, format_version=FORMAT_VERSION, files=tuple(files.values()))
    plain = asdict(manifest)
    (staged / MANIFEST).write_text(json.dumps(plain | {"checksum": checksum(plain)}, indent=1, default=str))
    return Export(export.folder, manifest, replace(inspection, files=sources), evaluation=evaluation)


def _stays(own: OwnFile, export: Export) -> bool:
    return not _is_outdated(own, export) and (bool(own.sha256) or (export.folder / own.name).is_file())


def _is_outdated(own: OwnFile, export: Export) -> bool:
    """An evaluation's files are written anew together, and another may have fewer plots."""
    return export.evaluation is not None and own.name.startswith(_ACCURACY)
