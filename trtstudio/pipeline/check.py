"""The diagnose stage, and the jobs that end with it."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path

from trtstudio.build.targets import BuildSettings, settings_for
from trtstudio.core import jobs
from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.events import Inspected, StageStarted, emit, tell
from trtstudio.core.findings import Inspection
from trtstudio.core.summary import support_text
from trtstudio.diagnose import trials
from trtstudio.diagnose.diagnosis import Diagnosis, diagnose
from trtstudio.diagnose.reproducer import save_problem
from trtstudio.ir.lowered import Lowered
from trtstudio.pipeline.lower import lower
from trtstudio.pipeline.read import scan
from trtstudio.pipeline.rewrite import rewrite
from trtstudio.pipeline.scaling import settle_scaling
from trtstudio.readers.base import require_convertible


def diagnose_stage(lowered: Lowered, scanned: Inspection, settings: BuildSettings, trial_build: bool) -> Diagnosis:
    emit(StageStarted("diagnose"))
    diagnosis = diagnose(lowered.model, lowered, scanned, settings, trial_build)
    inspection = replace(
        diagnosis.inspection, task=lowered.task, image=lowered.image, text=lowered.text, batched=lowered.batched
    )
    emit(Inspected(inspection))
    for change in inspection.changes:
        tell(change.text, logging.WARNING if change.warning else logging.INFO)
    tell(support_text(inspection))
    return replace(diagnosis, inspection=inspection)


@trials.standing_by()
def check(job: jobs.Check) -> Inspection:
    source, scanned = scan(job.files, job.options)
    if any(problem.blocking for problem in scanned.problems) or any(q.kind != "values" for q in scanned.questions):
        return scanned
    try:
        options, _ = settle_scaling(source, scanned, job.options)
        lowered = lower(source, scanned, options)
    except OpenQuestion as asked:
        return replace(scanned, questions=(asked.question, *asked.others, *scanned.questions))
    rewrite(lowered, options)
    return diagnose_stage(lowered, scanned, settings_for(job.options), trial_build=True).inspection


def save_failed_part(job: jobs.SaveProblem) -> Path:
    source, scanned = scan(job.files, job.options)
    require_convertible(replace(scanned, questions=tuple(q for q in scanned.questions if q.kind != "values")))
    if any(job.destination.resolve() == file.resolve() for file in scanned.files):
        raise UserError(f"{job.destination.name} is the model itself. Choose another name.")
    lowered = lower(source, scanned, job.options)
    rewrite(lowered, job.options)
    diagnosis = diagnose_stage(lowered, scanned, settings_for(job.options), trial_build=True)
    return save_problem(lowered.model, diagnosis, job.node, job.destination)
