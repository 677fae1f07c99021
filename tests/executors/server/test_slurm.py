"""Jobs on a real Slurm, through a real sshd."""

import contextlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests import models
from tests.cluster import slurm_cluster
from tests.results.running import brightest_channel, contents, converted, run
from tests.servers import run_there, wait_until
from trtstudio.core import jobs
from trtstudio.core.cluster import ClusterChoice
from trtstudio.core.events import Log, Queued, RunProgress
from trtstudio.core.remote_paths import remote_path
from trtstudio.core.run_record import read_entries, read_record
from trtstudio.executors.remote.supervisor import RemoteSupervisor
from trtstudio.executors.server import slurm
from trtstudio.store.computers import keep_computer
from trtstudio.store.files import home


@pytest.fixture(scope="module")
def cluster():
    with slurm_cluster() as own:
        yield own


@pytest.fixture(scope="module")
def set_up(cluster):
    (server := cluster.sshd.open()).set_up()
    return server


@pytest.fixture
def lab(cluster, set_up):
    set_up.computer = replace(set_up.computer, launch={})
    yield set_up
    cluster.drain()


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("export"), brightest_channel(64), preset="0-1", batch=4)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = models.images(tmp_path_factory.mktemp("data") / "$(photos) 100%j", 40, (40, 30))
    (folder / "17 cut off.png").write_bytes(b"\x89PNG")
    return folder


def choose(lab, **choice):
    lab.computer = replace(lab.computer, launch=ClusterChoice(**choice).launch)


@contextlib.contextmanager
def following(job, lab):
    """Its supervisor, its events so far, and its outcome to come."""
    supervisor = RemoteSupervisor(job, (events := []).append, lab)
    with ThreadPoolExecutor(1) as pool:
        try:
            yield supervisor, events, pool.submit(supervisor.run)
        finally:
            supervisor.detach()


def first_part(cluster):
    """Its id, once it has recorded a whole file."""

    def has_done_a_file():
        folders = (own.parent for own in cluster.sshd.root.glob("jobs/*/parts/0/results/run.json"))
        return any(list(read_entries(own, read_record(own))) for own in folders)

    wait_until(has_done_a_file, 180)
    return next(own for own in cluster.queue() if own.endswith("_0"))


def start_soon(cluster, id):
    """Slurm keeps a requeued job back for two minutes. Started in the second that it ended, its node refuses it."""
    wait_until(lambda: id in cluster.queue(states="PD"), 120)
    cluster.run("scontrol", "update", f"job={id}", "StartTime=now+3")


def test_the_offer_and_the_set_up_follow_the_cluster(cluster, lab):
    offer = lab.cluster()
    assert [(own.name, own.max_minutes, own.gpu_types) for own in offer.partitions] == [
        ("gpu", 2880, ("v100",)),
        ("debug", 10, ("v100",)),
    ]
    assert offer.settle(ClusterChoice()) == ClusterChoice("gpu", gpus=1, minutes=240, cpus=1, megabytes=7200)
    assert "trtstudio-survey COMPLETED gres:gpu:1" in cluster.queue("%j %T %b", "all")
    assert [0, [[7, 0]]] in json.loads((home() / "clusters.json").read_text()).values()
    assert list(cluster.sshd.root.glob("environments/*/lib/*/site-packages/tensorrt_rtx_cu12*"))


def test_a_run_in_8_parts_with_one_cancelled_and_requeued_is_the_run_of_here(cluster, lab, export, photos, tmp_path):
    choose(lab, parts=8)
    job = jobs.RunExport(export, (photos,), True, tmp_path / "out", draw=True)
    with following(job, lab) as (_, events, outcome):
        wait_until(lambda: any(own.endswith("_2") for own in cluster.queue(states="R")), 120)
        part = next(own for own in cluster.queue() if own.endswith("_2"))
        cluster.run("scancel", part)
        cluster.run("scontrol", "requeue", part)
        wait_until(lambda: any(isinstance(own, RunProgress) and 10 < own.files_done < 40 for own in events), 100)
        start_soon(cluster, part)
        here = tmp_path / "here"
        assert outcome.result(300) == run(export, photos, here, draw=True)
    assert "Restarts=1" in cluster.run("scontrol", "show", "job", part)
    assert contents(job.destination) == contents(here) and len(contents(here)) == 3 + 2 * 40
    records = [read_record(own) for own in (job.destination, here)]
    assert len({repr(replace(own, started="", generation=0)) for own in records}) == 1
    assert list(read_entries(job.destination, records[0])) == list(read_entries(here, records[1]))
    told = [event.text for event in events if isinstance(event, Log)]
    assert "Going on: 40 of 41 files are done already." in told
    assert {event.files for event in events if isinstance(event, RunProgress)} == {41}
    assert lab.jobs() == []


def test_the_place_in_the_queue_and_cancel_there(cluster, lab, export, photos, tmp_path):
    choose(lab, partition="gpu")
    for _ in range(3):
        cluster.occupy()
    wait_until(lambda: cluster.queue(states="R"))
    with following(jobs.RunExport(export, (photos,), True, tmp_path / "out"), lab) as (supervisor, events, outcome):
        wait_until(lambda: any(isinstance(event, Queued) and event.reason for event in events))
        supervisor.cancel()
        assert outcome.result(60).message == jobs.CANCELLED.message
    assert [event.place for event in events if isinstance(event, Queued)][-1] == 3
    assert len(cluster.queue()) == 3 and not (tmp_path / "out").exists()


