"""Components with an environment of their own, made by the real pip from wheels that hold next to nothing."""

import shutil
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from tests.models import LAUNCH, environment
from tests.wheels import held, only_from, stand_ins, wheel
from trtstudio.core import builds, events
from trtstudio.core.builds import Hardware
from trtstudio.core.doctor_report import report_text
from trtstudio.core.errors import UserError
from trtstudio.doctor.apart import add_apart, apart_findings
from trtstudio.doctor.recipes import recipes_for
from trtstudio.store.environments import VARIABLES, component_python

NO_GPU, OLDER_DRIVER = Hardware("linux", "x86_64"), Hardware("linux", "x86_64", 550, ((8, 6),))


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    variables = only_from(tmp_path / "index") | dict.fromkeys(VARIABLES.values(), "")
    for name, value in (variables | {"TRTSTUDIO_COMPONENTS": str(tmp_path / "Zoë's disk")}).items():
        monkeypatch.setenv(name, value)
    return tmp_path / "index"


@pytest.fixture
def kept(tmp_path):
    return lambda: sorted(path.name for path in (tmp_path / "Zoë's disk").iterdir() if path.name != ".lock")


def printed(component, code):
    return subprocess.check_output([component_python(component), "-c", code], text=True).strip()


def report(hardware=NO_GPU):
    return report_text(list(apart_findings(hardware, has_gpu=False)))


def test_ultralytics_comes_only_when_asked_and_leaves_pytorch_as_it_is(index, kept):
    stand_ins(index, "pytorch", torch="release = 1")
    assert report().count("Not added") == 2 and "To add it: trtstudio add ultralytics" in report()
    with events.listening((seen := []).append):
        assert add_apart("pytorch", NO_GPU) == "PyTorch is installed."
    fractions = [event.fraction for event in seen if isinstance(event, events.Progress)]
    assert fractions == sorted(fractions) and fractions[0] < fractions[-1] < 1
    assert add_apart("pytorch", NO_GPU) == "PyTorch is installed already."
    assert "PyTorch: Version 2.14.1" in report() and "Ultralytics: Not added" in report()

    (pin,) = recipes_for("ultralytics", NO_GPU, {})[0].requirements
    wheel(index, "torch==3.0", "torch.py", "release = 3")
    wheel(index, pin, "ultralytics.py", "from torch import release", ["torch>=3"])
    with pytest.raises(UserError, match="Nothing was changed"):
        add_apart("ultralytics", NO_GPU)
    wheel(index, pin, "ultralytics.py", "from torch import release", ["torch"])
    with events.listening(seen.append):
        add_apart("ultralytics", NO_GPU)
    assert any(isinstance(event, events.Log) and "AGPL" in event.text for event in seen)
    assert printed("pytorch", "import ultralytics; print(ultralytics.release)") == "1"
    assert "Not added" not in report() and kept() == ["pytorch"]


def test_each_failure_is_a_sentence_and_keeps_what_worked(index, kept, monkeypatch):
    stand_ins(index, "onnxruntime-gpu", onnxruntime="works = True")
    add_apart("onnxruntime-gpu", NO_GPU)
    assert "Another build suits" in report(OLDER_DRIVER)

    def fails(words):
        with pytest.raises(UserError, match=words):
            add_apart("onnxruntime-gpu", OLDER_DRIVER)
        assert printed("onnxruntime-gpu", "import onnxruntime; print(onnxruntime.works)") == "True"
        assert kept() == ["onnxruntime-gpu"]

    with monkeypatch.context() as patch, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        patch.setenv("PIP_NO_INDEX", "0")
        patch.setenv("PIP_RETRIES", "1")
        patch.setenv("PIP_EXTRA_INDEX_URL", "")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/simple")
        fails("could not be downloaded. Nothing was changed. Check the internet")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 30))
        fails(r"needs \d\.\d GB of free disk .* has 1\.0 GB")
    wheel(index, "onnxruntime-gpu==1.26.0", "onnxruntime.py", "raise OSError('no AVX')")
    fails(r"does not load on this computer \(OSError: no AVX\)")
    wheel(index, "onnxruntime-gpu==1.26.0", "onnxruntime.py", "works = 12")
    add_apart("onnxruntime-gpu", OLDER_DRIVER)
    assert printed("onnxruntime-gpu", "import onnxruntime; print(onnxruntime.works)") == "12"


