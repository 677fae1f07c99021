import getpass
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.models import command
from trtstudio.core.doctor_report import report_text, without_user_names
from trtstudio.core.options import Machine
from trtstudio.core.results import Finding
from trtstudio.doctor import checks, computer
from trtstudio.doctor.driver import Card, Driver
from trtstudio.doctor.gpus import card_findings, driver_finding
from trtstudio.doctor.libraries import installed_packages, library_findings, needed_cuda
from trtstudio.doctor.smoke_test import SmokeTest, trial_finding, try_engine

GB = 2**30
RTX = Card(0, "NVIDIA GeForce RTX 4070", (8, 9), total_bytes=12 * GB, free_bytes=11 * GB)
H200 = Card(0, "NVIDIA H200", (9, 0))
WORKING = {"installed": True, "version": "580.95", "cuda": (13, 0)}


def stand_in(folder, package, code):
    """A package that comes first on the import path, for a fault that the real one does not have."""
    (folder / package).mkdir()
    (folder / package / "__init__.py").write_text(code)
    return str(folder)


def test_the_command_reports_every_topic_and_builds_an_engine(tmp_path):
    broken = stand_in(tmp_path, "tensorflow", "raise ImportError('libcudnn.so.9: cannot open shared object file')")
    done = command("doctor", "--json", PYTHONPATH=f"{broken}:{':'.join(sys.path)}")
    findings = {item["topic"]: item for item in json.loads(done.stdout)}
    topics = ["System", "NVIDIA driver", "TensorRT", "Libraries", "TensorFlow", "PyTorch", "Ultralytics"]
    assert list(findings) == [*topics, "Memory", "Disk", "Window", "Test engine"]
    assert findings["Test engine"]["status"] == "ok" and "built a tiny engine" in findings["Test engine"]["text"]
    assert "libcudnn.so.9" in findings["TensorFlow"]["text"] and done.returncode == 1
    assert all(item["remedy"] for item in findings.values() if item["status"] != "ok")
    assert "trtstudio-job" not in done.stdout


@pytest.mark.slow
def test_the_real_tensorflow_is_loaded():
    pytest.importorskip("tensorflow")
    assert computer.tensorflow_finding(has_gpu=False).status == "ok"


@pytest.mark.parametrize(
    ("code", "status", "says"),
    [
        ("import os; os.abort()", "problem", "crashes as it loads"),
        ("__version__ = '2.22.0'\nclass config: list_physical_devices = lambda kind: []", "note", "[and-cuda]==2.22.0"),
        ("__version__ = '2.22.0'\nclass config: list_physical_devices = lambda kind: [0]", "ok", "runs on the GPU"),
    ],
)
def test_tensorflow_beside_a_gpu(tmp_path, monkeypatch, code, status, says):
    monkeypatch.setenv("PYTHONPATH", stand_in(tmp_path, "tensorflow", code))
    monkeypatch.setattr(computer, "has_tensorflow", lambda: True)
    finding = computer.tensorflow_finding(has_gpu=True)
    assert finding.status == status and says in finding.text + finding.remedy


@pytest.mark.parametrize(
    ("code", "says", "remedy"),
    [
        ("import ctypes; ctypes.string_at(0)", "crashed on a tiny engine", "driver and the libraries"),
        ("raise ImportError('libtensorrt_rtx.so.1: no such file')", "no such file", "-m pip install tensorrt-rtx"),
    ],
)
def test_a_broken_tensorrt_is_a_finding_and_not_a_crash(tmp_path, monkeypatch, code, says, remedy):
    monkeypatch.setenv("PYTHONPATH", stand_in(tmp_path, "tensorrt_rtx", code))
    finding = trial_finding(try_engine(Machine(), "rtx", None), None, True, False)
    assert finding.status == "problem" and says in finding.text and remedy in finding.remedy


@pytest.mark.parametrize(
    ("driver", "status", "says", "remedy"),
    [
        (Driver(), "note", "No NVIDIA GPU", "can still be converted"),
        (Driver(has_hardware=True), "problem", "but not its driver", "version 580 or later"),
        (
            Driver(True, "535.183", (12, 2)),
            "problem",
            "up to 12.2, and the installed TensorRT needs CUDA 13",
            "built for",
        ),
        (Driver(True, "470.256", (11, 4)), "problem", "too old for TensorRT", "run on the CPU"),
        (Driver(True, error="CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"), "problem", "old one is still running", "Restart"),
        (Driver(True, error="CUDA_ERROR_NO_DEVICE", visible_devices=""), "problem", "is hidden", "Remove"),
        (Driver(True, error="CUDA_ERROR_NO_DEVICE"), "problem", "finds no GPU", "--gpus all"),
        (Driver(True, error="CUDA_ERROR_UNKNOWN"), "problem", "CUDA_ERROR_UNKNOWN", "Restart"),
        (Driver(**WORKING), "ok", "Driver 580.95 runs CUDA up to 13.0", ""),
    ],
)
def test_what_the_driver_says(driver, status, says, remedy):
    finding = driver_finding(driver, 13)
    assert finding.status == status and says in finding.text and remedy in finding.remedy


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_a_stub_of_the_driver_on_the_search_path(tmp_path):
    (stubs := tmp_path / "stubs").mkdir()
    source = "".join(f"int {name}() {{ return 34; }}" for name in ("cuInit", "cuDriverGetVersion", "cuGetErrorName"))
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", stubs / "libcuda.so.1"], input=source.encode(), check=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(stubs))
        about_driver, (about_path,) = driver_finding(checks._driver(), 13), library_findings({}, "")
    assert about_driver.status == "problem" and "stubs" in about_driver.remedy
    assert (about_path.status, about_path.remedy) == ("problem", f"Take {stubs} out of LD_LIBRARY_PATH.")