def test_refusals_are_sentences_and_leave_nothing(cluster, lab, export, photos, tmp_path):
    job = jobs.RunExport(export, (photos,), False, tmp_path / "out")
    for choice, text in [
        ({"megabytes": 10**6, "parts": 2}, "The cluster has no node with those GPUs, CPUs and memory."),
        ({"partition": "others"}, "no partition 'others' that is open to you. Choose one of gpu, debug."),
    ]:
        choose(lab, **choice)
        assert text in RemoteSupervisor(job, print, lab).run().message
    assert cluster.queue() == [] == lab.jobs()


@pytest.mark.slow
def test_a_conversion_takes_a_gpu_of_the_stored_choice(cluster, lab, tmp_path):
    keep_computer(cluster.sshd.computer(name="hpc"))
    done = models.command(
        "computer", "cluster", "hpc", "--partition", "debug", "--gpu-type", "v100", "--time-limit", "9"
    )
    assert "gpu: up to 2 GPUs a node (v100); up to 2 d" in done.stdout, done.stderr
    model = models.saved(models.classifier(), tmp_path)
    flags = ("--precision", "fp32", "--no-timing", "--on", "hpc", "--cpus", "2")
    done = models.command("convert", model, "-o", tmp_path / "export", *flags)
    assert (tmp_path / "export/manifest.json").exists(), done.stderr
    assert "debug gres:gpu:v100:1 9:00 2" in cluster.queue("%P %b %l %C", "all")


@pytest.fixture(scope="module")
def many(cluster, export, tmp_path_factory):
    """On the server, and enough for a part to be caught half way; with their results here."""
    one = next(models.images(tmp_path_factory.mktemp("one") / "one", 1, (900, 900)).iterdir())
    (folder := cluster.sshd.folder / "many").mkdir()
    shutil.copy(one, folder / "0.png")
    for number in range(1, 80):
        (folder / f"{number}.png").hardlink_to(folder / "0.png")
    run(export, folder, here := tmp_path_factory.mktemp("here") / "out")
    return folder, contents(here)


def _job_of(many, export, tmp_path):
    return jobs.RunExport(export, (remote_path("lab", str(many[0])),), True, tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["pre-empted", "out of time"])
def test_a_part_goes_on_by_itself_with_the_laptop_away(cluster, lab, export, many, tmp_path, cause):
    choose(lab, partition="gpu", parts=2)
    with following(job := _job_of(many, export, tmp_path), lab) as (supervisor, _, _):
        wait_until(cluster.queue)
    part = first_part(cluster)
    if cause == "pre-empted":
        other = cluster.occupy("debug")
        wait_until(lambda: other in cluster.queue(states="R"))
        cluster.run("scancel", other)
    else:  # Slurm looks at the time only twice a minute, so the workers are held until then
        workers = cluster.sshd.processes("executors.child")
        for worker in workers:
            worker.suspend()
        cluster.run("scontrol", "update", f"job={part}", "EndTime=now+1")
        wait_until(lambda: part not in cluster.queue(states="R"), 120)
        for worker in filter(lambda own: own.is_running(), workers):
            worker.resume()
    start_soon(cluster, part)
    for id in cluster.queue(states="PD"):
        cluster.run("scontrol", "update", f"job={id}", "StartTime=now+3")
    cluster.run("scontrol", "update", f"job={part}", "TimeLimit=60")
    wait_until(lambda: not cluster.queue(), 300)
    run_there(supervisor.ticket, lab, (events := []).append)
    told = [event.text for event in events if isinstance(event, Log) and event.text.startswith("Going on")]
    assert " of 40 files" in told[0] and not told[0].startswith("Going on: 0")
    assert told[-1] == "Going on: 80 of 80 files are done already."
    assert contents(job.destination) == many[1]


@pytest.mark.slow
def test_cancel_keeps_what_the_parts_did_and_the_same_job_goes_on(cluster, lab, export, many, tmp_path):
    choose(lab, parts=3)
    with following(job := _job_of(many, export, tmp_path), lab) as (supervisor, _, outcome):
        first_part(cluster)
        supervisor.cancel()
        assert outcome.result(120).message == jobs.RUN_STOPPED.message
    assert 0 < (done := read_record(job.destination).files_done) < 80 and cluster.queue() == []
    choose(lab, parts=1)
    run_there(job, lab, (events := []).append)
    assert Log(20, f"Going on: {done} of 80 files are done already.", True) in events
    assert contents(job.destination) == many[1]


def test_a_run_is_cut_by_its_size(photos, monkeypatch):
    job = jobs.RunExport(photos, (photos,))
    assert slurm.parts_for(job) == 1
    monkeypatch.setattr(slurm, "PART_FILES", 10)
    assert slurm.parts_for(job) == 4
    monkeypatch.setattr(slurm, "PART_BYTES", 10)
    assert slurm.parts_for(job) == 8 and slurm.parts_for(replace(job, inputs=(photos / "00.png",))) == 1