@pytest.mark.slow
def test_a_damaged_one_is_made_again_and_a_stand_in_build_says_what_it_lacks(index, tmp_path):
    stand_ins(index, "pytorch")
    assert "so it runs on the CPU" in add_apart("pytorch", OLDER_DRIVER)
    next(tmp_path.rglob("timm.py")).unlink()
    assert "It is damaged: timm is missing" in report()
    assert add_apart("pytorch", NO_GPU) == "PyTorch is installed." and "It is damaged" not in report()


def test_a_folder_of_hers_by_the_same_name_is_never_replaced(tmp_path):
    (hers := tmp_path / "Zoë's disk" / "pytorch" / "setup.py").parent.mkdir(parents=True)
    hers.touch()
    with pytest.raises(UserError, match="was not made by TRT Studio"):
        add_apart("pytorch", NO_GPU)
    assert hers.exists()


def test_her_own_python_is_never_changed(monkeypatch):
    monkeypatch.setenv("TRTSTUDIO_ONNXRUNTIME_GPU", sys.executable)
    monkeypatch.setenv("TRTSTUDIO_PYTORCH", sys.executable)
    assert "installed already" in add_apart("onnxruntime-gpu", NO_GPU)
    with pytest.raises(UserError, match=r"a Python of your own.* -m pip install ultralytics$"):
        add_apart("ultralytics", NO_GPU)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_an_interrupted_one_leaves_nothing_and_a_second_waits_its_turn(index, kept, tmp_path):
    stand_ins(index, "onnxruntime-gpu", onnxruntime=held(gate := tmp_path / "gate"))
    if builds.choose(builds.survey()).cuda != 13:
        pytest.skip("the stand-ins are for CUDA 13")

    def start():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*LAUNCH, "add", "onnxruntime-gpu"], env=environment(), **pipes)

    first = start()
    while not gate.exists():
        assert first.poll() is None, first.communicate()
        time.sleep(0.05)
    second = start()
    assert "Installing" in second.stderr.readline()
    (work,) = kept()
    assert component_python("onnxruntime-gpu") is None
    first.send_signal(signal.SIGINT)
    assert "Cancelled. Nothing was changed." in first.communicate()[1] and work not in kept()
    assert second.communicate()[0].endswith("is installed.\n") and kept() == ["onnxruntime-gpu"]


@pytest.mark.parametrize(
    ("hardware", "packages", "torch", "onnx_runtime"),
    [
        (Hardware("linux", "x86_64", 580, ((9, 0),)), {}, "2.14.1", "1.32.0"),
        (Hardware("linux", "x86_64", 580, ((7, 0),)), {}, "2.14.1+cu126", "1.26.0"),
        (OLDER_DRIVER, {}, "2.14.1+cu126", "1.26.0"),
        (Hardware("linux", "x86_64", 570, ((12, 0),)), {}, "2.14.1", "1.26.0"),
        (NO_GPU, {"tensorrt-rtx-cu12": "1.6"}, "2.14.1+cu126", "1.26.0"),  # a cluster's login node
        (Hardware("win32", "amd64", 580, ((8, 9),)), {}, "2.14.1+cu130", "1.32.0"),
        (Hardware("win32", "amd64"), {}, "2.14.1", "1.32.0"),
    ],
)
def test_the_builds_suit_the_driver(hardware, packages, torch, onnx_runtime):
    best = [recipes_for(name, hardware, packages)[0] for name in ("pytorch", "onnxruntime-gpu")]
    assert [recipe.requirements[0].partition("==")[2] for recipe in best] == [torch, onnx_runtime]
    assert best[0].index.rpartition("/")[2] == torch.partition("+")[2]
