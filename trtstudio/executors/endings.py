"""Explains a worker that ended without a result, and proposes settings that may fit."""

from __future__ import annotations

import signal
from dataclasses import replace
from typing import Any

from trtstudio.core import builds
from trtstudio.core.events import STAGE_TITLES, Stage
from trtstudio.core.jobs import CANCELLED, RUN_STOPPED, AddComponent, Failure, Job, RunExport, SaveResults
from trtstudio.core.options import Options
from trtstudio.runtime.spec import SizeRange

_KILLED = -9  # how Linux ends a process when memory runs out
_GPU_STAGES = ("build", "verify", "time", "run", "doctor")


def cancellation(job: Job[Any], has_saved: bool) -> Failure:
    if isinstance(job, RunExport) and job.destination and job.destination.suffix.lower() != ".npz":
        return RUN_STOPPED
    if isinstance(job, SaveResults) and job.draw:
        return Failure("cancelled", "Stopped. What was drawn so far is kept.")
    if isinstance(job, AddComponent) and job.changes_the_app:
        return Failure("cancelled", "Stopped. If the doctor now finds a part missing, add it again.")
    if has_saved:
        what = "results" if isinstance(job, RunExport | SaveResults) else "export"
        return Failure("cancelled", f"Cancelled, but the {what} had been saved already.")
    return CANCELLED


def sudden_end(status: int, stage: Stage | None, detail: str = "") -> Failure:
    during = f" during '{STAGE_TITLES[stage]}'" if stage else ""
    if status == _KILLED:
        return Failure(
            "out_of_memory",
            f"The work was killed{during}, most likely because this computer ran out of memory. "
            "Close other programs, or use a smaller batch or input size.",
        )
    how = (signal.strsignal(-status) or "").lower() if status < 0 else f"exit status {status}"
    if stage is None and status > 0:
        return Failure("not_started", f"The worker did not start ({how}). Install TRT Studio again.", machine=True)
    if stage in _GPU_STAGES and detail != "CPU" and _has_driver():
        cause = "The usual cause is an NVIDIA driver or CUDA library that does not match: run the doctor."
    elif stage in _GPU_STAGES:
        cause = (
            "No GPU was in use, so a library failed on this model. Check the inputs' sizes, or report it with the log."
        )
    else:
        cause = "The model file may be damaged: download or save it again. If it is sound, run the doctor."
    return Failure("crashed", f"The work crashed{during} ({how}). {cause}", machine=True)


def _has_driver() -> bool:
    hardware = builds.survey()
    return bool(hardware.driver or hardware.jetpack)


def with_retry(failure: Failure, options: Options) -> Failure:
    """Add the first of these that is left to try: a smaller batch, one precision, no timing, the same again."""
    if failure.kind not in ("crashed", "out_of_memory"):
        return failure
    batch = options.batch.max if isinstance(options.batch, SizeRange) else options.batch or 1
    if batch > 1 and failure.kind == "out_of_memory":
        return replace(failure, retry=replace(options, batch=batch // 2), retry_changes="batch")
    if failure.stage == "time" and options.timing:
        return replace(failure, retry=replace(options, timing=False), retry_changes="timing")
    # A conversion whose own choice of batch fills the GPU has tried one sample at a time already.
    gpu_is_full = failure.kind == "out_of_memory" and failure.machine
    if options.batch is None and not (options.raw or gpu_is_full) and failure.stage in ("diagnose", *_GPU_STAGES):
        return replace(failure, retry=replace(options, batch=1), retry_changes="batch")
    if options.precision == "auto" and failure.stage in _GPU_STAGES:
        retry = replace(options, precision="fp16" if failure.kind == "out_of_memory" else "fp32")
        return replace(failure, retry=retry, retry_changes="precision")
    return replace(failure, retry=options)
