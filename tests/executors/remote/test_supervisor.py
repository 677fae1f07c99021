"""Jobs on a real server, each held against the same job here."""

import contextlib
import os
import random
import shutil
import stat
import subprocess
import threading
from dataclasses import replace

import onnx
import psutil
import pytest

from tests import models
from tests.servers import run_there, wait_until
from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.events import Log, Memory, RunProgress, StageStarted
from trtstudio.core.remote_paths import remote_path
from trtstudio.core.run_record import read_entries, read_record
from trtstudio.executors.remote.connection import Connection
from trtstudio.executors.remote.supervisor import RemoteSupervisor
from trtstudio.executors.remote.tickets import tickets_of
from trtstudio.executors.server.bootstrap import BlobStore, file_hash
from trtstudio.export.folder import read_export
from trtstudio.pipeline.dispatch import perform
from trtstudio.store.computers import keep_computer

ODD_NAMES = ("a b.png", 'it\'s "so".png', "$(touch hit).png", "new\nline.png", "-rf.png", "é 猫.png")


@pytest.fixture
def photos(tmp_path):
    folder = models.images(tmp_path / "my `photos`", len(ODD_NAMES))
    for file, name in zip(sorted(folder.iterdir()), ODD_NAMES, strict=True):
        file.rename(folder / name)
    (folder / "cut off.png").write_bytes(b"\x89PNG")
    (folder / "gone.png").symlink_to("nowhere")
    return folder


def tables(folder):
    return [(folder / name).read_bytes() for name in ("results.csv", "summary.csv", "skipped.csv")]


def run_here(export, inputs, destination):
    perform(jobs.RunExport(export.folder, tuple(inputs), True, destination))
    return destination


def is_there(sshd, file):
    return BlobStore(sshd.root / "files").path(file_hash(file)).exists()


def test_a_conversion_gives_the_export_of_one_here_and_only_the_model_travels(sshd, lab, converted_here, tmp_path):
    model, events = tmp_path / "the $(model).onnx", []
    onnx.save(models.classifier(), model, save_as_external_data=True, location="weights.bin")
    (tmp_path / "diary.txt").write_text("not for the server")
    job = jobs.Convert((model,), tmp_path / "an export", converted_here.manifest.options)
    export = run_there(job, lab, events.append)
    ours, theirs = (own.manifest for own in (converted_here, read_export(job.destination)))
    assert theirs == export.manifest and export.folder == job.destination
    assert (theirs.export_spec, theirs.results.verdict) == (ours.export_spec, ours.results.verdict)
    assert [own.name for own in theirs.files] == [own.name for own in ours.files]
    assert not any(own.has_changed(job.destination) for own in theirs.files)
    assert read_export(job.destination).inspection.files == (model, tmp_path / "weights.bin")
    stages = [event.stage for event in events if isinstance(event, StageStarted)]
    assert stages[:2] == ["send", "read"] and stages[-2:] == ["export", "fetch"]
    assert any(isinstance(event, Memory) for event in events)
    assert is_there(sshd, tmp_path / "weights.bin") and not is_there(sshd, tmp_path / "diary.txt")
    assert "holds an earlier export" in RemoteSupervisor(job, print, lab).run().message
    assert lab.jobs() == [] == tickets_of("lab")
    ours = [sshd.root, *(path for name in ("files", "code", "tools") for path in (sshd.root / name).rglob("*"))]
    assert {stat.S_IMODE(path.stat().st_mode) for path in ours} == {0o600, 0o700}


def test_a_run_gives_the_table_of_one_here_and_goes_on_in_either_place(lab, converted_here, photos, tmp_path):
    job, told = jobs.RunExport(converted_here.folder, (photos,), True, tmp_path / "out", draw=True), []
    (late := photos / ODD_NAMES[0]).rename(tmp_path / "late")
    perform(job)
    (tmp_path / "late").rename(late)
    (edited := job.destination / "drawn" / ODD_NAMES[0]).write_text("her own")
    outcome = run_there(job, lab, told.append)
    assert (outcome.samples, outcome.skipped) == (6, 2)
    assert any("Going on: 5 of 8" in event.text for event in told if isinstance(event, Log))
    assert tables(job.destination) == tables(run_here(converted_here, [photos], tmp_path / "here"))
    assert edited.with_stem("a b.edited").read_text() == "her own" and edited.read_bytes().startswith(b"\x89PNG")
    entries = [list(read_entries(own, read_record(own))) for own in (job.destination, tmp_path / "here")]
    assert entries[0] == entries[1] and read_record(job.destination).inputs == (str(photos),)


def test_a_table_from_data_on_the_server(sshd, lab, converted_here, tmp_path):
    folder = models.images(sshd.folder / "data there", 3, (20, 20))
    job = jobs.RunExport(converted_here.folder, (remote_path("lab", str(folder)),), True, tmp_path / "a.csv")
    run_there(job, lab)
    assert list(tmp_path.iterdir()) == [job.destination] and not is_there(sshd, folder / "00.png")
    table = job.destination.read_bytes()
    perform(replace(job, inputs=(folder,), overwrite=True))  # which only a table of ours allows
    assert job.destination.read_bytes() == table
    job.destination.write_text("her own")
    assert "does not replace it" in RemoteSupervisor(replace(job, overwrite=True), print, lab).run().message


