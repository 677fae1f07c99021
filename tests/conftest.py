import functools
import json
import os
import subprocess
import sys

import pytest

from tests.places import CORPUS, ROOT
from trtstudio.runtime.cuda import NO_GPU
from trtstudio.runtime.errors import MachineError

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # so that Keras gives channels-first answers on any processor


@pytest.fixture(scope="session")
def corpus():
    """The folder of published models, which is kept outside the project."""
    if not (CORPUS / "cases.json").exists():
        pytest.skip("no corpus")
    return CORPUS


@pytest.fixture(scope="session")
def cases(corpus):
    return {case["name"]: case for case in json.loads((corpus / "cases.json").read_text())}


@functools.cache
def has_gpu():
    """Asked in a child, so that the window's tests can show that their own process never loads CUDA."""
    probe = "from trtstudio.runtime.cuda import open_gpu; open_gpu()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True, cwd=ROOT).returncode == 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no GPU")
    if item.get_closest_marker("pytorch") and not os.environ.get("TRTSTUDIO_PYTORCH"):
        pytest.skip("TRTSTUDIO_PYTORCH names no Python that has PyTorch")


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    os.environ["TRTSTUDIO_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def _gpu_only_where_marked(request, monkeypatch):
    """Unmarked tests and their workers see no GPU, so they mean the same on every computer."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
        monkeypatch.setattr("trtstudio.runtime.cuda._open", _no_gpu)


def _no_gpu(*_):
    raise MachineError(NO_GPU.format("it is hidden from this test"))
