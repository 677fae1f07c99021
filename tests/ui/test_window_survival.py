"""Killing the app, and running two copies of it."""

import contextlib
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

pytest.importorskip("pytestqt")

from tests import models
from trtstudio.export.folder import read_export

DEATHS = {
    "Convert:read": "kill",
    "Convert:rewrite": "power-cut",
    "Convert:diagnose": "kill",
    "Convert:build": "power-cut",
    "Convert:verify": "kill",
    "Convert:export": "power-cut",
    "CopyExport:export": "kill",
}


@contextlib.contextmanager
def second_app(folder, *arguments):
    with subprocess.Popen(
        [sys.executable, "-m", "tests.ui.second_app", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=models.environment(TRTSTUDIO_HOME=str(folder / "home"), TMPDIR=tempfile.gettempdir()),
    ) as app:
        try:
            yield app
            app.wait(120)
        finally:
            app.kill()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names(files):
    """Without the kernels that the runtime caches beside an engine once it has run there."""
    return {path.as_posix() for path in files if path.suffix != ".kernels"}


def job_folders():
    return list(Path(tempfile.gettempdir()).glob("trtstudio-job-*"))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_at_each(deaths, new_user, model, folder):
    user = new_user()
    user.open(model)
    user.convert()
    user.click("Export")
    user.settle()
    (earlier,) = user.session.history.runs()
    exported = user.model.exported_to
    before = contents(exported), contents(earlier.folder)

    for moment, action in deaths.items():
        with second_app(folder, model, moment, action) as app:
            worker, *heavy_libraries = app.stdout.readline().split()
        assert (app.returncode, heavy_libraries) == (-signal.SIGKILL, []), moment
        user.wait(lambda pid=int(worker): is_gone(pid), seconds=20)
        assert job_folders() or action == "kill"

        user = new_user()
        assert not job_folders(), moment
        assert not list(folder.rglob(".trtstudio-*")), moment
        assert (contents(exported), contents(earlier.folder)) == before, moment
        for export in (*user.exports.iterdir(), *user.session.history.folder.glob("*/export")):
            differing = sorted(names(contents(export)) ^ names(before[0]))
            assert not differing, f"{moment}: {export} and {exported} differ in {differing}"
            assert read_export(export).manifest.name == model.stem
        newest = user.session.history.runs()[0]
        assert newest.status == ("done" if newest.export.exists() else "interrupted"), moment
        assert newest.status == "interrupted" or moment.endswith("export")
    assert len(user.session.history.runs()) == 1 + len(deaths)
    return user


@pytest.mark.slow
def test_killing_the_app_at_any_stage_loses_nothing(new_user, classifier, tmp_path):
    kill_at_each(DEATHS, new_user, classifier, tmp_path)


def test_a_run_that_a_power_cut_ended_keeps_its_log_and_can_be_tried_again(new_user, classifier, tmp_path):
    user = kill_at_each({"Convert:verify": "power-cut"}, new_user, classifier, tmp_path)
    user.click("History")
    user.pick_row(user.window.history.table, 0)
    user.click("Open")
    assert "stopped before this conversion finished" in user.reads()
    assert "Reading the model" in user.workspace.monitor.log.text.toPlainText()
    user.convert("Try again")


@pytest.mark.gpu
def test_killing_the_app_while_it_times_loses_nothing(new_user, classifier, tmp_path):
    kill_at_each({"Convert:time": "kill"}, new_user, classifier, tmp_path)


def test_two_copies_convert_and_export_the_same_model_at_once(new_user, classifier, tmp_path):
    new_user()  # sets where exports go
    with second_app(tmp_path, classifier, "Convert:build", "wait") as other:
        assert other.stdout.readline()
        user = new_user()
        assert len(job_folders()) == 1
        user.open(classifier)
        user.convert()
        user.click("Export")
        user.settle()
        assert [run.status for run in user.session.history.runs()] == ["done", "running"]
        other.communicate("\n", timeout=120)
    assert other.returncode == 0
    user.click("History")
    assert [row.subject.status for row in user.window.history.table.rows] == ["done", "done"]
    assert sorted(path.name for path in user.exports.iterdir()) == ["classifier-tensorrt", "classifier-tensorrt-2"]
