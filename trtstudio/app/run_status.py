"""How a run stands, in the user's words."""

from __future__ import annotations

from trtstudio.app import dropped, run_options
from trtstudio.app.guidance import FAILURE_TITLES, Status
from trtstudio.app.run_state import Browsing, DataRun
from trtstudio.core.events import RunProgress
from trtstudio.core.found_data import FoundData
from trtstudio.core.jobs import Failure
from trtstudio.core.run_record import RunRecord
from trtstudio.runtime.cameras import live_name
from trtstudio.runtime.wording import count

WITHOUT_GPU = ", so the model runs on the CPU, which is much slower."


def found_text(found: FoundData) -> str:
    """Such as "200 pictures and 1 video"."""
    text = dropped.data_text(found.counts) if found.counts else count(found.files, "file")
    return text if text[0].isdigit() else f"1 {text}"


def status(run: DataRun) -> Status:
    record = run.record
    match run.phase:
        case "empty":
            return Status("accent", "drop", "Add your data", "The model runs on all of it, and you get a table.")
        case "ready":
            return _before(run)
        case "waiting":
            return Status("accent", "clock", "Waiting its turn", "It starts when the work before it has finished.")
        case "running" | "stopping" if run.job and run.job.computer:
            text = "The results come here when it ends or is paused. Once it has your files, it needs no connection."
            return Status("accent", "bolt", f"Running on {run.job.computer}", text)
        case "running" | "stopping":
            return Status("accent", "bolt", "Running live" if run.live else "Running")
        case "asking":
            text = "Some files cannot be read" if run.has_rows else "Your data cannot be read"
            return Status("accent", "question", "One question", f"{text} without the answer.")
        case "failed" if run.failure:
            title = FAILURE_TITLES.get(run.failure.kind, "The run stopped" if run.has_rows else "It could not be run")
            return Status("bad", "bad", title, run_options.cause(run.failure.message))
    assert record
    if run.phase != "finished":
        done = f"{record.files_done:,} of {count(record.files, 'file')} done. The results so far are kept."
        return Status("accent", "pause", "Paused" if run.phase == "paused" else "Cancelled", done)
    if record.live:
        return Status("good", "good", "Finished", f"{count(record.samples, 'frame')} from {record.live}.")
    used = count(record.files, "file")
    used = f"{record.samples:,} samples from {used}" if record.samples > record.files else used
    skipped = f" {count(record.skipped, 'file')} skipped, whole or in part." if record.skipped else ""
    return Status("good", "good", "Finished", f"{used}.{skipped}")


def _before(run: DataRun) -> Status:
    if isinstance(run.found, Failure):
        return Status("bad", "bad", "This data cannot be run", run_options.cause(run.found.message))
    if run.live:
        return Status("good", "good", "Ready to run", f"Live from {live_name(run.live)}, until you stop it.")
    if run.found is None:
        return Status("accent", "clock", "Counting your files…")
    others = run.found.files - sum(run.found.counts.values()) if run.found.counts else 0
    more = f", and {count(others, 'other file')}" if others else ""
    return Status("good", "good", "Ready to run", f"{found_text(run.found)}{more}.")


def progress_text(progress: RunProgress) -> str:
    if progress.fraction is None:
        return count(progress.samples, "frame")
    files = f"{int(100 * progress.fraction)}%  ·  {progress.files_done:,} of {count(progress.files, 'file')}"
    return f"{files}  ·  {progress.samples:,} samples" if progress.samples > progress.files_done + 1 else files


def rate_text(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 10 else f"{per_second:.2g}" if per_second else "–"


def time_left_text(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    minutes = round(seconds / 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if seconds >= 90 else f"{max(round(seconds), 1)} s"


def filter_text(record: RunRecord, browsing: Browsing, label: str) -> str:
    """What a saved table leaves out, where the user has changed that."""
    if record.task.kind not in ("classify", "detect"):
        return ""
    least = browsing.score_threshold
    parts = [label] if browsing.only_class is not None else []
    parts += (
        [f"scores over {least:.0%}"] if least is not None and least != (record.options.score_threshold or 0) else []
    )
    return f"Saves only {', with '.join(parts)}" if parts else ""
