"""The whole agent, which runs in the environment that was set up. It adds the requests that are about jobs."""

from __future__ import annotations

import contextlib
import json
import logging
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trtstudio import scratch
from trtstudio.core.errors import UserError
from trtstudio.core.events import Log, Queued, RunProgress
from trtstudio.core.jobs import AddComponent
from trtstudio.executors.job_folder import JOB
from trtstudio.executors.server import runner, staging
from trtstudio.executors.server.bootstrap import BATCH_BYTES, AgentRefusal, BaseAgent, read_piece, write_message
from trtstudio.executors.server.folder import ServerJob
from trtstudio.executors.server.launchers import LaunchState, launcher, launcher_name
from trtstudio.results.locking import locked


class JobAgent(BaseAgent):
    """Any request may come twice, since the connection may be lost before its reply."""

    def do_launcher(self) -> str:
        return launcher_name()

    def do_gpus(self) -> list[str] | None:
        from trtstudio.doctor.driver import ask_driver

        return [card.name for card in ask_driver().cards] if launcher_name() == "direct" else None

    def do_submit(self, id: str, job: str, details: dict[str, Any]) -> None:
        name, own = launcher_name(), self._job(id)
        own.folder.mkdir(parents=True, exist_ok=True)
        with _held(own):
            if own.launch_file.exists():
                return
            (own.folder / "request.json").write_text(json.dumps(details))
            (own.folder / JOB).write_text(job)
            own.events.touch()
            staging.lay_out(own)
            if isinstance(own.read_job(), AddComponent):  # like the set-up, since compute nodes often have no network
                name = "direct"
            handle = launcher(name).start(own)
            with scratch.staged_file(own.launch_file) as file:
                file.write_text(json.dumps([name, handle]))

    def do_state(self, id: str) -> dict[str, Any]:
        """As a JobStatus."""
        job = self._job(id)
        if not job.launch_file.exists():
            return {"id": id, "state": "unknown"}
        state = _launch_state(job)
        if state == "gone":
            with contextlib.suppress(OSError), _held(job):  # on a full disk it must still be possible to remove it
                _end_if_lost(job)
        status = {"id": id, "title": job.request.title, "started": job.launch_file.stat().st_mtime}
        if job.ending_file.exists():
            status |= {"state": "ended", "ending": json.loads(job.ending_file.read_bytes())}
        elif state == "gone":
            status |= {"state": "ended"}
        elif isinstance(state, RunProgress):
            status |= {"state": "running", "progress": asdict(state)}
        else:
            status |= (
                {"state": "queued", "queued": asdict(state)} if isinstance(state, Queued) else {"state": "running"}
            )
        return status | {"length": job.events.stat().st_size}

    def do_events(self, id: str, offset: int) -> bytes:
        """Whole lines, unless one is longer than a message."""
        block = read_piece(self._job(id).events, offset, BATCH_BYTES)
        return block[: block.rfind(b"\n") + 1] or (block if len(block) == BATCH_BYTES else b"")

    def do_cancel(self, id: str) -> None:
        job = self._job(id)
        if job.launch_file.exists() and not job.ending_file.exists():
            job.cancel_file.touch()
            name, handle = json.loads(job.launch_file.read_bytes())
            launcher(name).cancel(job, handle)

    def do_jobs(self) -> list[dict[str, Any]]:
        return [self.do_state(file.parent.name) for file in self.root.glob("jobs/*/launch.json")]

    def do_remove(self, id: str) -> None:
        job = self._job(id)
        if job.launch_file.exists() and _launch_state(job) != "gone":
            raise AgentRefusal("That job has not ended. Cancel it first.")
        job.launch_file.unlink(missing_ok=True)
        shutil.rmtree(job.folder, ignore_errors=True)

    def _job(self, id: str) -> ServerJob:
        if not re.fullmatch("[0-9a-f]+", id):
            raise AgentRefusal(f"There is no job {id}.")
        return ServerJob(self.root / "jobs" / id)


def _launch_state(job: ServerJob) -> LaunchState:
    name, handle = json.loads(job.launch_file.read_bytes())
    return "gone" if job.ending_file.exists() else launcher(name).state(job, handle)


def _end_if_lost(job: ServerJob) -> None:
    if not job.ending_file.exists():
        with contextlib.suppress(OSError):
            job.append(Log(logging.DEBUG, (job.folder / runner.PRINTED).read_text(errors="replace")[-10_000:]))
        name, handle = json.loads(job.launch_file.read_bytes())
        staging.finish(job, launcher(name).salvage(job, handle))


@contextlib.contextmanager
def _held(job: ServerJob) -> Iterator[None]:
    """The agent of a lost connection may still be at work on it."""
    with contextlib.ExitStack() as stack:
        while True:
            with contextlib.suppress(UserError):
                stack.enter_context(locked(job.folder, job.folder))
                break
        yield


def main() -> None:
    agent = JobAgent()
    agent.root = Path(sys.argv[1])
    write_message(sys.stdout.buffer, {})  # the reply to "become"
    agent.serve()
