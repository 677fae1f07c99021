"""Puts what a server has sent back in its place, in a worker. All of it is data.

Of an export only the engines, graphs and reference are taken. Its run.py, runtime/ and report are written here.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtstudio.core import jobs
from trtstudio.core.accuracy import SampleList
from trtstudio.core.errors import UserError
from trtstudio.core.evaluation import EvaluationOutcome
from trtstudio.core.events import tell
from trtstudio.core.remote_paths import split_remote
from trtstudio.core.results import Export
from trtstudio.executors.remote.destinations import Delivery, run_places
from trtstudio.executors.remote.errors import BadAnswer
from trtstudio.executors.remote.tickets import Ticket
from trtstudio.executors.server.bootstrap import file_hash, link_or_copy
from trtstudio.executors.server.folder import read_cargo, read_returned
from trtstudio.export.accuracy_folder import REPORT, save_evaluation
from trtstudio.export.folder import read_export, write_export, write_results
from trtstudio.runtime.manifest import MANIFEST, REFERENCE, is_inside
from trtstudio.scratch import staged_file

_MODEL_FILES = (".engine", ".onnx", ".pb", "tokenizer.json", REFERENCE)


def land(folder: Path) -> Path:
    ticket = Ticket(folder.name)
    job: Any = ticket.job
    try:
        outcome = ticket.messages.decode(ticket.answer.read_bytes(), job.result_type)
        deliveries = _deliveries(ticket)
    except (ValueError, TypeError, LookupError) as error:
        raise BadAnswer(error) from None
    destination = deliveries.get(vars(job).get("destination", Path()))
    export = None
    if vars(job).get("folder") in deliveries:
        try:
            export = _update_export(job.folder, deliveries[job.folder])
        except (OSError, UserError) as error:
            if isinstance(job, jobs.Verify | jobs.Bench):
                raise
            tell(f"The export cannot keep what this job showed: {error}", logging.WARNING)
    if isinstance(job, jobs.RunExport) and destination:
        here = read_export(job.folder).manifest.export_spec if job.folder in deliveries else None
        run_places(job, here).land(deliveries)
    elif isinstance(outcome, Export):
        if isinstance(job, jobs.Convert) and destination:
            export = _new_export(job, destination, ticket, outcome)
        outcome = replace(export, left_out=outcome.left_out) if export else outcome
    elif isinstance(outcome, EvaluationOutcome):
        outcome = _with_report(outcome, job, export, {item.path for item in read_cargo(ticket.cargo)})
    elif isinstance(job, jobs.SaveProblem) and destination and not isinstance(outcome, jobs.Failure):
        with staged_file(outcome := job.destination) as file:
            shutil.copyfile(destination.new[""], file)
    with staged_file(ticket.landed) as file:
        file.write_bytes(ticket.messages.encode(outcome))
    return folder


def _deliveries(ticket: Ticket) -> dict[Path, Delivery]:
    """A file belongs to the innermost place that holds it."""
    places = sorted(map(Path, ticket.request.returned), key=lambda place: -len(place.parts))

    def by_place(items: Any) -> dict[Path, dict[str, str]]:
        found: dict[Path, dict[str, str]] = {place: {} for place in places}
        for item in items:
            if place := next(filter(Path(item.path).is_relative_to, places), None):
                name = "/".join(Path(item.path).relative_to(place).parts)
                if name and not is_inside(name):
                    raise ValueError(f"{name!r} lies outside the destination")
                found[place][name] = item.digest
        return found

    cargo = read_cargo(ticket.cargo)
    before, after = by_place(cargo), by_place(read_returned(ticket.returned))
    deliveries = {}
    for place in places:
        new = {name: digest for name, digest in after[place].items() if before[place].get(name) != digest}
        files = {name: ticket.inbox.path(digest) for name, digest in new.items()}
        deliveries[place] = Delivery(files, frozenset(after[place].keys() - new), before[place])
    return deliveries


@contextlib.contextmanager
def _read_back(delivery: Delivery, folder: Path) -> Iterator[Export]:
    """The export as the server has it, put together in a temporary folder."""
    with tempfile.TemporaryDirectory() as work:
        files = {name: folder / name for name in delivery.unchanged} | dict(delivery.new)
        for name, file in files.items():
            if name.endswith((".json", *_MODEL_FILES)):
                Path(work, name).parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(file, Path(work, name))
        export = read_export(Path(work))
        segments = export.manifest.export_spec.segments
        if not {name for own in segments for name in (own.graph, own.engine) if name} <= files.keys():
            raise BadAnswer("the export names files that it does not hold")
        yield export


def _copy_model_files(files: Mapping[str, Path], staged: Path) -> None:
    for name, file in files.items():
        if name.endswith(_MODEL_FILES):
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, staged / name)


def _new_export(job: jobs.Convert, delivery: Delivery, ticket: Ticket, outcome: Export) -> Export:
    sources = tuple(map(Path, ticket.request.sources)) or tuple(filter(split_remote, outcome.inspection.files))
    with _read_back(replace(delivery, unchanged=frozenset()), job.destination) as export:
        # With no id it gets a new one, under which this computer remembers its own source files.
        manifest, inspection = replace(export.manifest, id=""), replace(export.inspection, files=sources)
        export = replace(export, folder=job.destination.resolve(), manifest=manifest, inspection=inspection)
        fill = functools.partial(_copy_model_files, delivery.new)
        return write_export(export, fill, job.overwrite, [*sources, *job.options.paths])


def _update_export(folder: Path, delivery: Delivery) -> Export:
    ours = read_export(folder)
    if MANIFEST not in delivery.new:
        return ours
    with _read_back(delivery, folder) as theirs:
        built = (name for name in delivery.earlier if name.endswith((".engine", ".onnx")))
        if any(file_hash(folder / name) != delivery.earlier[name] for name in built):
            raise UserError(f"Another job changed {folder} meanwhile, so these results were not saved. Try again.")
        kept = {name: getattr(ours.manifest, name) for name in ("id", "files", "format_version", "sources", "options")}
        export = replace(ours, manifest=replace(theirs.manifest, **kept), evaluation=theirs.evaluation)
        return write_results(export, functools.partial(_copy_model_files, delivery.new))


def _with_report(outcome: EvaluationOutcome, job: Any, export: Export | None, sent: set[str]) -> EvaluationOutcome:
    """Its pictures are read here, and only from files that were sent."""

    def located(samples: SampleList) -> SampleList:
        places = (str(Path(sample.location)) for sample in samples.shown)
        shown = (replace(it, location=at * (at in sent)) for it, at in zip(samples.shown, places, strict=True))
        return replace(samples, shown=tuple(shown))

    accuracy = outcome.evaluation.accuracy
    accuracy = replace(accuracy, disagree=located(accuracy.disagree), both_wrong=located(accuracy.both_wrong))
    is_in_export = outcome.is_in_export and export is not None
    report = job.folder / REPORT if is_in_export else None
    evaluation = replace(outcome.evaluation, accuracy=accuracy)
    outcome = replace(outcome, evaluation=evaluation, report=report, is_in_export=is_in_export)
    if job.destination:
        if split_remote(job.destination):
            return replace(outcome, report=job.destination / REPORT)
        return replace(outcome, report=save_evaluation(outcome, job.destination, job.overwrite))
    return outcome
