import ast
import stat
import tempfile
from pathlib import Path

import pytest

from tests import models
from tests.servers import run_there, ssh_server
from tests.untrusted import script_file
from tests.wheels import only_from, stand_ins
from trtstudio.core import jobs
from trtstudio.core.events import Log
from trtstudio.core.options import Options
from trtstudio.executors.server import bootstrap
from trtstudio.store.computers import stored_computers


def test_a_server_gets_neither_qt_nor_tensorflow_and_a_second_set_up_installs_nothing(sshd, lab):
    names = {path.name.lower() for path in sshd.root.glob("environments/*/lib/*/site-packages/*")}
    assert "tensorrt_rtx" in names and not names & {"pyside6", "tensorflow", "pytest"}
    events = []
    sshd.open().set_up(events.append)
    assert [event.stage for event in events if not isinstance(event, Log)] == ["connect"]


def test_the_bootstrap_keeps_to_what_an_old_python_has():
    nodes = list(ast.walk(ast.parse(Path(bootstrap.__file__).read_text(), feature_version=(3, 6))))
    generics = {ast.unparse(node.value) for node in nodes if isinstance(node, ast.Subscript)}
    unions = [node for node in nodes if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr)]
    assert not generics & {"dict", "list", "tuple", "set"} and not unions


@pytest.mark.parametrize(
    ("said", "is_cluster"),
    [("PARTITION AVAIL", True), ("Unable to contact slurm controller", True), (bootstrap._NO_CLUSTER, False)],
)
def test_slurm_counts_unless_it_knows_of_no_cluster(said, is_cluster, tmp_path, monkeypatch):
    for name in ("sbatch", "sinfo"):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{said}' >&2; exit 1")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:/bin")
    monkeypatch.delenv("SLURM_CONF", raising=False)
    monkeypatch.setattr(bootstrap, "_SLURM_FILES", ())
    monkeypatch.setattr(bootstrap, "_MUNGE", tmp_path / "no socket")
    assert bootstrap.has_slurm.__wrapped__() == is_cluster


@pytest.mark.slow
def test_the_doctor_reports_on_the_server_and_not_on_what_is_left_out_there(lab):
    findings = run_there(jobs.Doctor(), lab)
    topics = {finding.topic for finding in findings}
    assert "Test engine" in topics and not topics & {"Window", "TensorFlow"}
    assert any("trtstudio-server" in finding.text for finding in findings)


@pytest.mark.slow
def test_a_server_with_no_index_gets_its_packages_from_here_and_all_can_be_removed(tmp_path):
    with ssh_server({"UV_OFFLINE": "1", "UV_NO_CACHE": "1"}) as sshd:
        done = models.command("computer", "add", "island", "direct", "--ssh-config", sshd.config)
        assert done.returncode == 0 and "reaches no package index" in done.stderr, done.stderr
        assert "island\tdirect" in models.command("computer", "list").stdout
        done = models.command("check", models.saved(models.classifier(), tmp_path), "--on", "island")
        assert done.returncode == 0, done.stderr
        modes = {stat.S_IMODE(path.stat().st_mode) for path in sshd.root.rglob("*") if not path.is_symlink()}
        assert modes == {0o600, 0o700}
        assert models.command("computer", "clear", "island", "--software").returncode == 0 and not sshd.root.exists()
        assert models.command("computer", "remove", "island").returncode == 0 and "island" not in stored_computers()


@pytest.mark.slow
def test_tensorflow_is_added_for_a_model_that_needs_it_and_serves_a_later_comparison(tmp_path):
    import keras

    keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)]).save(model := tmp_path / "dense.keras")
    with ssh_server() as sshd:
        job = jobs.Convert((model,), tmp_path / "export", Options(precision="fp32", timing=False))
        lab = sshd.open()
        assert run_there(job, lab).manifest.results.reference.independent
        (tmp_path / "rows.csv").write_text("a,b,c,d\n1,2,3,4\n")
        (answer,) = run_there(jobs.TryOut(job.destination, (tmp_path / "rows.csv",)), lab)
        assert "Keras" in answer.original.label


@pytest.mark.slow
def test_pytorch_is_asked_for_on_the_server_and_outlasts_the_job_that_adds_it(tmp_path):
    with tempfile.TemporaryDirectory() as index, ssh_server(only_from(index)) as sshd:
        stand_ins(Path(index), "pytorch")
        Path(index).chmod(0o755)
        assert models.command("computer", "add", "far", "direct", "--ssh-config", sshd.config).returncode == 0
        check = ("check", script_file(tmp_path), "--trust-code", "--on", "far")
        assert "trtstudio add pytorch --on far" in models.command(*check).stderr
        for said in ("PyTorch is installed.\n", "PyTorch is installed already.\n"):
            assert (done := models.command("add", "pytorch", "--on", "far")).stdout == said, done.stderr
        assert (sshd.root / "components/pytorch/ready.json").is_file()
        assert "trtstudio add" not in models.command(*check).stderr
        names = {path.name for path in sshd.root.glob("environments/*/lib/*/site-packages/*")}
        assert names >= {"ai_edge_litert", "tokenizers", "huggingface_hub"} and "torch" not in names
        assert models.command("computer", "remove", "far").returncode == 0
