"""Launches a job through Slurm. A run in parts is an array, and then a job that merges them and does what is left."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from trtstudio import sidecar
from trtstudio.core.cluster import ClusterChoice, read_offer
from trtstudio.core.errors import UserError
from trtstudio.core.events import Queued, RunProgress
from trtstudio.core.jobs import CANCELLED, RUN_STOPPED, Check, Failure, Job, RunExport
from trtstudio.executors.server import runner, slurm_node
from trtstudio.executors.server.bootstrap import AgentRefusal, describe_cluster
from trtstudio.executors.server.folder import ServerJob
from trtstudio.executors.server.launchers import LaunchState
from trtstudio.executors.server.slurm_node import slurm

PART_FILES, PART_BYTES, AUTO_PARTS = 20_000, 5 << 30, 8
_SIZING_SECONDS = 10
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 2, 30
_SCRIPT = '#!/bin/sh\nexec "$@"\n'  # all else is an argument, so that no name is ever read as code
_OVER = (
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "PREEMPTED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
)
_REFUSALS = {
    r"(?i)invalid account|account.*(required|specif)": "does not take that account for that partition. Choose another",
    r"(?i)invalid qos": "does not take that QOS. Choose another",
    r"(?i)invalid partition|not permitted to use|partition.*not available": "bars that partition. Choose another",
    r"(?i)time limit is invalid|MaxWall": "does not allow that much time. Choose a shorter time",
    r"(?i)MaxSubmit|job array spec": "takes no more jobs from you for now. Wait for some to end, or choose fewer parts",
    r"(?i)node configuration|generic resource|memory spec|more processors|CPU count": (
        "has no node with those GPUs, CPUs and memory. Choose fewer, or another partition"
    ),
    r"(?i)accounting/QOS policy": (
        "finds the job outside your account's limits. Ask for less, or choose another account"
    ),
    r"(?i)unable to contact|timed out|temporarily": "does not answer. Try again later",
}
_ENDINGS = {
    "TIMEOUT": "The job ran out of time on the cluster. Choose a longer time (--time-limit), and start it again.",
    "OUT_OF_MEMORY": slurm_node.OUT_OF_MEMORY,
    "CANCELLED": "The job was cancelled on the cluster, by you or an administrator. Start it again.",
    "PREEMPTED": "The cluster gave the job's place to another. Start it again, or choose another partition.",
}


class _QueueRow(NamedTuple):
    id: str  # the array's, for a part
    state: str
    reason: str
    starts: str
    partition: str


@dataclass
class _Sighting:
    state: LaunchState = Queued()
    changed: float = 0
    due: float = 0
    progress: RunProgress | None = None
    progress_due: float = 0
    last_state: str = ""  # Slurm's, of the job that comes last


_sightings: dict[str, _Sighting] = {}


def start(job: ServerJob) -> str:
    work = job.read_job()
    try:
        offer, choice = read_offer(describe_cluster()), ClusterChoice.of(job.request.launch)
        is_on_cpu = isinstance(work, Check) or vars(work).get("cpu") is True
        choice = offer.settle(choice if isinstance(work, RunExport) else replace(choice, gpus=0), not is_on_cpu)
    except UserError as error:
        raise AgentRefusal(str(error)) from None
    count = (choice.parts or min(parts_for(work), offer.max_parts)) if slurm_node.can_go_on(work) else 1
    if (script := job.folder / "batch.sh").exists():  # the connection was lost half way through this
        cancel(job, "")
    script.write_text(_SCRIPT)
    ids: list[str] = []
    try:
        if count > 1:
            ids.append(_submit(job, choice, count, f"--array=0-{count - 1}"))
        return " ".join([*ids, _submit(job, choice, 0, *(f"--dependency=afterany:{id}" for id in ids))])
    except AgentRefusal:
        slurm("scancel", *_ours(job))
        if count == 1 or choice.parts:
            raise
    return _submit(job, choice, 0)  # the user may be allowed only a few jobs


def parts_for(work: Job[Any]) -> int:
    """It looks no further than it must, since this is the login node."""
    files, size, end = 0, 0, time.monotonic() + _SIZING_SECONDS
    for path in vars(work)["inputs"]:
        for parent, _, names in os.walk(path) if path.is_dir() else [(str(path.parent), [], [path.name])]:
            for name in names:
                with contextlib.suppress(OSError):
                    files, size = files + 1, size + os.stat(f"{parent}/{name}").st_size  # noqa: PTH116
                parts = min(max(files // PART_FILES, size // PART_BYTES), files)
                if parts >= AUTO_PARTS or time.monotonic() > end:
                    return max(min(AUTO_PARTS, files), 1)
    return max(min(max(files // PART_FILES, size // PART_BYTES), files), 1)


def _submit(job: ServerJob, choice: ClusterChoice, parts: int, *more: str) -> str:
    command = [*sidecar.command(slurm_node.__name__, "main"), str(job.folder), str(parts), str(choice.gpus)]
    own = (f"--job-name={_name(job)}", f"--chdir={job.folder}", f"--output={runner.PRINTED}", "--open-mode=append")
    flags = (*choice.flags, *own, "--parsable", "--requeue", "--export=ALL", *more)
    done = slurm("sbatch", *flags, str(job.folder / "batch.sh"), *command)
    if not done.returncode and (found := re.search(r"(?m)^(\d+)(;.*)?$", done.stdout)):
        return found[1]
    said = " ".join(re.sub(r"sbatch: (error: )?", "", done.stderr).split())[-600:]
    usual = "refused the job. Choose other settings for it, or ask its administrator"
    cause = next((text for pattern, text in _REFUSALS.items() if re.search(pattern, said)), usual)
    raise AgentRefusal(f"The cluster {cause}. Slurm says: {said}")


def state(job: ServerJob, handle: str) -> LaunchState:
    """The controller serves everyone, so it is asked less often the longer nothing changes."""
    now = time.monotonic()
    seen = _sightings.setdefault(handle, _Sighting(changed=now))
    if now >= seen.due:
        with contextlib.suppress(subprocess.CalledProcessError):  # a controller that is down has lost no job
            earlier, seen.state = seen.state, _ask(job, handle, seen)
            seen.changed = seen.changed if type(earlier) is type(seen.state) else now
        seen.due = time.monotonic() + min(max((now - seen.changed) / 5, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)
    if seen.state == "gone":
        return "gone"
    is_writing = (status := job.events.stat()).st_size and abs(time.time() - status.st_mtime) < _MIN_POLL_SECONDS
    if is_writing and seen.state != "running":
        seen.state, seen.changed = "running", now
    if now >= seen.progress_due:
        done = seen.progress.files_done if seen.progress else 0
        seen.progress, seen.progress_due = slurm_node.summed_progress(job), now + slurm_node.PROGRESS_SECONDS
        if seen.progress and seen.progress.files_done > done:  # a part may begin and end between two looks at the queue
            return seen.progress
    return (seen.progress or "running") if seen.state == "running" else seen.state


def _ask(job: ServerJob, handle: str, seen: _Sighting) -> LaunchState:
    ids = handle.split()
    done = slurm("squeue", "--noheader", "--states=all", "--format=%F|%T|%r|%S|%P", *_ours(job))
    done.check_returncode()
    rows = [_QueueRow(*cells) for line in done.stdout.splitlines() if len(cells := line.split("|")) == 5]
    seen.last_state = next((row.state for row in rows if row.id == ids[-1]), seen.last_state)
    rows = [row for row in rows if row.id in ids and row.state not in (*_OVER, *_ENDINGS)]
    if not rows:
        list(job.folder.iterdir())  # which makes a network disk show the ending, if a node has just written it
        return "gone"
    if any(row.state not in ("PENDING", "REQUEUED", "CONFIGURING") for row in rows):
        return "running"
    first = min(rows, key=lambda row: ids.index(row.id))
    flags = ("--noheader", "--states=PENDING", "--sort=-p,i", "--format=%F|%r", f"--partition={first.partition}")
    waiting = (line.partition("|") for line in slurm("squeue", *flags).stdout.splitlines())
    line = [id for id, _, why in waiting if id == first.id or not why.startswith(("Depend", "JobHeld", "BeginTime"))]
    place = line.index(first.id) + 1 if first.id in line else None
    return Queued(place, first.reason * (first.reason != "None"), first.starts * first.starts[:1].isdecimal())


def cancel(job: ServerJob, handle: str) -> None:
    """What runs heeds the job's file, and so ends well."""
    slurm("scancel", "--state=PENDING" if handle else "--quiet", *_ours(job))
    _sightings.pop(handle, None)


def salvage(job: ServerJob, handle: str) -> Failure:
    slurm_node.parts_of(job).merge()
    if job.cancel_file.exists():
        return RUN_STOPPED if slurm_node.has_begun(job) else CANCELLED
    text = _ENDINGS.get(slurm_node.noted_ending(job) or _sightings.get(handle, _Sighting()).last_state)
    text = text or "The job ended on the cluster with no result, as when a node fails. Start it again."
    return Failure("refused", text + " It goes on where it stopped." * slurm_node.has_begun(job))


def _name(job: ServerJob) -> str:
    return f"trtstudio-{job.folder.name}"


def _ours(job: ServerJob) -> tuple[str, str]:
    return f"--user={os.getuid()}", f"--name={_name(job)}"