@pytest.mark.slow
def test_an_evaluation_takes_its_labels_along_and_no_other_neighbour(sshd, lab, converted_here, tmp_path):
    export = shutil.copytree(converted_here.folder, tmp_path / "export")
    photos = models.images(tmp_path / "photos", 6)
    (tmp_path / "sheet.csv").write_text("file,class\n" + "".join(f"{n:02}.png,{n % 5}\n" for n in range(6)))
    (tmp_path / "salaries.csv").write_text("name,pay\nAda,12345\n")
    job = jobs.Evaluate(export, photos, cpu=True, destination=tmp_path / "report")
    outcome = run_there(job, lab)
    assert outcome.report == tmp_path / "report" / "report.html" and outcome.report.is_file()
    assert read_export(export).evaluation == outcome.evaluation.without_samples()
    assert outcome.evaluation.accuracy == perform(replace(job, destination=None)).evaluation.accuracy
    assert not is_there(sshd, tmp_path / "salaries.csv")


def test_a_job_outlives_its_command_and_a_later_one_fetches_it(sshd, lab, converted_here, photos, tmp_path):
    keep_computer(lab.computer)
    words = ["run", converted_here.folder, photos.name, "-o", "out", "--cpu", "--on", "lab"]
    command = subprocess.Popen([*models.LAUNCH, *map(str, words)], cwd=tmp_path, env=models.environment())
    wait_until(lab.jobs)
    command.kill()
    command.wait()
    wait_until(lambda: lab.jobs()[0].state == "ended")
    with pytest.raises(UserError, match="have not been fetched"):
        lab.clear()
    done = models.command("computer", "follow", "lab")
    assert done.returncode == 0 and "Ran 6 samples" in done.stdout, done.stderr
    assert tables(tmp_path / "out") == tables(run_here(converted_here, [photos], tmp_path / "here"))
    lab.clear()
    assert lab.usage().files == lab.usage().jobs == 0


def test_cancel_keeps_the_results_so_far_and_the_same_job_finds_its_earlier_self(sshd, lab, converted_here, tmp_path):
    os.mkfifo(endless := sshd.folder / "endless.png")
    inputs = tuple(remote_path("lab", str(path)) for path in (models.images(sshd.folder / "many", 300), endless))
    job = jobs.RunExport(converted_here.folder, inputs, True, tmp_path / "out")
    first = RemoteSupervisor(job, lambda event: isinstance(event, Memory) and first.detach(), lab)
    assert "still on lab" in first.run().message

    def cancel_once(event):
        if isinstance(event, RunProgress) and event.samples and not cancelled:
            cancelled.append(second.cancel())

    second, cancelled = RemoteSupervisor(job, cancel_once, lab), []
    assert second.run().message == jobs.RUN_STOPPED.message and second.ticket.id == first.ticket.id
    record = read_record(job.destination)
    assert record.samples and record.inputs == tuple(map(str, inputs)) and lab.jobs() == []


@pytest.mark.slow
def test_a_stopped_table_goes_on_with_the_laptops_files_and_the_servers(sshd, lab, converted_here, tmp_path):
    os.mkfifo(last := sshd.folder / "last.png")
    photos, told = models.images(tmp_path / "photos", 300), []
    job = jobs.RunExport(converted_here.folder, (photos, remote_path("lab", str(last))), True, tmp_path / "a.csv")
    first = RemoteSupervisor(
        job, lambda it: getattr(it, "samples", 0) and not told and told.append(first.cancel()), lab
    )
    assert first.run().kind == "cancelled" and not job.destination.exists()
    done = read_record(tmp_path / ".a.csv.partial").files_done
    last.unlink()
    shutil.copy(photos / "00.png", last)
    run_there(job, lab, told.append)
    assert done and any(f"Going on: {done} of 301" in event.text for event in told if isinstance(event, Log))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "photos"]
    assert job.destination.read_bytes() == run_here(converted_here, [photos, last], tmp_path / "b.csv").read_bytes()


def test_a_job_that_the_server_killed_says_so(sshd, lab):
    def kill(event):
        for process in sshd.processes("server.runner") if isinstance(event, Memory) else ():
            with contextlib.suppress(psutil.NoSuchProcess):  # an earlier event may have ended it
                process.kill()

    assert "ended on the other computer" in RemoteSupervisor(jobs.Doctor(), kill, lab).run().message


def test_twenty_cuts_lose_no_job_and_leave_no_process(sshd, lab, converted_here, photos, tmp_path, monkeypatch):
    chance, call, server, cuts = random.Random(16), Connection.call, sshd.open(), []
    expected = tables(run_here(converted_here, [photos], tmp_path / "here"))

    def cutting(connection, kind, request, *rest, **fields):
        """Just before, during or just after a request. Those of logging in are many, so fewer of them are hit."""
        if len(cuts) < 20 and chance.random() < (0.3 if connection.environment else 0.03):
            cuts.append(request)
            threading.Timer(chance.uniform(0, 0.01), sshd.cut).start()
            threading.Event().wait(chance.uniform(0, 0.02))
        return call(connection, kind, request, *rest, **fields)

    monkeypatch.setattr(Connection, "call", cutting)
    while len(cuts) < 20:
        run_there(jobs.RunExport(converted_here.folder, (photos,), True, out := tmp_path / "out"), server)
        assert tables(out) == expected
        shutil.rmtree(out)
    assert server.jobs() == [] == tickets_of("lab") and not list(sshd.root.glob("jobs/*"))
    sshd.cut()
    wait_until(lambda: not sshd.processes())
    wait_until(
        lambda: not [own for own in psutil.Process().children(True) if own.name() == "ssh" and own.status() != "zombie"]
    )


def test_a_camera_and_another_computers_path_are_refused(lab, converted_here):
    job = jobs.RunExport(converted_here.folder, (), live="0")
    assert "only on this computer" in RemoteSupervisor(job, print, lab).run().message
    job = jobs.RunExport(converted_here.folder, (remote_path("other", "/data"),))
    assert "lies on other" in RemoteSupervisor(job, print, lab).run().message