def test_each_card_is_judged():
    full = Card(1, "NVIDIA RTX A4000", (8, 6), "", 16 * GB, GB // 4, ("python3 (process 41)",))
    old = Card(2, "GeForce GTX 1080", (6, 1))
    fine, crowded, too_old = card_findings(Driver(**WORKING, cards=(RTX, full, old)), 2)
    assert (fine.status, fine.text) == (
        "ok",
        "NVIDIA GeForce RTX 4070, compute capability 8.9, 11.0 GB of 12.0 GB free.",
    )
    assert crowded.status == "note" and "Close python3 (process 41)" in crowded.remedy
    assert too_old.status == "problem" and "too old" in too_old.text
    *_, absent = card_findings(Driver(**WORKING, cards=(RTX,)), 1)
    assert (absent.status, absent.text) == ("problem", "GPU 1 is chosen, and this computer has 1.")


def test_a_refusal_by_a_data_centre_card_says_why_and_what_to_install():
    trial = SmokeTest("rtx", "TensorRT-RTX 1.7.1.116", "refused", "It does not load. It says: Unsupported SM")
    finding = trial_finding(trial, H200, True, False)
    assert finding.status == "problem"
    assert all(
        part in finding.text for part in ("refuses the NVIDIA H200", "this card has 9.0", "says: Unsupported SM")
    )
    assert finding.component == "classic"
    assert "--backend classic" in trial_finding(trial, H200, True, True).remedy
    assert trial_finding(trial, H200, False, True).status == "note"
    assert "refuses" not in trial_finding(trial, RTX, True, False).text


@pytest.mark.parametrize(
    ("ending", "card", "status", "says"),
    [
        ("ran", RTX, "ok", "gave the right answer"),
        ("ran", H200, "note", "another release may refuse it"),
        ("wrong", RTX, "problem", "answer was wrong"),
        ("full", RTX, "problem", "no memory left"),
    ],
)
def test_how_a_trial_ended(ending, card, status, says):
    finding = trial_finding(SmokeTest("rtx", "TensorRT-RTX", ending, "cuda-bindings"), card, True, False)
    assert finding.status == status and says in finding.text and bool(finding.remedy) == (status != "ok")


def test_clashes_on_the_search_path(tmp_path, monkeypatch):
    files = {
        "old": ["libcudart.so.11.0", "libcuda.so.470.1", "libQt6Core.so.6"],
        "new": ["libcudart.so.13", "libcudnn.so.9", "libnvinfer.so.8", "libcudart_static.a"],
    }
    for folder, names in files.items():
        (tmp_path / folder).mkdir()
        for name in names:
            (tmp_path / folder / name).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path / 'old'}::{tmp_path / 'gone'}:{tmp_path / 'new'}")
    driver, qt, tensorrt, runtime = library_findings({}, "580.95")
    assert "belongs to driver 470.1, and driver 580.95 is running" in driver.text
    assert "another Qt" in qt.text and "a TensorRT of its own" in tensorrt.text
    assert "Two versions of cudart" in runtime.text and str(tmp_path / "old") in runtime.remedy
    monkeypatch.delenv("LD_LIBRARY_PATH")
    assert [finding.status for finding in library_findings(installed_packages(), "")] == ["ok"]


def test_clashing_packages(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    packages = {"tensorrt-rtx-cu13-libs": "1.6", "tensorrt-rtx-cu13-bindings": "1.7", "tensorrt-cu12": "10.8"}
    mixed, twice = library_findings(packages | {"onnxruntime": "1", "onnxruntime-gpu": "1"}, "")
    assert mixed.status == "problem" and "bindings 1.7, tensorrt-rtx-cu13-libs 1.6" in mixed.text
    assert "onnxruntime and onnxruntime-gpu" in twice.text
    assert (needed_cuda(packages, "tensorrt"), needed_cuda(packages, "tensorrt-rtx")) == (12, 13)


def test_little_room(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRTSTUDIO_HOME", str(tmp_path / "file" / "home"))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=GB // 10))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=GB, total=8 * GB))
    temporary, history = computer.disk_findings()
    assert temporary.status == "problem" and "0.1 GB is free" in temporary.text and "TMPDIR" in temporary.remedy
    assert history.status == "problem" and "cannot be written to" in history.text
    assert computer.memory_finding().status == "note"


def test_the_report_has_no_user_names(monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: Path("/srv/people/nvidia"))
    monkeypatch.setattr(getpass, "getuser", lambda: "nvidia")
    finding = Finding(
        "Disk", "note", "nvidia driver in /srv/people/nvidia/x and /scratch/nvidia.", "See /home/a b/lib."
    )
    assert report_text([finding]).splitlines() == [
        "NOTE    Disk: nvidia driver in ~/x and /scratch/USER.",
        "        What to do: See /home/USER/lib.",
    ]
    assert without_user_names(r"C:\Users\Some One\AppData") == r"C:\Users\USER\AppData"
