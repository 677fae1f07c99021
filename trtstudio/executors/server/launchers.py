"""The ways to start a job on a server, so that it outlives the connection."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Literal, Protocol, TypeAlias

from trtstudio.core.events import Queued, RunProgress
from trtstudio.core.jobs import Failure
from trtstudio.executors.server.bootstrap import has_slurm
from trtstudio.executors.server.folder import ServerJob

LaunchState: TypeAlias = Queued | RunProgress | Literal["running", "gone"]  # RunProgress is a sum over parts


class Launcher(Protocol):
    """A module. Its functions run in the agent, on the login node, and may raise AgentRefusal."""

    def start(self, job: ServerJob) -> str:
        """Have `runner.command(job)` run, and give a handle. The job's files are in place, and `request.launch` set."""

    def state(self, job: ServerJob, handle: str) -> LaunchState:
        """Asked several times a second until the job has ended. "gone" without an ending counts as a crash."""

    def cancel(self, job: ServerJob, handle: str) -> None:
        """`job.cancel_file` exists by now, and a runner heeds that. This is for what has not started to run."""

    def salvage(self, job: ServerJob, handle: str) -> Failure:
        """Of a job that is gone without an ending: keep what it did, and say why."""


LAUNCHERS = {
    "direct": "trtstudio.executors.server.direct",
    "slurm": "trtstudio.executors.server.slurm",
}


def launcher_name() -> str:
    """A cluster's login node is shared by all its users, so no model is ever worked on there."""
    return "slurm" if has_slurm() else "direct"


def launcher(name: str) -> Launcher:
    module: Launcher = resolve_name(LAUNCHERS[name])
    return module
