"""Adding and swapping packages, with the real pip in an environment of its own, on wheels that hold nothing."""

import importlib
import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests import models
from tests.places import ROOT
from tests.wheels import only_from, wheel
from trtstudio.core import builds
from trtstudio.core.builds import Hardware
from trtstudio.core.errors import UserError
from trtstudio.doctor.checks import build_findings
from trtstudio.doctor.driver import Driver
from trtstudio.doctor.gpus import driver_finding
from trtstudio.doctor.running_pip import run_pip

RELEASED = {f"tensorrt-rtx{part}": "1.6.1.120" for part in ("", "-cu13", "-cu13-libs", "-cu13-bindings")}
ADD = """
import json, sys
from trtstudio.core import builds
from trtstudio.core.errors import UserError
from trtstudio.doctor import components, libraries
builds.survey = lambda: builds.Hardware("linux", "x86_64", 550, ((8, 0),))
try:
    said = components.add(sys.argv[1])
except UserError as error:
    said = str(error)
print(json.dumps([said, {name: v for name, v in libraries.installed_packages().items() if "rt" in name}]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it links packages into the environment")
def test_a_wrong_build_is_swapped_only_once_the_right_one_is_downloaded(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    (site,), index = (tmp_path / "own").glob("lib/*/site-packages"), tmp_path / "index"
    (borrowed := tmp_path / "borrowed").mkdir()
    for package in map(importlib.import_module, ("pip", "numpy", "psutil", "platformdirs")):
        (borrowed / package.__name__).symlink_to(package.__path__[0])
    (site / "borrowed.pth").write_text(str(borrowed))
    index.mkdir()
    with zipfile.ZipFile(wheel(tmp_path, "tensorrt-rtx-cu13==1.6.1.120", "shared.txt")) as archive:
        archive.extractall(site)
    with zipfile.ZipFile(wheel(tmp_path, "nvidia-cuda-nvrtc==13.5.79")) as archive:
        archive.extractall(site)
    variables = os.environ | only_from(index)

    def add(component):
        command = [tmp_path / "own" / "bin" / "python", "-c", ADD, component]
        return json.loads(subprocess.check_output(command, env=variables | {"PYTHONPATH": str(ROOT)}))

    said, left = add("tensorrt")
    assert "Nothing was changed" in said and left == {"tensorrt-rtx-cu13": "1.6.1.120", "nvidia-cuda-nvrtc": "13.5.79"}

    tensorrt, *others = builds.choose(Hardware("linux", "x86_64", 550, ((8, 0),))).packages
    wheel(index, tensorrt, "shared.txt")
    for requirement in others:
        wheel(index, requirement)
    said, left = add("tensorrt")  # classic TensorRT cannot be had, which is no error
    assert said.endswith("is installed.") and left == {
        "tensorrt-rtx-cu12": "1.6.1.120",
        "nvidia-cuda-nvrtc-cu12": "12.9.86",
    }
    assert (site / "shared.txt").read_text() == tensorrt


def test_without_pip_it_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    with pytest.raises(UserError, match=r"has lost pip.*installer again"):
        run_pip("--version", afterwards="")


def test_done_already_is_no_error_and_an_unknown_name_lists_the_others():
    done = models.command("add", "tensorflow")
    assert (done.returncode, done.stdout) == (0, "TensorFlow is installed already.\n")
    done = models.command("add", "tensorflw")
    assert done.returncode == 1 and "tensorrt, classic, tensorflow" in done.stderr


@pytest.mark.parametrize(
    ("driver", "card", "packages", "components"),
    [
        (580, (8, 9), RELEASED, ["tensorrt"]),
        (580, (8, 9), {"tensorrt-rtx-cu13": "1.7.1.116"}, []),
        (580, (8, 9), RELEASED | {"tensorrt-rtx-cu13": "1.7.1.116"}, ["tensorrt"]),
        (580, (9, 0), {"tensorrt-rtx-cu13": "1.7.1.116"}, ["tensorrt"]),
        (580, (9, 0), RELEASED, ["classic"]),
        (580, (9, 0), {"tensorrt-cu13": "11.4.0.106"}, []),
        (580, (7, 0), RELEASED, ["tensorrt"]),
        (580, (6, 1), RELEASED, []),
    ],
)
def test_the_doctor_offers_the_build_that_suits(driver, card, packages, components):
    findings = build_findings(Hardware("linux", "x86_64", driver, (card,)), packages)
    assert [finding.component for finding in findings] == components


def test_tensorrt_11_needs_a_later_driver_than_cuda_12_does():
    old, later = Driver(True, "525.60", (12, 0)), Driver(True, "535.54", (12, 2))
    assert driver_finding(old, 12, is_tensorrt_11=True).component == driver_finding(later, 13).component == "tensorrt"
    assert driver_finding(old, 12).status == driver_finding(later, 12, is_tensorrt_11=True).status == "ok"
