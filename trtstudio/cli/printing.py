"""Results as text and as JSON."""

from __future__ import annotations

import logging
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trtstudio.core import accuracy_text, summary
from trtstudio.core.doctor_report import report_text
from trtstudio.core.evaluation import EvaluationOutcome
from trtstudio.core.events import STAGE_TITLES, Event, Log, Queued, StageStarted
from trtstudio.core.findings import Inspection, Problem
from trtstudio.core.graph import shape_text
from trtstudio.core.jobs import Doctor, Failure, RunOutcome
from trtstudio.core.results import Export
from trtstudio.runtime.text import printable
from trtstudio.runtime.wording import count

_LISTS = ("inputs", "outputs", "questions", "segments", "problems", "changes")


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def show_event(event: Event) -> None:
    if isinstance(event, StageStarted):
        say(f"{STAGE_TITLES[event.stage]}{f' ({event.detail})' if event.detail else ''}...")
    elif isinstance(event, Log) and event.plain:
        say(f"  {'Warning: ' if event.level >= logging.WARNING else ''}{event.text}")
    elif isinstance(event, Queued):
        details = (event.place and f"place {event.place}", event.reason, event.starts and f"due {event.starts}")
        say(f"{', '.join(['Waiting in the queue', *map(str, filter(None, details))])}...")


def check_record(outcome: Inspection | Failure) -> dict[str, Any]:
    if isinstance(outcome, Failure):
        questions = [asdict(outcome.question)] if outcome.question else []
        return {key: [] for key in _LISTS} | {"questions": questions, "error": outcome.message}
    cut = outcome.proposed_cut
    record: dict[str, Any] = {key: [asdict(item) for item in getattr(outcome, key)] for key in _LISTS}
    return record | {"proposed_cut": cut and {"text": cut.text, "flags": _cut_flags(outcome)}}


def _cut_flags(inspection: Inspection) -> list[str]:
    cut = inspection.proposed_cut
    assert cut
    pairs = [*(("--input", str(shape)) for shape in cut.inputs), *(("--output", name) for name in cut.outputs)]
    return [word for pair in pairs for word in pair]


def inspection_text(inspection: Inspection) -> str:
    lines = [summary.support_text(inspection)]
    for side, specs in (("Input", inspection.inputs), ("Output", inspection.outputs)):
        lines += [f"{side} {spec.name}: {spec.dtype}, {shape_text(spec.shape)}" for spec in specs]
    lines += [f"\n{question.text} Answer with {question.flag}" for question in inspection.questions]
    causes: dict[str, list[Problem]] = {}
    for problem in inspection.problems:
        causes.setdefault(problem.reason, []).append(problem)
    for reason, problems in causes.items():
        lines += [f"\n{reason} {problems[0].advice}", *(f"  {problem.node} ({problem.op})" for problem in problems)]
    if inspection.proposed_cut:
        lines.append(f"\n{inspection.proposed_cut.text}\n  {shlex.join(_cut_flags(inspection))}")
    return printable("\n".join(lines))


def export_text(export: Export) -> str:
    results = export.manifest.results
    lines = [f"{summary.VERDICT_TITLES[results.verdict]}: {summary.headline(results)}", summary.verdict_text(results)]
    for row in summary.timing_rows(results):
        timing = row.timing
        figures = [
            f"median {summary.milliseconds_text(timing.median_ms)}",
            f"p95 {summary.milliseconds_text(timing.p95_ms)}",
            f"{timing.per_second:,.1f} a second",
            summary.bytes_text(timing.memory_bytes),
        ]
        if not row.is_original:
            figures += [f"{summary.ratio_text(row.speed_up)}x"] if row.speed_up else []
            figures.append(f"error {summary.error_text(row.error)}")
        where = f"{timing.label} on {timing.device}, batch {timing.batch}, copies counted"
        lines.append(f"{'*' if row.chosen else ' '} {where}: {', '.join(figures)}")
    lines += [*summary.speed_notes(results), *(f"  {line}" for line in summary.search_lines(results))]
    kept = f"The {summary.PRECISION_TITLES[results.engine.precision]} engine is in {export.folder}"
    return printable("\n".join(filter(None, [*lines, *results.remarks, summary.left_to_do(results), kept])))


def outcome_text(outcome: RunOutcome, destination: Path | None) -> str:
    skipped = f", and skipped {outcome.skipped:,}" if outcome.skipped else ""
    kept = f" The results are in {destination}" if destination else ""
    return printable(f"Ran {count(outcome.samples, 'sample')} from {count(outcome.files, 'file')}{skipped}.{kept}")


def evaluation_text(outcome: EvaluationOutcome) -> str:
    evaluation, heads = outcome.evaluation, accuracy_text.FIGURE_HEADS
    rows = [heads._replace(engine="Engine (estimate)") if evaluation.is_estimate else heads]
    rows += accuracy_text.figure_rows(evaluation)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = ("   ".join([title.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for title, *cells in rows)
    lines = [accuracy_text.headline(evaluation), accuracy_text.difference_text(evaluation), "", *table, ""]
    lines += [*accuracy_text.notes(evaluation), accuracy_text.sides_text(evaluation)]
    lines += [f"The report, with plots and a methods paragraph, is {outcome.report}"] if outcome.report else []
    return printable("\n".join(lines))


def evaluation_record(outcome: EvaluationOutcome) -> dict[str, Any]:
    evaluation, accuracy = outcome.evaluation, outcome.evaluation.accuracy
    return {
        "task": accuracy.original.task,
        "count": accuracy.original.count,
        "original": accuracy.original.values,
        "engine": accuracy.engine.values,
        "differences": {name: asdict(own) for name, own in accuracy.differences.items()},
        "estimate": evaluation.is_estimate,
        "precision": evaluation.precision,
        "runs": {"original": asdict(evaluation.original), "engine": asdict(evaluation.engine)},
        "disagree": accuracy.disagree.count,
        "both_wrong": accuracy.both_wrong.count,
        "best_f1": accuracy.engine.best_f1 and asdict(accuracy.engine.best_f1),
        "skipped": [{"file": name, "reason": reason} for name, reason in outcome.skipped],
        "unlabelled": evaluation.unlabelled,
        "missing": evaluation.missing,
        "remarks": outcome.remarks,
        "methods": accuracy_text.methods_text(evaluation),
        "report": outcome.report and str(outcome.report),
    }


def any_outcome_text(job: object, outcome: Any) -> str:
    if isinstance(outcome, RunOutcome):
        return outcome_text(outcome, vars(job)["destination"])
    if isinstance(job, Doctor):
        return report_text(outcome)
    texts: dict[type, Any] = {Export: export_text, Inspection: inspection_text, EvaluationOutcome: evaluation_text}
    return str(texts[type(outcome)](outcome)) if type(outcome) in texts else "Done."
